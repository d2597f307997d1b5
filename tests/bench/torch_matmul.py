# SPDX-License-Identifier: MIT
"""A peer of matmul_f32: PyTorch's CPU back end."""

import torch
from torch_frame import median_seconds, serve

SIZE = 2048

a, b = (torch.rand(SIZE, SIZE) for _ in range(2))
result = a @ b


def measure() -> float:
    seconds = median_seconds(lambda: torch.mm(a, b, out=result), "cpu")
    torch.testing.assert_close(result[-1], (a[-1].double() @ b.double()).float(), rtol=1e-4, atol=0)
    return 2e-9 * SIZE**3 / seconds


serve("matmul_f32", "GFLOPS", measure)
