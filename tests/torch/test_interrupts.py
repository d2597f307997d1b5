# SPDX-License-Identifier: MIT
"""Ctrl-C and other signals while Python waits for the device."""

import contextlib
import os
import signal
import sys
import threading
import time

import pytest
import torch
from support import run_python

import torch_npu
from torch_npu import _C

FOREVER_NS = 600 * 10**9


@contextlib.contextmanager
def signalled(number=signal.SIGINT, handler=signal.default_int_handler):
    """Sends the signal once the main thread has stood still at one instruction for a while."""
    done = threading.Event()

    def send():
        last = None
        while not done.wait(0.2):
            frame = sys._current_frames()[threading.main_thread().ident]
            now = (frame.f_code, frame.f_lasti, time.clock_gettime(clock) // 0.02)
            if now == last:
                return os.kill(os.getpid(), number)
            last = now

    clock = time.pthread_getcpuclockid(threading.get_ident())
    previous, sender = signal.signal(number, handler), threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()
        signal.signal(number, previous)


@pytest.fixture
def x():
    """A tensor on a stream that never gets any further."""
    tensor = torch.ones(1, device="npu")
    torch.npu.synchronize()
    _C.delay(FOREVER_NS)
    yield tensor
    torch.npu.reset_device()
    assert tensor.fill_(3).item() == 3


def fill_the_ring(x):
    while True:
        x.add_(1)


@pytest.mark.parametrize(
    "wait",
    [
        pytest.param(lambda x: torch.npu.synchronize(), marks=pytest.mark.guest),
        lambda x: torch.accelerator.synchronize(),
        lambda x: torch.npu.current_stream().synchronize(),
        lambda x: torch.npu.current_stream().record_event().synchronize(),
        lambda x: torch.npu.empty_cache(),
        lambda x: x.copy_(torch.ones(1)),
        torch.Tensor.item,
        torch.Tensor.tolist,
        torch.Tensor.nonzero,
        bool,
        fill_the_ring,
    ],
)
def test_ctrl_c_ends_each_wait(x, wait):
    with signalled(), pytest.raises(KeyboardInterrupt):
        wait(x)


def test_ctrl_c_ends_a_wait_in_backward_once(x):
    class Reads(torch.autograd.Function):
        @staticmethod
        def forward(context, value):
            return value.clone()

        @staticmethod
        def backward(context, gradient):
            return gradient * gradient.item()

    loss = Reads.apply(x.clone().requires_grad_())
    with signalled():
        with pytest.raises(KeyboardInterrupt):
            loss.backward(x)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_any_handlers_exception_comes_out(x):
    def give_up(number, frame):
        raise TimeoutError("too slow")

    with signalled(signal.SIGUSR1, give_up), pytest.raises(TimeoutError, match="too slow"):
        x.item()


def test_a_handler_that_returns_may_use_the_device_and_the_wait_goes_on():
    x, other, seen = torch.ones(1, device="npu"), torch.ones(1, device="npu:1"), []
    _C.delay(10**9)
    with signalled(signal.SIGUSR1, lambda *_: seen.append((other.item(), stream.query()))):
        stream = torch.npu.current_stream()
        assert (x + 1).item() == 2
    assert seen == [(1, False)]


def test_an_interrupted_copy_keeps_its_pinned_memory_from_others(x):
    host = torch.empty(1, pin_memory=True)
    address = host.data_ptr()
    with signalled(), pytest.raises(KeyboardInterrupt):
        host.copy_(x)
    del host
    assert torch.empty(1, pin_memory=True).data_ptr() != address


def test_ctrl_c_is_not_lost_in_a_destructor(x):
    swapped = torch_npu.empty_with_swapped_memory((4,), device="npu")
    with signalled(), pytest.raises(KeyboardInterrupt):
        del swapped
        time.sleep(0)


def test_the_process_exits_without_waiting_for_its_work():
    result = run_python(
        f"""
        import signal, torch, torch_npu
        signal.signal(signal.SIGINT, signal.default_int_handler)
        swapped = torch_npu.empty_with_swapped_memory((4,), device="npu")
        torch_npu._C.delay({FOREVER_NS})
        signal.raise_signal(signal.SIGINT)
        """,
        check=False,
    )
    assert result.returncode == -signal.SIGINT and result.stderr.endswith("KeyboardInterrupt\n")
