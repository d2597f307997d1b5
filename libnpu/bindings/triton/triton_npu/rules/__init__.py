# SPDX-License-Identifier: MIT
"""What each of Triton's operations becomes. Importing this fills lowering.RULES."""

from triton_npu.rules import (
    control,
    elementwise,
    libdevice,
    memory,
    products,
    reductions,
    shapes,
)
