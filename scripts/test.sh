#!/usr/bin/env bash
# Runs the tests of CRATE, those whose names contain CASE, or all. Its arguments go to cargo.
set -euo pipefail
cd "$(dirname "$0")/.."

# The clusters' tests spend much of their time waiting for leases and elections.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 8))}

if [[ -n ${CRATE:-} ]]; then
    package=basalt-$CRATE
    [[ $CRATE != cli ]] || package=basalt
    # Tests that start nodes run the program, which cargo would not build for another package.
    dependencies=$(cargo tree --locked --package "$package" --depth 1)
    if [[ $dependencies == *basalt-harness* ]]; then
        scripts/cargo.sh build --locked --workspace --tests --bin basalt
    fi
    # The crate under change compiles several times sooner when it is not optimised.
    exec scripts/cargo.sh test --locked --config "profile.dev.package.$package.opt-level=0" \
        --package "$package" ${CASE:+"$CASE"} "$@"
fi
run() { scripts/cargo.sh test --locked --workspace "$@"; }
if [[ -n ${CASE:-} || $# -gt 0 ]]; then
    run ${CASE:+--test cluster "$CASE"} "$@"
    exit
fi

# Cargo runs one test program at a time, so the unit and doc tests run beside the others.
run --no-run
log=$(mktemp)
trap 'rm -f "$log"' EXIT
{ run --lib --bins && run --doc; } >"$log" 2>&1 &
status=0
run --test '*' || status=$?
wait $! || status=$?
cat "$log"
exit "$status"
