# SPDX-License-Identifier: MIT
"""A small problem for the training frameworks, and its solution by plain PyTorch on the CPU."""

import torch
from torch import nn

STEPS = 6
BATCH = 8
# With Adam's usual epsilon, the rounding error of a gradient near zero decides a whole step.
ADAMW = {"lr": 0.02, "eps": 1e-4, "weight_decay": 0.1}
MAX_NORM = 0.5


def network():
    torch.manual_seed(1)
    return nn.Sequential(
        nn.Linear(12, 32),
        nn.LayerNorm(32),
        nn.GELU(),
        nn.Linear(32, 32),
        nn.Tanh(),
        nn.Linear(32, 3),
    )


def dataset():
    inputs = torch.randn(STEPS * BATCH, 12, generator=torch.Generator().manual_seed(2))
    return torch.utils.data.TensorDataset(inputs, inputs[:, :3].sin() + inputs[:, 3:6])


def reference():
    """The loss of each step, and the last weights."""
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW)
    losses = []
    for inputs, targets in torch.utils.data.DataLoader(dataset(), BATCH):
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return {"losses": losses, "weights": dict(model.state_dict())}


def check(result, half=False):
    """`half` is for training in 16 bits. It moves each weight by up to 0.12."""
    close = {"rtol": 2e-2, "atol": 2e-2} if half else {"rtol": 1e-4, "atol": 2e-5}
    for key, expected in reference().items():
        torch.testing.assert_close(result[key], expected, **close)
