#!/usr/bin/env bash
# Installs whichever is missing of what compiling RocksDB needs: a C++ compiler, make and libclang.
# Its arguments ask for more: codecs, python, java, curl, go, mount, acl, chromium, faketime, strace, faults, ip,
# postgres, kerberos or tcpdump.
set -euo pipefail

found() { compgen -G "$1" >/dev/null; }

has_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] && return
    # Debian packages the library and its own headers apart.
    for llvm in /usr/lib/llvm-*; do
        found "$llvm/lib/libclang-[0-9]*.so*" && found "$llvm/lib/clang/*/include/stddef.h" && return
    done
    ! command -v apt-get >/dev/null && found '/usr/lib*/libclang.so*'
}

missing=()
command -v "${CXX:-c++}" >/dev/null || missing+=(g++)
command -v make >/dev/null || missing+=(make)
has_libclang || missing+=(libclang)
for tool; do
    case $tool in
    codecs)
        for codec in snappy:libsnappy z:zlib1g zstd:libzstd lz4:liblz4; do
            [[ $(cc "-print-file-name=lib${codec%:*}.a") == /* ]] || missing+=("${codec#*:}-dev")
        done
        ;;
    python) python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv) ;;
    java)
        command -v javac >/dev/null || missing+=(default-jdk-headless)
        command -v mvn >/dev/null || missing+=(maven)
        ;;
    faults | faketime)
        [[ $tool == faketime ]] || command -v ip >/dev/null || missing+=(iproute2)
        found '/usr/lib*/faketime' || found '/usr/lib/*/faketime' || missing+=(libfaketime)
        ;;
    curl | chromium | strace | tcpdump) command -v "$tool" >/dev/null || missing+=("$tool") ;;
    mount) for program in git rsync sqlite3; do command -v $program >/dev/null || missing+=("$program"); done ;;
    ip) command -v ip >/dev/null || missing+=(iproute2) ;;
    postgres) found '/usr/lib/postgresql/*/bin/initdb' || command -v initdb >/dev/null || missing+=(postgresql) ;;
    acl) [[ -f /usr/include/sys/acl.h ]] || missing+=(libacl1-dev) ;;
    kerberos)
        PATH=$PATH:/usr/sbin command -v krb5kdc >/dev/null || missing+=(krb5-kdc)
        PATH=$PATH:/usr/sbin command -v kadmin.local >/dev/null || missing+=(krb5-admin-server)
        command -v kinit >/dev/null || missing+=(krb5-user)
        ;;
    go) command -v go >/dev/null || missing+=(golang-go) ;;
    *) echo "$0: unknown tool $tool" >&2 && exit 2 ;;
    esac
done
((${#missing[@]})) || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Basalt needs ${missing[*]}: install that with your system's package manager" \
        "(libclang is in clang-devel on Fedora, and in clang on Arch)." >&2
    exit 1
fi

as_root=()
if ((EUID != 0)); then
    command -v sudo >/dev/null || {
        echo "Basalt needs ${missing[*]}: run $0 as root." >&2
        exit 1
    }
    as_root=(sudo)
fi

echo "Installing ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq
packages=()
for package in "${missing[@]}"; do
    if [[ $package == libclang ]]; then
        # The distribution's default version, without the much larger libclang-dev itself.
        version=$(apt-cache depends libclang-dev | sed -n 's/.*Depends: libclang-\([0-9]*\)-dev.*/\1/p')
        packages+=("libclang1-$version" "libclang-common-$version-dev")
    else
        packages+=("$package")
    fi
done
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${packages[@]}"
