# SPDX-License-Identifier: MIT
"""Sends attention over jagged tensors to the fused operator. PyTorch would ask only CUDA's.

Its other way, the formula, is slower and has no causal form.
"""

import sys
from typing import Any

import torch
from torch.backends import cuda

from torch_npu._patches import Function, once, replace
from torch_npu._patches.imports import when_imported

_MODULE = "torch.nested._internal.sdpa"


def _can_fuse(query: Any, key: Any, value: Any, mask: Any, causal: bool) -> bool:
    """Each tensor must be [batch, heads, jagged, width], with no gaps between its sequences."""
    if not (
        cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled()
    ):
        return False
    for each in (query, key, value):
        if each.dim() != 4 or each._ragged_idx != 2 or each.lengths() is not None:
            return False
        if each.shape[:2] != query.shape[:2]:
            return False

    def same_lengths(a: Any, b: Any) -> bool:
        return bool(a.shape[2] == b.shape[2] or torch.equal(a.offsets(), b.offsets()))

    # With more keys than queries, the fused operator would align a causal mask to the last key.
    return mask is None and same_lengths(key, value) and (not causal or same_lengths(query, key))


def _patch() -> None:
    module: Any = sys.modules[_MODULE]

    def choose_fused(choose: Function) -> Function:
        def wrapper(query: Any, key: Any, value: Any, mask: Any, *options: Any) -> Any:
            if query.device.type == "npu" and _can_fuse(query, key, value, mask, causal=options[1]):
                return module.SDPBackend.FLASH_ATTENTION
            return choose(query, key, value, mask, *options)

        return wrapper

    def take_any_width(pad: Function) -> Function:
        def wrapper(tensor: Any, *options: Any) -> Any:
            return tensor if tensor.device.type == "npu" else pad(tensor, *options)

        return wrapper

    attention = module.jagged_scaled_dot_product_attention
    replace(module, "_select_sdp_backend", choose_fused, used_by=attention)
    replace(module, "_pad_last_dim", take_any_width, used_by=attention)


@once
def apply() -> None:
    when_imported(_MODULE, _patch)
