# SPDX-License-Identifier: MIT
"""libdevice against SciPy, NumPy and exact arithmetic."""

import inspect
import math
import operator
import re
from fractions import Fraction

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from scipy import special
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice

COUNT = 256
EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2, 2.5, -2.5, 1e-30, 25, 1e30, math.inf, -math.inf]


@triton.jit
def apply_kernel(out, inputs, NAMES: tl.constexpr, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    arguments = [tl.load(each + index) for each in inputs]
    for i in tl.static_range(len(NAMES)):
        tl.store(out + i * COUNT + index, getattr(libdevice, NAMES[i])(*arguments))


def apply(names, result_type, *inputs):
    """One kernel has all the functions, since compiling takes longer than running."""
    out = torch.from_numpy(np.empty((len(names), COUNT), result_type)).npu()
    tensors = tuple(torch.from_numpy(np.ascontiguousarray(each)).npu() for each in inputs)
    apply_kernel[(1,)](out, tensors, tuple(names), COUNT)
    return dict(zip(names, out.cpu().numpy(), strict=True))


def floats(dtype, seed=0):
    random = np.random.default_rng(seed)
    count = (COUNT - len(EDGES) - 1) // 3
    ranges = [random.uniform(-size, size, count) for size in (1, 4, 40)]
    values = np.concatenate([EDGES, [math.nan], *ranges]).astype(dtype)
    return random.permutation(values) if seed else values


def check(references, *inputs):
    dtype = next(each.dtype for each in inputs if each.dtype.kind == "f")
    exact = [each.astype(np.float64) if each.dtype.kind == "f" else each for each in inputs]
    tolerance = 2e-6 if dtype == np.float32 else 2e-12
    for name, actual in apply(references, dtype, *inputs).items():
        with np.errstate(all="ignore"):
            expected = np.asarray(references[name](*exact)).astype(dtype)
        # Near its zeros, a function that oscillates has only an absolute precision.
        oscillates = re.fullmatch("[jy][01n]|lgamma", name)
        absolute = tolerance if oscillates else np.finfo(dtype).smallest_normal
        np.testing.assert_allclose(actual, expected, tolerance, absolute, err_msg=name)


def with_limit(function, limit):
    """SciPy gives NaN at infinity for these."""
    return lambda x: np.where(np.isinf(x) & ~np.isnan(function(np.sign(x))), limit(x), function(x))


def logb(x):
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


SAME_IN_NUMPY = "abs cbrt ceil cos cosh exp exp2 expm1 floor isinf isnan log log10 log1p log2 rint"
SAME_IN_NUMPY += " signbit sin sinh sqrt tan tanh trunc"
UNARY = {
    **{name: getattr(np, name) for name in SAME_IN_NUMPY.split()},
    **{
        f"a{name}{h}": getattr(np, f"arc{name}{h}")
        for name in ("sin", "cos", "tan")
        for h in ("", "h")
    },
    **{
        name: getattr(special, name)
        for name in ("erf", "erfc", "erfcinv", "erfcx", "erfinv", "exp10")
    },
    **{
        name: with_limit(getattr(special, name), np.zeros_like) for name in ("j0", "j1", "y0", "y1")
    },
    "cospi": lambda x: np.where(np.isinf(x), np.nan, special.cosdg(np.fmod(x, 2) * 180)),
    "cyl_bessel_i0": with_limit(special.i0, np.abs),
    "cyl_bessel_i1": with_limit(special.i1, np.positive),
    "lgamma": lambda x: special.gammaln(np.where(np.isinf(x), np.inf, x)),
    "logb": logb,
    "nearbyint": np.rint,
    "normcdf": special.ndtr,
    "normcdfinv": special.ndtri,
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sinpi": lambda x: np.where(np.isinf(x), np.nan, special.sindg(np.fmod(x, 2) * 180)),
    "tgamma": special.gamma,
}
BINARY = {
    **{name: getattr(np, name) for name in ("copysign", "fmod", "hypot")},
    "atan2": np.arctan2,
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "pow": np.power,
    "remainder": np.vectorize(
        lambda x, y: math.remainder(x, y) if y and abs(x) < math.inf else math.nan
    ),
    "rhypot": lambda x, y: 1 / np.hypot(x, y),
}
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@each_type
def test_functions_of_one_float(dtype):
    check(UNARY, floats(dtype))


@each_type
def test_functions_of_several_floats(dtype):
    x, y, z = (floats(dtype, seed) for seed in (1, 2, 3))
    check(BINARY, x, y)
    check({"norm3d": lambda x, y, z: np.hypot(np.hypot(x, y), z)}, x, y, z)


@each_type
def test_functions_of_a_float_and_an_integer(dtype):
    x, n = floats(dtype), np.arange(COUNT, dtype=np.int32)
    check({"ldexp": np.ldexp, "scalbn": np.ldexp}, x, (n - 128) * (2 if dtype == np.float32 else 9))
    check({"pow": np.power}, x, n % 9 - 4)
    check({"jn": special.jv, "yn": special.yn}, n % 6, np.linspace(3, 50, COUNT, dtype=dtype))


def test_the_inverses_of_erfc_reach_far_into_the_tail():
    check({"erfcinv": special.erfcinv, "normcdfinv": special.ndtri}, np.logspace(-300, -1, COUNT))


def rounded(exact, direction, dtype):
    nearest = dtype(float(exact))
    way = {"rn": 0, "ru": 1, "rd": -1, "rz": -1 if exact > 0 else 1}[direction]
    is_wrong_side = (exact - Fraction(float(nearest))) * way > 0
    return np.nextafter(nearest, dtype(way * math.inf)) if is_wrong_side else nearest


@each_type
def test_directed_rounding(dtype):
    x, y = np.random.default_rng(0).normal(size=(2, COUNT)).astype(dtype)
    operations = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
    operations["div"] = operator.truediv
    names = [f"{name}_r{direction}" for name in operations for direction in "nzud"]
    for name, actual in apply(names, dtype, x, y).items():
        exact = map(operations[name[:3]], map(Fraction, x.tolist()), map(Fraction, y.tolist()))
        assert actual.tolist() == [rounded(each, name[-2:], dtype) for each in exact], name


def test_conversions_to_integers_saturate():
    x = floats(np.float32)
    whole = {"rn": np.rint, "rz": np.trunc, "ru": np.ceil, "rd": np.floor}
    for target, limits in (("int", np.iinfo(np.int32)), ("uint", np.iinfo(np.uint32))):
        names = [f"float2{target}_{direction}" for direction in whole]
        for name, actual in apply(names, np.int32, x).items():
            expected = np.nan_to_num(whole[name[-2:]](x.astype(float))).clip(limits.min, limits.max)
            np.testing.assert_array_equal(actual.view(limits.dtype), expected, name)


def test_functions_of_integers():
    x, y, z = np.random.default_rng(0).integers(-(2**31), 2**31, (3, COUNT), np.int32)
    x[:3] = 0, 1, 1 << 20

    def text(a):
        return f"{a % 2**32:032b}"

    def low24(a):
        return (a + 2**23) % 2**24 - 2**23

    def byte_perm(a, b, selector):
        both = (b % 2**32 << 32 | a % 2**32).to_bytes(8, "little")
        return int.from_bytes(bytes(both[selector >> 4 * i & 7] for i in range(4)), "little")

    tables = [
        {
            "brev": lambda a: int(text(a)[::-1], 2),
            "clz": lambda a: (text(a) + "1").index("1"),
            "ffs": lambda a: text(a)[::-1].find("1") + 1,
            "popc": lambda a: text(a).count("1"),
        },
        {
            "hadd": lambda a, b: (a + b) >> 1,
            "mul24": lambda a, b: low24(a) * low24(b),
            "mulhi": lambda a, b: a * b >> 32,
            "rhadd": lambda a, b: (a + b + 1) >> 1,
        },
        {"byte_perm": byte_perm},
    ]
    for count, table in enumerate(tables, 1):
        inputs = (x, y, z)[:count]
        for name, actual in apply(table, np.int32, *inputs).items():
            expected = [each % 2**32 for each in map(table[name], *map(np.ndarray.tolist, inputs))]
            assert actual.view(np.uint32).tolist() == expected, name


def test_every_symbol_assembles():
    from torch_npu import _C
    from triton_npu.bytecode import Code, Value
    from triton_npu.rules.libdevice import call

    def element(name):
        return name.replace("uint", "i").replace("int", "i").replace("fp", "f")

    source = re.sub(r'core\.dtype\("(\w+)"\)|\s', r"\1", inspect.getsource(cuda_libdevice))
    signatures = re.findall(r'\(([\w,]+)\):\("(\w+)",(\w+)\)', source)
    assert {symbol for _, symbol, _ in signatures} == set(re.findall(r"__nv_\w+", source))
    for types, symbol, result in signatures:
        code = Code()
        operands = [Value(f"%p{i}", element(t)) for i, t in enumerate(re.findall(r"\w+", types))]
        assert call(code, symbol, operands, element(result)).element == element(result), symbol
        assert _C.assemble_module(code.text(symbol, operands))
