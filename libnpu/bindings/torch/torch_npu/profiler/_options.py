# SPDX-License-Identifier: MIT
"""The profiler's options."""

import dataclasses
import enum

import torch

from torch_npu.profiler._model import Contents


class ProfilerActivity(enum.Enum):
    CPU = torch.profiler.ProfilerActivity.CPU
    NPU = torch.profiler.ProfilerActivity.PrivateUse1


class ProfilerLevel(enum.IntEnum):
    """Each adds to the one before: tasks; all of the runtime's calls; the CPU fallbacks."""

    Level0 = 0
    Level1 = 1
    Level2 = 2


class AiCMetrics(enum.Enum):
    """The device has one set of metrics, which all but AiCoreNone ask for."""

    ArithmeticUtilization = 0
    PipeUtilization = 1
    Memory = 2
    MemoryL0 = 3
    ResourceConflictRatio = 4
    MemoryUB = 5
    L2Cache = 6
    AiCoreNone = 0xFF


@dataclasses.dataclass
class _ExperimentalConfig:
    profiler_level: ProfilerLevel = ProfilerLevel.Level0
    aic_metrics: AiCMetrics = AiCMetrics.AiCoreNone
    l2_cache: bool = False

    def __post_init__(self) -> None:
        self.profiler_level = ProfilerLevel(self.profiler_level)
        self.aic_metrics = AiCMetrics(self.aic_metrics)

    def contents(self) -> Contents:
        return Contents(
            calls=self.profiler_level >= ProfilerLevel.Level1,
            fallbacks=self.profiler_level >= ProfilerLevel.Level2,
            metrics=self.aic_metrics != AiCMetrics.AiCoreNone,
            tlb=self.l2_cache or self.aic_metrics == AiCMetrics.L2Cache,
        )


@dataclasses.dataclass
class profileConfig:
    """The options of `prof_start` and `torch.npu.profile`."""

    ACL_PROF_ACL_API: bool = True
    ACL_PROF_TASK_TIME: bool = True
    ACL_PROF_AICORE_METRICS: bool = True
    ACL_PROF_AICPU: bool = True
    ACL_PROF_L2CACHE: bool = False
    ACL_PROF_HCCL_TRACE: bool = True
    ACL_PROF_TRAINING_TRACE: bool = False
    TORCH_CALL_STACK: bool = False
    aiCoreMetricsType: int = 1

    def __post_init__(self) -> None:
        AiCMetrics(self.aiCoreMetricsType)

    def contents(self) -> Contents:
        metrics = self.aiCoreMetricsType if self.ACL_PROF_AICORE_METRICS else AiCMetrics.AiCoreNone
        return dataclasses.replace(
            _ExperimentalConfig(
                aic_metrics=AiCMetrics(metrics), l2_cache=self.ACL_PROF_L2CACHE
            ).contents(),
            tasks=self.ACL_PROF_TASK_TIME,
            calls=self.ACL_PROF_ACL_API,
            fallbacks=self.ACL_PROF_AICPU,
            communication=self.ACL_PROF_HCCL_TRACE,
            steps=self.ACL_PROF_TRAINING_TRACE,
        )
