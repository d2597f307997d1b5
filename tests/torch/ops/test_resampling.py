# SPDX-License-Identifier: MIT
"""Resampling of values and at points that are not finite."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_same


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(7, 5), (17, 9), (23, 31)])
def test_antialiasing_keeps_a_nan_within_its_windows(mode, size):
    x, grad = torch.rand(1, 1, 17, 22), torch.rand(1, 1, *size)
    x[0, 0, 8, 11] = grad[0, 0, 3, 2] = torch.nan

    def run(x, grad):
        y = F.interpolate(x.requires_grad_(), size, mode=mode, antialias=True)
        return y.detach(), *torch.autograd.grad(y, x, grad)

    for actual, expected in zip(run(x.npu(), grad.npu()), run(x, grad), strict=True):
        assert_same(actual, expected, equal_nan=True)


def test_antialiasing_leaves_an_axis_that_keeps_its_size():
    x = torch.rand(1, 1, 10, 10)
    options = {"scale_factor": (1.05, 0.5), "mode": "bilinear", "antialias": True}
    assert_same(F.interpolate(x.npu(), **options), F.interpolate(x, **options))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_point_that_is_not_finite(mode, padding):
    x, values = torch.rand(1, 2, 3, 4), torch.tensor([torch.nan, torch.inf, -torch.inf, 0.3])
    grid = torch.cartesian_prod(values, values)[None, None]
    actual = F.grid_sample(x.npu(), grid.npu(), mode, padding, False)
    assert_same(actual, F.grid_sample(x, grid, mode, padding, False), equal_nan=True)
