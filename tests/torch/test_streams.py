# SPDX-License-Identifier: MIT
"""Streams and events."""

import ctypes
import os

import pytest
import torch
from support import STALL_NS, no_synchronization

import torch_npu

pytestmark = pytest.mark.guest


def test_a_context_sets_the_stream_and_its_device():
    side = torch.npu.Stream(1, priority=-1)
    assert (side.priority, side.device) == (-1, torch.device("npu:1"))
    with torch.npu.stream(side):
        assert torch.npu.current_stream() == side
        assert torch.npu.current_stream(0) == torch.npu.default_stream(0)
        assert torch.npu.current_blas_handle() == side.npu_stream
        with torch.npu.stream(None):
            assert torch.npu.current_stream() == side
    assert torch.npu.current_device() == 0
    assert torch.npu.current_stream(1) == torch.npu.default_stream(1) != side


def test_set_stream_lasts():
    side = torch.npu.Stream()
    with torch.npu.StreamContext(torch.npu.current_stream()):
        torch.npu.set_stream(side)
        assert torch.npu.current_stream() == side
    assert torch.npu.current_stream() == torch.npu.default_stream()


def test_launches_do_not_wait():
    x = torch.ones(8, 8, device="npu")
    pinned = torch.ones(8, 8).pin_memory()
    gate = torch.npu.Stream()
    gate.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(gate), no_synchronization():
        torch.npu._sleep(5 * STALL_NS)
        y = (x @ pinned.npu(non_blocking=True)).softmax(1).sum().to("cpu", non_blocking=True)
    assert not gate.query()
    gate.synchronize()
    assert gate.query() and y.is_pinned() and y == 8


@pytest.mark.parametrize("event_type", [torch.npu.Event, torch.Event])
@pytest.mark.parametrize("device", [0, 1])
def test_an_event_orders_two_streams(event_type, device):
    x = torch.zeros(4, device="npu")
    torch.npu.synchronize()
    producer, consumer = torch.npu.Stream(0), torch.npu.Stream(device)
    with producer:
        torch.npu._sleep(STALL_NS)
        x.fill_(7)
    event = producer.record_event(event_type())
    consumer.wait_event(event)
    consumer.synchronize()
    assert event.query()
    assert x.tolist() == [7] * 4


def test_wait_stream():
    x = torch.zeros(4, device="npu")
    torch.npu.synchronize()
    side = torch.npu.Stream()
    with side:
        torch.npu._sleep(STALL_NS)
        x.add_(1)
    torch.npu.current_stream().wait_stream(side)
    assert x.tolist() == [1] * 4


def test_events_time_the_device():
    start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
    assert start.device is None and start.query()
    start.record()
    torch.npu._sleep(50_000_000)
    end.record()
    end.synchronize()
    assert 49 <= start.elapsed_time(end) < 20_000
    assert start.device == torch.device("npu:0")


def test_misused_events_are_explained():
    plain, unrecorded = torch.npu.Event(), torch.npu.Event(enable_timing=True)
    plain.record()
    with pytest.raises((RuntimeError, ValueError), match="enable_timing"):
        plain.elapsed_time(plain)
    with pytest.raises((RuntimeError, ValueError), match="recorded"):
        unrecorded.elapsed_time(unrecorded)
    with pytest.raises(RuntimeError, match="does not match"):
        plain.record(torch.npu.default_stream(1))
    with pytest.raises(RuntimeError, match="interprocess"):
        plain.ipc_handle()
    with pytest.raises(ValueError, match="64 bytes"):
        torch.npu.Event.from_ipc_handle(0, b"short")


def test_record_stream_delays_reuse():
    side = torch.npu.Stream()
    x = torch.ones(12345, device="npu")
    side.wait_stream(torch.npu.current_stream())
    with side:
        torch.npu._sleep(STALL_NS)
        total = x.sum()
    x.record_stream(side)
    del x
    held = [torch.zeros(12345, device="npu") for _ in range(8)]
    side.synchronize()
    assert total.item() == 12345 and len(held) == 8


def test_backward_runs_on_the_forward_stream():
    x = torch.ones(4, device="npu", requires_grad=True)
    side, seen = torch.npu.Stream(), []
    side.wait_stream(torch.npu.current_stream())
    with side:
        y = x * 3
    y.register_hook(lambda _: seen.append(torch.npu.current_stream()))
    torch.npu.current_stream().wait_stream(side)
    y.sum().backward()
    assert seen == [side] and x.grad.tolist() == [3] * 4


def test_a_stream_from_libnpu_can_be_used():
    libnpu = ctypes.CDLL("libnpu.so.0")
    handle = ctypes.c_void_p()
    assert libnpu.npu_stream_create(0, 1, ctypes.byref(handle)) == 0
    external = torch.npu.ExternalStream(handle.value)
    with external:
        assert torch.npu.current_blas_handle() == handle.value
        assert torch.arange(4, device="npu").sum().item() == 6
    assert external.priority == 1 and torch.npu.get_stream_from_external(handle.value) == external
    with pytest.raises(RuntimeError, match="belongs to npu:0"):
        torch.npu.ExternalStream(handle.value, 1)
    assert libnpu.npu_stream_destroy(handle) == 0


def test_the_checker_is_on_only_if_asked():
    """tests/checker has the rest."""
    assert torch_npu.checker.is_on() == (os.environ.get("NPU_CHECK") == "1")
