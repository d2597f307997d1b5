# SPDX-License-Identifier: MIT
"""The profiler, with Ascend's names and files."""

from torch.profiler import ProfilerAction

from torch_npu.profiler._options import (
    AiCMetrics,
    ProfilerActivity,
    ProfilerLevel,
    _ExperimentalConfig,
)
from torch_npu.profiler._recorder import (
    profile,
    schedule,
    supported_activities,
    tensorboard_trace_handler,
)

__all__ = [
    "AiCMetrics",
    "ProfilerAction",
    "ProfilerActivity",
    "ProfilerLevel",
    "_ExperimentalConfig",
    "profile",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]
