# SPDX-License-Identifier: MIT
"""A training loop under Accelerate. The launcher's options decide how it is spread."""

import accelerate
import regression
import torch
from cases import run_cases

accelerator = accelerate.Accelerator()


def train():
    model = regression.network()
    model, optimizer, loader = accelerator.prepare(
        model,
        torch.optim.AdamW(model.parameters(), **regression.ADAMW),
        torch.utils.data.DataLoader(
            regression.dataset(), regression.BATCH // accelerator.num_processes
        ),
    )
    losses = []
    for inputs, targets in loader:
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), regression.MAX_NORM)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(accelerator.reduce(loss.detach(), "mean").item())
    properties = torch.npu.get_device_properties(accelerator.device)
    return {
        "losses": losses,
        "weights": dict(accelerator.get_state_dict(model)),
        "wrapper": type(model).__name__,
        "backend": accelerator.state.backend,
        "device": str(properties.uuid),
        "driver": properties.backend,
    }


run_cases(train=train)
accelerator.end_training()
