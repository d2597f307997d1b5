# SPDX-License-Identifier: MIT
"""Pointers, loads, stores and atomic operations.

The engine orders all atomic operations, so their semantics and scope ask for nothing more. It has
no caches of its own for the hints to steer.
"""

from triton_npu.bytecode import Type, Value, common_shape
from triton_npu.lowering import Lowering, rule
from triton_npu.ttir import Operation

# By Triton's numbers, which start at 1.
_ATOMICS = ("and", "or", "xor", "add", "add", "max", "min", "maxu", "minu", "xchg")


def _given(*values: Value | None) -> list[Value]:
    return [value for value in values if value]


@rule("tt.addptr")
def _advance(to: Lowering, operation: Operation, pointer: Value, index: Value) -> Value:
    return to.code.advance(pointer, index, operation.type.pointee_bytes)


@rule("tt.load")
def _load(
    to: Lowering,
    operation: Operation,
    pointer: Value,
    mask: Value | None = None,
    other: Value | None = None,
) -> Value:
    operands = _given(pointer, to.masked(mask), other)
    result = to.code.register(Type(operation.type.element, common_shape(operands)))
    name = "load.volatile" if operation.flag("isVolatile") else "load"
    to.code.effect(name, *operands, results=[result])
    return result


@rule("tt.store")
def _store(
    to: Lowering, operation: Operation, pointer: Value, value: Value, mask: Value | None = None
) -> None:
    masks = _given(to.masked(mask))
    shape = common_shape([pointer, value, *masks])
    to.code.effect("store", to.code.spread(pointer, shape), value, *masks)


def _update(
    to: Lowering, operation: Operation, name: str, *operands: Value, mask: Value | None
) -> Value:
    """Each element counts, also where several have the same operands."""
    shape = to.shape(operation.type)
    spread = [to.code.spread(operand, shape) for operand in operands]
    old = to.code.register(Type(operation.type.element, shape))
    is_used = name == "cas" or to.function.uses[operation.results[0]]
    to.code.effect(name, *spread, *_given(to.masked(mask)), results=[old] if is_used else [])
    return old


@rule("tt.atomic_rmw")
def _atomic(
    to: Lowering, operation: Operation, pointer: Value, value: Value, mask: Value | None = None
) -> Value:
    name = f"atomic.{_ATOMICS[operation.number('atomic_rmw_op') - 1]}"
    return _update(to, operation, name, pointer, value, mask=mask)


@rule("tt.atomic_cas")
def _compare_and_swap(to: Lowering, operation: Operation, *operands: Value) -> Value:
    return _update(to, operation, "cas", *operands, mask=None)
