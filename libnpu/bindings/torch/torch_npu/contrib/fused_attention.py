# SPDX-License-Identifier: MIT
"""BERT's self-attention with the layer norm before it."""

import torch
from torch import Tensor
from torch.nn import functional

HEAD_SIZE = 64


def npu_fused_attention_with_layernorm(
    hidden_states: Tensor,
    attention_mask: Tensor,
    query_kernel: Tensor,
    key_kernel: Tensor,
    value_kernel: Tensor,
    query_bias: Tensor,
    key_bias: Tensor,
    value_bias: Tensor,
    gamma: Tensor,
    beta: Tensor,
    scale: float = 1,
    keep_prob: float = 0,
) -> tuple[Tensor, Tensor]:
    """Returns the context and the normed input, both in the shape of `hidden_states`, [B * S, H].

    The mask is added to the scaled scores, and broadcasts to [B, H / 64, S, S]; its first size is
    the batch's. Kernels are [H, H], as `nn.Linear` holds them. A `keep_prob` of 0 means no dropout.
    """
    if hidden_states.dim() != 2 or hidden_states.size(1) % HEAD_SIZE:
        raise ValueError(
            f"hidden_states must be [B * S, H] with H a multiple of {HEAD_SIZE}, "
            f"but is {list(hidden_states.shape)}"
        )
    rows, width = hidden_states.shape
    if attention_mask.dim() != 4 or len(attention_mask) == 0 or rows % len(attention_mask):
        raise ValueError(
            f"attention_mask must be [B, heads or 1, S or 1, S] with B dividing {rows}, "
            f"but is {list(attention_mask.shape)}"
        )
    kernels, biases = (query_kernel, key_kernel, value_kernel), (query_bias, key_bias, value_bias)
    for name, kernel, bias in zip(("query", "key", "value"), kernels, biases, strict=True):
        if kernel.shape != (width, width) or bias.shape != (width,):
            raise ValueError(
                f"{name}_kernel and {name}_bias must be {[width, width]} and {[width]}, "
                f"but are {list(kernel.shape)} and {list(bias.shape)}"
            )
    if not 0 <= keep_prob <= 1:
        raise ValueError(f"keep_prob must be from 0 to 1, but is {keep_prob}")

    batch = len(attention_mask)
    normed = functional.layer_norm(hidden_states, (width,), gamma, beta)
    projected = functional.linear(normed, torch.cat(kernels), torch.cat(biases))
    heads = projected.view(batch, rows // batch, 3, width // HEAD_SIZE, HEAD_SIZE)
    query, key, value = heads.permute(2, 0, 3, 1, 4)
    if attention_mask.is_floating_point():
        attention_mask = attention_mask.to(query.dtype)
    context = functional.scaled_dot_product_attention(
        query, key, value, attention_mask, 1 - keep_prob if keep_prob else 0, scale=scale
    )
    return context.transpose(1, 2).reshape(rows, width), normed
