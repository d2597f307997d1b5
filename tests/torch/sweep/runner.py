# SPDX-License-Identifier: MIT
"""Checks entries in a child process, which is replaced after a crash or a hang."""

import collections
import dataclasses
import fnmatch
import multiprocessing
import os
import random
import time
import warnings

import torch
from torch.testing._internal import common_utils

from . import compare
from .expected import FAILURES

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "i32": torch.int32,
    "i16": torch.int16,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
    "c64": torch.complex64,
}
TIME_LIMIT = 600  # seconds for one entry in one type


@dataclasses.dataclass(frozen=True)
class Choice:
    """Which of an entry's runs are made."""

    limit: int | None = None
    pattern: str = "*"

    def among(self, runs, seed):
        """The first is always made, as it shows whether the entry falls back."""
        places = [i for i, r in enumerate(runs) if i and fnmatch.fnmatchcase(r.label, self.pattern)]
        if self.limit and len(places) >= self.limit:
            places = sorted(random.Random(seed).sample(places, self.limit - 1))
        return runs[:1] + [runs[i] for i in places]


def _first_line(error):
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:240]}"


def _check(run, dtype):
    """Allows the fallback only once NPU_FALLBACK=error has refused an operator."""
    try:
        compare.check(run.function, dtype, run.gaps, run.signs)
    except RuntimeError as error:
        if "NPU_FALLBACK=error" not in str(error):
            raise
        os.environ["NPU_FALLBACK"] = "warn"
        compare.check(run.function, dtype, run.gaps, run.signs)


def _falls_back():
    return os.environ["NPU_FALLBACK"] != "error"


def _clear_fault():
    try:
        torch.npu.synchronize()
    except RuntimeError:
        torch.npu.reset_device()


def judge(entry, type_name, choice):
    """The status is device, fallback, expected, failed, or absent where the CPU cannot run it."""
    dtype = DTYPES[type_name]
    if not entry.supports(dtype):
        return {"status": "absent"}

    torch.manual_seed(0)
    every = list(entry.runs(dtype))
    runs = choice.among(every, entry.name)
    os.environ["NPU_FALLBACK"] = "error"
    before = torch.npu.fallback_counts()
    n = collections.Counter()
    failures, known = [], []
    for run in runs:
        # That would compare the CPU with itself, and it can take minutes over such values.
        if run.edge and _falls_back():
            continue
        try:
            _check(run, dtype)
        except compare.NoReference:
            n["refused"] += 1
            continue
        except Exception as error:
            excused = any(f.covers(entry.name, type_name, run.label, error) for f in FAILURES)
            (known if excused else failures).append(f"{run.label}: {_first_line(error)}")
            _clear_fault()
        n["edge runs" if run.edge else "runs"] += 1

    fell = sorted(
        op for op, calls in torch.npu.fallback_counts().items() if calls != before.get(op)
    )
    if failures or known:
        status = "failed" if failures else "expected"
    elif n["runs"] or n["edge runs"]:
        status = "fallback" if _falls_back() else "device"
    else:
        status = "absent"
    details = failures or known or fell
    return {"status": status, "details": details, "partial": len(runs) < len(every), **n}


def _seed(seed):
    """torch.manual_seed() takes milliseconds: it saves a stack trace for each absent back end."""
    torch.npu.manual_seed(seed)
    return torch.default_generator.manual_seed(seed)


def _failure(detail):
    return {"status": "failed", "details": [detail]}


def _work(entries, jobs, choice, pipe):
    warnings.simplefilter("ignore")
    torch.manual_seed = _seed
    # op_db would search the stack for a unittest, which takes as long as ten runs.
    common_utils.extract_test_fn = lambda: None
    torch.set_num_threads(1)
    for key, type_name in jobs:
        start = time.process_time()
        try:
            verdict = judge(entries[key], type_name, choice)
        except Exception as error:
            verdict = _failure(f"outside a run: {_first_line(error)}")
        pipe.send({**verdict, "seconds": round(time.process_time() - start, 2)})
    pipe.close()


def sweep(entries, jobs, choice):
    """Yields (job, verdict) for each job, a pair of an entry's key and a type's name."""
    context = multiprocessing.get_context("fork")
    jobs = list(jobs)
    while jobs:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(entries, jobs, choice, theirs), daemon=True)
        child.start()
        theirs.close()
        try:
            while jobs and ours.poll(TIME_LIMIT):
                verdict = ours.recv()
                yield jobs.pop(0), verdict
            if jobs:
                child.kill()
                yield jobs.pop(0), _failure("timed out")
        except EOFError:
            child.join()
            if child.exitcode:
                yield jobs.pop(0), _failure(f"exit status {child.exitcode}")
        child.join()
