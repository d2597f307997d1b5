#!/bin/bash
# SPDX-License-Identifier: MIT
# Builds Debian 13's libfabric, version 2, into the cache and prints the folder that has it. Its
# binary package needs a newer C library than Debian 12's. Only the providers for TCP are built.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../../qemu-device/vm/cache.sh"

build() {
    local entry=$PWD provider options=()
    debian_use_trixie
    note FETCH "the source of libfabric"
    logged debian apt-get source --download-only libfabric
    mkdir source
    tar -xf libfabric_2.*.orig.tar.xz -C source --strip-components=1
    cd source || exit

    for provider in prov/* prov/hook/*; do
        [[ -f $provider/configure.m4 ]] && options+=("--disable-${provider##*/}")
    done
    note BUILD "libfabric 2"
    logged ./autogen.sh
    logged ./configure CFLAGS=-O1 --disable-static --disable-dependency-tracking "${options[@]}" \
        --enable-tcp --enable-rxm
    logged make -j"$JOBS" src/libfabric.la
    install -D src/.libs/libfabric.so.1 "$entry/lib/libfabric.so.1"
    rm -rf "$entry/source" "$entry"/libfabric_*
}

entry=$(entry_path libfabric2 <<<"layout 1")
make_entry "$entry" build
echo "$entry/lib"
