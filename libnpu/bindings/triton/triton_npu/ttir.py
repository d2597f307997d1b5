# SPDX-License-Identifier: MIT
"""Reads a module of Triton's IR.

Triton's Python classes hide float constants, arrays and some locations, so this parses the text.
In MLIR's generic form all operations have one syntax, with a line for each:

    %a, %b:2 = "name"(%x, %y)[^successor] <{attributes}> ({regions}) : (types) -> types loc(...)
"""

import collections
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import triton
from triton._C.libtriton import ir

from triton_npu.bytecode import Location, Type

_STRING = re.compile(r'"([^"]*)"')
_ESCAPE = re.compile(rb"\\(\\|[0-9A-F]{2})")
_START = re.compile(r'(?:(.*?) = )?"(\d+)"\((.*?)\)(?:\[(.*?)\])?(.*)')
_END = re.compile(r".* : \((.*?)\) -> (.*?) loc\((.*)\)")
_TYPE = re.compile(r"(?:tensor<((?:\d+x)*))?(!tt\.ptr<.*?>|\w+)")
_ELEMENTS = {"f8E4M3FN": "f8e4m3", "f8E5M2": "f8e5m2"}
_LIBRARY = f"{Path(triton.__file__).parent}/"


class Named(NamedTuple):
    name: str
    type: Type


@dataclasses.dataclass(eq=False)
class Block:
    name: str
    arguments: list[Named]
    operations: list["Operation"] = dataclasses.field(default_factory=list)


Region = list[Block]


@dataclasses.dataclass(eq=False)
class Operation:
    name: str
    block: Block
    operands: list[str]
    results: list[str]
    successors: list[str]
    attributes: str  # each string in it is an index into `strings`
    strings: list[str]
    regions: list[Region] = dataclasses.field(default_factory=list)
    operand_types: list[Type] = dataclasses.field(default_factory=list)
    types: list[Type] = dataclasses.field(default_factory=list)
    location: Location | None = None  # None in Triton's own library

    @property
    def type(self) -> Type:
        return self.types[0]

    def text(self, name: str) -> str | None:
        """An attribute's value. One that only marks the operation has the value ""."""
        found = re.search(rf"\b{name}\b(?: = (array<.*?>|dense<.*?>|[^,}} ]+))?", self.attributes)
        if not found:
            return None
        return _STRING.sub(lambda index: self.strings[int(index[1])], found[1] or "")

    def string(self, name: str) -> str:
        return self.text(name) or ""

    def number(self, name: str) -> int:
        return int(self.string(name))

    def flag(self, name: str) -> bool:
        return self.text(name) in ("", "true")

    def numbers(self, name: str) -> list[int]:
        return [int(each) for each in re.findall(r" (-?\d+)", self.string(name))]


def walk(region: Region) -> Iterator[Operation]:
    for block in region:
        for operation in block.operations:
            yield operation
            for inner in operation.regions:
                yield from walk(inner)


class Function:
    def __init__(self, definition: Operation) -> None:
        self.name = definition.string("sym_name")
        self.is_kernel = definition.string("sym_visibility") != "private"
        (self.body,) = definition.regions
        operations = list(walk(self.body))
        self.uses = collections.Counter(name for each in operations for name in each.operands)
        self.definitions = {name: each for each in operations for name in each.results}


def _unescape(text: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return b"\\" if escape[1] == b"\\" else bytes([int(escape[1], 16)])

    return _ESCAPE.sub(byte, text.encode()).decode(errors="replace")


def _types(text: str) -> list[Type]:
    types = []
    for sizes, element in _TYPE.findall(text):
        shape = tuple(map(int, sizes.split("x")[:-1]))
        if element.startswith("!"):
            inner = element.removeprefix("!tt.ptr<")
            bits = 64 if inner.startswith("!") else _types(inner)[0].bits
            types.append(Type("ptr", shape, max(bits // 8, 1)))
        else:
            types.append(Type(_ELEMENTS.get(element, element), shape))
    return types


def _results(text: str) -> Iterator[str]:
    for name, count in re.findall(r"(%[^,:]+)(?::(\d+))?", text):
        yield from [f"{name}#{index}" for index in range(int(count))] if count else [name]


class _Parser:
    def __init__(self, text: str) -> None:
        self._strings: list[str] = []
        text = _STRING.sub(self._set_aside, text)
        self._aliases = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
        self._lines = (line.strip() for line in text.splitlines() if not line.startswith("#"))

    def _set_aside(self, string: re.Match[str]) -> str:
        self._strings.append(_unescape(string[1]))
        return f'"{len(self._strings) - 1}"'

    def _location(self, text: str) -> Location | None:
        """The innermost call that the user wrote."""
        for alias, file, line in re.findall(r'(#loc\d*)|"(\d+)":(\d+)', text):
            if alias and (found := self._location(self._aliases[alias])):
                return found
            if file and not self._strings[int(file)].startswith(_LIBRARY):
                return Location(self._strings[int(file)], int(line))
        return None

    def _region(self) -> tuple[Region, str]:
        """Also gives the line that closes it."""
        blocks: Region = []
        while not (line := next(self._lines)).startswith("}"):
            if line.startswith("^"):
                arguments = re.findall(r"(%[^:]+): (.*?) loc\(", line)
                named = [Named(name, _types(type)[0]) for name, type in arguments]
                blocks.append(Block(re.split("[(:]", line)[0], named))
            elif line:
                blocks = blocks or [Block("^bb0", [])]
                blocks[-1].operations.append(self._operation(line, blocks[-1]))
        return blocks, line

    def _operation(self, line: str, block: Block) -> Operation:
        start = _START.fullmatch(line)
        assert start, line
        results, name, operands, successors, rest = start.groups("")
        operation = Operation(
            self._strings[int(name)],
            block,
            re.findall(r"%[^,]+", operands),
            list(_results(results)),
            re.findall(r"\^\w+", successors),
            rest,
            self._strings,
        )
        while line.endswith("{"):
            region, line = self._region()
            operation.regions.append(region)
        end = _END.fullmatch(line)
        assert end, line
        operation.operand_types, operation.types = _types(end[1]), _types(end[2])
        operation.location = self._location(end[3])
        return operation

    def module(self) -> Operation:
        return self._operation(next(self._lines), Block("", []))


def read(module: Any) -> dict[str, Function]:
    """The module's functions by name. The module is of no use afterwards."""
    # MLIR prints the generic form of a module that is not valid, as with this attribute.
    module.set_attr("generic", ir.builder(module.context).get_unit_attr())
    ((top,),) = _Parser(str(module)).module().regions
    return {function.name: function for function in map(Function, top.operations)}
