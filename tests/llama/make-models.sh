#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: make-models.sh PYTHON
#
# Converts a small pretrained model with llama.cpp's own tools, and prints the folder of the cache
# that holds F16.gguf, Q8_0.gguf and Q4_0.gguf. PYTHON has PyTorch and transformers.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../qemu-device/vm/cache.sh"

here=$(realpath "$(dirname "$0")")
python=$(realpath --no-symlinks "$1")
source=$("$here/fetch-source.sh")
model=HuggingFaceTB/SmolLM2-135M-Instruct
revision=12fd25f77366fa6b3b4b768ec3050bf629380bac

convert() {
    local type
    export HF_HUB_DISABLE_TELEMETRY=1 TORCH_DEVICE_BACKEND_AUTOLOAD=0
    note FETCH "$model"
    logged "$python" -c 'import sys, huggingface_hub
huggingface_hub.snapshot_download(sys.argv[1], revision=sys.argv[2], local_dir="work/model",
                                  allow_patterns=["*.json", "merges.txt", "model.safetensors"],
                                  ignore_patterns="*/*")' "$model" "$revision"
    logged "$python" -m pip install --root-user-action ignore --target work/packages \
        sentencepiece==0.2.3
    HF_HUB_OFFLINE=1 PYTHONPATH=work/packages logged "$python" -B "$source/convert_hf_to_gguf.py" \
        --outtype f16 --outfile F16.gguf work/model
    for type in Q8_0 Q4_0; do
        logged "$("$here/build-programs.sh")/llama-quantize" F16.gguf "$type.gguf" "$type"
    done
    rm -r work
}

entry=$(entry_path llama-models <<<"$source $model $revision")
make_entry "$entry" convert
echo "$entry"
