# SPDX-License-Identifier: MIT
"""A twin of examples/resume_after_fault.py with two bugs, which no run without a fault shows."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from resume_after_fault import STEPS, share_of_batch

CHECKPOINT = Path("checkpoint.pt")

device = torch.device("npu", int(os.environ["LOCAL_RANK"]))
torch.accelerator.set_device_index(device)
dist.init_process_group("hccl", device_id=device)
emergency = dist.new_group()

torch.manual_seed(0)
model = torch.nn.Linear(64, 64, device=device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
start = 0
if CHECKPOINT.exists():
    # The silent corruption: the momentum is not in the checkpoint.
    start, weights = torch.load(CHECKPOINT, map_location=device)
    model.load_state_dict(weights)

parallel = torch.nn.parallel.DistributedDataParallel(model)
for step in range(start, STEPS):
    try:
        inputs, targets = share_of_batch(step)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(parallel(inputs), targets)
        loss.backward()
        optimizer.step()
    except torch.OutOfMemoryError:
        # The hang: the other ranks have memory, and are waiting for this one's gradients.
        dist.barrier(emergency)
        raise
    if dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.6f}", flush=True)
        torch.save((step + 1, model.state_dict()), "checkpoint.partial")
        os.replace("checkpoint.partial", CHECKPOINT)
dist.destroy_process_group()
