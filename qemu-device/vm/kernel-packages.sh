# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Unpacks Debian's kernels, since installing one would change the host's /boot.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "${BASH_SOURCE[0]}")/cache.sh"

# dependency PACKAGE PATTERN
dependency() {
    debian apt-cache depends "$1" | sed -n "s/^ *Depends: \($2\)$/\1/p" | grep . ||
        die "Debian's package lists have no $1 that depends on $2." \
            "Check that apt's sources have the security updates, and remove $cache/apt-$codename."
}

# unpack_kernel HEADERS PACKAGE...: makes root/, release, modules/ and headers/ from the packages.
unpack_kernel() {
    local headers=$1 release=${1#linux-headers-} common kbuild modules link
    common=$(dependency "$headers" 'linux-headers-.*-common')
    kbuild=$(dependency "$headers" 'linux-kbuild-.*')
    unpack_packages root "$@" "$common" "$kbuild"

    # The headers expect to be at /usr/src.
    sed -i -E "s|([ =])/usr/src/|\1$PWD/root/usr/src/|" "root/usr/src/$headers/Makefile"
    find root -type l -lname '/*' | while read -r link; do
        ln -sfn "$PWD/root$(readlink "$link")" "$link"
    done
    # Given a vmlinux, Kbuild would need pahole, to add BTF that nothing here reads.
    rm -f "root/usr/src/$headers/vmlinux"
    # Debian 12 ships /lib and Debian 13 /usr/lib; depmod wants the first.
    [[ -e root/lib ]] || ln -s usr/lib root/lib
    modules=root/lib/modules/$release
    logged /sbin/depmod --basedir root "$release"

    ln -s "root/usr/src/$headers" headers
    ln -s "$modules" modules
    echo "$release" >release
}
