# SPDX-License-Identifier: MIT
"""MemPool and use_mem_pool."""

import threading

import pytest
import torch


def pool_of(tensor):
    return next(
        segment["segment_pool_id"]
        for segment in torch.npu.memory_snapshot()
        if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]
    )


def new(size=10, device="npu"):
    return torch.ones(size, dtype=torch.uint8, device=device)


def test_only_this_threads_tensors_on_the_device_go_there():
    outer, inner, made = torch.npu.MemPool(), torch.npu.MemPool(), []
    with torch.npu.use_mem_pool(outer):
        with torch.npu.use_mem_pool(inner):
            assert inner.use_count() == 2
            made += new(), new(device="npu:1")
        with torch.npu.use_mem_pool(inner, "npu:1"):
            made += new(), new(device="npu:1")
        thread = threading.Thread(target=lambda: made.append(new()))
        thread.start()
        thread.join()
    made.append(new())
    assert [*map(pool_of, made)] == [inner.id, (0, 0), outer.id, inner.id, (0, 0), (0, 0)]
    assert inner.use_count() == 1 and len(inner.snapshot()) == 2


def test_contexts_may_end_in_any_order():
    pools = torch.npu.MemPool(), torch.npu.MemPool()
    first, second = map(torch.npu.use_mem_pool, pools)
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert pool_of(new()) == pools[1].id
    second.__exit__(None, None, None)
    assert pool_of(new()) == (0, 0)


def test_blocks_are_reused_and_outlive_the_pool():
    pool = torch.npu.MemPool()
    name = pool.id
    with torch.npu.use_mem_pool(pool):
        address = new().data_ptr()
        x = new()
    del pool
    torch.npu.empty_cache()
    assert (x.data_ptr(), pool_of(x), x.sum().item()) == (address, name, 10)
    del x
    torch.npu.empty_cache()
    assert torch.npu.memory_snapshot(name) == []


@pytest.mark.parametrize(("no_split", "segments"), [(False, 1), (True, 2)])
def test_no_split(no_split, segments):
    pool = torch.npu.MemPool(no_split=no_split)
    with torch.npu.use_mem_pool(pool):
        kept = new(), new()
    assert len(pool.snapshot()) == segments and pool_of(kept[1]) == pool.id


def test_use_on_oom():
    pools = torch.npu.MemPool(), torch.npu.MemPool(use_on_oom=True)
    kept = []
    for pool in pools:
        with torch.npu.use_mem_pool(pool):
            kept.append(new(2 << 20))
    torch.npu.empty_cache()
    torch.npu.set_per_process_memory_fraction(0.0)
    try:
        with torch.npu.use_mem_pool(torch.npu.MemPool()):
            kept.append(new(15 << 20))
            assert pool_of(kept[-1]) == pools[1].id
            with pytest.raises(torch.OutOfMemoryError):
                new(15 << 20)
    finally:
        torch.npu.set_per_process_memory_fraction(1.0)


def test_a_capture_keeps_to_its_own_pool():
    pool, graph, x = torch.npu.MemPool(), torch.npu.NPUGraph(), new()
    with torch.npu.use_mem_pool(pool), torch.npu.graph(graph):
        y = x + 1
        with pytest.raises(RuntimeError, match="during a capture"), torch.npu.use_mem_pool(pool):
            pass
    assert pool_of(y) == graph.pool() != pool.id


def test_a_graph_can_use_the_pool():
    pool, graph, x = torch.npu.MemPool(), torch.npu.NPUGraph(), new()
    with torch.npu.graph(graph, pool):
        y = x + 1
    graph.replay()
    assert (pool_of(y), pool.use_count(), y.sum().item()) == (pool.id, 2, 20)


def test_the_cache_of_pinned_memory_can_be_emptied():
    torch.empty(1 << 20, pin_memory=True)
    before = torch.npu.host_memory_stats()["allocated_bytes.current"]
    torch.npu.init()
    torch.npu.host_empty_cache()
    assert torch.npu.host_memory_stats()["allocated_bytes.current"] <= before - (4 << 20)


def test_the_allocator_says_that_it_has_no_settings():
    with pytest.warns(UserWarning, match="'expandable_segments:True' has no effect"):
        torch.npu.memory._set_allocator_settings("expandable_segments:True")
