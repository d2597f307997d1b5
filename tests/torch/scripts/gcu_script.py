# SPDX-License-Identifier: MIT
"""CUDA and GCU names, through the alias package."""

import torch

from torch_gcu import transfer_to_gcu  # noqa: F401
from torch_npu._migration.names import translate_backend

print(torch.cuda.is_available())
total = torch.ones(2).cuda() + torch.ones(size=(1,), device="cuda")
print(total)

assert total.is_gcu and torch.ones(1).gcu(1).device == torch.device("gcu:1")
assert torch.nn.Linear(1, 1).gcu().weight.is_cuda
assert torch.cuda.nvtx.range_push is torch.gcu.topstx.range_push
assert torch.gcu.get_device_name("gcu:0") == torch.cuda.get_device_name(0)
assert torch.distributed.is_eccl_available() == torch.distributed.is_nccl_available()
assert translate_backend("ECCL") == "hccl"
