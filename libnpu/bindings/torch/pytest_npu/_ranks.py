# SPDX-License-Identifier: MIT
"""Runs a function on each rank of a job.

A process that has opened a device cannot fork a rank. So ranks come from multiprocessing's fork
server, which imports PyTorch once for the whole session.
"""

import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import pytest

from npu_run import tally


def _serve(call: bytes, rank: int, size: int, folder: Path) -> Any:
    import torch
    import torch.distributed as dist

    device = torch.device("npu", rank % max(1, torch.accelerator.device_count()))
    torch.accelerator.set_device_index(device)
    store = dist.FileStore(str(folder / "store"), -1)
    dist.init_process_group("hccl", store=store, rank=rank, world_size=size, device_id=device)
    function, args = pickle.loads(call)
    # Before the group goes, since tensors in the result are copied to the host.
    result = pickle.dumps(function(rank, size, *args))
    if dist.is_initialized():
        dist.destroy_process_group()
    return result


def _be_rank(call: bytes, rank: int, size: int, folder: Path, environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(rank))
    try:
        (folder / f"result-{rank}").write_bytes(_serve(call, rank, size, folder))
    except BaseException:
        (folder / f"error-{rank}").write_text(traceback.format_exc(), "utf-8", "backslashreplace")
        sys.exit(1)


def _wait(ranks: Sequence[BaseProcess], folder: Path, timeout: float) -> None:
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    running: dict[Any, int] = {process.sentinel: rank for rank, process in enumerate(ranks)}
    killed = 0
    while running:
        ended = multiprocessing.connection.wait(list(running), max(0, deadline - time.monotonic()))
        if not ended:
            pytest.fail(f"ranks {list(running.values())} did not end within {timeout:g} s")
        rank = running.pop(ended[0])
        ranks[rank].join()
        status = ranks[rank].exitcode
        if status == -signal.SIGKILL and killed < sum(
            fault.startswith("kill ") for fault in tally.faults(folder)
        ):
            killed += 1
        elif status or not (folder / f"result-{rank}").exists():
            # A rank that fails takes the others with it, and any of them may end first.
            errors = "".join(
                f"\nrank {path.name.removeprefix('error-')}: {path.read_text('utf-8', 'replace')}"
                for path in sorted(folder.glob("error-*"))
            )
            pytest.fail(f"rank {rank} ended with status {status} and no result{errors}")


def run(
    function: Callable[..., Any],
    size: int = 2,
    *,
    args: Sequence[Any] = (),
    inject: str | None = None,
    timeout: float = 300,
) -> list[Any]:
    """Fails the test if a rank raises, dies or is late, or if a fault does not strike."""
    __tracebackhide__ = True
    if size < 1:
        raise ValueError(f"size is {size}, and a job has at least one rank")
    try:
        call = pickle.dumps((function, tuple(args)))
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"npu_ranks needs a function at the top of a module, and args that pickle: {error}"
        ) from None
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch_npu", __name__])
    with tempfile.TemporaryDirectory(prefix="npu-ranks-") as name:
        folder = Path(name).absolute()
        environment = {**os.environ, "NPU_RUN_DIR": str(folder)}
        environment |= {"WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size)}
        if inject:
            environment["NPU_INJECT"] = inject
        ranks = []
        try:
            for rank in range(size):
                process = context.Process(
                    target=_be_rank, args=(call, rank, size, folder, environment)
                )
                process.start()
                ranks.append(process)
            _wait(ranks, folder, timeout)
        finally:
            for process in ranks:
                process.kill()
                process.join()
            misses = tally.misses(folder)
            if outer := os.environ.get("NPU_RUN_DIR"):
                tally.hand_over(folder, Path(outer))
        struck = [fault for fault in tally.faults(folder) if fault not in misses]
        if len(struck) < sum(bool(entry.strip()) for entry in (inject or "").split(";")):
            pytest.fail(f"the ranks ended before all of {inject!r} had struck; these did: {struck}")
        results = (folder / f"result-{rank}" for rank in range(size))
        return [pickle.loads(path.read_bytes()) if path.exists() else None for path in results]
