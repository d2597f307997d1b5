# SPDX-License-Identifier: MIT
"""torch.distributed.all_reduce on 2 ranks: torch_all_reduce.py hccl|gloo 64m|1k"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from typing import Any

import torch
import torch.distributed as dist
from torch_frame import THREADS, serve

RANKS = 2
STEPS = 11
# Bytes, and calls between two waits.
WORKLOADS = {"64m": (64 << 20, 1), "1k": (1 << 10, 100)}


def rank_main(rank: int, store: str, seconds: Any, backend: str, workload: str) -> None:
    size, calls = WORKLOADS[workload]
    device = torch.device(f"npu:{rank}" if backend == "hccl" else "cpu")
    torch.set_num_threads(max(1, THREADS // RANKS))
    bound = device if backend == "hccl" else None
    dist.init_process_group(
        backend, f"file://{store}", rank=rank, world_size=RANKS, device_id=bound
    )
    pattern = torch.arange(size // 4).remainder(251).float()
    source = (pattern * (rank + 1)).to(device)
    tensors = [torch.empty_like(source) for _ in range(calls)]

    def wait() -> None:
        if backend == "hccl":
            torch.accelerator.synchronize(device)

    samples = []
    for _ in range(STEPS + 1):
        for tensor in tensors:
            tensor.copy_(source)
        dist.barrier()
        wait()
        start = time.perf_counter()
        for tensor in tensors:
            dist.all_reduce(tensor)
        wait()
        samples.append((time.perf_counter() - start) / calls)
    if not all(torch.equal(tensor.cpu(), pattern * 3) for tensor in tensors):
        sys.exit("the sums are wrong")
    dist.destroy_process_group()
    if rank == 0:
        seconds.value = statistics.median(samples[1:])


def seconds_for_a_call() -> float:
    context = multiprocessing.get_context("fork")
    seconds = context.Value("d")
    with tempfile.TemporaryDirectory() as folder:
        arguments = (f"{folder}/store", seconds, *sys.argv[1:])
        ranks = [context.Process(target=rank_main, args=(r, *arguments)) for r in range(RANKS)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    if any(process.exitcode for process in ranks):
        sys.exit("a rank failed")
    return seconds.value


def main() -> None:
    os.environ.update(LOCAL_WORLD_SIZE=str(RANKS), GLOO_SOCKET_IFNAME="lo")
    name = f"torch_allreduce_{sys.argv[2]}"
    size, calls = WORKLOADS[sys.argv[2]]
    if calls == 1:
        serve(name, "GB/s", lambda: size / seconds_for_a_call() / 1e9)
    else:
        serve(name, "us", lambda: seconds_for_a_call() * 1e6)


if __name__ == "__main__":
    main()
