# SPDX-License-Identifier: MIT
"""The two short cuts of eager arithmetic: fused chains, and launches without a TensorIterator."""

import contextlib
import operator
import random
from unittest import mock

import pytest
import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from torch_npu import _C

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
OPTIMIZERS = [
    ("AdamW", {}),
    ("Adam", {"weight_decay": 0.1, "amsgrad": True, "maximize": True, "betas": (0.3, 0.9)}),
    ("Adam", {"capturable": True}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    *[(name, {"weight_decay": 0.1}) for name in ("Adadelta", "Adamax", "NAdam", "RAdam")],
    ("Adagrad", {"weight_decay": 0.1, "foreach": True}),
]


def assert_identical(actual, expected):
    on_host = [[tensor.cpu() for tensor in tensors] for tensors in (actual, expected)]
    torch.testing.assert_close(*on_host, rtol=0, atol=0, equal_nan=True)
    assert [each._version for each in actual] == [each._version for each in expected]


def launches(function):
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]) as trace:
        function()
        torch.npu.synchronize()
    return [event.name for event in trace.events() if event.device_type != DeviceType.CPU]


def make_optimizer(name, options, dtype, shapes):
    torch.manual_seed(0)
    params = [torch.randn(shape, dtype=dtype).npu().requires_grad_() for shape in shapes]
    for each in params:
        each.grad = torch.randn(each.shape, dtype=dtype).npu()
    return getattr(torch.optim, name)(params, lr=0.01, **options), params


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_a_stock_optimizer_gives_the_same_bits_in_no_more_memory(name, options, dtype):
    def train(context):
        optimizer, params = make_optimizer(name, options, dtype, [(70, 33), (5,), (), (3, 1, 4)])
        before = torch.npu.memory_allocated()
        torch.npu.reset_peak_memory_stats()
        with context:
            for _ in range(3):
                optimizer.step()
        state = [value for each in params for value in optimizer.state[each].values()]
        tensors = params + [each.grad for each in params] + state
        return tensors, torch.npu.max_memory_allocated() - before

    fused, fused_peak = train(contextlib.nullcontext())
    plain, plain_peak = train(mock.patch.object(_C, "run_in_chains", lambda body: body()))
    assert_identical(fused, plain)
    assert fused_peak == plain_peak


@pytest.mark.guest
def test_adamw_launches_once_for_each_parameter():
    optimizer, params = make_optimizer("AdamW", {}, torch.float32, [(300, 40), (7,), (2, 3)])
    reference = torch.optim.AdamW([each.detach().cpu() for each in params], lr=0.01)
    expected = reference.param_groups[0]["params"]
    for ours, theirs in zip(params, expected, strict=True):
        theirs.grad = ours.grad.cpu()
    optimizer.step()
    assert launches(optimizer.step) == ["fused_mul_mul_lerp_addcmul_sqrt_div_add_addcdiv"] * 3
    reference.step()
    reference.step()
    torch.testing.assert_close([each.cpu() for each in params], expected)


def random_program(seed, dtype):
    """Its tensors share memory in every way, and its temporaries die at any point."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    length = rng.choice([1, 24, 1500])
    flat = torch.randn(8 * length, dtype=dtype).npu()
    starts = [0, 0, length, 2 * length, 3 * length] + [length // 2] * (seed % 4 == 0)
    slots = [flat[start : start + length] for start in starts]
    slots += [torch.randn(length, dtype=dtype).npu() for _ in range(rng.choice([1, 12]))]
    side = torch.npu.Stream()

    def on_another_stream(a, b, c):
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            a.add_(1)
        torch.npu.current_stream().wait_stream(side)

    held = [
        lambda a, b, c: a + b,
        lambda a, b, c: a - 2,
        lambda a, b, c: a / 3.7,
        lambda a, b, c: a.abs().sqrt(),
        lambda a, b, c: torch.maximum(a, b).neg(),
        lambda a, b, c: a.mul_(torch.tensor(0.9)),
        lambda a, b, c: a.add_(b * c, alpha=0.3),
        lambda a, b, c: a.lerp_(b.sign(), 0.7),
        lambda a, b, c: a.addcmul_(b * 0.1, c * 0.1),
        lambda a, b, c: a.addcdiv(b, c.abs().add_(1), value=-1),
    ]
    others = [
        lambda a, b, c: a.flip(0),
        lambda a, b, c: a * b.mean().item(),
        lambda a, b, c: a.mul_(b[0].sin()),
        lambda a, b, c: (a.double() * b).to(dtype),
        lambda a, b, c: flat.mul_(0.5)[:length],
        on_another_stream,
    ]

    def body():
        for _ in range(40):
            step = rng.choice(others if rng.random() < seed % 3 * 0.1 else held)
            result = step(*rng.choices(slots, k=3))
            if result is not None:
                slots[rng.randrange(len(slots))] = result

    return body, slots, flat


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_random_programs_give_the_same_bits_in_chains(dtype):
    for seed in range(40):
        results = []
        for run in (_C.run_in_chains, lambda body: body()):
            body, slots, flat = random_program(seed, dtype)
            run(body)
            results.append([*slots, flat])
        assert_identical(*results)


FOREACH = {
    "add": lambda a, b, c, n: torch._foreach_add(a, b, alpha=n),
    "add_ list": lambda a, b, c, n: torch._foreach_add_(a, b, alpha=n),
    "add_ number": lambda a, b, c, n: torch._foreach_add_(a, n),
    "mul_": lambda a, b, c, n: torch._foreach_mul_(a, n),
    "div_": lambda a, b, c, n: torch._foreach_div_(a, [n] * len(b)),
    "lerp_": lambda a, b, c, n: torch._foreach_lerp_(a, b, n),
    "sqrt": lambda a, b, c, n: torch._foreach_sqrt(a),
    "addcmul_": lambda a, b, c, n: torch._foreach_addcmul_(a, b, c, n),
    "addcdiv_ number": lambda a, b, c, n: torch._foreach_addcdiv_(a, b, c, n),
    "addcdiv_ numbers": lambda a, b, c, n: torch._foreach_addcdiv_(a, b, c, [n] * len(b)),
}
# Each turns three like tensors into three lists, which follow a plain item of each.
LISTS = {
    "plain": lambda a, b, c: ([a], [b], [c]),
    "no dimension": lambda a, b, c: ([a[0, 0]], [b[0, 0]], [c[0, 0]]),
    "empty": lambda a, b, c: ([a[:0]], [b[:0]], [c[:0]]),
    "transposed": lambda a, b, c: ([a.T], [b.T], [c.T]),
    "one transposed": lambda a, b, c: ([a], [b.T], [c]),
    "broadcast": lambda a, b, c: ([a], [b[0]], [c[:1]]),
    "wider": lambda a, b, c: ([a], [b.double()], [c.double()]),
    "integers": lambda a, b, c: ([a.int()], [b.int()], [c.int()]),
    "on the host": lambda a, b, c: ([a.cpu()], [b.cpu()], [c.cpu()]),
    "two devices": lambda a, b, c: ([a], [b.cpu()], [c]),
    "the same": lambda a, b, c: ([a, a], [a, b], [a, a]),
    "overlapping": lambda a, b, c: ([a[1:]], [a[:-1]], [c[1:]]),
    "too few": lambda a, b, c: ([a], [], []),
    "of inference": lambda a, b, c: ([torch.inference_mode()(a.clone)()], [b], [c]),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", FOREACH)
def test_a_foreach_operator_does_the_same_in_a_chain(name, dtype):
    def outcome(run, make_lists, number):
        torch.manual_seed(0)
        plain, others = ([torch.randn(5, 5, dtype=dtype).npu() for _ in "abc"] for _ in range(2))
        lists = [[first, *rest] for first, rest in zip(plain, make_lists(*others), strict=True)]
        results, error = [], None
        try:
            run(lambda: results.extend(FOREACH[name](*lists, number) or ()))
        except RuntimeError as raised:
            error = str(raised)
        tensors = [each for each in results + lists[0] if not each.is_inference()]
        return tensors, (error, [each.stride() for each in tensors])

    for kind, make_lists in LISTS.items():
        for number in (0.3, 1, -1, 7, 2**40 + 1, 1e6, 1e39, True):
            actual, actual_rest = outcome(_C.run_in_chains, make_lists, number)
            expected, expected_rest = outcome(lambda body: body(), make_lists, number)
            assert actual_rest == expected_rest, (kind, number)
            assert_identical(actual, expected)


def test_adamw_dispatches_no_arithmetic_for_each_parameter():
    optimizer, _ = make_optimizer("AdamW", {}, torch.float32, [(30, 4), (7,)])
    optimizer.step()
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        optimizer.step()
    names = {event.name for event in trace.events()}
    each = {"mul_", "lerp_", "addcmul_", "sqrt", "div_", "addcdiv_"}
    assert names >= {f"aten::_foreach_{name}" for name in each}
    assert not names & {f"aten::{name}" for name in each}


def test_the_work_before_an_error_is_done():
    x = torch.ones(4, device="npu")

    def body():
        x.mul_(3)
        x.add_(torch.ones(5))

    with pytest.raises(RuntimeError, match="must match the size"):
        _C.run_in_chains(body)
    assert x.tolist() == [3] * 4
    assert x.add_(1).tolist() == [4] * 4


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_direct_launches_agree_with_the_general_way(dtype):
    """A call with out= always builds an iterator."""
    layouts = [
        lambda x: x,
        lambda x: x[0, 0, 0, 0],
        lambda x: x[:0],
        lambda x: x[1:, :, 0],
        lambda x: x.transpose(1, 3),
        lambda x: x.as_strided((3, 4, 1, 1), (4, 1, 4, 4)),
    ]
    a, b = (torch.randn(3, 4, 1, 5, dtype=dtype) for _ in range(2))
    binary = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
    binary["div"] = operator.truediv
    for layout in layouts:
        x, y = layout(a.npu()), layout(b.npu())
        for name, function in binary.items():
            for other in (y, y.float(), 0.1, 3, 2**40 + 1, 1e30, torch.tensor(0.3).double()):
                actual = function(x, other)
                expected = getattr(torch, name)(x, other, out=actual.new_empty(0))
                assert_identical([actual.clone()], [expected.clone()])
                assert actual.dtype == torch.result_type(x, other)
                assert actual.stride() == expected.stride()
        for name in ("neg", "rsqrt", "sigmoid", "tanh"):
            actual, expected = getattr(torch, name)(x), getattr(torch, name)(x, out=x.new_empty(0))
            assert_identical([actual.clone()], [expected.clone()])
            assert actual.stride() == expected.stride()


def test_direct_launches_leave_errors_to_aten():
    x = torch.ones(3, device="npu")
    for call, message in [
        (lambda: x - True, "Subtraction"),
        (lambda: x.add(x, alpha=True), "Boolean alpha"),
        (lambda: x * torch.ones(3), "same device"),
        (lambda: x / x[:2], "must match the size"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
    assert x.add(x, alpha=2).tolist() == [3] * 3
