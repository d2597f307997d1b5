# SPDX-License-Identifier: MIT
"""What a parameter costs in a training step: torch_scaling.py time|memory 1x|10x.

The usual size is 10M parameters, in 40 layers. The larger model has ten times the layers.
"""

import resource
import statistics
import sys
import time

import torch
from torch_frame import serve

WIDTH, LAYERS, BATCH, STEPS = 512, 40, 16, 4


def train(layers):
    """Returns the number of parameters, and the median time of a step."""
    with torch.device("npu"):
        model = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(layers))
        inputs = torch.randn(BATCH, WIDTH)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    losses, times = [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        x = inputs
        for layer in model:
            x = x + layer(x).tanh() / layers
        loss = x.square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    assert losses[-1] < losses[0]
    return sum(p.numel() for p in model.parameters()), statistics.median(times[1:])


def peak_resident_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main():
    metric, size = sys.argv[1:]
    train(1)
    before = peak_resident_bytes()

    def measure():
        parameters, seconds = train(LAYERS * int(size.removesuffix("x")))
        total = seconds * 1e9 if metric == "time" else peak_resident_bytes() - before
        return total / parameters

    serve(f"parameters_{metric}", "ns" if metric == "time" else "bytes", measure)


if __name__ == "__main__":
    main()
