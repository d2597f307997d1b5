# SPDX-License-Identifier: MIT
"""Runs the RPC and distributed-autograd tests that PyTorch ships against NPU_TENSORPIPE.

Usage: upstream.py host|device [PATTERN...]

"device" takes the classes written for CUDA, and points them at npu with the migration import;
"host" takes the others. Tests named in upstream_skips.toml are counted as skipped.
"""

import fnmatch
import multiprocessing
import os
import sys
import tomllib
import unittest
from pathlib import Path

os.environ.update(
    TP_SOCKET_IFNAME="lo",
    GLOO_SOCKET_IFNAME="lo",
    NPU_SIM_DEVICES="4",
    # The longest tests multiply for 5 TFLOP, which takes minutes on a small, shared host.
    DISTRIBUTED_TESTS_DEFAULT_TIMEOUT="600",
)
ON_DEVICE = {"host": False, "device": True}[sys.argv[1]]

# The environment must be set before PyTorch and the binding load.
# ruff: noqa: E402
import torch

if ON_DEVICE:
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

from torch.testing._internal.distributed import rpc_utils
from torch.testing._internal.distributed.rpc import tensorpipe_rpc_agent_test_fixture


class Fixture(tensorpipe_rpc_agent_test_fixture.TensorPipeRpcAgentTestFixture):
    @property
    def rpc_backend(self):
        return torch.distributed.rpc.BackendType.NPU_TENSORPIPE

    def _spawn_processes(self):
        # Importing PyTorch in four new processes would take ten times longer than most tests.
        self._start_processes(multiprocessing.get_context("fork").Process)


def tests():
    if ON_DEVICE:
        bases = rpc_utils.GENERIC_CUDA_TESTS + rpc_utils.TENSORPIPE_CUDA_TESTS
    else:
        bases = rpc_utils.GENERIC_TESTS + rpc_utils.TENSORPIPE_TESTS
    for name, case in rpc_utils.generate_tests("", Fixture, bases, __name__).items():
        globals()[name] = case  # some tests send their own methods, which pickle finds by name
        for method in unittest.defaultTestLoader.getTestCaseNames(case):
            yield f"{name}.{method}", case(method)


def main():
    skips = tomllib.loads(Path(__file__).with_name("upstream_skips.toml").read_text())
    counts = {"passed": 0, "failed": 0, "skipped": 0}
    for name, test in tests():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in sys.argv[2:] or ["*"]):
            continue
        result = unittest.TestResult()
        reason = next((why for key, why in skips.items() if fnmatch.fnmatch(name, key)), None)
        if reason is None:
            test.run(result)
            reason = next((why for _, why in result.skipped), None)
        problems = [text for _, text in result.failures + result.errors]
        if ON_DEVICE:
            problems += [why for _, why in result.skipped if why.startswith("Need at least")]
        outcome = "failed" if problems else "passed" if reason is None else "skipped"
        counts[outcome] += 1
        print(outcome, name, reason or "", *problems, flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
