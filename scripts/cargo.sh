#!/usr/bin/env bash
# Runs cargo against a cached librocksdb.a. Left to itself, cargo compiles RocksDB again for each
# profile and each checkout.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-packages.sh

version=$(sed -n '/^name = "librocksdb-sys"$/{n;s/^version = "\(.*\)"$/\1/p;}' Cargo.lock)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/basalt/rocksdb-$version-$(uname -m)

fill_cache() (
    mkdir -p "$cache"
    exec 9>"$cache.lock"
    flock 9
    [[ -f $cache/librocksdb.a ]] && return
    echo "Compiling RocksDB into $cache. This takes minutes, once per machine." >&2
    # ROCKSDB_COMPILE overrides any prebuilt library that the environment names.
    ROCKSDB_COMPILE=1 cargo build --release --locked -p librocksdb-sys --target-dir "$cache/build"
    library=$(find "$cache/build" -name librocksdb.a -print -quit)
    sync "$library"
    mv "$library" "$cache/librocksdb.a"
    rm -rf "$cache/build"
)

[[ -f $cache/librocksdb.a ]] || fill_cache
ROCKSDB_LIB_DIR=$cache ROCKSDB_STATIC=1 exec cargo "$@"
