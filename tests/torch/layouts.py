# SPDX-License-Identifier: MIT
"""Compares functions of sparse and nested tensors with the CPU, in values and gradients."""

import torch


def parts(value):
    """The dense tensors that a result stands for."""
    if not isinstance(value, torch.Tensor):
        return [part for each in value for part in parts(each)]
    if value.is_nested:
        return list(value.unbind())
    return [value.to_dense()]


def kinds(value):
    if isinstance(value, torch.Tensor):
        return value.layout, value.is_nested, value.dtype
    return [kinds(each) for each in value]


def assert_equal(actual, expected, **tolerances):
    """An npu result has a CPU one's layout, type and values."""
    assert kinds(actual) == kinds(expected)
    for got, wanted in zip(parts(actual), parts(expected), strict=True):
        assert got.device.type == "npu"
        torch.testing.assert_close(got.cpu(), wanted, equal_nan=True, **tolerances)


def compare(function, *inputs, gradients=False, **tolerances):
    """Calls function with copies of the inputs on each device. Returns the npu's result."""
    results = []
    for device in ("cpu", "npu"):
        copies = [each.to(device, copy=True) for each in inputs]
        leaves = [
            each.requires_grad_() for each in copies if gradients and each.is_floating_point()
        ]
        result = function(*copies)
        if gradients:
            generator = torch.Generator().manual_seed(1)
            dense = parts(result)
            weights = [torch.randn(each.shape, generator=generator).to(each) for each in dense]
            result = result, torch.autograd.grad(dense, leaves, weights)
        results.append(result)
    expected, actual = results
    assert_equal(actual, expected, **tolerances)
    return actual
