# SPDX-License-Identifier: MIT
"""Continues a text with a language model from Hugging Face, on the NPU."""

import argparse
import os
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import torch_npu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="In the early days of computing,")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=30, help="how many to add")
    parser.add_argument("--sample", action="store_true", help="draw tokens at random")
    arguments = parser.parse_args()
    if not arguments.prompt or arguments.tokens < 1:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")

    # A guest has no network, but sees what the host has downloaded.
    in_guest = "NPU_VM" in os.environ
    try:
        tokenizer = AutoTokenizer.from_pretrained(arguments.model, local_files_only=in_guest)
        model = AutoModelForCausalLM.from_pretrained(arguments.model, local_files_only=in_guest)
    except OSError as error:
        advice = "\nRun this once outside the guest, to download the model." if in_guest else ""
        sys.exit(f"Cannot load {arguments.model}: {error}{advice}")

    model.to("npu")
    inputs = tokenizer(arguments.prompt, return_tensors="pt").to("npu")
    start = time.perf_counter()
    with torch.inference_mode():
        output = model.generate(
            **inputs,
            max_new_tokens=arguments.tokens,
            do_sample=arguments.sample,
            pad_token_id=tokenizer.eos_token_id,
            streamer=TextStreamer(tokenizer),
        )
    rate = (output.size(1) - inputs.input_ids.size(1)) / (time.perf_counter() - start)

    backend = torch_npu.npu.get_device_properties().backend
    fallbacks = sum(torch_npu.npu.fallback_counts().values())
    print(f"{rate:.1f} tokens/s on npu ({backend}), {fallbacks} CPU fallbacks", file=sys.stderr)


if __name__ == "__main__":
    main()
