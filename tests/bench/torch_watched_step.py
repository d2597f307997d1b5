# SPDX-License-Identifier: MIT
"""Times a training step of a transformer layer on the NPU.

usage: torch_watched_step.py plain|profiled|checked
"""

import contextlib
import os
import sys

import torch
from torch_frame import median_seconds, serve

import torch_npu


def main() -> None:
    profiled, checked = sys.argv[1] == "profiled", sys.argv[1] == "checked"
    os.environ["NPU_CHECK"] = str(int(checked))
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
        assert torch_npu.checker.is_on() == checked
        assert not torch_npu.checker.findings()
        return 1e3 * seconds

    step()
    serve("checked_step" if checked else "torch_profiled_step", "ms", measure)


if __name__ == "__main__":
    main()
