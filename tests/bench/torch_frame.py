# SPDX-License-Identifier: MIT
"""What the scripts share, so that both sides of a comparison are timed in the same way."""

import ctypes
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

TURN_SECONDS = 0.25

# Work that fell back to the CPU would be timed as the device's.
os.environ["NPU_FALLBACK"] = "error"
THREADS = int(os.environ.get("NPU_THREADS") or 0) or len(os.sched_getaffinity(0))
torch.set_num_threads(THREADS)


def median_seconds(step: Callable[[], object], device: str) -> float:
    """The time of a step and of the wait for its work. The caller has warmed it up."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    samples: list[float] = []
    while sum(samples) < TURN_SECONDS:
        start = time.perf_counter()
        step()
        synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def _describe_pytorch() -> str:
    """Its version, and the kernels that it has chosen for this CPU."""
    blas = "MKL" if torch.backends.mkl.is_available() else "no MKL"
    if found := re.search(r"/\S*/libopenblas\S*", Path("/proc/self/maps").read_text()):
        describe = ctypes.CDLL(found[0]).openblas_get_config
        describe.restype = ctypes.c_char_p
        blas += f", {describe().decode()}"
    return f"PyTorch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}, {blas}"


def _wait_for_idle_threads() -> None:
    """OpenMP's threads spin for up to 0.2 s after their work, which would slow the next side."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return
    sys.exit("a thread is still busy a second after the measurement")


def serve(name: str, unit: str, measure: Callable[[], float]) -> None:
    """Prints a measurement, and another for each line of input, so that rounds share the set-up."""
    while True:
        result = {"name": name, "unit": unit, "value": measure(), "detail": _describe_pytorch()}
        _wait_for_idle_threads()
        print(json.dumps([result]), flush=True)
        if not sys.stdin.readline():
            return
