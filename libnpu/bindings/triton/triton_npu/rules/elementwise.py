# SPDX-License-Identifier: MIT
"""Constants, arithmetic, comparisons and conversions."""

import math

from triton_npu.bytecode import Value, is_float, literal
from triton_npu.lowering import Lowering, rule
from triton_npu.terms import Term
from triton_npu.ttir import Operation

_MATH = "ceil cos erf exp exp2 floor fma log log2 rsqrt sin sqrt"

# The operations that are one instruction, with the same operands.
INSTRUCTIONS = {
    "arith.addf": "add",
    "arith.addi": "add",
    "arith.andi": "and",
    "arith.divf": "div",
    "arith.divsi": "div",
    "arith.divui": "divu",
    "arith.extf": "cast",
    "arith.extsi": "cast",
    "arith.extui": "castu",
    "arith.maximumf": "max",
    "arith.maxnumf": "maxnum",
    "arith.maxsi": "max",
    "arith.maxui": "maxu",
    "arith.minimumf": "min",
    "arith.minnumf": "minnum",
    "arith.minsi": "min",
    "arith.minui": "minu",
    "arith.mulf": "mul",
    "arith.muli": "mul",
    "arith.negf": "neg",
    "arith.ori": "or",
    "arith.remf": "rem",
    "arith.remsi": "rem",
    "arith.remui": "remu",
    "arith.select": "select",
    "arith.shli": "shl",
    "arith.shrsi": "shr",
    "arith.shrui": "shru",
    "arith.sitofp": "cast",
    "arith.subf": "sub",
    "arith.subi": "sub",
    "arith.truncf": "cast",
    "arith.trunci": "cast",
    "arith.uitofp": "castu",
    "arith.xori": "xor",
    "math.absf": "abs",
    "math.absi": "abs",
    "tt.int_to_ptr": "bitcast",
    "tt.mulhiui": "mulhiu",
    "tt.precise_divf": "div",
    "tt.precise_sqrt": "sqrt",
    "tt.ptr_to_int": "bitcast",
    **{f"math.{name}": name for name in _MATH.split()},
}

# By MLIR's numbers.
_INTEGER_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge", "ltu", "leu", "gtu", "geu")
_FLOAT_PREDICATES = {1: "eq", 2: "gt", 3: "ge", 4: "lt", 5: "le", 13: "ne"}
_TOWARDS_ZERO = "0"

_INFINITIES = {"0x7F800000": math.inf, "0xFF800000": -math.inf}
_LARGEST_FLOAT8 = {"f8e4m3": 448, "f8e5m2": 57344}


@rule(*INSTRUCTIONS)
def _plain(to: Lowering, operation: Operation, *operands: Value) -> Value:
    return to.code.map(INSTRUCTIONS[operation.name], *operands, element=operation.type.element)


def _factors(to: Lowering, operation: Operation, index: int) -> list[Value] | None:
    """Those of an operand that is a product, and that nothing else needs."""
    name = operation.operands[index]
    product = to.function.definitions.get(name)
    if not product or product.name != "arith.mulf" or product.block is not operation.block:
        return None
    return to.operands(product) if to.function.uses[name] == 1 else None


@rule("arith.addf", "arith.subf")
def _sum(to: Lowering, operation: Operation, *terms: Value) -> Value:
    """Takes in a product, as a GPU's compiler does, wherever that saves a pass over a tile."""
    code, element, name = to.code, operation.type.element, INSTRUCTIONS[operation.name]
    plain = code.map(name, *terms)
    if not (to.options.enable_fp_fusion and to.options.npu_optimize) or element not in (
        "f32",
        "f64",
    ):
        return plain

    for index, term in enumerate(terms):
        factors = _factors(to, operation, index)
        if not factors or term.shape != plain.shape:
            continue
        operands = [*factors, terms[1 - index]]
        if name == "sub":
            small = [i for i in ((0, 1) if index else (2,)) if operands[i].shape != plain.shape]
            if not small:
                continue
            operands[small[0]] = code.map("neg", operands[small[0]])
        return code.map("fma", *operands)
    return plain


@rule("arith.constant")
def _constant(to: Lowering, operation: Operation) -> Value:
    text, type = operation.string("value").removeprefix("dense<").removesuffix(">"), operation.type
    if text.startswith("0x"):  # a float's bits
        if type.element == "f32" and text in _INFINITIES:
            return literal(_INFINITIES[text], "f32")
        bits = literal(int(text, 16), f"i{type.bits}")
        return to.code.map("bitcast", bits, element=type.element)
    if text.startswith("["):
        to.refuse("a constant whose elements differ")
    if is_float(type.element):
        return literal(float(text), type.element)
    return literal(int({"true": "1", "false": "0"}.get(text, text)), type.element)


@rule("ub.poison")
def _undefined(to: Lowering, operation: Operation) -> Value:
    return to.code.zero(operation.type.element)


@rule("arith.cmpi")
def _compare_integers(to: Lowering, operation: Operation, a: Value, b: Value) -> Value:
    return to.code.compare(_INTEGER_PREDICATES[operation.number("predicate")], a, b)


@rule("arith.cmpf")
def _compare_floats(to: Lowering, operation: Operation, a: Value, b: Value) -> Value:
    predicate = operation.number("predicate")
    if predicate not in _FLOAT_PREDICATES:
        to.refuse(f"arith.cmpf with the predicate {predicate}, which Triton's language lacks")
    return to.code.compare(_FLOAT_PREDICATES[predicate], a, b)


@rule("arith.bitcast", "tt.bitcast")
def _bitcast(to: Lowering, operation: Operation, value: Value) -> Value:
    element = operation.type.element
    return value if value.element == element else to.code.map("bitcast", value, element=element)


@rule("tt.fp_to_fp")
def _convert(to: Lowering, operation: Operation, value: Value) -> Value:
    code, element = to.code, operation.type.element
    # A GPU saturates, also from infinity.
    if largest := _LARGEST_FLOAT8.get(element):
        if value.type.bits < 32:
            value = code.map("cast", value, element="f32")
        value = code.map("min", code.map("max", value, -largest), largest)
    suffix = ".rz" if operation.text("rounding") == _TOWARDS_ZERO else ""
    return code.map(f"cast{suffix}", value, element=element)


def to_integer(x: Term, bits: int, is_signed: bool) -> Term:
    """Truncates and saturates, as PTX's cvt does. `bits` is 16, 32 or 64."""
    x = x if x.element == "f64" else x.cast("f32")
    low, end = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if is_signed else (0, 2**bits)
    cast, element = "cast" if is_signed else "castu", f"i{bits}"

    bounded = x("maxnum", low)
    if bits < x.value.type.bits:  # the float holds the largest integer exactly
        result = bounded("min", end - 1)(cast, to=element)
    else:
        result = bounded(cast, to=element).unless(x >= end, end - 1)

    # NaN has become `low`. It should be 0, or the top bit alone if either type has 64 bits.
    for_nan = (low or end // 2) if 64 in (bits, x.value.type.bits) else 0
    return result if for_nan == low else result.unless(x.differs(x), for_nan)


@rule("arith.fptosi", "arith.fptoui")
def _float_to_integer(to: Lowering, operation: Operation, value: Value) -> Value:
    """A GPU's code converts to 16 bits at least, and a narrower type takes the low ones."""
    type, is_signed = operation.type, operation.name == "arith.fptosi"
    return to_integer(Term(to.code, value), max(type.bits, 16), is_signed).cast(type.element).value


@rule("tt.clampf")
def _clamp(to: Lowering, operation: Operation, value: Value, low: Value, high: Value) -> Value:
    suffix = "" if operation.number("propagateNan") else "num"
    return to.code.map(f"min{suffix}", to.code.map(f"max{suffix}", value, low), high)
