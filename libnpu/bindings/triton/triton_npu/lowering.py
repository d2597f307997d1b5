# SPDX-License-Identifier: MIT
"""Walks a function of Triton's IR: calls, branches and loops. The folder rules has the rest."""

import contextlib
import dataclasses
import graphlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from triton_npu import passes
from triton_npu.bytecode import Code, Shape, Type, Value, identifier
from triton_npu.errors import UnsupportedError
from triton_npu.ttir import Block, Function, Operation, Region

Values = Sequence[Value]
Rule = Callable[..., Value | Values | None]

RULES: dict[str, Rule] = {}


class Loop(NamedTuple):
    variables: Sequence[Type]
    # Takes the variables. Tells whether to go on, and passes values to the step or out of the loop.
    test: Callable[[Values], tuple[Value, Values]]
    passed: Sequence[Type]
    step: Callable[[Values], Values]  # gives the variables' next values


def rule(*names: str) -> Callable[[Rule], Rule]:
    """The function takes the Lowering, the Operation and its operands, and gives the results."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def in_order(region: Region) -> list[Block]:
    """Each block comes after those that lead to it. Triton's loops are never made of blocks."""
    blocks = {block.name: block for block in region}
    sorter = graphlib.TopologicalSorter[str]({name: [] for name in blocks})
    for block in region:
        for successor in block.operations[-1].successors:
            sorter.add(successor, block.name)
    return [blocks[name] for name in sorter.static_order()]


@dataclasses.dataclass
class Lowering:
    """One call of a function. Conditions are scalars, so control flow becomes jumps."""

    code: Code
    options: Any
    functions: dict[str, Function]
    function: Function
    values: dict[str, Value] = dataclasses.field(default_factory=dict)

    def refuse(self, what: str) -> NoReturn:
        place = "{}:{}: ".format(*self.code.location) if self.code.location else ""
        raise UnsupportedError(f"{place}the npu cannot run {what}")

    def shape(self, type: Type) -> Shape:
        """The whole shape of a value of this type."""
        return type.shape

    def masked(self, mask: Value | None) -> Value | None:
        """Narrows the mask of an effect to the elements for which this code runs."""
        return mask

    def operands(self, operation: Operation) -> list[Value]:
        return [self.values[name] for name in operation.operands]

    def call(self, function: Function, arguments: Values) -> Values:
        return dataclasses.replace(self, function=function, values={}).region(
            function.body, arguments
        )

    def block(self, block: Block, arguments: Values) -> list[Value]:
        """Gives the operands of its last operation, which is left to the caller."""
        self.values.update(zip((name for name, _ in block.arguments), arguments, strict=True))
        for operation in block.operations[:-1]:
            with self._naming(operation):
                if operation.name not in RULES:
                    self.refuse(f"Triton's operation {operation.name}")
                results = RULES[operation.name](self, operation, *self.operands(operation))
            results = [results] if isinstance(results, Value) else results or ()
            self.values.update(zip(operation.results, results, strict=True))
        return self.operands(block.operations[-1])

    @contextlib.contextmanager
    def _naming(self, operation: Operation) -> Iterator[None]:
        code = self.code
        outer = code.location, code.hint
        code.location = operation.location or code.location
        if operation.results:
            code.hint = identifier(re.sub(r"^%|_?\d*(#\d+)?$", "", operation.results[0])) or "t"
        yield
        code.location, code.hint = outer

    @staticmethod
    def edges(last: Operation, operands: Values) -> list[tuple[str, Values]]:
        """A branch's successors, each with its arguments. A condition comes before those."""
        if last.name == "cf.br":
            return [(last.successors[0], operands)]
        middle = 1 + last.numbers("operandSegmentSizes")[1]
        return list(zip(last.successors, (operands[1:middle], operands[middle:]), strict=True))

    def region(self, region: Region, arguments: Values) -> Values:
        """Gives what it returns or yields."""
        if len(region) == 1:
            return self.block(region[0], arguments)

        code = self.code
        labels = {block.name: code.new_label("block") for block in region}
        variables = {
            block.name: [code.register(type) for _, type in block.arguments] for block in region[1:]
        }
        end, results = code.new_label("end"), None
        for block in in_order(region):
            code.place(labels[block.name])
            operands = self.block(block, variables.get(block.name, arguments))
            last = block.operations[-1]
            if not last.successors:
                results = results or [code.register(type) for type in last.operand_types]
                code.assign(results, operands)
                code.effect("jump", end)
                continue
            *taken, (otherwise, passed) = self.edges(last, operands)
            for successor, given in taken:
                skip = code.new_label("else")
                code.effect("jump_unless", operands[0], skip)
                code.assign(variables[successor], given)
                code.effect("jump", labels[successor])
                code.place(skip)
            code.assign(variables[otherwise], passed)
            code.effect("jump", labels[otherwise])
        code.place(end)
        return results or ()

    def _assign(self, variables: Values, values: Values, start: int) -> None:
        if self.options.npu_optimize:
            passes.compute_in_place(self.code, variables, values, start)
        self.code.assign(variables, values)

    def branch(self, condition: Value, regions: Sequence[Region], types: Sequence[Type]) -> Values:
        code = self.code
        results = [code.register(type) for type in types]
        otherwise, end = code.new_label("else"), code.new_label("end")

        def run(region: Region) -> None:
            start = len(code)
            self._assign(results, self.region(region, ()), start)

        code.effect("jump_unless", condition, otherwise if regions[1] else end)
        run(regions[0])
        if regions[1]:
            code.effect("jump", end)
            code.place(otherwise)
            run(regions[1])
        code.place(end)
        return results

    @contextlib.contextmanager
    def repeating(self) -> Iterator[str]:
        """Gives the label that leaves the loop."""
        code = self.code
        head, end = code.new_label("loop"), code.new_label("end")
        code.place(head)
        code.depth += 1
        yield end
        code.depth -= 1
        code.effect("jump", head)
        code.place(end)

    def loop(self, first: Values, loop: Loop) -> Values:
        code, starts = self.code, zip(first, loop.variables, strict=True)
        variables = [code.copy(value, type.shape) for value, type in starts]
        with self.repeating() as end:
            condition, passed = loop.test(variables)
            code.effect("jump_unless", condition, end)
            start = len(code)
            self._assign(variables, loop.step(passed), start)
        return passed
