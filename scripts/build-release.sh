#!/usr/bin/env bash
# Usage: build-release.sh COMMIT
# Prints a directory with that commit's `basalt`, and today's `steady_load` example as built with that
# commit's SDK. It builds them from this repository's history, and caches them.
set -euo pipefail
cd "$(dirname "$0")/.."

example=client/examples/steady_load.rs
cache=${XDG_CACHE_HOME:-$HOME/.cache}/basalt/release-$1
programs=$cache/programs-$(sha256sum $example | cut -c1-12)

if [[ ! -d $programs ]]; then
    git cat-file -e "$1^{commit}" || { echo "$0 needs the whole history: git fetch --unshallow" >&2 && exit 1; }
    mkdir -p "$cache/source" "$programs.new"
    git archive "$1" | tar -x -C "$cache/source"
    install -D -m 644 $example "$cache/source/$example"
    CARGO_TARGET_DIR=$cache/target "$cache/source/scripts/cargo.sh" \
        build --locked --workspace --bin basalt --example steady_load >&2
    cp "$cache"/target/debug/{basalt,examples/steady_load} "$programs.new"
    mv "$programs.new" "$programs"
    rm -rf "$cache/source" "$cache/target"
fi
echo "$programs"
