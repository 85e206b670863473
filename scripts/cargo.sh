#!/usr/bin/env bash
# Runs cargo against this machine's one copy of RocksDB.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-packages.sh
rocksdb=$(scripts/rocksdb.sh)
ROCKSDB_LIB_DIR=$rocksdb ROCKSDB_STATIC=1 exec cargo "$@"
