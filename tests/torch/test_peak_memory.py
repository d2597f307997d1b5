# SPDX-License-Identifier: MIT
"""Operators' temporary memory at sizes where it shows, and their results across pieces."""

import pytest
import torch
from peak_cases import COMPARED, MEASURED
from peak_memory import FIXED, Meter, with_backward
from support import assert_same

# A guest's CPU is too slow to compute references of this size.
IN_GUEST = {"embedding_bag_half", "poisson"}


def names(cases):
    return [pytest.param(n, marks=[pytest.mark.guest] * (n in IN_GUEST)) for n in cases]


def on_device(tensors):
    return [t.detach().npu().requires_grad_(t.requires_grad) for t in tensors]


def assert_within_bound(function, inputs):
    with Meter() as meter:
        results = with_backward(function, *inputs)
    assert meter.calls
    assert not [str(call) for call in meter.calls if not call.fits(FIXED)]
    return results


@pytest.mark.parametrize("name", COMPARED)
def test_a_large_call_keeps_the_bound_and_gives_the_cpu_s_result(name):
    function, *inputs = COMPARED[name]()
    results = assert_within_bound(function, on_device(inputs))
    for actual, expected in zip(results, with_backward(function, *inputs), strict=True):
        close = {"rtol": 1e-3, "atol": 1e-3} if expected.is_floating_point() else {}
        assert_same(actual.detach(), expected.detach(), equal_nan=True, **close)


@pytest.mark.parametrize("name", names(MEASURED))
def test_a_large_call_keeps_the_bound(name):
    function, *inputs = MEASURED[name]()
    assert_within_bound(function, on_device(inputs))


def test_the_meter_sees_a_temporary():
    @torch.library.custom_op("peak_memory::wasteful", mutates_args=())
    def wasteful(x: torch.Tensor) -> torch.Tensor:
        return x.double().sum()

    x = torch.ones(4 << 20, dtype=torch.uint8, device="npu")
    with Meter() as meter:
        wasteful(x)
    (call,) = meter.calls
    assert (call.operands, call.temporary) == (x.numel() + 8, 8 * x.numel())
    assert not call.fits(FIXED)


DRAWS = {
    "bernoulli": lambda x: torch.bernoulli(x / 50),
    "exponential": lambda x: torch.empty_like(x).exponential_(),
    "gamma": torch._standard_gamma,
    "log_normal": lambda x: torch.empty_like(x).log_normal_(),
    "poisson": torch.poisson,
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_sample_does_not_depend_on_how_its_tensor_is_cut(name):
    count = 20_000 if name == "poisson" else 70_000 if name == "gamma" else 1_200_001
    x = torch.rand(count, device="npu") * 50
    torch.manual_seed(1)
    whole = DRAWS[name](x)
    torch.manual_seed(1)
    assert torch.equal(DRAWS[name](x[: count * 3 // 4]), whole[: count * 3 // 4])


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64, torch.half, torch.double])
def test_ranks_in_long_rows(dtype):
    x = torch.randn(3, 66_000).mul(40).round()
    if dtype.is_floating_point:
        x[0, ::3], x[0, 1::7], x[1, :5], x[2] = torch.nan, -torch.inf, torch.inf, x[2] / 1e6
    x = x.mul(2.0**55 if dtype == torch.int64 else 1).to(dtype)
    values, order = x.sort(stable=True)
    for k in (1, 33_000, 65_998, 66_000):
        actual = x.npu().kthvalue(k)
        assert_same(actual.values, values[:, k - 1], rtol=0, atol=0, equal_nan=True)
        assert_same(actual.indices, order[:, k - 1])
