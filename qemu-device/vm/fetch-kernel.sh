#!/bin/bash
# SPDX-License-Identifier: MIT
# Unpacks Debian's 6.12 kernel into the cache, since installing it would change the host's /boot.
# Prints a folder that holds vmlinuz, release, modules/ and headers/.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/cache.sh"

# dependency PACKAGE PATTERN
dependency() {
    debian apt-cache depends "$1" | sed -n "s/^ *Depends: \($2\)$/\1/p" | grep . ||
        die "Debian $codename has no package $1 for a 6.12 kernel." \
            "Add $codename-security to apt's sources, and remove $cache/apt-$codename."
}

fetch() {
    local meta=linux-headers-amd64 headers release common kbuild modules link
    debian_update
    # 6.12 is the default kernel of Debian 13, and an extra one in Debian 12.
    [[ $codename == bookworm ]] && meta=linux-headers-6.12-amd64
    headers=$(dependency "$meta" 'linux-headers-.*')
    common=$(dependency "$headers" 'linux-headers-.*-common')
    kbuild=$(dependency "$headers" 'linux-kbuild-.*')
    release=${headers#linux-headers-}
    unpack_packages root "linux-image-$release" "$headers" "$common" "$kbuild"

    # The headers expect to be at /usr/src.
    sed -i "s| /usr/src/| $PWD/root/usr/src/|" "root/usr/src/$headers/Makefile"
    find root -type l -lname '/*' | while read -r link; do
        ln -sfn "$PWD/root$(readlink "$link")" "$link"
    done
    # Given a vmlinux, Kbuild would need pahole, to add BTF that nothing here reads.
    rm -f "root/usr/src/$headers/vmlinux"
    # Debian 12 ships /lib and Debian 13 /usr/lib; depmod wants the first.
    [[ -e root/lib ]] || ln -s usr/lib root/lib
    modules=root/lib/modules/$release
    logged /sbin/depmod --basedir root "$release"

    ln -s "root/boot/vmlinuz-$release" vmlinuz
    ln -s "root/usr/src/$headers" headers
    ln -s "$modules" modules
    echo "$release" >release
}

entry=$(entry_path kernel <<<"layout 1")
make_entry "$entry" fetch
echo "$entry"
