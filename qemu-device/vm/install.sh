#!/bin/bash
# SPDX-License-Identifier: MIT
# usage: install.sh BUILD PREFIX
# Installs npu-vm with copies of QEMU and the kernel, so that it needs neither checkout nor cache.
set -euo pipefail

from=$1/lib/npu-vm
to=$2/lib/npu-vm

rm -rf "$to"
install -D -t "$2/bin" "$1/bin/npu-vm" "$1/bin/npu-vm-ctl"
install -D -t "$to" "$from/init"
install -D -s -t "$to/qemu" "$from/qemu/qemu-system-x86_64"
install -D -m 644 -t "$to" "$from"/{npu,coherent9p}.ko
install -D -m 644 -t "$to/npu_vm" "$from"/npu_vm/*.py
install -D -m 644 -t "$to/rules.d" "$from"/rules.d/*
install -D -m 644 -t "$to/kernel" "$from"/kernel/{vmlinuz,release}
cp -RH --no-preserve=mode "$from/kernel/modules" "$to/kernel"
rm -f "$to"/kernel/modules/{build,source}
# Drivers for hardware that the guest cannot have are most of the size.
rm -rf "$to"/kernel/modules/kernel/{sound,drivers/{net,media,scsi,infiniband,usb,iio,staging}}
find "$to/kernel/modules/kernel/drivers/gpu/drm" -mindepth 1 -maxdepth 1 -type d ! -name scheduler \
    -exec rm -r {} +

if [[ -e $from/debug-kernel && -e $from/coherent9p-debug.ko ]]; then
    install -D -m 644 -t "$to/debug-kernel" "$from"/debug-kernel/{vmlinuz,release}
    install -m 644 -t "$to" "$from"/{npu,coherent9p}-debug.ko
fi
