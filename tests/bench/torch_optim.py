# SPDX-License-Identifier: MIT
"""Times AdamW on the NPU, over 10M parameters in 200 tensors: torch_optim.py fused|plain."""

import json
import statistics
import sys
import time

import torch

import torch_npu

STEPS = 30


def make_params(device, count):
    torch.manual_seed(0)
    params = [torch.randn(250, 200).to(device).requires_grad_() for _ in range(count)]
    for p in params:
        p.grad = p.detach() / 2
    return params


def main():
    params = make_params("npu", 200)
    if sys.argv[1] == "fused":
        optimizer = torch_npu.optim.NpuFusedAdamW(params)
    else:
        optimizer = torch.optim.AdamW(params, foreach=False)
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.step()
        torch.npu.synchronize()
        times.append(time.perf_counter() - start)

    expected = make_params("cpu", 2)
    reference = torch.optim.AdamW(expected)
    for _ in range(STEPS):
        reference.step()
    torch.testing.assert_close(params[1].cpu(), expected[1])
    value = statistics.median(times) * 1e3
    print(json.dumps([{"name": "fused_adamw", "unit": "ms", "value": value}]))


if __name__ == "__main__":
    main()
