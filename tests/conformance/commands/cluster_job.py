# SPDX-License-Identifier: MIT
"""For torchrun: trains data-parallel, compares that with the CPU, and goes on until it fails."""

import copy
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import torch_npu  # noqa: F401


def train(model, inputs):
    model.zero_grad()
    model(inputs).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.5 * parameter.grad


device = torch.device("npu", 0)
torch.npu.set_device(device)
dist.init_process_group("hccl", device_id=device)
torch.manual_seed(0)
reference, batch = torch.nn.Linear(32, 32), torch.randn(8, 32)
model = DistributedDataParallel(copy.deepcopy(reference).to(device))
share = batch.chunk(dist.get_world_size())[dist.get_rank()].to(device)
for _ in range(3):
    train(model, share)
    train(reference, batch)
assert torch.allclose(model.module.weight.cpu(), reference.weight, atol=1e-5)
backend = torch.npu.get_device_properties(device).backend
print(f"trained as {dist.get_rank()} of {dist.get_world_size()} on {backend}", flush=True)

try:
    while True:
        train(model, share)
        torch.npu.synchronize()
        time.sleep(1)
except dist.DistBackendError as error:
    print(f"failed: {error}", flush=True)
    raise
