# SPDX-License-Identifier: MIT
"""The functions of libdevice, by the symbols that Triton's CUDA module calls them by."""

import functools
import math
import re
from collections.abc import Callable

from triton_npu import special
from triton_npu.bytecode import Code, Value, is_float
from triton_npu.lowering import Lowering, Values, rule
from triton_npu.rules.elementwise import to_integer
from triton_npu.terms import Term
from triton_npu.ttir import Operation

Function = Callable[..., Term]

_AS_IN_C = (
    "abs acos acosh asin asinh atan atan2 atanh cbrt ceil clz copysign cos cosh erf erfc exp exp2 "
    "expm1 floor fma hypot j0 j1 lgamma log log10 log1p log2 mulhi nextafter pow remainder rint "
    "round rsqrt sin sinh sqrt tan tanh tgamma trunc y0 y1"
)
_INSTRUCTIONS = {
    **{name: name for name in _AS_IN_C.split()},
    "clzll": "clz",
    "fabs": "abs",
    "fdivide": "div",
    "fmod": "rem",
    "llabs": "abs",
    "mul64hi": "mulhi",
    "nearbyint": "rint",
    "popc": "popcount",
    "popcll": "popcount",
    "umul64hi": "mulhiu",
    "umulhi": "mulhiu",
}
_WHOLE = {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}


def _in_f64(function: Function) -> Function:
    return lambda *terms: function(*(term.cast("f64") for term in terms))


def _bits(x: Term) -> Term:
    return x("bitcast", to=f"i{x.value.type.bits}")


def _reverse_bits(x: Term) -> Term:
    width = x.value.type.bits
    for distance in (1 << step for step in range(width.bit_length() - 1)):
        mask = ((1 << width) - 1) // ((1 << distance) + 1)
        x = (x >> distance & mask) | (x & mask) << distance
    return x


def _permute_bytes(low: Term, high: Term, selector: Term) -> Term:
    both, result = _join(high, low), low.like(0)
    for place in range(4):
        shift = (selector >> 4 * place & 7).cast("i64") << 3
        result |= ((both >> shift).cast("i32") & 0xFF) << 8 * place
    return result


def _join(high: Term, low: Term) -> Term:
    return high.cast("i64") << 32 | low("castu", to="i64")


def _first_set(x: Term) -> Term:
    return (x ^ x - 1)("popcount").unless(x.equals(0), 0)


def _scale(x: Term, exponent: Term) -> Term:
    """In three factors, each in range. Only the last can take a number below the normal ones."""
    rest = exponent("max", -2200)("min", 2200).cast("i64")
    last = rest("max", -1000)("min", 1000)
    first = (rest - last) / 2
    for part in (first, rest - last - first, last):
        x = x * ((part + 1023) << 52)("bitcast", to="f64")
    return x


def _exponent(x: Term) -> Term:
    """logb() of an f64."""
    is_tiny = abs(x) < 2.0**-1000
    field = _bits(x.unless(is_tiny, x * 2.0**100)) >> 52 & 0x7FF
    result = (field - 1023).unless(is_tiny, field - 1123).cast("f64")
    return result.unless(x.equals(0), -math.inf).unless(_is_finite(x) ^ 1, abs(x))


def _is_finite(x: Term) -> Term:
    return abs(x) < math.inf


def _norm(*terms: Term) -> Term:
    return functools.reduce(lambda total, term: total("hypot", term), terms)


def _upper_half(x: Term) -> Term:
    return (_bits(x) & -(1 << 32))("bitcast", to="f64")


# Their results are converted to the type that Triton expects.
_FORMULAS: dict[str, Function] = {
    "brev": _reverse_bits,
    "brevll": _reverse_bits,
    "byte_perm": _permute_bytes,
    "cospi": _in_f64(special.cospi),
    "cyl_bessel_i0": _in_f64(functools.partial(special.bessel_i, 0)),
    "cyl_bessel_i1": _in_f64(functools.partial(special.bessel_i, 1)),
    "double2hiint": lambda x: _bits(x) >> 32,
    "double2loint": _bits,
    "erfcinv": _in_f64(special.erfcinv),
    "erfcx": _in_f64(special.erfcx),
    "erfinv": _in_f64(special.erfinv),
    "exp10": lambda x: x.like(10)("pow", x),
    "fdim": lambda x, y: (x - y).unless(x("le", y, to="i1"), 0),
    "ffs": _first_set,
    "ffsll": _first_set,
    "finite": _is_finite,
    "hadd": lambda x, y: (x & y) + (x ^ y)("shr", 1),
    "hiloint2double": lambda high, low: _join(high, low)("bitcast", to="f64"),
    "ilogb": _in_f64(lambda x: to_integer(_exponent(x), 32, True)),
    "isfinite": _is_finite,
    "isinf": lambda x: abs(x).equals(math.inf),
    "isnan": lambda x: x.differs(x),
    "jn": lambda n, x: n.cast("f64")("jn", x.cast("f64")).unless(n < 0, math.nan),
    "ldexp": lambda x, n: _scale(x.cast("f64"), n),
    "llrint": lambda x: to_integer(x("rint"), 64, True),
    "llround": lambda x: to_integer(x("round"), 64, True),
    "logb": _in_f64(_exponent),
    "mul24": lambda x, y: (x << 8)("shr", 8) * (y << 8)("shr", 8),
    "norm3d": _in_f64(_norm),
    "norm4d": _in_f64(_norm),
    "normcdf": _in_f64(lambda x: (x * -math.sqrt(0.5))("erfc") / 2),
    "normcdfinv": _in_f64(lambda p: special.erfcinv(2 * p) * -math.sqrt(2)),
    "powi": _in_f64(lambda x, n: x("pow", n)),
    "rcbrt": lambda x: 1 / x("cbrt"),
    "rcp64h": lambda x: _upper_half(1 / _upper_half(x)),
    "rhadd": lambda x, y: (x | y) - (x ^ y)("shr", 1),
    "rhypot": _in_f64(lambda *terms: 1 / _norm(*terms)),
    "rnorm3d": _in_f64(lambda *terms: 1 / _norm(*terms)),
    "rnorm4d": _in_f64(lambda *terms: 1 / _norm(*terms)),
    "frsqrt_rn": _in_f64(lambda x: x("rsqrt")),
    "sad": lambda x, y, z: x("max", y) - x("min", y) + z,
    "saturate": lambda x: x("maxnum", 0)("min", 1),
    "scalbn": lambda x, n: _scale(x.cast("f64"), n),
    "signbit": lambda x: _bits(x) < 0,
    "sinpi": _in_f64(special.sinpi),
    "uhadd": lambda x, y: (x & y) + ((x ^ y) >> 1),
    "umul24": lambda x, y: (x & 0xFFFFFF) * (y & 0xFFFFFF),
    "urhadd": lambda x, y: (x | y) - ((x ^ y) >> 1),
    "usad": lambda x, y, z: x("maxu", y) - x("minu", y) + z,
    "yn": lambda n, x: n.cast("f64")("yn", x.cast("f64")).unless(n < 0, math.nan),
}


def _rounded(name: str, element: str) -> Function | None:
    """The families whose names end in a direction of rounding, as fadd_rz and float2int_ru do."""
    stem, _, direction = name.rpartition("_")
    if direction not in _WHOLE:
        return None
    suffix = "" if direction == "rn" else f".{direction}"
    if found := re.fullmatch(r"[fd]?(add|sub|mul|div|sqrt|fma|rcp)f?", stem):
        if found[1] == "rcp":
            return lambda x: x.like(1)(f"div{suffix}", x)
        return lambda x, *others: x(f"{found[1]}{suffix}", *others)
    source, _, target = stem.partition("2")
    if not target:
        return None
    if is_float(element):
        return lambda x: x(f"{'castu' if source[0] == 'u' else 'cast'}{suffix}", to=element)
    return lambda x: to_integer(x(_WHOLE[direction]), int(element[1:]), target[0] != "u")


def _find(name: str, element: str) -> Function | None:
    if "_as_" in name:
        return lambda x: x("bitcast", to=element)
    # A last letter may name the type. "fast" allows a less exact result, and gets the usual one.
    for stem in (name, re.sub(r"^fast_|[fd]$", "", name)):
        if instruction := _INSTRUCTIONS.get(stem):
            return lambda x, *others: x(instruction, *others)
        if stem in _FORMULAS:
            return _FORMULAS[stem]
    return _rounded(name, element)


def call(code: Code, symbol: str, operands: Values, element: str) -> Value | None:
    """None if the symbol is not libdevice's."""
    function = symbol.startswith("__nv_") and _find(symbol.removeprefix("__nv_"), element)
    if not function:
        return None
    result = function(*(Term(code, operand) for operand in operands))
    return (result("castu", to=element) if result.element == "i1" else result.cast(element)).value


@rule("tt.extern_elementwise")
def _extern(to: Lowering, operation: Operation, *operands: Value) -> Value:
    symbol = operation.string("symbol")
    result = call(to.code, symbol, operands, operation.type.element)
    return result or to.refuse(f"the external function {symbol}: it has only those of libdevice")
