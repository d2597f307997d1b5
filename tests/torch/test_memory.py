# SPDX-License-Identifier: MIT
"""The allocators and their statistics."""

import gc

import pytest
import torch
from support import STALL_NS

import torch_npu

MIB = 2**20


@pytest.fixture(autouse=True)
def _empty_cache():
    gc.collect()
    torch.npu.empty_cache()
    torch.npu.reset_peak_memory_stats()


def allocate(size, device="npu"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def test_statistics_follow_tensors():
    npu = torch.npu
    allocated, reserved, other = (
        npu.memory_allocated(),
        npu.memory_reserved(),
        npu.memory_allocated(1),
    )
    block = allocate(64 * MIB)
    assert npu.memory_allocated() == allocated + 64 * MIB
    assert npu.memory_allocated(1) == other
    del block
    assert npu.memory_allocated() == allocated
    assert npu.max_memory_allocated() == allocated + 64 * MIB
    assert npu.memory_cached() == npu.memory_reserved() >= reserved + 64 * MIB

    free, total = npu.mem_get_info()
    assert npu.device_memory_used() == total - free
    npu.empty_cache()
    assert npu.memory_reserved() == reserved < npu.max_memory_cached() == npu.max_memory_reserved()
    assert npu.mem_get_info()[0] >= free + 64 * MIB
    npu.reset_max_memory_allocated()
    assert npu.max_memory_allocated() == allocated
    npu.reset_max_memory_cached()
    assert npu.max_memory_reserved() == reserved


def test_totals_count_by_pool():
    torch.npu.reset_accumulated_memory_stats()
    allocate(100), allocate(100), allocate(4 * MIB)
    stats = torch.npu.memory_stats()
    assert stats["allocation.small_pool.allocated"] == stats["allocation.small_pool.freed"] == 2
    assert stats["allocation.large_pool.allocated"] == 1
    assert stats["requested_bytes.all.allocated"] == 200 + 4 * MIB
    assert torch.npu.memory_stats_as_nested_dict()["allocation"]["all"]["allocated"] == 3
    assert torch.npu.get_allocator_backend() == "native"


def test_statistics_of_pinned_memory():
    torch.empty(8 * MIB, dtype=torch.uint8, pin_memory=True)
    assert torch.npu.host_memory_stats()["allocated_bytes.peak"] >= 8 * MIB
    torch.accelerator.empty_host_cache()
    torch.npu.reset_peak_host_memory_stats()
    torch.npu.reset_accumulated_host_memory_stats()
    reserved = torch.npu.host_memory_stats_as_nested_dict()["allocated_bytes"]
    assert reserved["peak"] == reserved["current"] < 8 * MIB and reserved["allocated"] == 0


def test_the_snapshot_accounts_for_every_byte():
    held = allocate(1001)
    segments = [segment for segment in torch.npu.memory_snapshot() if segment["device"] == 0]
    assert sum(segment["total_size"] for segment in segments) == torch.npu.memory_reserved()
    assert sum(segment["allocated_size"] for segment in segments) == torch.npu.memory_allocated()
    blocks = {block["address"]: block for segment in segments for block in segment["blocks"]}
    block = blocks[held.data_ptr()]
    assert (block["requested_size"], block["state"]) == (1001, "active_allocated")


def test_the_summary_shows_the_statistics():
    held = allocate(300 * MIB)
    summary = torch.npu.memory_summary()
    (row,) = [line for line in summary.splitlines() if "Allocated memory" in line]
    assert f"{torch.npu.memory_allocated() // MIB} MiB" in row and held.numel()
    assert len({len(line) for line in summary.splitlines()}) == 1
    assert "small pool" not in torch.npu.memory_summary(abbreviated=True)


@pytest.mark.guest
def test_out_of_memory_gives_sizes_and_is_survived():
    failures = torch.npu.memory_stats()["num_ooms"]
    with pytest.raises(torch.OutOfMemoryError, match=r"NPU out of memory.*\d.*[MG]iB"):
        allocate(torch.npu.mem_get_info()[1] + MIB)
    assert torch.npu.memory_stats()["num_ooms"] == failures + 1
    assert torch.ones(2, device="npu").sum().item() == 2


def test_the_cache_is_emptied_before_giving_up():
    share = torch.npu.mem_get_info()[0] // 10
    allocate(6 * share)
    retries = torch.npu.memory_stats()["num_alloc_retries"]
    assert allocate(7 * share).numel() == 7 * share
    assert torch.npu.memory_stats()["num_alloc_retries"] == retries + 1


def test_a_fraction_caps_the_process():
    torch.npu.set_per_process_memory_fraction(0.25)
    try:
        assert torch.npu.get_per_process_memory_fraction() == 0.25
        with pytest.raises(torch.OutOfMemoryError):
            allocate(torch.npu.mem_get_info()[1] // 3)
    finally:
        torch.npu.set_per_process_memory_fraction(1.0)
    assert allocate(torch.npu.mem_get_info()[1] // 3).is_npu
    with pytest.raises(ValueError, match="fraction"):
        torch.npu.set_per_process_memory_fraction(1.5)


def test_a_failed_resize_leaves_the_tensor_whole():
    x = torch.arange(4, device="npu")
    with pytest.raises(torch.OutOfMemoryError):
        x.resize_(2**36)
    assert x.tolist() == [0, 1, 2, 3]


def test_raw_blocks():
    before = torch.npu.memory_allocated()
    pointer = torch.npu.caching_allocator_alloc(4096)
    assert torch.npu.memory_allocated() == before + 4096
    torch.npu.caching_allocator_delete(pointer)
    assert torch.npu.memory_allocated() == before


@pytest.mark.guest
def test_pinned_memory_is_not_reused_under_a_copy():
    assert not torch.ones(2).is_pinned()
    source = torch.full((5000,), 3.0).pin_memory()
    assert source.is_pinned() and source[10:].is_pinned()
    assert torch.npu.host_memory_stats()["active_bytes.current"] >= source.nbytes
    torch.npu._sleep(STALL_NS)
    uploaded = source.npu(non_blocking=True)
    del source
    torch.zeros(5000, pin_memory=True)
    assert uploaded.sum().item() == 15000


@pytest.mark.guest
def test_swapped_memory_is_not_the_devices():
    free = torch.npu.mem_get_info()[0]
    swapped = torch_npu.empty_with_swapped_memory([4, MIB], dtype=torch.float32, device="npu:0")
    assert swapped.is_npu and torch.npu.mem_get_info()[0] > free - swapped.nbytes
    assert swapped.fill_(2).mul_(2).mean().item() == 4
    assert swapped[3, :2].tolist() == [4, 4]
