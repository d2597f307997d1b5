#!/bin/bash
# SPDX-License-Identifier: MIT
# Unpacks Debian's linux-source-6.12 into the cache, and prints the tree's path. The debug kernel
# is built from it, and checkpatch is in it.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/cache.sh"

fetch() {
    debian_update
    unpack_packages package linux-source-6.12
    mkdir linux
    tar -xf package/usr/src/linux-source-6.12.tar.xz -I 'xz -T0' -C linux --strip-components=1
    rm -r package
}

entry=$(entry_path kernel-source <<<"layout 1")
make_entry "$entry" fetch
echo "$entry/linux"
