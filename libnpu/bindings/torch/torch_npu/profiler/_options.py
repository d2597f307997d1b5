# SPDX-License-Identifier: MIT
"""The profiler's options."""

import dataclasses
import enum
from collections.abc import Iterable, Sequence

import torch

from torch_npu.profiler._model import Contents


class ProfilerActivity(enum.Enum):
    CPU = torch.profiler.ProfilerActivity.CPU
    NPU = torch.profiler.ProfilerActivity.PrivateUse1


class ProfilerLevel(enum.IntEnum):
    """Each adds to the one before: mstx; tasks; all of the runtime's calls; the CPU fallbacks."""

    Level_none = -1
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
    MemoryAccess = 8
    AiCoreNone = 0xFF


class ExportType(enum.StrEnum):
    Text = "text"
    Db = "db"


class HostSystem(enum.StrEnum):
    CPU = "cpu"
    MEM = "mem"
    DISK = "disk"
    NETWORK = "network"
    OSRT = "osrt"
    NUMA = "numa"


def supported_profiler_level() -> set[ProfilerLevel]:
    return set(ProfilerLevel)


def supported_ai_core_metrics() -> set[AiCMetrics]:
    return set(AiCMetrics)


def supported_export_type() -> set[ExportType]:
    return set(ExportType)


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def export_types(given: str | Iterable[str] | None) -> list[ExportType]:
    return [ExportType(name) for name in _listed(given)] or [ExportType.Text]


@dataclasses.dataclass
class _ExperimentalConfig:
    profiler_level: ProfilerLevel = ProfilerLevel.Level0
    aic_metrics: AiCMetrics = AiCMetrics.AiCoreNone
    l2_cache: bool = False
    msprof_tx: bool = False  # mstx's older name
    mstx: bool = False
    data_simplification: bool | None = True
    record_op_args: bool = False
    op_attr: bool = False
    gc_detect_threshold: float | None = None
    export_type: str | Sequence[str] | None = ExportType.Text
    host_sys: Sequence[str] | None = None
    mstx_domain_include: Sequence[str] | None = None
    mstx_domain_exclude: Sequence[str] | None = None
    sys_io: bool = False
    sys_interconnection: bool = False

    def __post_init__(self) -> None:
        self.profiler_level = ProfilerLevel(self.profiler_level)
        self.aic_metrics = AiCMetrics(self.aic_metrics)
        self.export_type = export_types(self.export_type)
        self.host_sys = [HostSystem(name) for name in _listed(self.host_sys)]
        if (self.gc_detect_threshold or 0) < 0:
            raise ValueError(f"gc_detect_threshold is {self.gc_detect_threshold}, less than 0")
        if HostSystem.NUMA in self.host_sys:
            raise NotImplementedError("HostSystem.NUMA is not supported on npu: use numastat")
        if self.sys_interconnection:
            raise NotImplementedError(
                "sys_interconnection is not supported on npu, whose links have no counters. "
                "communication.json has the bytes of each collective"
            )

    def contents(self) -> Contents:
        has_tasks = self.profiler_level >= ProfilerLevel.Level0
        return Contents(
            tasks=has_tasks,
            communication=has_tasks,
            calls=self.profiler_level >= ProfilerLevel.Level1,
            fallbacks=self.profiler_level >= ProfilerLevel.Level2,
            metrics=self.aic_metrics != AiCMetrics.AiCoreNone,
            tlb=self.l2_cache or self.aic_metrics == AiCMetrics.L2Cache,
            arguments=self.record_op_args or self.op_attr,
            mstx=self.mstx or self.msprof_tx or not has_tasks,
            mstx_include=_listed(self.mstx_domain_include),
            mstx_exclude=_listed(self.mstx_domain_exclude),
            gc_threshold_ms=self.gc_detect_threshold,
            host_counters=_listed(self.host_sys) + [HostSystem.NETWORK] * self.sys_io,
            export_types=_listed(self.export_type),
            keeps_records=self.data_simplification is False,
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
