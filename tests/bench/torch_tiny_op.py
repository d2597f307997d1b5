# SPDX-License-Identifier: MIT
"""Times one of many queued additions of 16 floats: torch_tiny_op.py DEVICE. "cpu" is the peer."""

import sys

import torch
from torch_frame import median_seconds, serve

CALLS = 2000

device = sys.argv[1]
zeros, ones = torch.zeros(16, device=device), torch.ones(16, device=device)


def add_up() -> torch.Tensor:
    total = zeros
    for _ in range(CALLS):
        total = total + ones
    return total


assert add_up().tolist() == [CALLS] * 16
serve("torch_tiny_op", "us", lambda: 1e6 * median_seconds(add_up, device) / CALLS)
