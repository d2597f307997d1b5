# SPDX-License-Identifier: MIT
"""Python notation for a vector program's values."""

from collections.abc import Callable
from typing import TypeAlias

import torch

from torch_npu import _C

Number: TypeAlias = bool | int | float
Operand: TypeAlias = "Value | Number"


def math_type(dtype: torch.dtype) -> torch.dtype:
    """The type that sums and statistics are kept in: float32 for the half types."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def _forward(op: str) -> Callable[["Value", Operand], "Value"]:
    return lambda self, other: self.apply(op, other)


def _reflected(op: str) -> Callable[["Value", Operand], "Value"]:
    return lambda self, other: self.lift(other).apply(op, self)


class Value:
    """Operations and reductions go by their names in npu/program.h."""

    def __init__(self, program: _C.Program, handle: int, literal: Number | None = None) -> None:
        self.program = program
        self.handle = handle
        self.literal = literal  # for an operator's argument that is a fixed number

    @classmethod
    def of(cls, program: _C.Program, number: Number) -> "Value":
        handle = program.real(number) if isinstance(number, float) else program.integer(number)
        return cls(program, handle)

    def lift(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else Value.of(self.program, other)

    def apply(self, op: str, other: "Operand | None" = None) -> "Value":
        if other is None:
            return Value(self.program, self.program.unary(op, self.handle))
        return Value(self.program, self.program.binary(op, self.handle, self.lift(other).handle))

    def reduce(self, reduction: str) -> "Value":
        return Value(self.program, self.program.reduce(reduction, self.handle))

    def cast(self, dtype: torch.dtype) -> "Value":
        return Value(self.program, self.program.cast(self.handle, dtype))

    def muladd(self, factor: Operand, addend: Operand) -> "Value":
        handles = self.handle, self.lift(factor).handle, self.lift(addend).handle
        return Value(self.program, self.program.muladd(*handles))

    def select(self, if_true: Operand, if_false: Operand) -> "Value":
        handles = self.handle, self.lift(if_true).handle, self.lift(if_false).handle
        return Value(self.program, self.program.select(*handles))

    def row_length(self) -> "Value":
        return Value(self.program, self.program.row_length())

    def __neg__(self) -> "Value":
        return self.apply("NEG")

    def __abs__(self) -> "Value":
        return self.apply("ABS")

    __add__, __radd__ = _forward("ADD"), _reflected("ADD")
    __sub__, __rsub__ = _forward("SUB"), _reflected("SUB")
    __mul__, __rmul__ = _forward("MUL"), _reflected("MUL")
    __truediv__, __rtruediv__ = _forward("DIV"), _reflected("DIV")
    __lt__, __le__, __gt__, __ge__ = map(_forward, ("LT", "LE", "GT", "GE"))
    __or__ = _forward("LOGICAL_OR")
