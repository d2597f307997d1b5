# SPDX-License-Identifier: MIT
"""Writes a kernel in the engine's text form, which Documentation/reference/bytecode.md describes.

A value is kept in its smallest shape: a scalar, or a tile with size 1 along each axis on which it
does not change. Elementwise instructions repeat such operands by themselves. The others get theirs
from `spread()`.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Shape = tuple[int, ...]

_BITS = {"ptr": 64, "bf16": 16, "f8e4m3": 8, "f8e5m2": 8}


class Type(NamedTuple):
    element: str
    shape: Shape = ()
    pointee_bytes: int = 0

    @property
    def bits(self) -> int:
        return _BITS.get(self.element) or int(re.findall(r"\d+", self.element)[0])

    def __str__(self) -> str:
        return f"{self.element}{list(self.shape) or ''}"


class Location(NamedTuple):
    file: str
    line: int


@dataclasses.dataclass(eq=False)
class Value:
    """A register or a literal. Registers that share a name are one."""

    name: str
    element: str
    shape: Shape = ()
    born: int = -1  # the length of the code when it was made
    depth: int = 0  # the number of loops round its first assignment

    @property
    def type(self) -> Type:
        return Type(self.element, self.shape)

    def __str__(self) -> str:
        return self.name


Operand = Value | str | int


@dataclasses.dataclass
class Instruction:
    operation: str  # or a label, with its colon
    results: Sequence[Value]
    operands: Sequence[Operand]
    location: Location | None
    has_effect: bool = False
    is_elementwise: bool = False

    def reads(self, name: str) -> bool:
        return any(isinstance(each, Value) and each.name == name for each in self.operands)

    def writes(self, name: str) -> bool:
        return any(each.name == name for each in self.results)

    def __str__(self) -> str:
        if self.operation.endswith(":"):
            return self.operation
        results = ", ".join(f"{each}: {each.type}" for each in self.results)
        operands = ", ".join(map(str, self.operands))
        return f"    {results}{' = ' if results else ''}{self.operation} {operands}".rstrip()


def is_float(element: str) -> bool:
    return element[0] in "fb"


def literal(number: float, element: str) -> Value:
    return Value(f"{float(number) if is_float(element) else int(number)}:{element}", element)


def quoted(text: str) -> str:
    return '"' + re.sub(r'[\x00-\x1f\x7f"\\]', lambda c: f"\\x{ord(c[0]):02x}", text) + '"'


def identifier(text: str) -> str:
    return re.sub(r"[^\w.]", "_", text, flags=re.ASCII)


def common_shape(values: Iterable[Value]) -> Shape:
    shapes = [value.shape for value in values if value.shape]
    return tuple(map(max, zip(*shapes, strict=True)))


class Code:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.location: Location | None = None
        self.hint = "t"  # new registers are named after it
        self.depth = 0
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self.instructions)

    def register(self, type: Type) -> Value:
        name = f"%{self.hint}${next(self._numbers)}"
        return Value(name, type.element, type.shape, len(self), self.depth)

    def emit(self, operation: str, type: Type, *operands: Operand) -> Value:
        """An instruction that does nothing but give its result."""
        result = self.register(type)
        self.instructions.append(Instruction(operation, [result], operands, self.location))
        return result

    def effect(self, operation: str, *operands: Operand, results: Sequence[Value] = ()) -> None:
        self.instructions.append(Instruction(operation, results, operands, self.location, True))

    def map(self, operation: str, *operands: Value | float, element: str | None = None) -> Value:
        """An elementwise instruction. Numbers and the result take the last value's type."""
        values = [each for each in operands if isinstance(each, Value)]
        own = values[-1].element
        result = self.emit(
            operation,
            Type(element or own, common_shape(values)),
            *(each if isinstance(each, Value) else literal(each, own) for each in operands),
        )
        self.instructions[-1].is_elementwise = True
        return result

    def compare(self, operation: str, a: Value, b: Value | float) -> Value:
        return self.map(operation, a, b, element="i1")

    def advance(self, pointer: Value, index: Value, scale: int) -> Value:
        type = Type("ptr", common_shape((pointer, index)))
        result = self.emit("addptr", type, pointer, index, scale)
        self.instructions[-1].is_elementwise = True
        return result

    def zero(self, element: str) -> Value:
        if element == "ptr":
            return self.map("bitcast", literal(0, "i64"), element="ptr")
        return literal(0, element)

    def copy(self, value: Value, shape: Shape) -> Value:
        return self.emit("mov", Type(value.element, shape), value)

    def spread(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self.copy(value, shape)

    def reshape(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        return self.emit("reshape", Type(value.element, shape), value)

    def permute(self, value: Value, order: Sequence[int]) -> Value:
        shape = tuple(value.shape[axis] for axis in order)
        return self.emit("permute", Type(value.element, shape), value, *order)

    def slice(self, value: Value, axis: int, start: int, size: int) -> Value:
        shape = (*value.shape[:axis], size, *value.shape[axis + 1 :])
        return self.emit("slice", Type(value.element, shape), value, start, axis)

    def concat(self, a: Value, b: Value, axis: int) -> Value:
        shape = (*a.shape[:axis], a.shape[axis] + b.shape[axis], *a.shape[axis + 1 :])
        return self.emit("concat", Type(a.element, shape), a, b, axis)

    def new_label(self, purpose: str) -> str:
        return f"{purpose}{next(self._numbers)}"

    def place(self, label: str) -> None:
        self.effect(f"{label}:")

    def assign(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        """All at once: a value may be one of the variables."""
        moves = [
            pair for pair in zip(variables, values, strict=True) if pair[0].name != pair[1].name
        ]
        changed = {variable.name for variable, _ in moves}
        saved = [self.copy(old, old.shape) if old.name in changed else old for _, old in moves]
        for (variable, _), value in zip(moves, saved, strict=True):
            self.instructions.append(Instruction("mov", [variable], [value], self.location))

    def text(self, name: str, parameters: Sequence[Value]) -> str:
        declared = ", ".join(f"{each}: {each.type}" for each in parameters)
        lines = ["npu-module 1", f"kernel {identifier(name)}({declared})"]
        location = None
        for instruction in self.instructions:
            if instruction.location and instruction.location != location:
                location = instruction.location
                lines.append(f"    loc {quoted(location.file)}, {location.line}")
            lines.append(str(instruction))
        return "\n".join(lines) + "\n"
