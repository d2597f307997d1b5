#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: fetch-openblas-torch.sh PYTHON
#
# Installs conda-forge's OpenBLAS build of PyTorch in the cache, with the same transformers as
# PYTHON has, and prints the folder.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../qemu-device/vm/cache.sh"

pytorch='pytorch=2.13.0=cpu_generic*'
transformers=transformers==$("$1" -c 'from importlib.metadata import version
print(version("transformers"))')

install() {
    command -v micromamba >/dev/null || die "it comes from conda-forge, and needs micromamba"
    note FETCH "$pytorch"
    logged micromamba create -y -p "$PWD/env" --override-channels -c conda-forge \
        "$pytorch" 'libopenblas=*=openmp*' numpy pip
    logged env/bin/python -m pip install --no-compile --root-user-action ignore "$transformers"
}

entry=$(echo "$pytorch $transformers" | entry_path torch-openblas)
make_entry "$entry" install
echo "$entry"
