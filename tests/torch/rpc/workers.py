# SPDX-License-Identifier: MIT
"""Starts a peer for a test, and holds the functions that the tests call on it.

The peer is a fork, which is much cheaper than a second import of PyTorch in a guest. So the
worker that runs the checks is a fork too, from a process that has never opened a device.
"""

import contextlib
import multiprocessing
import os
import tempfile
import traceback

import torch
from torch.distributed import rpc

FORK = multiprocessing.get_context("fork")
CROSSED = {0: 1, 1: 0}


@contextlib.contextmanager
def _joined(rank, folder, backend, make_options):
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    options = make_options(rank)
    options.init_method = f"file://{folder}/store"
    options.rpc_timeout = 300
    rpc.init_rpc(f"worker{rank}", rpc.BackendType[backend], rank, 2, options)
    yield
    rpc.shutdown()


def _serve(*arguments):
    with _joined(1, *arguments):
        pass


def _drive(checks, results, *arguments):
    with _joined(0, *arguments):
        for check in checks:
            try:
                check()
                results.send(None)
            except BaseException:  # pytest's own failures are no Exception
                results.send(traceback.format_exc())


def run_checks(backend, make_options, checks):
    """Runs the checks on worker0 of two. Returns for each its traceback, or None if it passed."""
    receiver, sender = FORK.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        arguments = (folder, backend, make_options)
        peer = FORK.Process(target=_serve, args=arguments, daemon=True)
        driver = FORK.Process(target=_drive, args=(checks, sender, *arguments), daemon=True)
        driver.start()
        sender.close()
        peer.start()
        try:
            results = {check: receiver.recv() for check in checks}
            for process in (driver, peer):
                process.join(300)
                assert process.exitcode == 0
        finally:
            driver.kill()
            peer.kill()
    return results


def call(function, *args):
    return rpc.rpc_sync("worker1", function, args=args)


def describe(*tensors):
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [
        (str(t.device), t.stride(), t.storage_offset(), storages.index(storage), t.tolist())
        for t, storage in zip(tensors, storages, strict=True)
    ]


def identity(value):
    return value


def slow_double(x):
    torch.npu.set_device(x.device)
    result = torch.zeros_like(x)
    torch.npu._sleep(100_000_000)
    return result.add_(x, alpha=2)


def ones_on(device):
    return torch.ones(2, device=device)


def parameter_on(device):
    return torch.full((3,), 2.0, device=device, requires_grad=True)


def multiply_by(weight, x):
    return weight.local_value() * x


def fetch(rref):
    return rref.to_here() + 1


@rpc.functions.async_execution
def add_back_home(x, y):
    return rpc.rpc_async("worker0", torch.add, args=(x, y)).then(lambda done: done.value() * 10)


def return_after_fault():
    torch.npu.set_device(1)
    result = torch.empty(2, device="npu")
    torch.npu.inject_fault("memory-error")
    torch.npu._sleep(1_000_000_000)  # the fault is to strike while the result is being sent
    return result.fill_(1)


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((2,), 3.0))

    def forward(self, x):
        return self.weight * x
