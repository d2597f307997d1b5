#!/bin/bash
# SPDX-License-Identifier: MIT
# Unpacks the newest kernel of Debian 13's backports into the cache, with the compiler that builds
# its modules. Prints a folder that is laid out as fetch-kernel.sh's.

# shellcheck source=qemu-device/vm/kernel-packages.sh
. "$(dirname "$0")/kernel-packages.sh"

# The kernel's configuration describes Debian 13's compiler, so modules need that one too. It and
# Kbuild's tools need Debian 13's C library: each is replaced by a script that runs it on a copy.
add_toolchain() {
    local gcc program programs libraries=$PWD/root/usr/lib/x86_64-linux-gnu
    gcc=$(dependency "$1" 'gcc-.*-for-host')
    gcc=${gcc%-for-host}
    unpack_packages root {"$gcc","${gcc/gcc/cpp}"}-x86-64-linux-gnu/trixie libc6/trixie
    sed -i "s|^CC = .*|CC = $PWD/root/usr/bin/x86_64-linux-gnu-$gcc|" headers/.kernelvariables
    # Without a vmlinux pahole is never run, so its version deserves no warning.
    # shellcheck disable=SC2016 # make expands it
    echo 'override CONFIG_PAHOLE_VERSION = $(PAHOLE_VERSION)' >>headers/.kernelvariables

    mapfile -t programs < <(
        find "$PWD"/root/usr/{bin,libexec/gcc,lib/linux-kbuild-*} -type f -executable
    )
    for program in "${programs[@]}"; do
        [[ $(readelf --program-headers "$program" 2>&1) == *INTERP* ]] || continue
        mv "$program" "$program.elf"
        cat >"$program" <<END
#!/bin/sh
exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --argv0 "\$0" "$program.elf" "\$@"
END
        chmod +x "$program"
    done
}

fetch() {
    local headers
    debian_use_trixie
    headers=$(dependency linux-headers-amd64/trixie-backports 'linux-headers-.*')
    unpack_kernel "$headers" linux-{base,binary,modules}-"${headers#linux-headers-}"
    ln -s modules/vmlinuz vmlinuz
    add_toolchain "$headers"
}

entry=$(entry_path latest-kernel <<<"layout 1, 7.3 or later")
make_entry "$entry" fetch
echo "$entry"
