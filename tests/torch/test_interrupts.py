# SPDX-License-Identifier: MIT
"""Ctrl-C and other signals while Python waits for the device."""

import contextlib
import os
import signal
import threading
import time

import pytest
import torch
from support import run_python

import torch_npu
from torch_npu import _C

FOREVER_NS = 60 * 10**9


def press_ctrl_c():
    raise KeyboardInterrupt


@contextlib.contextmanager
def when_blocked(action=press_ctrl_c):
    """Runs action from a signal handler, once two signals have found Python at the same place."""
    places = [None]

    def handle(number, frame):
        places.append((frame.f_code, frame.f_lasti, frame.f_locals.get("turn")))
        if places[-1] == places[-2]:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            action()

    previous = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.03, 0.03)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def x():
    """A tensor on a stream that never gets any further."""
    tensor = torch.ones(1, device="npu")
    torch.npu.synchronize()
    _C.delay(FOREVER_NS)
    yield tensor
    assert not torch.npu.current_stream().query(), "the wait ran to its end"
    torch.npu.reset_device()
    assert tensor.fill_(3).item() == 3


def fill_the_ring(x):
    for turn in range(10**5):
        x.add_(turn)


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
    with when_blocked(), pytest.raises(KeyboardInterrupt):
        wait(x)


def test_ctrl_c_ends_a_wait_in_backward_once(x):
    class Reads(torch.autograd.Function):
        @staticmethod
        def forward(context, value):
            return value.clone()

        @staticmethod
        def backward(context, gradient):
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            return gradient * gradient.item()

    loss = Reads.apply(x.clone().requires_grad_())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        loss.backward(x)
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


def test_any_handlers_exception_comes_out(x):
    def give_up():
        raise TimeoutError("too slow")

    with when_blocked(give_up), pytest.raises(TimeoutError, match="too slow"):
        x.item()


def test_a_handler_that_returns_may_use_the_device_and_the_wait_goes_on():
    x, other, seen = torch.ones(1, device="npu"), torch.ones(1, device="npu:1"), []
    _C.delay(10**9)
    stream = torch.npu.current_stream()
    with when_blocked(lambda: seen.append((other.item(), stream.query()))):
        assert (x + 1).item() == 2
    assert seen == [(1, False)]


def test_an_interrupted_copy_keeps_its_pinned_memory_from_others(x):
    host = torch.empty(1, pin_memory=True)
    address = host.data_ptr()
    with when_blocked(), pytest.raises(KeyboardInterrupt):
        host.copy_(x)
    del host
    assert torch.empty(1, pin_memory=True).data_ptr() != address


def test_ctrl_c_is_not_lost_in_a_destructor(x):
    swapped = torch_npu.empty_with_swapped_memory((4,), device="npu")
    with when_blocked(), pytest.raises(KeyboardInterrupt):
        del swapped
        time.sleep(0)


def test_the_process_exits_without_waiting_for_its_work():
    result = run_python(
        f"""
        import signal, time, torch, torch_npu
        signal.signal(signal.SIGINT, signal.default_int_handler)
        swapped = torch_npu.empty_with_swapped_memory((4,), device="npu")
        torch_npu._C.delay({FOREVER_NS})
        print(time.monotonic(), flush=True)
        signal.raise_signal(signal.SIGINT)
        """,
        check=False,
    )
    assert result.returncode == -signal.SIGINT and result.stderr.endswith("KeyboardInterrupt\n")
    assert time.monotonic() - float(result.stdout) < FOREVER_NS / 1e9


def test_a_program_that_went_on_after_an_interruption_finishes_its_work_at_exit():
    result = run_python(
        f"""
        import os, signal, torch
        from torch_npu import _C

        class WaitsAtExit:
            def __del__(self, work=_C.delay, wait=_C.read_overflow, write=os.write):
                work(200_000_000)
                wait()
                write(1, b"finished")

        torch.npu._sleep({FOREVER_NS})
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            torch.npu.synchronize()
        except KeyboardInterrupt:
            torch.npu.reset_device()
        torch.ones(1, device="npu").item()
        waiter = WaitsAtExit()
        """
    )
    assert result.stdout == "finished", result.stderr
