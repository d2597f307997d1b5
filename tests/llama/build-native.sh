#!/bin/bash
# SPDX-License-Identifier: MIT
# Builds llama.cpp's CPU back end for this very processor, with its default options, and prints the
# folder. With that in LD_LIBRARY_PATH, the programs use it in place of their portable one.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../qemu-device/vm/cache.sh"

source=$("$(dirname "$0")/fetch-source.sh")

build() {
    note BUILD "llama.cpp's CPU back end"
    logged cmake -S "$source" -B tree -G Ninja -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_BUILD_RPATH_USE_ORIGIN=on -DLLAMA_BUILD_COMMON=off -DLLAMA_BUILD_APP=off
    logged cmake --build tree --parallel "$JOBS" --target ggml-cpu
    cp -P tree/bin/libggml-cpu.so* .
    rm -r tree
}

entry=$({ echo "$source" && gcc -march=native -Q --help=target; } | entry_path llama-native)
make_entry "$entry" build
echo "$entry"
