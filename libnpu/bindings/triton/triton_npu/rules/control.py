# SPDX-License-Identifier: MIT
"""Calls, branches, loops, assertions and printing."""

import functools

from triton_npu.bytecode import Value, literal, quoted
from triton_npu.lanes import Lanes
from triton_npu.lowering import Loop, Lowering, Values, rule
from triton_npu.ttir import Operation


@rule("tt.call")
def _call(to: Lowering, operation: Operation, *arguments: Value) -> Values:
    return to.call(to.functions[operation.string("callee").removeprefix("@")], arguments)


@rule("scf.if")
def _if(to: Lowering, operation: Operation, condition: Value) -> Values:
    return to.branch(condition, operation.regions, operation.types)


@rule("scf.for")
def _for(
    to: Lowering, operation: Operation, start: Value, end: Value, stride: Value, *first: Value
) -> Values:
    below = "ltu" if operation.flag("unsignedCmp") else "lt"

    def test(variables: Values) -> tuple[Value, Values]:
        return to.code.compare(below, variables[0], end), variables

    def step(variables: Values) -> Values:
        yielded = to.region(operation.regions[0], variables)
        return [to.code.map("add", variables[0], stride), *yielded]

    types = operation.operand_types[2:]
    return to.loop([start, *first], Loop(types, test, types, step))[1:]


@rule("scf.while")
def _while(to: Lowering, operation: Operation, *first: Value) -> Values:
    before, after = operation.regions

    def test(variables: Values) -> tuple[Value, Values]:
        condition, *passed = to.region(before, variables)
        return condition, passed

    step = functools.partial(to.region, after)
    return to.loop(first, Loop(operation.operand_types, test, operation.types, step))


@rule("tt.map_elementwise")
def _map(to: Lowering, operation: Operation, *tiles: Value) -> Values:
    """With a pack of n, the function takes and gives n neighbours of each tile at once."""
    code, shape, pack = to.code, to.shape(operation.type), operation.number("pack")
    if pack == 1:
        return Lanes.within(to, shape, to.masked(None)).region(operation.regions[0], tiles)

    lanes = (*shape[:-1], shape[-1] // pack, 1)
    packed = [code.reshape(code.spread(tile, shape), (*lanes[:-1], pack)) for tile in tiles]
    arguments = [code.slice(tile, len(shape), i, 1) for tile in packed for i in range(pack)]
    parts = Lanes.within(to, lanes).region(operation.regions[0], arguments)
    results = []
    for first in range(0, len(parts), pack):
        whole, *rest = (code.spread(part, lanes) for part in parts[first : first + pack])
        for part in rest:
            whole = code.concat(whole, part, len(shape))
        results.append(code.reshape(whole, shape))
    return results


def _require(to: Lowering, condition: Value, message: str) -> None:
    if active := to.masked(None):
        condition = to.code.map("select", active, condition, literal(1, "i1"))
    to.code.effect("assert", condition, quoted(message))


@rule("tt.assert")
def _assert(to: Lowering, operation: Operation, condition: Value) -> None:
    _require(to, condition, operation.string("message"))


@rule("llvm.intr.assume")
def _assume(to: Lowering, operation: Operation, condition: Value) -> None:
    if to.options.debug:
        _require(to, condition, "the condition of tl.assume() is false")


@rule("tt.print")
def _print(to: Lowering, operation: Operation, *values: Value) -> None:
    if to.masked(None):
        to.refuse("a print that only some elements of a combining or mapped function reach")
    prefix = operation.string("prefix")
    if not values:
        to.code.effect("print", quoted(prefix))
    described = zip(values, operation.operand_types, operation.numbers("isSigned"), strict=True)
    for index, (value, type, is_signed) in enumerate(described):
        if operation.flag("hex") or type.element == "ptr":
            suffix = ".x"
        else:
            suffix = ".u" if type.element[0] == "i" and not is_signed else ""
        text = f"{prefix}(operand {index}) " if len(values) > 1 else prefix
        to.code.effect(f"print{suffix}", to.code.spread(value, to.shape(type)), quoted(text))


@rule("ttg.barrier", "gpu.barrier")
def _barrier(to: Lowering, operation: Operation) -> None:
    """An instance is one thread, so it has no one to wait for."""


@rule("tt.elementwise_inline_asm")
def _inline_assembly(to: Lowering, operation: Operation, *_: Value) -> None:
    first_line = operation.string("asm_string").strip("{ \n").partition("\n")[0].strip()
    to.refuse(
        f"inline assembly, which is a GPU's machine code: {first_line!r}. "
        "Write it with triton.language or libdevice"
    )
