# SPDX-License-Identifier: MIT
"""Extras. Importing transfer_to_npu from here points CUDA code at the NPU."""
