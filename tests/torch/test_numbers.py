# SPDX-License-Identifier: MIT
"""Python numbers and 0-d tensors beside tensors of every type: as on the CPU, in both modes."""

import pytest
import torch
import torch.nn.functional as F
from compiling import assert_identical, lower_directly

aten = torch.ops.aten


def first(x):
    return x.new_zeros(1, dtype=torch.long)


def single(x, n):
    return torch.tensor(n, dtype=torch.float64 if isinstance(n, float) else None).to(x.device)


FUSED = {
    "add": lambda x, n: x + n,
    "add to": lambda x, n: torch.add(n, x),
    "rsub": lambda x, n: n - x,
    "mul": lambda x, n: x * n,
    "mul by": lambda x, n: torch.mul(n, x),
    "div": lambda x, n: x / n,
    "div by": lambda x, n: torch.div(n, x),
    "less": lambda x, n: x < n,
    "alpha": lambda x, n: x.add(x, alpha=n),
    "sub alpha": lambda x, n: x.sub(x, alpha=n),
    "rsub alpha": lambda x, n: torch.rsub(x, x, alpha=n),
    "clamp": lambda x, n: x.clamp(0, n),
    "clamp_min": lambda x, n: x.clamp_min(n),
    "clamp_max": lambda x, n: x.clamp(max=n),
    "hardtanh": lambda x, n: aten.hardtanh(x, 0, n),
    "hardtanh_backward": lambda x, n: aten.hardtanh_backward(x, x, 0, n),
    "threshold": lambda x, n: F.threshold(x, n, 7),
    "threshold value": lambda x, n: F.threshold(x, 1, n),
    "threshold_backward": lambda x, n: aten.threshold_backward(x, x, n),
    "pow": lambda x, n: x**n,
    "base": lambda x, n: n**x,
    "addcmul": lambda x, n: x.addcmul(x, x, value=n),
    "addcdiv": lambda x, n: x.addcdiv(x, x, value=n),
    "lerp": lambda x, n: x.lerp(x + x, n),
    "leaky_relu": lambda x, n: F.leaky_relu(-x, n),
    "elu": lambda x, n: F.elu(-x, n),
    "softplus": lambda x, n: F.softplus(x, threshold=n),
    "hardshrink": lambda x, n: F.hardshrink(x, n),
    "masked_fill": lambda x, n: x.masked_fill(x == 1, n),
    "where": lambda x, n: torch.where(x == 1, x, n),
    "full_like": lambda x, n: torch.full_like(x, n) + x,
    "foreach alpha": lambda x, n: torch._foreach_add([x], [x], alpha=n)[0],
    "foreach clamp": lambda x, n: torch._foreach_clamp_max([x], n)[0],
    "foreach clamps": lambda x, n: torch._foreach_clamp_min([x], [n])[0],
    "foreach pow": lambda x, n: torch._foreach_pow([x], n)[0],
    "foreach addcmul": lambda x, n: torch._foreach_addcmul([x], [x], [x], n)[0],
    "addmm alpha": lambda x, n: torch.addmm(x, x[:, None], x[None], alpha=n).relu(),
    "addmm beta": lambda x, n: torch.addmm(x, x[:, None], x[None], beta=n).relu(),
}
OTHERS = {
    "0-d add": lambda x, n: x + single(x, n),
    "0-d mul": lambda x, n: x * single(x, n),
    "0-d mul by": lambda x, n: single(x, n) * x,
    "0-d clamp": lambda x, n: x.clamp(max=single(x, n)),
    "0-d where": lambda x, n: torch.where(x == 1, x, single(x, n)),
    "fill": lambda x, n: x.clone().fill_(n),
    "index_fill": lambda x, n: x.index_fill(0, first(x), n),
    "index_add": lambda x, n: x.index_add(0, first(x), x[:1], alpha=n),
    "index_put": lambda x, n: (y := x.clone(), y.__setitem__(first(x), n))[0],
    "scatter": lambda x, n: x.scatter(0, first(x), n),
    "pad": lambda x, n: F.pad(x, (1, 0), value=n),
    "addr": lambda x, n: torch.addr(x, x, x, alpha=n),
    "addr beta": lambda x, n: torch.addr(x, x, x, beta=n),
    "addmv": lambda x, n: torch.addmv(x, x[:, None], x[:1], alpha=n),
    "addmv beta": lambda x, n: torch.addmv(x, x[:, None], x[:1], beta=n),
    "baddbmm": lambda x, n: torch.baddbmm(x, x[None, :, None], x[None, None], alpha=n),
    "addbmm": lambda x, n: torch.addbmm(x, x[None, :, None], x[None, None], beta=n),
    "linspace": lambda x, n: torch.linspace(0, n, 2, dtype=x.dtype, device=x.device),
    "isin": lambda x, n: torch.isin(x, n),
    "searchsorted": lambda x, n: torch.searchsorted(x, n),
}

# For each type, a number just within its range and some beyond it.
NUMBERS = {
    torch.bool: [True, 2, -1],
    torch.uint8: [255, 256, -1, -256],
    torch.int8: [127, 128, -129, 1000.0],
    torch.int16: [32767, 32768, -40000],
    torch.int32: [2**31 - 1, 2**32 - 1, -(2**31) - 1],
    torch.int64: [2**63 - 1, 1e19],
    torch.float16: [65504, 1e5, -70000, 1e39],
    torch.bfloat16: [0.3, 3.4e38, 1e39],
    torch.float32: [2**40, 1e39, -1e39],
    torch.float64: [1e300],
}


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (RuntimeError, TypeError) as error:
        return "overflow" if "overflow" in str(error) else "refusal"


def mismatch(actual, expected):
    if isinstance(expected, str) or isinstance(actual, str):
        return actual if isinstance(actual, str) != isinstance(expected, str) else None
    try:
        torch.testing.assert_close(actual.cpu(), expected, equal_nan=True)
    except AssertionError:
        return actual
    return None


def cases(operators, dtype, numbers):
    """Those that the CPU computes, or refuses for their number."""
    x = torch.tensor([1, 3]).to(dtype)
    for name, operator in operators.items():
        for n in numbers:
            expected = outcome(operator, x, n)
            if not isinstance(expected, str) or expected == "overflow":
                yield f"{name} {n}", lambda x, operator=operator, n=n: operator(x, n), x, expected


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_a_number_is_converted_or_refused_as_on_the_cpu(dtype, allow_fallback):
    wrong = [
        f"{what}: {actual}, not {expected}"
        for what, function, x, expected in cases(FUSED | OTHERS, dtype, NUMBERS[dtype])
        if (actual := mismatch(outcome(function, x.npu()), expected)) is not None
    ]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.half, torch.float], ids=str)
def test_compiled_code_converts_or_refuses_it_too(dtype):
    wrong = [
        f"{what}: {actual}, not {expected}"
        for what, function, x, expected in cases(FUSED, dtype, NUMBERS[dtype][:3])
        if (actual := mismatch(outcome(lower_directly, function, x.npu()), expected)) is not None
    ]
    assert not wrong, "\n".join(wrong)


def test_a_number_that_changes_between_calls_is_checked_in_each():
    clamp = torch.compile(lambda x, high: x.clamp(0, high) + 1, dynamic=True)
    x = torch.tensor([0, 3, 100], dtype=torch.int32, device="npu")
    assert [clamp(x, high).tolist() for high in (2, 50, 50)] == [[1, 3, 3], [1, 4, 51], [1, 4, 51]]
    with pytest.raises(RuntimeError, match="without overflow"):
        clamp(x, 2**32 - 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("place", ["npu", "cpu", "python"])
def test_a_wider_operand_is_rounded_to_a_half_type_where_the_cpu_rounds_it(dtype, place):
    def operators(x, n):
        return x + n, x - n, torch.sub(n, x), x * n, torch.mul(n, x), x / n, x >= n, x % n

    x = torch.cat([torch.tensor([0.3, -0.3]), torch.randn(500)]).to(dtype)
    host = -0.3 if place == "python" else torch.tensor(-0.3, dtype=torch.float64)
    expected = operators(x, host)
    assert expected[0][0] == 0
    if place == "python":
        compiled = lower_directly(lambda x: operators(x, host), x.npu())
    else:
        host = host.to(place)
        compiled = lower_directly(operators, x.npu(), host)
    for results in operators(x.npu(), host), compiled:
        for position, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
            assert_identical(ours, theirs, f"operator {position}")
