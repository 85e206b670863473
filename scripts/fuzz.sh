#!/usr/bin/env bash
# Usage: fuzz.sh SECONDS [TARGET...]
# Runs libFuzzer on each target in turn. Corpora, and any input that fails, stay in target/fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=$1
shift
(($#)) || set -- $(sed -n 's/.*Target { name: "\([a-z-]*\)".*/\1/p' tests/fuzz/src/lib.rs)
home=$(realpath -m "${CARGO_TARGET_DIR:-target}/fuzz")
host=$(rustc --print host-tuple)

flags=(-Cpasses=sancov-module)
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    flags+=("-Cllvm-args=-sanitizer-coverage-$option")
done
# Naming a target keeps the flags from build scripts.
CARGO_INCREMENTAL=0 RUSTFLAGS="${flags[*]}" scripts/cargo.sh build --locked --profile checked \
    --target "$host" -p basalt-fuzz --features fuzzer
fuzzer=$home/../$host/checked/fuzzer

for target; do
    mkdir -p "$home/$target/corpus"
    (
        cd "$home/$target"
        BASALT_FUZZ=$target unshare --net --map-root-user sh -c 'ip link set lo up && exec "$@"' - \
            "$fuzzer" corpus -max_total_time="$seconds" -max_len=4096 -timeout=30 -rss_limit_mb=1024 \
            2>log || { tail -n 40 log && echo "$target failed: see $PWD" && exit 1; }
        echo "$target: $(grep DONE log)"
    )
done
