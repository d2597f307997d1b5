# SPDX-License-Identifier: MIT
"""Checks entries in a child process, which is replaced after a crash, a hang or a device fault."""

import multiprocessing
import os
import random
import time
import warnings

import torch

from . import compare, exceptions

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "bool": torch.bool,
}
TIME_LIMIT = 600  # seconds for one entry in one type


def _first_line(error):
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:240]}"


def _check(run, dtype, gaps):
    """Allows the fallback only once NPU_FALLBACK=error has refused an operator."""
    try:
        compare.check(run, dtype, gaps)
    except RuntimeError as error:
        if "NPU_FALLBACK=error" not in str(error):
            raise
        os.environ["NPU_FALLBACK"] = "warn"
        compare.check(run, dtype, gaps)


def judge(entry, type_name, limit):
    """The status is device, fallback, failed, skipped, or absent where the CPU cannot run it."""
    dtype = DTYPES[type_name]
    if not entry.supports(dtype):
        return {"status": "absent"}
    reason = exceptions.SKIPS.get(entry.name) or exceptions.SKIPS.get(f"{entry.name}/{type_name}")
    if reason:
        return {"status": "skipped", "detail": reason}

    torch.manual_seed(0)
    missed = exceptions.MISSED_SAMPLES.get(f"{entry.name}/{type_name}")
    runs = [run for run in entry.runs(dtype) if run[0].partition(",")[0] != missed]
    partial = bool(limit) and len(runs) > limit
    if partial:
        runs = random.Random(entry.name).sample(runs, limit)
    os.environ["NPU_FALLBACK"] = "error"
    before = torch.npu.fallback_counts()
    compared = 0
    for label, run, gaps in runs:
        try:
            _check(run, dtype, gaps)
            compared += 1
        except compare.NoReference:
            continue
        except Exception as error:
            return {"status": "failed", "detail": f"{label}: {_first_line(error)}"}
    if not compared:
        return {"status": "absent", "refused": len(runs)}
    if missed:
        return {"status": "skipped", "detail": f"rounding takes {missed} past the bound"}
    fell = sorted(op for op, n in torch.npu.fallback_counts().items() if n != before.get(op))
    return {
        "status": "device" if os.environ["NPU_FALLBACK"] == "error" else "fallback",
        "detail": " ".join(fell),
        "runs": compared,
        "refused": len(runs) - compared,
        "partial": partial,
    }


def _seed(seed):
    """torch.manual_seed() takes milliseconds: it saves a stack trace for each absent back end."""
    torch.npu.manual_seed(seed)
    return torch.default_generator.manual_seed(seed)


def _work(entries, jobs, limit, pipe):
    warnings.simplefilter("ignore")
    torch.manual_seed = _seed
    torch.set_num_threads(1)
    torch.npu.aclnn.allow_hf32 = False
    for key, type_name in jobs:
        start = time.process_time()
        try:
            verdict = judge(entries[key], type_name, limit)
        except Exception as error:
            verdict = {
                "status": "failed",
                "detail": f"making samples: {_first_line(error)}",
            }
        pipe.send({**verdict, "seconds": round(time.process_time() - start, 2)})
        if verdict["status"] == "failed":
            try:
                torch.npu.synchronize()
            except RuntimeError:
                break
    pipe.close()


def sweep(entries, jobs, limit):
    """Yields (job, verdict) for each job, a pair of an entry's key and a type's name."""
    context = multiprocessing.get_context("fork")
    jobs = list(jobs)
    while jobs:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(entries, jobs, limit, theirs), daemon=True)
        child.start()
        theirs.close()
        try:
            while jobs and ours.poll(TIME_LIMIT):
                verdict = ours.recv()
                yield jobs.pop(0), verdict
            if jobs:
                child.kill()
                yield jobs.pop(0), {"status": "failed", "detail": "timed out"}
        except EOFError:
            child.join()
            if child.exitcode:
                yield (
                    jobs.pop(0),
                    {"status": "failed", "detail": f"exit status {child.exitcode}"},
                )
        child.join()
