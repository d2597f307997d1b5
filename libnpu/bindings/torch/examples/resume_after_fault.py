# SPDX-License-Identifier: MIT
"""Data-parallel training that survives a device fault.

    torchrun --nproc-per-node 2 --max-restarts 1 resume_after_fault.py --fault-at 15

The last rank's device gets a memory error at step 15. Every rank raises, torchrun starts them
again, and they resume from the checkpoint of step 10.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import torch_npu

STEPS = 30
SAVE_EVERY = 10


def share_of_batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.randn(64, 64, generator=torch.Generator().manual_seed(step))
    inputs = inputs.chunk(dist.get_world_size())[dist.get_rank()].to("npu")
    return inputs, inputs.flip(1).tanh()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--fault-at", type=int, metavar="STEP", help="in the first attempt only")
    options = parser.parse_args()

    device = torch.device("npu", int(os.environ["LOCAL_RANK"]))
    torch.accelerator.set_device_index(device)
    dist.init_process_group("hccl", device_id=device)
    leader = dist.get_rank() == 0
    first_attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0"
    unlucky = first_attempt and dist.get_rank() == dist.get_world_size() - 1

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 64))
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.5, momentum=0.9)
    start = 0
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        start = saved["step"]
        if leader:
            print(f"resuming at step {start}", flush=True)

    parallel = DistributedDataParallel(model)
    for step in range(start, STEPS):
        if unlucky and step == options.fault_at:
            torch_npu.npu.inject_fault("memory-error")
        inputs, targets = share_of_batch(step)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(parallel(inputs), targets)
        loss.backward()
        optimizer.step()

        mean = loss.detach()
        dist.all_reduce(mean, dist.ReduceOp.AVG)
        if leader:
            print(f"step {step}: loss {mean.item():.6f}", flush=True)
        if leader and (step + 1) % SAVE_EVERY == 0:
            # Renamed into place, so that a failure while saving leaves the last one whole.
            partial = options.checkpoint.with_suffix(".partial")
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**state, "step": step + 1}, partial)
            partial.replace(options.checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
