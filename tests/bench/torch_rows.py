# SPDX-License-Identifier: MIT
"""The peers of softmax and layernorm: PyTorch's CPU back end."""

import sys

import torch
from torch_frame import median_seconds, serve

ROWS, COLUMNS = 2048, 1024

x, out = torch.randn(ROWS, COLUMNS), torch.empty(ROWS, COLUMNS)
weight, bias = torch.randn(COLUMNS), torch.randn(COLUMNS)


def softmax(rows: torch.Tensor, into: torch.Tensor | None) -> torch.Tensor:
    return torch.softmax(rows, -1, out=into)


def layernorm(rows: torch.Tensor, _into: torch.Tensor | None) -> torch.Tensor:
    return torch.layer_norm(rows, [COLUMNS], weight.to(rows.dtype), bias.to(rows.dtype))


name = sys.argv[1]
operator = {"softmax": softmax, "layernorm": layernorm}[name]
torch.testing.assert_close(operator(x, out)[-1], operator(x[-1].double(), None).float())
serve(name, "us", lambda: 1e6 * median_seconds(lambda: operator(x, out), "cpu"))
