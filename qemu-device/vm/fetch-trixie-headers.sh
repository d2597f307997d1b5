#!/bin/bash
# SPDX-License-Identifier: MIT
# Unpacks the headers of Debian 13's kernel into the cache, and prints the folder for Kbuild's -C.
# Debian 13's own Kbuild tools need its C library, so the guest kernel's stand in: both are 6.12.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/cache.sh"

guest=$("$(dirname "$0")/fetch-kernel.sh")

fetch() {
    local host_state=$cache/apt-$codename host_codename=$codename headers common link
    debian_update

    # From here on, `debian` reads Debian 13's package list, from the same mirror.
    codename=trixie-on-$host_codename
    mkdir -p "$cache/apt-$codename/lists/partial"
    sed -En "/^deb /s/ ($host_codename|(old)*stable) main$/ trixie main/p" \
        "$host_state/sources.list" >"$cache/apt-$codename/sources.list"
    logged debian apt-get update

    headers=$(debian apt-cache depends linux-headers-amd64 | sed -n 's/^ *Depends: //p' |
        grep -x 'linux-headers-.*deb13.*') || die "the mirror has no kernel of Debian 13"
    common=${headers%-amd64}-common
    unpack_packages root "$headers" "$common"

    sed -i "s| /usr/src/| $PWD/root/usr/src/|" "root/usr/src/$headers/Makefile"
    for link in "root/usr/src/"{"$headers","$common"}/{scripts,tools}; do
        ln -sfn "$guest/headers/${link##*/}" "$link"
    done
    rm -f "root/usr/src/$headers/vmlinux"
    ln -s "root/usr/src/$headers" headers
}

entry=$(entry_path trixie-headers <<<"layout 1 $guest")
make_entry "$entry" fetch
echo "$entry/headers"
