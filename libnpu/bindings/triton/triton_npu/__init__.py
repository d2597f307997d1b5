# SPDX-License-Identifier: MIT
"""Triton's back end for the npu. Triton finds it through the entry point `triton.backends`.

Every `import triton` loads compiler.py and driver.py, so they import the rest, and PyTorch, only
when a kernel needs it.
"""

# Triton looks into those two modules while it loads, and must not find them half made.
import triton
