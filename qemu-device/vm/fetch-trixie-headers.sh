#!/bin/bash
# SPDX-License-Identifier: MIT
# Unpacks the headers of Debian 13's kernel into the cache, and prints the folder for Kbuild's -C.
# Debian 13's own Kbuild tools need its C library, so the guest kernel's stand in: both are 6.12.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/cache.sh"

guest=$("$(dirname "$0")/fetch-kernel.sh")

fetch() {
    local headers common link
    debian_use_trixie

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
