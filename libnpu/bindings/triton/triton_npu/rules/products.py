# SPDX-License-Identifier: MIT
"""Matrix products. They have the whole precision of their types, whatever lower one is allowed."""

from triton_npu.bytecode import Code, Value
from triton_npu.lowering import Lowering, rule
from triton_npu.rules.shapes import whole
from triton_npu.ttir import Operation

_E2M1 = 4  # Triton's number for the format


def _accumulate(to: Lowering, operation: Operation, a: Value, b: Value, addend: Value) -> Value:
    if addend.shape:
        addend = to.code.spread(addend, operation.type.shape)
    return to.code.emit("dot", operation.type, a, b, addend)


@rule("tt.dot")
def _dot(to: Lowering, operation: Operation, _a: Value, _b: Value, addend: Value) -> Value:
    a, b, _ = whole(to, operation)
    return _accumulate(to, operation, a, b, addend)


def _unpack_e2m1(code: Code, packed: Value, axis: int) -> Value:
    """Two numbers are in each byte, the first in its low half."""
    before, after = packed.shape[:axis], packed.shape[axis + 1 :]
    size = packed.shape[axis]
    wide = code.reshape(code.map("castu", packed, element="i32"), (*before, size, 1, *after))
    halves = code.concat(wide, code.map("shru", wide, 4), axis + 1)
    halves = code.reshape(halves, (*before, 2 * size, *after))

    # With its fields in an f16's places, a number is 2**14 times too small.
    magnitude = code.map("shl", code.map("and", halves, 7), 9)
    sign = code.map("shl", code.map("and", halves, 8), 12)
    bits = code.map("cast", code.map("or", magnitude, sign), element="i16")
    small = code.map("cast", code.map("bitcast", bits, element="f16"), element="f32")
    return code.map("mul", small, 2**14)


def _decode_scale(code: Code, scale: Value) -> Value:
    if scale.element != "i8":
        return code.map("cast", scale, element="f32")
    # A byte is an f32's exponent field, but 0 stands for 2**-127 and 255 for NaN.
    exponent = code.map("castu", scale, element="i32")
    bits = code.map("max", code.map("shl", exponent, 23), 1 << 22)
    power = code.map("bitcast", bits, element="f32")
    return code.map("select", code.compare("eq", exponent, 255), float("nan"), power)


def _apply_scale(code: Code, matrix: Value, scale: Value, axis: int) -> Value:
    """Each scale belongs to a run of neighbours along the axis."""
    before, after, runs = matrix.shape[:axis], matrix.shape[axis + 1 :], scale.shape[axis]
    grouped = code.reshape(matrix, (*before, runs, matrix.shape[axis] // runs, *after))
    factors = code.reshape(_decode_scale(code, scale), (*before, runs, 1, *after))
    return code.reshape(code.map("mul", grouped, factors), matrix.shape)


@rule("tt.dot_scaled")
def _dot_scaled(to: Lowering, operation: Operation, *operands: Value) -> Value:
    code = to.code
    a, b, _, *scales = whole(to, operation)
    columns = len(a.shape) - 1
    rows = columns - 1
    has_a_scale, has_b_scale = operation.numbers("operandSegmentSizes")[3:]

    def widen(matrix: Value, format: str, packing: str, depth: int, other: int) -> Value:
        if operation.number(format) == _E2M1:
            return _unpack_e2m1(code, matrix, depth if operation.flag(packing) else other)
        return code.map("cast", matrix, element="f32")

    a = widen(a, "a_elem_type", "lhs_k_pack", columns, rows)
    b = widen(b, "b_elem_type", "rhs_k_pack", rows, columns)
    if has_a_scale:
        a = _apply_scale(code, a, scales[0], columns)
    if has_b_scale:
        b = _apply_scale(code, b, code.permute(scales[-1], (*range(rows), columns, rows)), rows)
    return _accumulate(to, operation, a, b, operands[2])
