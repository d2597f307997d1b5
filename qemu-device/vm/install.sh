#!/bin/bash
# SPDX-License-Identifier: MIT
# usage: install.sh BUILD PREFIX
# Installs npu-vm with copies of QEMU and the kernel, so that it needs neither checkout nor cache.
set -euo pipefail
umask 022

from=$1/lib/npu-vm
to=$2/lib/npu-vm

# keep_only FOLDER REGEX: removes the entries whose names do not match.
keep_only() {
    find "$1" -regextype posix-extended -mindepth 1 -maxdepth 1 ! -regex ".*/($2)" -exec rm -r {} +
}

# install_kernel FOLDER
install_kernel() {
    local modules=$to/$1/modules
    install -D -m 644 -t "$to/$1" "$from/$1"/{vmlinuz,release}
    [[ -e $from/$1/modules ]] || return 0
    cp -RH --no-preserve=mode "$from/$1/modules" "$to/$1"
    rm -f "$modules"/{build,source,vmlinuz}
    # Drivers for hardware that the guest cannot have are most of the size.
    rm -rf "$modules"/kernel/{sound,drivers/{media,scsi,infiniband,usb,iio,staging}}
    keep_only "$modules/kernel/drivers/net" '(virtio|net_failover)[^/]*'
    keep_only "$modules/kernel/drivers/gpu/drm" 'scheduler|ttm|[^/]*\.ko[^/]*'
}

rm -rf "$to"
install -D -t "$2/bin" "$1/bin/npu-vm" "$1/bin/npu-vm-ctl"
install -D -t "$to" "$from/init"
install -D -s -t "$to/qemu" "$from/qemu/qemu-system-x86_64"
install -D -m 644 -t "$to" "$from"/{npu,coherent9p}.ko
install -D -m 644 -t "$to/npu_vm" "$from"/npu_vm/*.py
install -D -m 644 -t "$to/rules.d" "$from"/rules.d/*
cp -RL --no-preserve=mode "$from/src" "$to"
install_kernel kernel

# What it takes to build a module for the guest: Debian's two packages of headers, as one tree that
# can be moved, and that takes any gcc.
headers=$to/kernel/headers
common=$(sed -n 's|^include \(.*\)/Makefile$|\1|p' "$from/kernel/headers/Makefile")
mkdir -p "$headers/arch"
cp -RL "$from"/kernel/headers/{.config,Module.symvers,arch,include,scripts,tools} "$headers"
cp -RL "$common"/{Makefile,include} "$headers"
cp -RL "$common/arch/x86" "$headers/arch"
grep -Ev 'CROSS_COMPILE|DEB_BUILD_ARCH' "$from/kernel/headers/.kernelvariables" \
    >"$headers/.kernelvariables"

for name in debug latest; do
    if [[ -e $from/$name-kernel && -e $from/coherent9p-$name.ko ]]; then
        install_kernel "$name-kernel"
        install -m 644 -t "$to" "$from"/{npu,coherent9p}-"$name".ko
    fi
done
