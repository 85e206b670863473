#!/usr/bin/env bash
# Runs other people's clients against Basalt: interop.sh quick|full|engines [pytest's arguments].
set -euo pipefail
cd "$(dirname "$0")/.."

requirements=(tests/interop/requirements.txt)
if [[ $1 == quick ]]; then
    scripts/install-packages.sh python java curl mount faketime kerberos
    checks=(test_{descriptors,contract,shell,webhdfs,differential,mount,parquet,secure}.py --rounds=2)
    checks+=(test_kerberos_{clients,refusals}.py)
    checks+=(test_hbase_{descriptors,java,network,python,rest,thrift,differential}.py)
elif [[ $1 == engines ]]; then
    scripts/install-packages.sh python java ip postgres kerberos
    requirements+=(tests/interop/requirements-engines.txt)
    checks=(engines)
else
    scripts/install-packages.sh python java curl mount go acl chromium faketime kerberos tcpdump
    requirements+=(tests/interop/requirements-full.txt)
    checks=()
fi
shift
venv=$(scripts/venv.sh "${requirements[@]}")

if [[ -z ${BASALT_BIN:-} ]]; then
    # With the same features as for the tests, so that nothing is compiled twice.
    scripts/cargo.sh build --locked --workspace --all-targets
    BASALT_BIN=${CARGO_TARGET_DIR:-target}/debug/basalt
fi
BASALT_BIN=$(realpath "$BASALT_BIN")

cd tests/interop
export BASALT_BIN PYTHONDONTWRITEBYTECODE=1
pytest=("$venv/bin/python" -m pytest "${checks[@]}" "$@")
[[ ${checks[*]} == engines ]] || exec "${pytest[@]}"

# YARN listens on every interface whatever it is told, so the engines get a network with only
# loopback. Collecting their tests fetches what they need first.
"${pytest[@]}" --collect-only -qq
exec unshare --map-root-user --net --uts \
    sh -c 'ip link set lo up && hostname localhost && exec "$@"' - "${pytest[@]}"
