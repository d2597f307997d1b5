# SPDX-License-Identifier: MIT
"""Whatever adds many terms into one float16 or bfloat16 element rounds only at the end."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_same

COUNT = 3072  # adding ones stalls at 256 in bfloat16, and at 2048 in float16
HALVES = [torch.float16, torch.bfloat16]


def firsts(ones, *shape):
    return torch.zeros(shape or [len(ones)], dtype=torch.long, device=ones.device)


def gradient(function, ones, *shape):
    x = ones.new_ones(shape).requires_grad_()
    function(x).sum().backward()
    return x.grad


def table(ones):
    return ones.new_zeros(2, ones.size(1))


def scatter_reduce(how):
    return lambda o: table(o).scatter_reduce(0, firsts(o, *o.shape), o * 3, how, include_self=False)


def bag(mode):
    def offsets(o):
        return torch.arange(COUNT, device=o.device)

    return lambda o: gradient(
        lambda w: F.embedding_bag(firsts(o), w, offsets(o), mode=mode), o, 2, 3
    )


def enlarge(mode):
    return lambda o: gradient(lambda x: F.interpolate(x, (48, 64), mode=mode), o, 1, 1, 1, 1)


def pad(mode):
    return lambda o: gradient(lambda x: F.pad(x, (COUNT - 1, 0), mode), o, 1, 1, 1)


# Each takes a tensor of ones, [COUNT, 3].
SUMS = {
    "scatter_add": lambda o: table(o).scatter_add(0, firsts(o, *o.shape), o),
    "scatter_add by rows": lambda o: table(o).scatter_add(0, firsts(o, COUNT, 1).expand_as(o), o),
    "scatter_reduce sum": scatter_reduce("sum"),
    "scatter_reduce mean": scatter_reduce("mean"),
    "index_add": lambda o: table(o).index_add(0, firsts(o), o, alpha=2),
    "index_reduce": lambda o: table(o).index_reduce(0, firsts(o), o, "mean", include_self=False),
    "index_put": lambda o: table(o).index_put([firsts(o)], o, accumulate=True),
    "put": lambda o: table(o).put(firsts(o), o[:, 0], accumulate=True),
    "bincount": lambda o: firsts(o).bincount(o[:, 0]).to(o.dtype),
    "histc": lambda o: o.histc(2, 0, 1),
    "histogram": lambda o: o.histogram(2, range=(0, 1)).hist,
    "histogram's density": lambda o: o.repeat(8, 1).histogram(2, range=(0, 1), density=True).hist,
    "cumsum": lambda o: o.cumsum(0),
    "trace": lambda o: o[:1, :1].expand(COUNT, COUNT).trace(),
    "fold": lambda o: F.fold(o.new_ones(1, 300, 300), (1, 599), (1, 300)),
    "embedding_bag": lambda o: F.embedding_bag(firsts(o, 1, COUNT), o, mode="sum"),
    "gather's gradient": lambda o: gradient(lambda x: x.gather(0, firsts(o, COUNT, 3)), o, 2, 3),
    "index's gradient": lambda o: gradient(lambda x: x[firsts(o)], o, 2, 3),
    "take's gradient": lambda o: gradient(lambda x: x.take(firsts(o)), o, 2),
    "repeat_interleave's gradient": lambda o: gradient(
        lambda x: x.repeat_interleave(firsts(o, 1) + COUNT), o, 1
    ),
    "unfold's gradient": lambda o: gradient(lambda x: x.unfold(0, 300, 1), o, 599),
    "embedding's gradient": lambda o: gradient(lambda w: F.embedding(firsts(o), w), o, 2, 3),
    "embedding's gradient by frequency": lambda o: gradient(
        lambda w: F.embedding(firsts(o), w, scale_grad_by_freq=True) * 64, o, 2, 3
    ),
    **{f"embedding_bag's gradient, {mode}": bag(mode) for mode in ("sum", "mean", "max")},
    "max_pool's gradient": lambda o: gradient(
        lambda x: F.adaptive_max_pool2d(x, (48, 64)), o, 1, 1, 1
    ),
    "avg_pool's gradient": lambda o: gradient(
        lambda x: F.adaptive_avg_pool2d(x, (48, 64)), o, 1, 1, 1
    ),
    **{f"interpolate's gradient, {m}": enlarge(m) for m in ("nearest", "bilinear", "bicubic")},
    "pad's gradient": pad("replicate"),
    "grid_sample's gradient": lambda o: gradient(
        lambda x: F.grid_sample(x, o.new_zeros(1, 48, 64, 2), align_corners=False), o, 1, 1, 1, 1
    ),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_does_not_stall(name, dtype):
    ones = torch.ones(COUNT, 3, dtype=torch.float64)
    assert_same(SUMS[name](ones.to("npu", dtype)), SUMS[name](ones).to(dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_a_product_is_rounded_once(dtype):
    factors = torch.tensor([2.0**15] * 4 + [2.0**-14] * 4, dtype=dtype, device="npu")
    assert factors.new_ones(1).scatter_reduce(0, firsts(factors), factors, "prod").item() == 16


@pytest.mark.parametrize("seed", range(12))
def test_random_scatters_equal_those_in_float32(seed):
    torch.manual_seed(seed)
    dtype, dim = HALVES[seed % 2], seed % 3
    shape = torch.randint(1, 60, [3]).tolist()
    target, source = torch.randn(shape).to(dtype), torch.randn(shape).to(dtype)
    index = torch.randint(min(3, shape[dim]), shape)
    for change in (lambda t: t, lambda t: t.permute(2, 0, 1)):
        t, i, s = (change(each.npu()) for each in (target, index.clamp(max=min(shape) - 1), source))
        expected = t.float().scatter_add(dim, i, s.float()).to(dtype)
        assert torch.equal(t.scatter_add(dim, i, s), expected)


@pytest.mark.guest
@pytest.mark.parametrize("by_rows", [True, False])
def test_a_large_table_takes_no_temporary_memory(by_rows):
    """Row 8388 lies across the end of the engine's first window."""
    target = torch.zeros(9000, 1000, dtype=torch.bfloat16, device="npu")
    rows = torch.tensor([0, 8388, 8999], device="npu")
    index = rows.repeat(300)[:, None].expand(-1, 1000)
    index, ones = index if by_rows else index.contiguous(), target.new_ones(index.shape)
    torch.npu.reset_peak_memory_stats()
    target.scatter_add_(0, index, ones)
    assert torch.npu.max_memory_allocated() == torch.npu.memory_allocated()
    assert target[rows].eq(300).all() and target.count_nonzero() == 3000
