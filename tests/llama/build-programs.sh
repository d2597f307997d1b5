#!/bin/bash
# SPDX-License-Identifier: MIT
# Builds llama.cpp's programs into the cache, and prints their folder. They do not depend on our
# headers, and their CPU back end runs on any processor, a guest's included.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../qemu-device/vm/cache.sh"

here=$(realpath "$(dirname "$0")")
source=$("$here/fetch-source.sh")
programs=(test-backend-ops llama-quantize llama-perplexity llama-bench)
options=(-DCMAKE_BUILD_TYPE=Release -DCMAKE_BUILD_RPATH_USE_ORIGIN=on -DLLAMA_OPENSSL=off
    -DLLAMA_BUILD_APP=off -DLLAMA_BUILD_EXAMPLES=off -DLLAMA_BUILD_SERVER=off
    -DGGML_{NATIVE,AVX,AVX2,BMI2,F16C,FMA}"=off")

build() {
    note BUILD "llama.cpp, which takes about 10 CPU-minutes"
    logged cmake -S "$source" -B tree -G Ninja "${options[@]}" \
        -DCMAKE_PROJECT_llama.cpp_INCLUDE="$here/quick-build.cmake"
    logged cmake --build tree --parallel "$JOBS" --target "${programs[@]}"
    mv tree/bin bin
    rm -r tree
}

entry=$({
    echo "$source ${programs[*]} ${options[*]}"
    settings "$here/quick-build.cmake"
} | entry_path llama-programs)
make_entry "$entry" build
echo "$entry/bin"
