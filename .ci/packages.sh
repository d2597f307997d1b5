#!/bin/sh
# SPDX-License-Identifier: MIT
# usage: packages.sh missing PACKAGE...   prints those that are not installed
#        packages.sh install PACKAGE...
set -eu

missing() {
    # shellcheck disable=SC2016 # dpkg expands these
    present=$(dpkg-query --show --showformat '${db:Status-Status} ${Package} ${Provides}\n' \
        2>/dev/null | sed -n 's/^installed //p' | tr -s ', ' '\n')
    printf '%s\n' "$@" | grep -vxF "${present:-.}" || true
}

refuse() {
    printf '%s\n' "$@" | fold -s -w 100 >&2
    exit 1
}

install() {
    # shellcheck source=/dev/null
    system=$(. /etc/os-release 2>/dev/null && echo "${ID:-} ${VERSION_CODENAME:-}") || true
    case "$system $(uname -m)" in
    'debian bookworm x86_64' | 'debian trixie x86_64') ;;
    *)
        refuse "The set-up knows Debian 12 and 13 on x86-64, and this is not one of them." \
            "On another x86-64 Linux, use the archive that 'make dist' builds in a Debian 12 container." \
            "It has libnpu, the tools and the guest, and needs only Python and glibc." \
            "See Documentation/guide/archive.md." "" \
            "To build here instead, install your system's equivalents of these Debian packages:" \
            "" "$*" "" \
            "Then 'make SETUP=no host' builds libnpu, the in-process device and the tools, but no guest."
        ;;
    esac

    sudo=
    if [ "$(id -u)" != 0 ]; then
        command -v sudo >/dev/null ||
            refuse "Packages are missing, and there is no sudo. As root, run:" "" \
                "apt-get install --no-install-recommends $*"
        sudo=sudo
    fi
    echo "Installing Debian packages${sudo:+ with sudo}: $*" | fold -s -w 100
    # A broken source of someone else's should not stop us.
    $sudo apt-get -qq update || true
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
        -o Acquire::Retries=3 install --no-install-recommends "$@" >/dev/null
}

action=$1
shift
case $action in
missing) missing "$@" ;;
install) install "$@" ;;
*) refuse "packages.sh: unknown action '$action'" ;;
esac
