# SPDX-License-Identifier: MIT
"""What torch.compile has done for the device."""

import collections

from torch_npu import _C

__all__ = ["compile_counts", "reset_compile_counts"]

_NAMES = ("graphs", "programs", "fused_operators", "folded_matmuls")
_counts: collections.Counter[str] = collections.Counter()


def compile_counts() -> dict[str, int]:
    """Totals for the process: what was compiled, and then how it was run."""
    return {name: _counts[name] for name in _NAMES} | _C.replay_counts(False)


def reset_compile_counts() -> None:
    _counts.clear()
    _C.replay_counts(True)
