# SPDX-License-Identifier: MIT
"""torch.distributed.all_reduce on 2 ranks: torch_all_reduce.py hccl|gloo 64m|1k"""

import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist

RANKS = 2
STEPS = 11
# Bytes, and calls between two waits.
WORKLOADS = {"64m": (64 << 20, 1), "1k": (1 << 10, 100)}


def rank_main(rank: int, store: str, backend: str, workload: str) -> None:
    size, calls = WORKLOADS[workload]
    device = torch.device(f"npu:{rank}" if backend == "hccl" else "cpu")
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // RANKS))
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

    seconds = statistics.median(samples[1:])
    unit, value = ("GB/s", size / seconds / 1e9) if calls == 1 else ("us", seconds * 1e6)
    if rank == 0:
        print(json.dumps([{"name": f"torch_allreduce_{workload}", "unit": unit, "value": value}]))


def main() -> int:
    os.environ.update(LOCAL_WORLD_SIZE=str(RANKS), GLOO_SOCKET_IFNAME="lo")
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            context.Process(target=rank_main, args=(rank, f"{folder}/store", *sys.argv[1:]))
            for rank in range(RANKS)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    return any(process.exitcode for process in ranks)


if __name__ == "__main__":
    sys.exit(main())
