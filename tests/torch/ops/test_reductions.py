# SPDX-License-Identifier: MIT
"""Reductions whose result has another type than their input, and their like."""

import itertools

import pytest
import torch
from support import assert_same

TYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64]
TYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("name", ["sum", "prod"])
def test_elements_are_converted_before_they_are_combined(name):
    x = torch.tensor([[0.5, 1.75, 3.001], [100.0, 1.0, 0.999], [0.0, 0.25, 7.0]])
    for given, asked in itertools.product(TYPES, TYPES):
        reduce = getattr(torch, name)
        assert_same(reduce(x.to(given).npu(), 1, dtype=asked), reduce(x.to(given), 1, dtype=asked))


def test_halves_are_rounded_before_they_are_summed():
    x = torch.tensor([2049.0, -2048.0])
    assert x.npu().sum(dtype=torch.float16).item() == 0


def test_logsumexp_at_the_extremes():
    values = torch.tensor([torch.inf, -torch.inf, torch.nan, 0.0, 1e4, -1e4])
    x = torch.cartesian_prod(values, values)
    assert_same(x.npu().logsumexp(1), x.logsumexp(1), equal_nan=True)


def test_the_indices_of_every_small_triangle():
    for *shape, offset in itertools.product([0, 1, 4], [0, 2, 5], range(-6, 7)):
        for indices in (torch.tril_indices, torch.triu_indices):
            assert_same(indices(*shape, offset, device="npu"), indices(*shape, offset))
