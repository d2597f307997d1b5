# SPDX-License-Identifier: MIT
"""Optimizers that update all parameters at once, in flat buffers."""

from torch_npu.optim.adam import NpuFusedAdam, NpuFusedAdamW, NpuFusedBertAdam
from torch_npu.optim.base import Bucket, NpuFusedOptimizerBase
from torch_npu.optim.layerwise import NpuFusedAdamP, NpuFusedLamb
from torch_npu.optim.simple import (
    NpuFusedAdadelta,
    NpuFusedRMSprop,
    NpuFusedRMSpropTF,
    NpuFusedSGD,
)

__all__ = [
    "Bucket",
    "NpuFusedAdadelta",
    "NpuFusedAdam",
    "NpuFusedAdamP",
    "NpuFusedAdamW",
    "NpuFusedBertAdam",
    "NpuFusedLamb",
    "NpuFusedOptimizerBase",
    "NpuFusedRMSprop",
    "NpuFusedRMSpropTF",
    "NpuFusedSGD",
]
