# SPDX-License-Identifier: MIT
"""Runs a function of scalars on all the elements of a tile at once.

Each element is a lane. Where lanes take different paths, all paths run: a mask keeps the effects of
a path to its own lanes, and `select` merges the results.
"""

import dataclasses
import functools
from collections.abc import Sequence

from triton_npu.bytecode import Shape, Type, Value, literal
from triton_npu.lowering import Loop, Lowering, Values, in_order
from triton_npu.ttir import Region

# The lanes that arrive by one path, and what they bring.
Arrival = tuple[Value, Values]


@dataclasses.dataclass
class Lanes(Lowering):
    lanes: Shape = ()
    active: Value | None = None  # None for all

    @classmethod
    def within(cls, outer: Lowering, lanes: Shape, active: Value | None = None) -> "Lanes":
        return cls(
            outer.code, outer.options, outer.functions, outer.function, outer.values, lanes, active
        )

    def shape(self, type: Type) -> Shape:
        if type.shape:
            self.refuse("a tile inside a function that combines or maps elements")
        return self.lanes

    def masked(self, mask: Value | None) -> Value | None:
        if mask and self.active:
            return self.code.map("and", mask, self.active)
        return mask or self.active

    def _where(self, mask: Value) -> "Lanes":
        return dataclasses.replace(self, active=mask)

    def _divide(self, condition: Value) -> list[Value]:
        """The active lanes for which it holds, and the other active ones."""
        sides = condition, self.code.map("xor", condition, 1)
        return [self.masked(side) or side for side in sides]

    def _merge(self, arrivals: Sequence[Arrival]) -> Values:
        _, merged = arrivals[0]
        for mask, values in arrivals[1:]:
            pairs = zip(values, merged, strict=True)
            merged = [self.code.map("select", mask, new, old) for new, old in pairs]
        return merged

    def region(self, region: Region, arguments: Values) -> Values:
        if len(region) == 1:
            return self.block(region[0], arguments)

        returned: list[Arrival] = []
        arrivals: dict[str, list[Arrival]] = {block.name: [] for block in region}
        arrivals[region[0].name].append((self.active or literal(1, "i1"), arguments))
        for block in in_order(region):
            masks = [mask for mask, _ in arrivals[block.name]]
            mask = functools.reduce(functools.partial(self.code.map, "or"), masks)
            inner = self._where(mask)
            operands = inner.block(block, self._merge(arrivals[block.name]))
            last = block.operations[-1]
            if not last.successors:
                returned.append((mask, operands))
                continue
            masks = inner._divide(operands[0]) if len(last.successors) > 1 else [mask]
            for side, (successor, given) in zip(masks, self.edges(last, operands), strict=True):
                arrivals[successor].append((side, given))
        return self._merge(returned)

    def branch(self, condition: Value, regions: Sequence[Region], types: Sequence[Type]) -> Values:
        sides = zip(self._divide(condition), regions, strict=True)
        return self._merge(
            [(mask, self._where(mask).region(region, ())) for mask, region in sides if region]
        )

    def loop(self, first: Values, loop: Loop) -> Values:
        """It goes on while any lane does. A lane keeps the results of its own last test."""
        code, outer = self.code, self.active
        variables = [code.copy(value, self.lanes) for value in first]
        results = [code.copy(code.zero(type.element), self.lanes) for type in loop.passed]
        self.active = alive = code.copy(outer or literal(1, "i1"), self.lanes)
        with self.repeating() as end:
            condition, passed = loop.test(variables)
            code.assign(results, self._merge([(alive, results), (alive, passed)]))
            code.assign([alive], [code.map("and", alive, condition)])
            anyone = alive
            while anyone.shape:
                anyone = code.emit("reduce.or", Type("i1", anyone.shape[1:]), anyone, 0)
            code.effect("jump_unless", anyone, end)
            code.assign(variables, loop.step(passed))
        self.active = outer
        return results
