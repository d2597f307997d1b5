# SPDX-License-Identifier: MIT
"""Tiny Qwen3 models with random weights, a tokenizer of single bytes, and sums to learn.

As a program, it saves them in the current folder.
"""

import json
from pathlib import Path

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
VOCABULARY = {token: i for i, token in enumerate([*SPECIAL, *sorted(ByteLevel.alphabet())])}
SIZES = {
    "vocab_size": 264,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "eos_token_id": 2,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
SUMS = [(f"What is {3**n} + {n}?", f" It is {3**n + n}.") for n in range(16)]


def tokenizer():
    return transformers.Qwen2Tokenizer(
        vocab=VOCABULARY, merges=[], eos_token="<|im_end|>", extra_special_tokens=["<|im_start|>"]
    )


def model(experts=False, **options):
    torch.manual_seed(1)
    if experts:
        config = transformers.Qwen3MoeConfig(**SIZES, **EXPERTS)
    else:
        config = transformers.Qwen3Config(**SIZES)
    return transformers.AutoModelForCausalLM.from_config(config, **options)


if __name__ == "__main__":
    for name in ("qwen3", "qwen3_moe"):
        model(experts=name == "qwen3_moe").save_pretrained(name)
        tokenizer().save_pretrained(name)
    rows = [json.dumps({"query": query, "response": response}) for query, response in SUMS]
    Path("sums.jsonl").write_text("\n".join(rows) + "\n")
