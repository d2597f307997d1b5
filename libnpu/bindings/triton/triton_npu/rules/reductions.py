# SPDX-License-Identifier: MIT
"""Reductions and scans. Each takes the first of three forms that can hold its function.

1. The engine's own sum, maximum or the like.
2. `fold` or `scan`, with a body of elementwise instructions.
3. Steps over whole tiles, each of which halves or doubles a distance. The function may then load,
   loop and assert.
"""

from triton_npu.bytecode import Instruction, Shape, Type, Value
from triton_npu.lanes import Lanes
from triton_npu.lowering import Lowering, Values, rule
from triton_npu.rules.elementwise import INSTRUCTIONS
from triton_npu.rules.shapes import whole
from triton_npu.ttir import Operation

_REDUCTIONS = {"add", "mul", "min", "max", "minu", "maxu", "minnum", "maxnum", "and", "or", "xor"}
_SUMMED_TYPES = {"i32", "i64", "f32", "f64"}
_MOST_TILES = 16
_LONGEST_BODY = 250


def _only_instruction(operation: Operation) -> str | None:
    """What the function is, if it does one thing with its two arguments."""
    block, *others = operation.regions[0]
    if others or len(block.arguments) != 2 or len(block.operations) != 2:
        return None
    first, last = block.operations
    takes_both = sorted(first.operands) == sorted(name for name, _ in block.arguments)
    return INSTRUCTIONS.get(first.name) if takes_both and last.operands == first.results else None


def _with_body(to: Lowering, operation: Operation, name: str, tiles: Values) -> Values | None:
    code, start = to.code, len(to.code)
    results = [code.register(type) for type in operation.types]
    code.effect(name, *tiles, operation.number("axis"), results=results)
    arguments = [code.register(Type(tile.element)) for tile in (*tiles, *tiles)]
    code.effect("body", results=arguments)
    yielded = Lanes.within(to, ()).region(operation.regions[0], arguments)
    body: list[Instruction] = code.instructions[start + 2 :]
    code.effect("yield", *yielded)

    fits = len(tiles) <= _MOST_TILES and len(body) <= _LONGEST_BODY
    if fits and all(instruction.is_elementwise for instruction in body):
        return results
    del code.instructions[start:]
    return None


def _combine(to: Lowering, operation: Operation, earlier: Values, later: Values) -> Values:
    lanes: Shape = earlier[0].shape
    combined = Lanes.within(to, lanes).region(operation.regions[0], [*earlier, *later])
    return [to.code.spread(value, lanes) for value in combined]


@rule("tt.reduce")
def _reduce(to: Lowering, operation: Operation, *_: Value) -> Values:
    code, axis, tiles = to.code, operation.number("axis"), whole(to, operation)
    if to.options.npu_optimize:
        if (name := _only_instruction(operation)) in _REDUCTIONS:
            return [code.emit(f"reduce.{name}", operation.type, *tiles, axis)]
        if results := _with_body(to, operation, "fold", tiles):
            return results

    size, before, after = tiles[0].shape[axis], tiles[0].shape[:axis], tiles[0].shape[axis + 1 :]
    while size := size // 2:
        pairs = [code.reshape(tile, (*before, size, 2, *after)) for tile in tiles]
        even, odd = ([code.slice(pair, axis + 1, i, 1) for pair in pairs] for i in (0, 1))
        tiles = list(_combine(to, operation, even, odd))
    return [code.reshape(tile, (*before, *after)) for tile in tiles]


@rule("tt.scan")
def _scan(to: Lowering, operation: Operation, *_: Value) -> Values:
    code, axis, tiles = to.code, operation.number("axis"), whole(to, operation)
    is_reversed = operation.flag("reverse")
    if to.options.npu_optimize:
        suffix = ".reverse" if is_reversed else ""
        if _only_instruction(operation) == "add" and operation.type.element in _SUMMED_TYPES:
            return [code.emit(f"cumsum{suffix}", operation.type, *tiles, axis)]
        if results := _with_body(to, operation, f"scan{suffix}", tiles):
            return results

    size, distance = tiles[0].shape[axis], 1
    while distance < size:
        rest = size - distance
        low, high = ([code.slice(tile, axis, i, rest) for tile in tiles] for i in (0, distance))
        done = [code.slice(tile, axis, rest if is_reversed else 0, distance) for tile in tiles]
        if is_reversed:
            halves = zip(_combine(to, operation, high, low), done, strict=True)
        else:
            halves = zip(done, _combine(to, operation, low, high), strict=True)
        tiles = [code.concat(first, second, axis) for first, second in halves]
        distance *= 2
    return tiles
