#!/usr/bin/env bash
# Prints the path of a cached Python environment that has the requirements in the given files.
set -euo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}/basalt/interop
venv=$cache/python-$({ python3 --version && cat "$@"; } | sha256sum | cut -c1-12)

mkdir -p "$cache"
exec 9>"$venv.lock"
flock 9
if [[ ! -f $venv/built ]]; then
    echo "Installing $* into $venv" >&2
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "${@/#/--requirement=}" >&2
    touch "$venv/built"
fi
echo "$venv"
