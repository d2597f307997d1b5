# SPDX-License-Identifier: MIT
"""Times one operator on a device: torch_products.py NAME DEVICE. With "cpu" it is the peer."""

import sys

import torch
import torch.nn.functional as F
from torch_frame import median_seconds, serve


def matmul_bf16():
    return torch.mm, [torch.randn(1024, 1024, dtype=torch.bfloat16) for _ in range(2)]


def widened_matmul():
    """The same result from the same inputs, by way of f32."""
    return lambda a, b: torch.mm(a.float(), b.float()).to(a.dtype), matmul_bf16()[1]


def conv2d():
    """A layer of ResNet's second stage, in the CPU's best layout."""
    inputs = torch.randn(16, 128, 28, 28), torch.randn(128, 128, 3, 3) / 32
    return (
        lambda image, weight: F.conv2d(image, weight, padding=1),
        [tensor.contiguous(memory_format=torch.channels_last) for tensor in inputs],
    )


def attention():
    """GPT-2's heads on its longest sequence."""
    return (
        lambda *inputs: F.scaled_dot_product_attention(*inputs, is_causal=True),
        [torch.randn(1, 12, 1024, 64) for _ in range(3)],
    )


def solve():
    return torch.linalg.solve, [
        torch.randn(1024, 1024) + 64 * torch.eye(1024),
        torch.randn(1024, 1024),
    ]


def svd():
    """The vectors are computed too. Only the values are checked, as the signs are free."""
    return lambda a: torch.linalg.svd(a).S, [torch.randn(512, 512)]


def main():
    name, device = sys.argv[1:]
    workloads = (matmul_bf16, widened_matmul, conv2d, attention, solve, svd)
    operator, inputs = {f.__name__: f for f in workloads}[name]()
    placed = [tensor.to(device) for tensor in inputs]

    result = operator(*placed)
    expected = operator(*(tensor.float() for tensor in inputs))
    tolerance = max(1e-4, torch.finfo(result.dtype).eps)
    torch.testing.assert_close(result.cpu().float(), expected, atol=tolerance, rtol=tolerance)
    serve(name, "ms", lambda: 1e3 * median_seconds(lambda: operator(*placed), device))


if __name__ == "__main__":
    main()
