# SPDX-License-Identifier: MIT
"""Python's operators for elementwise instructions, so that a formula reads as one."""

import dataclasses
from collections.abc import Callable

from triton_npu.bytecode import Code, Value, literal


def _operator(name: str, is_reflected: bool = False) -> Callable[["Term", "Term | float"], "Term"]:
    def apply(self: "Term", other: "Term | float") -> "Term":
        return self.like(other)(name, self) if is_reflected else self(name, other)

    return apply


def _comparison(name: str) -> Callable[["Term", "Term | float"], "Term"]:
    return lambda self, other: self(name, other, to="i1")


@dataclasses.dataclass(eq=False)
class Term:
    """`x("pow", y)` is the instruction `pow x, y`. A number takes the type of the first operand."""

    code: Code
    value: Value

    @property
    def element(self) -> str:
        return self.value.element

    def like(self, other: "Term | float") -> "Term":
        return other if isinstance(other, Term) else Term(self.code, literal(other, self.element))

    def __call__(self, name: str, *others: "Term | float", to: str | None = None) -> "Term":
        operands = [self.like(other).value for other in others]
        return Term(self.code, self.code.map(name, self.value, *operands, element=to))

    def cast(self, element: str) -> "Term":
        return self if element == self.element else self("cast", to=element)

    def unless(self, condition: "Term", instead: "Term | float") -> "Term":
        return condition("select", self.like(instead), self)

    def __neg__(self) -> "Term":
        return self("neg")

    def __abs__(self) -> "Term":
        return self("abs")

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", is_reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shru")
    __lt__, __gt__, __ge__ = _comparison("lt"), _comparison("gt"), _comparison("ge")
    equals, differs = _comparison("eq"), _comparison("ne")
