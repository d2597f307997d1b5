#!/bin/bash
# SPDX-License-Identifier: MIT
# usage: fetch-bare-system.sh SUITE
# Makes a minimal Debian with Python and no compiler in the cache, and prints its root.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../qemu-device/vm/cache.sh"

suite=$1

install() {
    local mirror sudo=()
    [[ $(id -u) == 0 ]] || sudo=(sudo)
    debian_update
    mirror=$(awk '$2 !~ /-/ { print $1; exit }' "$cache/apt-$codename/sources")
    note FETCH "Debian $suite${sudo:+, with sudo}"
    logged "${sudo[@]}" debootstrap --variant=minbase --include=python3-venv "$suite" root "$mirror"
    "${sudo[@]}" chown -R "$(id -u)" root
}

entry=$(entry_path "bare-$suite-on" <<<"layout 1")
make_entry "$entry" install
echo "$entry/root"
