# shellcheck shell=bash
# For run.sh: a scratch directory, programs that log into it, and their jars.

patience_seconds=180
declare -A running

cd "$(mktemp -d -t basalt-lambda-XXXXXX)"
trap finish EXIT

finish() {
    local status=$? name
    for name in "${!running[@]}"; do crash "$name"; done
    if ((status == 0)); then rm -rf "$PWD"; else echo "The logs are in $PWD." >&2; fi
}

step() { printf '%3d s  %s\n' $SECONDS "$1"; }
fail() { echo "Failed: $1" >&2 && exit 1; }

# Each of these takes a name, which is also that of the log, and then a command.
logged() { "${@:2}" >>"$1.log" 2>&1 || fail "$1 ended with status $?"; }

background() {
    "${@:2}" >>"$1.log" 2>&1 &
    running[$1]=$!
}

await() {
    local deadline=$((SECONDS + patience_seconds))
    until "${@:2}" >/dev/null 2>&1; do
        kill -0 "${running[$1]}" 2>/dev/null || fail "$1 has ended"
        ((SECONDS < deadline)) || fail "gave up waiting for: ${*:2}"
        sleep 0.2
    done
}

crash() {
    { kill -KILL "${running[$1]}" && wait "${running[$1]}"; } 2>/dev/null || true
    unset "running[$1]"
}

# Prints a cached directory with the jars of a profile in pom.xml.
jars() {
    local cache=${XDG_CACHE_HOME:-$HOME/.cache}/basalt
    local directory
    directory=$cache/example/$1-$(sha256sum <"$here/pom.xml" | cut -c1-12)
    if [[ ! -f $directory/built ]]; then
        cp "$here/pom.xml" .
        logged maven mvn --batch-mode "-P$1" -Dmaven.repo.local="$cache/interop/maven" \
            org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
            -DincludeScope=runtime -DoutputDirectory="$directory"
        touch "$directory/built"
    fi
    echo "$directory"
}
