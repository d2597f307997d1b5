# SPDX-License-Identifier: MIT
"""Kernels in the manner of Triton's tutorials, for the tests and the benchmarks."""
