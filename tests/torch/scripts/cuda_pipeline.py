# SPDX-License-Identifier: MIT
"""Hugging Face's pipeline, asked for a GPU."""

from torch_npu.contrib import transfer_to_npu  # noqa: F401  # isort: skip

from transformers import pipeline

for device in ("cpu", "cuda"):
    generate = pipeline("text-generation", "distilbert/distilgpt2", device=device)
    print(repr(generate("A stream of work", max_new_tokens=20, do_sample=False)))
print(generate.model.device)
