#!/usr/bin/env bash
# Lints the Python code, all of which is tests.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-packages.sh python
ruff=$(scripts/venv.sh tests/interop/requirements.txt)/bin/ruff
"$ruff" format --no-cache --check .
"$ruff" check --no-cache .
