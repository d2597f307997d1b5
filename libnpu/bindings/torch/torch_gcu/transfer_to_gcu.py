# SPDX-License-Identifier: MIT
"""Importing this module makes "cuda" and "gcu" mean "npu", and "nccl" and "eccl" mean "hccl"."""

from torch_npu import _migration
from torch_npu._migration import names

names.DEVICE_TYPES.add("gcu")
names.BACKENDS.add("eccl")
_migration.install()
