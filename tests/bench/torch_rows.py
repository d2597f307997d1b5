# SPDX-License-Identifier: MIT
"""The peers of softmax and layernorm: PyTorch's CPU back end."""

import json
import os
import statistics
import sys
import time

import torch

ROWS, COLUMNS = 2048, 1024

torch.set_num_threads(int(os.environ.get("NPU_THREADS") or 0) or len(os.sched_getaffinity(0)))
x, out = torch.randn(ROWS, COLUMNS), torch.empty(ROWS, COLUMNS)
weight, bias = torch.randn(COLUMNS), torch.randn(COLUMNS)


def softmax(rows: torch.Tensor, into: torch.Tensor | None) -> torch.Tensor:
    return torch.softmax(rows, -1, out=into)


def layernorm(rows: torch.Tensor, _into: torch.Tensor | None) -> torch.Tensor:
    return torch.layer_norm(rows, [COLUMNS], weight.to(rows.dtype), bias.to(rows.dtype))


name = sys.argv[1]
operator = {"softmax": softmax, "layernorm": layernorm}[name]
samples = []
for _ in range(300):
    start = time.perf_counter()
    operator(x, out)
    samples.append(time.perf_counter() - start)
torch.testing.assert_close(operator(x, out)[-1], operator(x[-1].double(), None).float())
print(json.dumps([{"name": name, "unit": "us", "value": 1e6 * statistics.median(samples[10:])}]))
