#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: npu-run -- build-backend.sh SOURCE FOLDER
#
# Builds llama.cpp's CANN back end as a module, FOLDER/bin/libggml-cann.so.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../qemu-device/vm/cache.sh"

source=$(realpath "$1")
mkdir -p "$2"
cd "$2" || exit
rm -f log
grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$source" CMakeCache.txt || rm -f CMakeCache.txt
# Its graph mode is compiled in, and the tests turn it on or off by GGML_CANN_ACL_GRAPH.
logged cmake -S "$source" -B . -G Ninja -DCMAKE_BUILD_TYPE=Release -DGGML_CANN=on \
    -DUSE_ACL_GRAPH=on -DGGML_BACKEND_DL=on -DGGML_CPU=off -DLLAMA_BUILD_COMMON=off \
    -DLLAMA_BUILD_APP=off -DCMAKE_CXX_FLAGS_RELEASE='-O2 -DNDEBUG' -DCMAKE_C_FLAGS_RELEASE=
logged cmake --build . --parallel "$JOBS" --target ggml-cann
touch bin/libggml-cann.so
