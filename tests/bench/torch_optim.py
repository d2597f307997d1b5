# SPDX-License-Identifier: MIT
"""Times AdamW over 10M parameters in 200 tensors: torch_optim.py ROW KIND DEVICE.

The kind "ours" is NpuFusedAdamW. The others are PyTorch's AdamW, with the options below.
"""

import sys

import torch
from torch_frame import median_seconds, serve

CHECKED_STEPS = 5
OPTIONS = {"default": {}, "foreach": {"foreach": True}, "fused": {"fused": True}}


def make_params(device: str, count: int) -> list[torch.Tensor]:
    torch.manual_seed(0)
    params = [torch.randn(250, 200).to(device).requires_grad_() for _ in range(count)]
    for p in params:
        p.grad = p.detach() / 2
    return params


def main() -> None:
    row, kind, device = sys.argv[1:]
    params, expected = make_params(device, 200), make_params("cpu", 2)
    if kind == "ours":
        from torch_npu.optim import NpuFusedAdamW

        optimizer = NpuFusedAdamW(params)
    else:
        optimizer = torch.optim.AdamW(params, **OPTIONS[kind])
    reference = torch.optim.AdamW(expected)
    for _ in range(CHECKED_STEPS):
        optimizer.step()
        reference.step()
    torch.testing.assert_close(params[1].cpu(), expected[1])
    serve(row, "ms", lambda: 1e3 * median_seconds(optimizer.step, device))


if __name__ == "__main__":
    main()
