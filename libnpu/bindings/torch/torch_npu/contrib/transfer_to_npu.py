# SPDX-License-Identifier: MIT
"""Importing this module makes CUDA code in this process run on the NPU."""

from torch_npu import _migration

_migration.install()
