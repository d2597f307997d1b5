# SPDX-License-Identifier: MIT
"""Times a training step of a transformer layer on the NPU: torch_profiler.py on|off."""

import contextlib
import json
import statistics
import sys
import time

import torch

import torch_npu


def main():
    profiled = sys.argv[1] == "on"
    torch.manual_seed(0)
    model = torch.nn.TransformerEncoderLayer(256, 4, 1024, 0, batch_first=True).npu()
    optimizer = torch.optim.AdamW(model.parameters())
    x, target = torch.randn(2, 4, 128, 256).npu()
    times, losses = [], []
    with torch_npu.profiler.profile() if profiled else contextlib.nullcontext() as profile:
        for _ in range(60):
            start = time.perf_counter()
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(x), target)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            times.append(time.perf_counter() - start)
    assert losses[-1] < losses[0] / 2
    assert not profiled or profile.key_averages().total_average().self_device_time_total > 0
    value = statistics.median(times) * 1e3
    print(json.dumps([{"name": "torch_profiled_step", "unit": "ms", "value": value}]))


if __name__ == "__main__":
    main()
