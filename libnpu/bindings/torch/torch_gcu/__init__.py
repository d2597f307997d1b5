# SPDX-License-Identifier: MIT
"""The NPU under the names that code for GCU devices uses."""

import sys

import torch

from torch_npu import npu
from torch_npu._migration import distributed

vars(torch)["gcu"] = sys.modules["torch.gcu"] = npu
vars(npu)["topstx"] = sys.modules["torch.gcu.topstx"] = npu.nvtx
vars(torch.distributed)["is_eccl_available"] = distributed.is_available

torch.Tensor.gcu = torch.Tensor.npu  # type: ignore[attr-defined]
torch.Tensor.is_gcu = torch.Tensor.is_npu  # type: ignore[attr-defined]
torch.nn.Module.gcu = torch.nn.Module.npu  # type: ignore[attr-defined]
