#!/usr/bin/env bash
# Prints a directory that holds librocksdb.a, which it first makes, once per machine. Left to itself,
# cargo compiles RocksDB again for each profile and each checkout.
set -euo pipefail
cd "$(dirname "$0")/.."

# conda-forge's builds. RocksDB's must be the version that the crate librocksdb-sys binds.
prebuilt_version=11.8.1
packages=("rocksdb=$prebuilt_version=h5280e37_1_default" libstdcxx-devel_linux-64=14)

version=$(sed -n '/^name = "librocksdb-sys"$/{n;s/^version = "\(.*\)"$/\1/p;}' Cargo.lock)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/basalt/rocksdb-$version-$(uname -m)
work=$cache/build

# It needs a newer C++ library than most systems have, and four codecs. They are linked into it and
# hidden, so that they clash with no crate's copy and the program needs none of them to run.
take_prebuilt() {
    local client needs
    [[ $version == *+"$prebuilt_version" && $(uname -m) == x86_64 ]] &&
        client=$(command -v micromamba || command -v mamba || command -v conda) &&
        scripts/install-packages.sh codecs &&
        echo "Taking conda-forge's RocksDB into $cache." &&
        "$client" create --yes --quiet --prefix "$work/conda" --no-deps \
            --override-channels --channel conda-forge "${packages[@]}" &&
        needs=$(find "$work/conda" -name libstdc++.a -print -quit) &&
        cc -r -nostdlib -o "$work/rocksdb.o" -Wl,--force-group-allocation,--unique \
            -u rocksdb_open "$work/conda/lib/librocksdb.a" \
            -l:libsnappy.a -l:libz.a -l:libzstd.a -l:liblz4.a "$needs" &&
        # Symbols of the kind `u` cannot be made local, so they are renamed.
        nm "$work/rocksdb.o" | awk '$2 == "u" { print $3, $3 ".rocksdb" }' | sort -u >"$work/names" &&
        objcopy --strip-debug --redefine-syms="$work/names" \
            --wildcard --keep-global-symbol='rocksdb_*' "$work/rocksdb.o" &&
        ar rcs "$work/librocksdb.a" "$work/rocksdb.o" &&
        echo 'void *rocksdb_options_create(void); int main(void) { return !rocksdb_options_create(); }' |
        cc -o "$work/trial" -x c - -x none "$work/librocksdb.a" -lm &&
        "$work/trial"
}

compile() {
    rm -rf "$work"
    echo "Compiling RocksDB into $cache. This takes minutes."
    # ROCKSDB_COMPILE overrides any prebuilt library that the environment names.
    ROCKSDB_COMPILE=1 cargo build --release --locked -p librocksdb-sys --target-dir "$work"
    find "$work/release" -name librocksdb.a -exec mv {} "$work" \; -quit
}

fill_cache() (
    mkdir -p "$cache"
    exec 9>"$cache.lock"
    flock 9
    [[ -f $cache/librocksdb.a ]] && return
    rm -rf "$work"
    take_prebuilt || compile
    sync "$work/librocksdb.a"
    mv "$work/librocksdb.a" "$cache"
    rm -rf "$work"
)

[[ -f $cache/librocksdb.a ]] || fill_cache >&2
echo "$cache"
