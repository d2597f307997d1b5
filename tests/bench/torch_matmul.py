# SPDX-License-Identifier: MIT
"""A peer of matmul_f32: PyTorch's CPU back end."""

import json
import os
import statistics
import time

import torch

SIZE = 2048

torch.set_num_threads(int(os.environ.get("NPU_THREADS") or 0) or len(os.sched_getaffinity(0)))
a, b, result = (torch.rand(SIZE, SIZE) for _ in range(3))
samples = []
for _ in range(10):
    start = time.perf_counter()
    torch.mm(a, b, out=result)
    samples.append(time.perf_counter() - start)
torch.testing.assert_close(result[-1], (a[-1].double() @ b.double()).float(), rtol=1e-4, atol=0)
gflops = 2e-9 * SIZE**3 / statistics.median(samples[1:])
print(json.dumps([{"name": "matmul_f32", "unit": "GFLOPS", "value": gflops}]))
