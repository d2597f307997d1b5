# SPDX-License-Identifier: MIT
"""Extras. Importing transfer_to_npu from here points CUDA code at the NPU."""

from torch_npu.contrib.fused_attention import npu_fused_attention_with_layernorm

__all__ = ["npu_fused_attention_with_layernorm"]
