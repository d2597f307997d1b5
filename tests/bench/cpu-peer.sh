#!/bin/sh
# SPDX-License-Identifier: MIT
# Usage: cpu-peer.sh PYTHON SCRIPT [ARGUMENT...]
#
# Runs a script on PyTorch's CPU back end, without our package, and at its best settings.
set -eu

if [ ! -x "$1" ]; then
    echo '[{"unavailable": "this build of PyTorch could not be installed; it needs micromamba"}]'
    exit
fi

# Some hosts set these for the sake of an old OpenBLAS. A new one finds its best kernels by itself.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE
# glibc keeps freed memory, in huge pages, as the device's pool does. Page faults would otherwise
# cost the peer up to a third of its time.
export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=68719476736 GLIBC_TUNABLES=glibc.malloc.hugetlb=1
export TORCH_DEVICE_BACKEND_AUTOLOAD=0
export TORCHINDUCTOR_CACHE_DIR="${XDG_CACHE_HOME:-$HOME/.cache}/npu-stack/inductor"
exec "$@"
