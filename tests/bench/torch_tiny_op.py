# SPDX-License-Identifier: MIT
"""Times one of many queued additions of 16 floats: torch_tiny_op.py DEVICE. "cpu" is the peer."""

import json
import statistics
import sys
import time

import torch

CALLS, SAMPLES = 2000, 200

device = sys.argv[1]
total, ones = torch.zeros(16, device=device), torch.ones(16, device=device)
samples = []
for _ in range(SAMPLES):
    start = time.perf_counter()
    for _ in range(CALLS):
        total = total + ones
    torch.get_device_module(device).synchronize()
    samples.append((time.perf_counter() - start) / CALLS)
assert total.tolist() == [CALLS * SAMPLES] * 16
value = 1e6 * statistics.median(samples)
print(json.dumps([{"name": "torch_tiny_op", "unit": "us", "value": value}]))
