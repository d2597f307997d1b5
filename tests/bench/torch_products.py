# SPDX-License-Identifier: MIT
"""Times one operator on a device: torch_products.py NAME DEVICE. With "cpu" it is the peer."""

import json
import os
import statistics
import sys
import time

import torch
import torch.nn.functional as F

# A CPU without bf16 instructions takes seconds for each such product.
FEWEST_SAMPLES = 3
SECONDS = 1


def matmul_bf16():
    return torch.mm, [torch.randn(1024, 1024, dtype=torch.bfloat16) for _ in range(2)]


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


def main():
    name, device = sys.argv[1:]
    os.environ["NPU_FALLBACK"] = "error"
    torch.set_num_threads(int(os.environ.get("NPU_THREADS") or 0) or len(os.sched_getaffinity(0)))
    torch.npu.aclnn.allow_hf32 = False
    operator, inputs = {f.__name__: f for f in (matmul_bf16, conv2d, attention)}[name]()
    placed = [tensor.to(device) for tensor in inputs]

    samples = []
    while len(samples) <= FEWEST_SAMPLES or sum(samples[1:]) < SECONDS:
        start = time.perf_counter()
        result = operator(*placed)
        torch.get_device_module(device).synchronize()
        samples.append(time.perf_counter() - start)

    expected = operator(*(tensor.float() for tensor in inputs))
    tolerance = max(1e-4, torch.finfo(result.dtype).eps)
    torch.testing.assert_close(result.cpu().float(), expected, atol=tolerance, rtol=tolerance)
    print(json.dumps([{"name": name, "unit": "ms", "value": 1e3 * statistics.median(samples[1:])}]))


if __name__ == "__main__":
    main()
