# SPDX-License-Identifier: MIT
"""Indices, and operations that rearrange a tile."""

from triton_npu.bytecode import Type, Value
from triton_npu.lowering import Lowering, Values, rule
from triton_npu.ttir import Operation


def whole(to: Lowering, operation: Operation) -> list[Value]:
    """The operands, each in its whole shape."""
    pairs = zip(to.operands(operation), operation.operand_types, strict=True)
    return [to.code.spread(value, to.shape(type)) for value, type in pairs]


@rule("tt.get_program_id", "tt.get_num_programs")
def _grid(to: Lowering, operation: Operation) -> Value:
    name = "program_id" if operation.name == "tt.get_program_id" else "program_count"
    return to.code.emit(name, operation.type, operation.number("axis"))


@rule("tt.make_range")
def _range(to: Lowering, operation: Operation) -> Value:
    indices = to.code.emit("iota", Type("i32", to.shape(operation.type)), 0)
    start = operation.number("start")
    return to.code.map("add", indices, start) if start else indices


@rule("tt.splat", "tt.broadcast")
def _broadcast(to: Lowering, operation: Operation, value: Value) -> Value:
    shape = to.shape(operation.type)
    return value if to.options.npu_optimize else to.code.spread(value, shape)


@rule("tt.expand_dims")
def _expand(to: Lowering, operation: Operation, value: Value) -> Value:
    axis, shape = operation.number("axis"), value.shape
    return to.code.reshape(value, (*shape[:axis], 1, *shape[axis:])) if shape else value


@rule("tt.trans")
def _transpose(to: Lowering, operation: Operation, value: Value) -> Value:
    return to.code.permute(value, operation.numbers("order")) if value.shape else value


@rule("tt.reshape", "tt.unsplat")
def _reshape(to: Lowering, operation: Operation, value: Value) -> Value:
    if not value.shape:
        return value
    return to.code.reshape(whole(to, operation)[0], operation.type.shape)


@rule("tt.cat")
def _concatenate(to: Lowering, operation: Operation, *_: Value) -> Value:
    a, b = whole(to, operation)
    return to.code.concat(a, b, 0)


@rule("tt.join")
def _join(to: Lowering, operation: Operation, *_: Value) -> Value:
    a, b = (to.code.reshape(value, (*value.shape, 1)) for value in whole(to, operation))
    return to.code.concat(a, b, len(a.shape) - 1)


@rule("tt.split")
def _split(to: Lowering, operation: Operation, _: Value) -> Values:
    (pairs,), shape = whole(to, operation), operation.type.shape
    return [to.code.reshape(to.code.slice(pairs, len(shape), half, 1), shape) for half in (0, 1)]


@rule("tt.gather")
def _gather(to: Lowering, operation: Operation, *_: Value) -> Value:
    result = to.code.register(operation.type)
    to.code.effect("gather", *whole(to, operation), operation.number("axis"), results=[result])
    return result


@rule("tt.histogram")
def _histogram(to: Lowering, operation: Operation, *_: Value) -> Value:
    return to.code.emit("histogram", operation.type, *whole(to, operation))
