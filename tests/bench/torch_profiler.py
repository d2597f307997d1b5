# SPDX-License-Identifier: MIT
"""Times a training step of a transformer layer on the NPU: torch_profiler.py on|off."""

import contextlib
import sys

import torch
from torch_frame import median_seconds, serve

import torch_npu


def main() -> None:
    profiled = sys.argv[1] == "on"
    torch.manual_seed(0)
    model = torch.nn.TransformerEncoderLayer(256, 4, 1024, 0, batch_first=True).npu()
    optimizer = torch.optim.AdamW(model.parameters())
    x, target = torch.randn(2, 4, 128, 256).npu()
    losses = []

    def step() -> None:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    def measure() -> float:
        with torch_npu.profiler.profile() if profiled else contextlib.nullcontext() as profile:
            seconds = median_seconds(step, "npu")
        assert losses[-1] < losses[0]
        assert not profiled or profile.key_averages().total_average().self_device_time_total > 0
        return 1e3 * seconds

    step()
    serve("torch_profiled_step", "ms", measure)


if __name__ == "__main__":
    main()
