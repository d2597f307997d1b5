#!/bin/bash
# SPDX-License-Identifier: MIT
# Builds the driver as a user would, from the source tree that `make install` leaves for DKMS.
# Usage: driver-builds.sh GUEST_KERNEL_HEADERS LATEST_KERNEL_HEADERS
set -uo pipefail

headers=$1 latest_headers=$2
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

# Each compiles alone, and they define every name of the hardware's that the uAPI's comments use.
the_installed_headers_suffice() {
    local folder=$work/usr/include/drm name
    cc -fsyntax-only -Wall -Werror -I"$(pkg-config --variable=includedir libdrm)/libdrm" \
        -xc "$folder"/*.h || return
    grep -Eoh '\b(NPU_[A-Z_]+|(struct|enum) npu_\w+|npu_\w+\.h)' "$folder"/npu_{accel,coredump}.h |
        sed 's/.* //' | while read -r name; do
        [[ -e $folder/$name ]] || grep -Eq "^(#define|struct|enum) $name " "$folder"/*.h ||
            { echo "no installed header has $name" && exit 1; }
    done
}

# dkms_build HEADERS [RELEASE]
dkms_build() {
    local release=${2:-$(<"${1%/*}/release")} version=${source##*-}
    unshare --map-root-user "$work/dkms/usr/sbin/dkms" build "npu/$version" -k "$release" \
        --sourcetree "${source%/*}" --dkmstree "$work/tree" --kernelsourcedir "$1" || return
    expect_module "$work/tree/npu/$version/$release"/*/module/npu.ko* "$release"
}

with_dkms() {
    dkms_build "$headers"
}

with_dkms_on_the_latest() {
    dkms_build "$latest_headers"
}

# 77 is its status for a kernel that the module excludes.
dkms_skips_other_kernels() {
    local release
    for release in 6.1.0-28-amd64 6.11.10 7.4.0 7.30.1; do
        dkms_build "$headers" "$release"
        (($? == 77)) || return
    done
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
# The package is unpacked, not installed, and its trees are private: the host is left alone.
(cd "$work" && apt-get download dkms && dpkg-deb --extract dkms_*.deb dkms && mkdir tree) || exit

check the_installed_headers_suffice
check with_dkms
check with_dkms_on_the_latest
check dkms_skips_other_kernels
check on_debian_13
echo "$passed passed, $failed failed, 0 skipped"
((failed == 0))
