# SPDX-License-Identifier: MIT
"""Runs the samples of PyTorch's op_db and module_db on the NPU and on the CPU, and compares."""
