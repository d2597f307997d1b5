# SPDX-License-Identifier: MIT
"""embedding_bag, where op_db's samples do not go."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from peak_memory import with_backward
from support import assert_same, no_synchronization

NAN, INF = torch.nan, torch.inf


def bags(device, weight, indices, offsets, factors=None, **options):
    """The result and the gradients."""

    def function(weight, factors):
        arguments = torch.as_tensor(indices).to(device), weight, torch.as_tensor(offsets).to(device)
        return F.embedding_bag(*arguments, per_sample_weights=factors, **options)

    leaves = [t if t is None else t.detach().to(device).requires_grad_() for t in (weight, factors)]
    return [t.detach() for t in with_backward(function, *leaves)]


def same(*arguments, **options):
    results = (bags(device, *arguments, **options) for device in ("npu", "cpu"))
    for actual, expected in zip(*results, strict=True):
        assert_same(actual, expected, equal_nan=True)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_random_bags(mode):
    for padding, last, dtype in itertools.product(
        [None, 2], [False, True], [torch.int, torch.long]
    ):
        indices = torch.randint(6, [20], dtype=dtype)
        offsets = torch.randint(21, [9], dtype=dtype).sort().values
        offsets[0], offsets[-1] = 0, 20
        factors = torch.randn(20).double() if mode == "sum" else None
        options = {"mode": mode, "padding_idx": padding, "include_last_offset": last}
        same(torch.randn(6, 3).double(), indices, offsets, factors, **options)


def test_the_greatest_of_infinities_nans_and_equals():
    weight = torch.tensor([[NAN, -INF, 1, 0], [2, -INF, NAN, 0], [INF, -INF, 1, 0], [9, 9, 9, 9]])
    orders = [(3, *order) for order in itertools.permutations(range(3))]
    same(weight, sum(orders, ()), range(0, 25, 4), mode="max", padding_idx=3)


def test_a_padding_row_of_nan_is_not_read():
    same(torch.tensor([[NAN], [1.0]]), [0, 1, 0, 1], [0, 3], mode="sum", padding_idx=0)


def test_indices_past_the_last_offset_are_in_no_bag():
    """The CPU agrees for a float32 sum. Otherwise it differs by type, or reads past a tensor."""
    weight = torch.randn(6, 3)
    for mode in ("sum", "mean", "max"):
        actual = bags("npu", weight, range(5), [0, 2, 3], mode=mode, include_last_offset=True)
        for got, expected in zip(
            actual, bags("cpu", weight, range(3), [0, 2], mode=mode), strict=True
        ):
            assert_same(got, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_halves_are_summed_in_f32(mode, dtype):
    weight, indices = torch.ones(1, 200, dtype=dtype, device="npu"), torch.zeros(8192).long().npu()
    with no_synchronization():
        one_bag = F.embedding_bag(indices[None], weight, mode=mode)
        F.embedding_bag(indices[:, None], weight.requires_grad_(), mode=mode).sum().backward()
    assert one_bag.unique().tolist() == [8192 if mode == "sum" else 1]
    assert weight.grad.unique().tolist() == [8192]


@pytest.mark.parametrize(
    ("offsets", "culprit"), [([0, 3, 1], 1), ([2, 3], 2), ([0, 6], 6), ([0, -1, 3], -1)]
)
def test_bad_offsets_are_named(offsets, culprit):
    message = f"offsets ascend from 0.*embedding_bag.*index {culprit} is"
    try:
        with pytest.raises(torch.AcceleratorError, match=message):
            bags("npu", torch.ones(6, 2), range(5), offsets)[0].cpu()
    finally:
        torch.npu.reset_device()
