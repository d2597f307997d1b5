# SPDX-License-Identifier: MIT
"""torchtitan's trainer on the CPU, as a reference. It has no such mode, so this fills the gaps."""

import collections
import types

import torch
from torch.distributed.fsdp import FSDPModule
from torch.nn.attention import flex_attention

torch._utils._get_available_device_type = lambda: "cpu"
vars(torch.cpu).update(
    get_device_name=lambda device: "CPU",
    get_device_properties=lambda device: types.SimpleNamespace(total_memory=1),
    memory_stats=lambda device: collections.defaultdict(int),
    reset_peak_memory_stats=lambda: None,
    empty_cache=lambda: None,
)

from torchtitan import train  # noqa: E402
from torchtitan.distributed import utils  # noqa: E402
from torchtitan.models.common.attention import FlexAttention  # noqa: E402


def attend(query, key, value, *, block_mask, scale, enable_gqa, **_):
    """Flex attention has no backward pass on the CPU."""
    batch, _, length, _ = query.shape
    mask = flex_attention.create_mask(block_mask.mask_mod, batch, 1, length, length, "cpu")
    result = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, scale=scale, enable_gqa=enable_gqa
    )
    return result, None


def divide_after_a_sum(module, factor, set_factor=FSDPModule.set_gradient_divide_factor):
    """Gloo cannot scale while it reduces."""
    set_factor(module, factor)
    module.set_force_sum_reduction_for_comms(True)


FSDPModule.set_gradient_divide_factor = divide_after_a_sum
FlexAttention._compiled_flex_attn = attend
utils.set_pg_timeouts = lambda **_: None
train.main()
