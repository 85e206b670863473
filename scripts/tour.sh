#!/usr/bin/env bash
# Starts a node, stores and reads back a file and a table, and leaves the node serving until Ctrl-C.
# With EXIT=1 it stops the node instead. BASALT_HOST and BASALT_DIR say where the node runs.
set -euo pipefail
cd "$(dirname "$0")/.."

binary=${BASALT_BIN:-${CARGO_TARGET_DIR:-target}/release/basalt}
host=${BASALT_HOST:-127.0.0.1}
dir=${BASALT_DIR:-basalt-data}
export BASALT_CLUSTER=$host

basalt() { "$binary" "$@"; }
show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

banner=$(mktemp)
echo "\$ basalt start --host $host --dir $dir"
"$binary" start --host "$host" --dir "$dir" >"$banner" &
node=$!
trap 'kill "$node" 2>/dev/null && wait "$node"; rm -f "$banner"' EXIT
trap 'exit 0' INT TERM

# Only this node's own word will do: another may already be listening on the same port.
until grep -q '^Basalt is serving' "$banner"; do
    kill -0 "$node" 2>/dev/null || exit 1
    sleep 0.05
done
sed '/^Try/,$d' "$banner"

show 'basalt fs mkdir -p /tour'
show 'basalt fs put -f LICENSE /tour/LICENSE'
show 'basalt fs ls /tour'
show 'basalt fs cat /tour/LICENSE | cmp - LICENSE'
echo "The same bytes came back."

basalt table describe tour_rocks >/dev/null 2>&1 || show 'basalt table create tour_rocks f'
show 'basalt put tour_rocks basalt f:kind=igneous f:colour=black'
show 'basalt put tour_rocks marble f:kind=metamorphic f:colour=white'
show 'basalt get tour_rocks basalt'
show 'basalt scan tour_rocks --json'
show 'basalt status'

if [[ ${EXIT:-0} == 0 ]]; then
    printf '\nThe program is %s.\n' "$binary"
    sed -n '/^Try/,$p' "$banner"
else
    kill "$node"
fi
wait "$node"
