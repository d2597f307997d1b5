# SPDX-License-Identifier: MIT
"""Dumps of operators' inputs and outputs. `python -m torch_npu.dump A B` compares two."""

FORMAT = "npu-dump"
VERSION = 1
INDEX = "index.jsonl"
