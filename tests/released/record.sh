#!/bin/sh
# SPDX-License-Identifier: MIT
# Usage: record.sh FOLDER
#
# Has the build in ./build write one small file of every stored format, and a description of
# libnpu's ABI, into the new FOLDER. Run it once for a release, after `make all python-env`.
set -eu

tests=$(dirname "$0")/..
folder=$1
mkdir "$folder"

"$tests/released/describe-abi.sh" build/lib/libnpu.so >"$folder/libnpu.abi"
cp build/lib/firmware/npu/npu-fw.bin "$folder"

build/bin/npu-vm --root -- sh -c "
    NPU_INJECT=memory-error build/examples/custom_kernel >/dev/null 2>&1
    cat /sys/class/accel/accel0/device/devcoredump/data" >"$folder/core-dump"

export NPU_BACKEND=sim
NPU_TRACE=$folder/trace.json build/examples/custom_kernel >/dev/null
build/python/bin/python -B "$tests/torch/released_work.py" "$folder"
NPU_TUNING_DIR=$folder/tilings build/bin/npu-bench tune "$folder/problems" >/dev/null

# These two are named after the process and the time.
mv "$folder"/dump/* "$folder/dump/run"
mv "$folder"/profile/* "$folder/profile/worker_ascend_pt"
