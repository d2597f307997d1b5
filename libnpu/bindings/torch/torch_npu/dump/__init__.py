# SPDX-License-Identifier: MIT
"""Dumps of operators' inputs and outputs. `python -m torch_npu.dump A B` compares two."""

FORMAT = "npu-dump"
# A dump has the lowest version that can describe it.
VERSION_WITH_FILES = 1
VERSION_WITH_STATS = 2
INDEX = "index.jsonl"

# In the spelling of Ascend's "dump_stats", but in lower case.
STATS = ("max", "min", "avg", "l2norm", "nan", "negative inf", "positive inf")
