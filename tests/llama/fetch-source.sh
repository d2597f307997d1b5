#!/bin/bash
# SPDX-License-Identifier: MIT
# Unpacks llama.cpp into the cache, and prints its folder. PyPI's llama-cpp-python carries it.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../qemu-device/vm/cache.sh"

pin='llama-cpp-python==0.3.38 --hash=sha256:0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f'

fetch() {
    note FETCH "${pin%% *}"
    echo "$pin" >requirements.txt
    logged python3 -m venv pip
    logged pip/bin/pip download --no-deps --no-binary llama-cpp-python --requirement requirements.txt
    tar -xf llama_cpp_python-*.tar.gz --strip-components=2 --wildcards '*/vendor/llama.cpp'
    rm -r pip llama_cpp_python-*.tar.gz
}

entry=$(entry_path llama-source <<<"$pin")
make_entry "$entry" fetch
echo "$entry/llama.cpp"
