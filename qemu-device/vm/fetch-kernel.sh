#!/bin/bash
# SPDX-License-Identifier: MIT
# Unpacks Debian's 6.12 kernel into the cache.
# Prints a folder that holds vmlinuz, release, modules/ and headers/.

# shellcheck source=qemu-device/vm/kernel-packages.sh
. "$(dirname "$0")/kernel-packages.sh"

fetch() {
    local meta=linux-headers-amd64 headers
    debian_update
    # 6.12 is the default kernel of Debian 13, and an extra one in Debian 12.
    [[ $codename == bookworm ]] && meta=linux-headers-6.12-amd64
    headers=$(dependency "$meta" 'linux-headers-.*')
    unpack_kernel "$headers" "${headers/headers/image}"
    ln -s "root/boot/vmlinuz-$(<release)" vmlinuz
}

entry=$(entry_path kernel <<<"layout 1")
make_entry "$entry" fetch
echo "$entry"
