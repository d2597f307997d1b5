#!/bin/bash
# SPDX-License-Identifier: MIT
# Builds the driver as a user would, from the source tree that `make install` leaves for DKMS.
# Usage: driver-builds.sh GUEST_KERNEL_HEADERS
set -uo pipefail

headers=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
passed=0 failed=0

check() {
    if "$1" >"$work/log" 2>&1; then
        passed=$((passed + 1))
    else
        echo "$1 failed:"
        tail -n 30 "$work/log"
        failed=$((failed + 1))
    fi
}

# expect_module FILE RELEASE
expect_module() {
    /sbin/modinfo --field vermagic "$1" | grep "^$2" &&
        /sbin/modinfo --field firmware "$1" | grep -x npu/npu-fw.bin
}

# The package is unpacked, not installed, and its trees are private: the host is left alone.
with_dkms() {
    local release version=${source##*-}
    release=$(<"${headers%/*}/release")
    (cd "$work" && apt-get download dkms && dpkg-deb --extract dkms_*.deb dkms) || return
    mkdir "$work/tree"
    unshare --map-root-user "$work/dkms/usr/sbin/dkms" build "npu/$version" -k "$release" \
        --sourcetree "${source%/*}" --dkmstree "$work/tree" --kernelsourcedir "$headers" || return
    expect_module "$work/tree/npu/$version/$release"/*/module/npu.ko* "$release"
}

# Debian 13's headers were configured for a compiler that has an option which Debian 12's lacks.
on_debian_13() {
    local trixie
    trixie=$(qemu-device/vm/fetch-trixie-headers.sh) || return
    cp -r "$source" "$work/trixie"
    make -C "$trixie" M="$work/trixie" -j"$(nproc)" CC=gcc W=1 KCFLAGS=-Werror \
        CONFIG_CC_HAS_MIN_FUNCTION_ALIGNMENT= CONFIG_DEBUG_INFO_BTF_MODULES= modules &&
        expect_module "$work/trixie/npu.ko" '.*deb13'
}

unset MAKEFLAGS MFLAGS MAKELEVEL
make install-driver DESTDIR="$work" PREFIX=/usr || exit
source=$(echo "$work"/usr/src/npu-*)

check with_dkms
check on_debian_13
echo "$passed passed, $failed failed, 0 skipped"
((failed == 0))
