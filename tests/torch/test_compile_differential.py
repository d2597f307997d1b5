# SPDX-License-Identifier: MIT
"""The compile back end against eager mode, and that against the CPU, on generated programs."""

import dataclasses
import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F
from compiling import (  # noqa: F401
    assert_identical,
    compile_directly,
    fresh_compiler,
    lower_directly,
)

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
TYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, *FLOATS]
NUMBERS = [True, 0, 1, -1, 2, 3, -7, 200, 70000, 0.5, -0.5, 0.3, -0.0, 1e-8, 1e5, 1e30, math.inf]
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 100.0, 1e-40, 3e38, math.inf, -math.inf, math.nan]


def named(owner, names):
    return {name: getattr(owner, name) for name in names.split()}


def cast(x, dtype):
    """Out of an integer's range, the result would be undefined."""
    if x.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        x = x.nan_to_num().clamp(0, 100)
    return x.to(dtype)


UNARY = named(torch, "abs neg sign exp tanh sigmoid sqrt floor reciprocal logical_not bitwise_not")
UNARY |= named(F, "relu hardswish") | {"amax": lambda x: x.amax(-1, True), "any": torch.any}
VIEWS = {
    "t": lambda x: x.transpose(0, -1),
    "row": lambda x: x[1],
    "first": lambda x: x[..., :1],
    "element": lambda x: x[(0,) * x.dim()],
    "new axis": lambda x: x[None],
    "diagonal": lambda x: x.diagonal(),
    "reshape": lambda x: x.reshape(x.shape[::-1]),
    "flip": lambda x: x.flip(0),
}
BINARY = named(torch, "add sub rsub mul div pow remainder fmod lt ge eq bitwise_and bitwise_xor")
BINARY |= named(torch, "maximum clamp_max logical_or copysign")
WITH_NUMBER = {
    "alpha": lambda x, y, n: torch.add(x, y, alpha=n),
    "sub alpha": lambda x, y, n: torch.sub(x, y, alpha=n),
    "addcmul": lambda x, y, n: torch.addcmul(x, y, x, value=n),
    "where": lambda x, y, n: torch.where(x > y, n, y),
    "masked_fill": lambda x, y, n: x.masked_fill(y > 1, n),
    "threshold": lambda x, y, n: F.threshold(x, 1, n),
    "leaky_relu": lambda x, y, n: F.leaky_relu(x, n),
}
IN_PLACE = named(torch.Tensor, "add_ sub_ mul_ div_ clamp_min_ fill_")
IN_PLACE["copy_"] = lambda x, y: x.copy_(cast(y, x.dtype))


@dataclasses.dataclass
class Value:
    """Stands for the input, or the earlier result, of this position."""

    position: int


@dataclasses.dataclass
class Step:
    name: str
    function: object = dataclasses.field(repr=False)
    arguments: list

    def on(self, values):
        return [values[a.position] if isinstance(a, Value) else a for a in self.arguments]


def random_step(rng, count):
    def value():
        return Value(max(rng.randrange(count), rng.randrange(count)))

    number = rng.choice(NUMBERS)
    table, arguments = rng.choice(
        [
            (UNARY, [value()]),
            (VIEWS, [value()]),
            ({"cast": cast}, [value(), rng.choice(TYPES)]),
            (BINARY, [value(), value()]),
            (BINARY, [value(), number]),
            (BINARY, [number, value()]),
            (WITH_NUMBER, [value(), value(), number]),
            (IN_PLACE, [value(), rng.choice([value(), number])]),
        ]
    )
    return Step(*rng.choice([*table.items()]), arguments)


def assert_close(actual, expected, what):
    """Within the rounding of a half type's steps, which the CPU takes one by one."""
    error = 4 * torch.finfo(expected.dtype).eps if expected.is_floating_point() else 0
    torch.testing.assert_close(
        actual.cpu(), expected, rtol=error, atol=error, equal_nan=True, msg=lambda m: f"{what}: {m}"
    )


def grow(rng, values, length):
    """Steps that the CPU takes. Each runs on the device, and must give the CPU's result there."""
    steps = []
    while len(steps) < length:
        step = random_step(rng, len(values))
        arguments = step.on(values)
        tensors = [each for each in arguments if torch.is_tensor(each)]
        if step.name in IN_PLACE and len({x.untyped_storage() for x in tensors}) < len(tensors):
            continue
        on_host = [each.cpu() if torch.is_tensor(each) else each for each in arguments]
        described = f"{step.name}{on_host}"
        try:
            expected = step.function(*on_host)
        except (RuntimeError, TypeError, IndexError, AttributeError, NotImplementedError):
            continue
        values.append(step.function(*arguments))
        assert_close(values[-1], expected, described)
        steps.append(step)
    return steps


def check_chain(seed, compile):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shapes = [(3, 3), rng.choice([(3, 3), (3,), (3, 1)]), rng.choice([(), (3, 3), (2, 3, 3)])]
    hosts = [torch.randint(-20, 20, shape).div(rng.choice([1, 4])) for shape in shapes]
    hosts = [cast(each, rng.choice(TYPES)) for each in hosts]
    eager = [each.npu() for each in hosts]
    steps = grow(rng, eager, rng.randint(4, 12))
    kept = [*rng.sample(range(len(eager)), 3), len(eager) - 1]

    def chain(*inputs):
        values = [*inputs]
        for step in steps:
            values.append(step.function(*step.on(values)))
        return [values[position] for position in kept]

    compiled = compile(chain)
    for _ in range(3):  # recorded, captured and replayed
        inputs = [each.npu() for each in hosts]
        results = compiled(*inputs)
        for position, result in zip([0, 1, 2, *kept], [*inputs, *results], strict=True):
            assert_identical(result, eager[position], f"seed {seed}, value {position} of {steps}")


@pytest.mark.parametrize(
    "seeds", [range(80), pytest.param(range(80, 2000), marks=pytest.mark.full)]
)
def test_random_chains(seeds):
    for seed in seeds:
        check_chain(seed, compile_directly)
    assert torch.npu.compile_counts()["fused_operators"] > 2 * len(seeds)


def test_random_chains_through_dynamo():
    for seed in range(-6, 0):
        torch.compiler.reset()
        check_chain(seed, torch.compile)
    assert torch.npu.compile_counts()["programs"]


def sides(operator, others):
    name = operator.__name__
    return {
        **{f"{name}(p, {k})": lambda p, t, f=f: operator(p, f(p, t)) for k, f in others.items()},
        **{f"{name}({k}, p)": lambda p, t, f=f: operator(f(p, t), p) for k, f in others.items()},
    }


def numbers(*values):
    return {str(n): lambda p, t, n=n: n for n in values}


# What may follow a product p, where t is another matrix.
TENSORS = {"t": lambda p, t: t, "row": lambda p, t: t[0], "p": lambda p, t: p}
ACTIVATIONS = {
    name: lambda p, t, f=f: f(p) for name, f in named(F, "relu gelu silu sigmoid tanh").items()
} | {"gelu_tanh": lambda p, t: F.gelu(p, approximate="tanh")}
FOLDABLE = (
    ACTIVATIONS
    | sides(torch.mul, numbers(-2, 2.0**100, 2.0**-100))
    | sides(torch.div, numbers(4, 2.0**-100))
    | sides(torch.add, {"t": TENSORS["t"]})
    | {"add(p, row)": lambda p, t: p + t[0], "view": lambda p, t: p.view(-1, 1, p.shape[-1])}
)
LOOK_ALIKE = (
    sides(torch.mul, TENSORS | numbers(0, 1e39, 1e-46, math.inf, math.nan, True))
    | sides(torch.div, TENSORS | numbers(0, 1e-39, 1e39))
    | sides(torch.add, TENSORS | numbers(2))
    | sides(torch.sub, TENSORS | numbers(2))
    | {
        "add(p, t, alpha)": lambda p, t: torch.add(p, t, alpha=2),
        "add(t, p, alpha)": lambda p, t: torch.add(t, p, alpha=2),
        "floor": lambda p, t: torch.div(p, 4, rounding_mode="floor"),
    }
)
PRODUCTS = {
    "mm": lambda a, b, t: a @ b,
    "bmm": lambda a, b, t: torch.bmm(a[None], b[None]),
    "addmm": lambda a, b, t: torch.addmm(t, a, b),
    "scaled addmm": lambda a, b, t: torch.addmm(t, a, b, beta=2, alpha=-4),
    "addmm without t": lambda a, b, t: torch.addmm(t, a, b, beta=0),
    "baddbmm": lambda a, b, t: torch.baddbmm(t, a[None], b[None], alpha=2),
}


def check_folding(chains, dtype):
    """Every product is exact. One is 0, one cancels t, one is past f16's range, and one is NaN."""
    a = torch.tensor([[1.0, 2], [0, 0], [512, 512], [math.nan, 1]])
    b = torch.tensor([[1.0, -2, 0.25, 64], [-1, 0.5, 0.25, 64]])
    t = torch.tensor([[1.0, 1, -4, 2], [0, -0.5, 3, 1], [2, 4, -256, -16384], [1, 1, 1, 1]])

    def run(a, b, t):
        results = []
        for product, *followers in chains:
            p = PRODUCTS[product](a, b, t)
            for follower in followers:
                p = (FOLDABLE | LOOK_ALIKE)[follower](p, t)
            results.append(p)
        return results

    host = [each.to(dtype) for each in (a, b, t)]
    device = [each.npu() for each in host]
    for chain, compiled, eager, cpu in zip(
        chains, lower_directly(run, *device), run(*device), run(*host), strict=True
    ):
        assert_close(compiled, eager.cpu(), f"compiled {chain}")
        # An activation's last bit may differ from the CPU's, and a later step can magnify that.
        if not ACTIVATIONS.keys() & chain[1:-1]:
            # The CPU's GELU of infinity is NaN.
            assert_close(eager.cpu().masked_fill(cpu.isnan(), math.nan), cpu, f"eager {chain}")
    # Nothing is folded into a product that has a factor of 0.
    folds = any(product != "addmm without t" for product, *_ in chains)
    assert bool(torch.npu.compile_counts()["folded_matmuls"]) == folds


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_product_with_all_that_may_fold_into_it(dtype):
    products = PRODUCTS if dtype == torch.float32 else ["mm", "addmm"]
    check_folding([*itertools.product(products, FOLDABLE | LOOK_ALIKE)], dtype)


@pytest.mark.parametrize(
    "product", ["mm", *(pytest.param(name, marks=pytest.mark.full) for name in [*PRODUCTS][1:])]
)
def test_each_pair_that_may_fold_into_a_product(product):
    check_folding([*itertools.product([product], FOLDABLE, FOLDABLE)], torch.float32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
def test_each_elementwise_formula_fuses_and_gives_eagers_bits(dtype):
    from torch_npu import _C

    edges = (
        torch.tensor(EDGES) if dtype.is_floating_point else torch.tensor([0, 1, -1, 3, 127, -128])
    )
    x, y = (each.to(dtype).npu() for each in torch.meshgrid(edges, edges, indexing="ij"))
    calls = {}
    for name, _ in _C.ELEMENTWISE:
        packet = getattr(torch.ops.aten, name)
        operator = getattr(packet, "Tensor", None) or packet.default
        needed = [
            str(each.type) for each in operator._schema.arguments if not each.has_default_value()
        ]

        def call(x, y, operator=operator, needed=needed):
            return operator(
                *([x, y, x][i] if kind == "Tensor" else i for i, kind in enumerate(needed))
            )

        if dtype.is_floating_point or torch.Tag.pointwise in operator.tags:
            try:
                calls[name] = call, call(x, y)
            except (RuntimeError, NotImplementedError):
                continue

    results = lower_directly(lambda x, y: [call(x, y) for call, _ in calls.values()], x, y)
    for (name, (_, expected)), result in zip(calls.items(), results, strict=True):
        assert_identical(result, expected, name)
    assert len(calls) > 60
    if dtype.is_floating_point:
        assert torch.npu.compile_counts()["fused_operators"] >= len(calls)
