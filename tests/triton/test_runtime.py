# SPDX-License-Identifier: MIT
"""Arguments, streams, graphs, tuning and the cache."""

import collections
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from support import STALL_NS, assert_same, no_synchronization
from tutorials import pointwise, products

import torch_npu

Pair = collections.namedtuple("Pair", "out value")


@triton.jit
def put(out, value):
    tl.store(out, value)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, torch.bool),
        (1, torch.int32),
        (-(2**31), torch.int32),
        (-(2**63), torch.int64),
        (2**64 - 1, torch.uint64),
        (0.375, torch.float32),
    ],
)
def test_a_number_arrives_unchanged(value, dtype):
    out = torch.empty(1, dtype=dtype, device="npu")
    put[(1,)](out, value)
    assert out.cpu().item() == value


def test_tuples_none_and_annotations():
    @triton.jit
    def kernel(pair, nothing, nested, wide: tl.float64, half: tl.bfloat16):
        if nothing is None:
            tl.store(pair.out, pair.value + nested[0] + nested[1][0] * nested[1][1] + wide + half)

    out = torch.empty(1, dtype=torch.float64, device="npu")
    kernel[(1,)](Pair(out, 20), None, (1, (3, 100)), 1e-12, 0.5)
    assert out.item() == 321 + 1e-12 + 0.5


@pytest.mark.guest
def test_pinned_memory_can_be_reached_and_other_host_memory_cannot():
    pinned = torch.zeros(1, dtype=torch.int32).pin_memory()
    put[(1,)](pinned, 5)
    torch.npu.synchronize()
    assert pinned.item() == 5
    with pytest.raises(ValueError, match="argument out is a tensor on cpu"):
        put[(1,)](torch.zeros(1, dtype=torch.int32), 5)


def test_a_blocked_tensor_is_refused():
    blocked = torch_npu.npu_format_cast(torch.ones(32, 32).npu(), torch_npu.Format.FRACTAL_NZ)
    with pytest.raises(ValueError, match="argument out is in a blocked format"):
        put[(1,)](blocked, 0.375)


def test_grids():
    @triton.jit
    def kernel(out):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        tl.store(out + (z * tl.num_programs(1) + y) * tl.num_programs(0) + x, 100 * z + 10 * y + x)

    out = torch.zeros(24, dtype=torch.int32, device="npu")
    kernel[2, 0, 4](out)
    assert not out.any()
    kernel[2, 3, 4](out)
    assert out.tolist() == [
        100 * z + 10 * y + x for z in range(4) for y in range(3) for x in (0, 1)
    ]
    with pytest.raises(ValueError, match="axis 1 has -1"):
        kernel[1, -1](out)
    with pytest.raises(TypeError, match="float"):
        kernel[(1.5,)](out)
    assert not pointwise.add(out[:0], out[:0]).numel()


@pytest.mark.guest
def test_a_launch_is_queued_on_the_current_stream():
    x, stream = torch.ones(3000, device="npu"), torch.npu.Stream()
    pointwise.add(x, x)
    torch.npu.synchronize()
    with torch.npu.stream(stream), no_synchronization():
        torch.npu._sleep(STALL_NS)
        y = pointwise.add(x.mul_(2), x)
    stream.synchronize()
    assert_same(y, torch.full((3000,), 4.0))


@pytest.mark.guest
def test_a_graph_replays_kernels():
    x, graph = torch.ones(3000, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = pointwise.add(pointwise.add(x, x), x)
    for value in (2.0, 5.0):
        x.fill_(value)
        graph.replay()
        assert_same(y, torch.full((3000,), 3 * value))


def test_the_autotuner_skips_what_is_too_large():
    @triton.jit
    def kernel(x, out, BLOCK: tl.constexpr):
        index = tl.arange(0, BLOCK)
        tiles = [tl.load(x + index * stride, index < 4, 0) for stride in (1, 2, 3, 4, 5, 6)]
        total = tl.sum(tiles[0] + tiles[1] + tiles[2] + tiles[3] + tiles[4] + tiles[5])
        for i in tl.static_range(6):
            total += tl.sum(tiles[i] * total)
        tl.atomic_add(out, total)

    x, out = torch.ones(32, dtype=torch.float64, device="npu"), torch.zeros(1).double().npu()
    with pytest.raises(triton.OutOfResources, match="tile memory"):
        kernel[(1,)](x, out, 2**20)
    configs = [triton.Config({"BLOCK": size}, num_warps=8) for size in (2**20, 4)]
    tuned = triton.autotune(configs, key=[], reset_to_zero=["out"])(kernel)
    tuned[(1,)](x, out)
    assert (tuned.best_config.kwargs, out.item()) == ({"BLOCK": 4}, 24 * 5**6)


def test_do_bench_times_the_device():
    milliseconds = triton.testing.do_bench(lambda: torch.npu._sleep(5_000_000), warmup=1, rep=1)
    assert milliseconds >= 5


def test_the_disk_cache_gives_a_kernel_that_runs(monkeypatch):
    hits = []
    monkeypatch.setattr(
        triton.knobs.compilation, "listener", lambda cache_hit, **_: hits.append(cache_hit)
    )
    a, b = torch.randn(2, 20, 20)
    for _ in range(2):
        kernel = triton.jit(products.matmul_kernel.fn)
        assert_same(products.multiply(a.npu(), b.npu(), kernel, BM=8, BN=8, BK=4), a @ b)
    assert hits == [False, True]


def test_the_profiler_names_the_kernel(tmp_path):
    x = torch.ones(3000, device="npu")
    with torch.profiler.profile() as profile:
        pointwise.add(x, x)
        torch.npu.synchronize()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    assert '"add_kernel"' in Path(tmp_path / "trace.json").read_text()


def test_it_gives_way_to_a_gpu_unless_it_is_named(monkeypatch):
    backends = triton.backends.backends
    assert [name for name, each in backends.items() if each.driver.is_active()] == ["npu"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert not backends["npu"].driver.is_active()
    monkeypatch.setenv("TRITON_DEFAULT_BACKEND", "npu")
    assert backends["npu"].driver.is_active()
