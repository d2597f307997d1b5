#!/bin/bash
# SPDX-License-Identifier: MIT
# Builds a small kernel with the sanitizers into the cache. Prints a folder that is laid out as
# fetch-kernel.sh's, but with everything built in, and so without modules/.

here=$(realpath "$(dirname "$0")")
# shellcheck source=qemu-device/vm/cache.sh
. "$here/cache.sh"

build() {
    local tree missing
    tree=$("$here/fetch-kernel-source.sh")
    note BUILD "the debug kernel; this takes about 20 core-minutes, once"
    mkdir headers
    cat "$tree/Kconfig" "$here/debug-kernel.Kconfig" >Kconfig.npu
    settings "$here/debug-kernel.config" >wanted
    local make=(make -C "$tree" "O=$PWD/headers" "KBUILD_KCONFIG=$PWD/Kconfig.npu")

    logged "${make[@]}" "KCONFIG_ALLCONFIG=$PWD/wanted" allnoconfig
    if missing=$(grep -vxFf headers/.config wanted); then
        die "the kernel's configuration dropped: $missing"
    fi
    logged "${make[@]}" -j "$JOBS" bzImage modules
    cp headers/arch/x86/boot/bzImage vmlinuz
    cp headers/include/config/kernel.release release
}

entry=$(settings "$here"/debug-kernel.{config,Kconfig} | entry_path debug-kernel)
make_entry "$entry" build
echo "$entry"
