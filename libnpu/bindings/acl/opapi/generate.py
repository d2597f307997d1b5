#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Writes the aclnn operators' headers and functions from their table, which explains itself."""

import argparse
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

NOTICE = "/* SPDX-License-Identifier: MIT */\n/* Generated from operators.txt. */\n"
ENTRY = re.compile(r"(\w+)(?: +(\w+)\((.*?)\)((?: \+\w+)*) = (.+))?")
PARAMETER = re.compile(r"(?:(\w+) )?(\w+)([?!]?)")


class Kind(NamedTuple):
    given: str  # the caller's type
    role: str  # enum role in operator.h
    held: str = "const struct operand *"  # the type that the table's expression sees
    field: str = "pointer"  # of union argument


def _integer(given: str) -> Kind:
    return Kind(given, "INTEGER", given, "integer")


KINDS = {
    "tensor": Kind("const aclTensor *", "INPUT"),
    "weight": Kind("const aclTensor *", "WEIGHT"),
    "out": Kind("const aclTensor *", "OUTPUT"),
    "scalar": Kind("const aclScalar *", "SCALAR"),
    "list": Kind("const aclTensorList *", "LIST", "const struct list *"),
    "ints": Kind("const aclIntArray *", "INTS", "const struct ints *"),
    "text": Kind("const char *", "TEXT", "const char *"),
    "double": Kind("double ", "REAL", "double ", "real"),
    "int": _integer("int64_t "),
    "int8": _integer("int8_t "),
    "bool": _integer("bool "),
    "dtype": _integer("aclDataType "),
}
MARKS = {"+inplace", "+same", "+first", "+replace"}
NEEDS = {"": "REQUIRED", "?": "OPTIONAL", "!": "UNSUPPORTED"}


@dataclass(frozen=True)
class Parameter:
    kind: Kind
    name: str
    need: str
    aliases: tuple[str, ...] = ()  # its names in the expression, if they are not its own


@dataclass(frozen=True)
class Operator:
    name: str
    parameters: tuple[Parameter, ...]
    sharing_count: int
    replaces: bool
    expression: str
    comment: str

    def in_place(self) -> "Operator":
        first, *rest = self.parameters
        others = (each for each in rest if each.kind != KINDS["out"])
        target = Parameter(KINDS["out"], "selfRef", "REQUIRED", (first.name, "out"))
        return replace(self, name=f"Inplace{self.name}", parameters=(target, *others), comment="")

    def prototypes(self) -> tuple[str, str]:
        given = "".join(f"{each.kind.given}{each.name}, " for each in self.parameters)
        return (
            f"aclnnStatus aclnn{self.name}GetWorkspaceSize({given}uint64_t *workspaceSize, "
            "aclOpExecutor **executor)",
            f"aclnnStatus aclnn{self.name}(void *workspace, uint64_t workspaceSize, "
            "aclOpExecutor *executor, aclrtStream stream)",
        )


def parse_parameter(text: str) -> Parameter:
    found = PARAMETER.fullmatch(text)
    if not found or (found[1] and found[1] not in KINDS):
        raise SystemExit(f"operators.txt: cannot read the parameter '{text}'")
    kind = found[1] or ("out" if re.search(r"^out$|Out$|Ref$", found[2]) else "tensor")
    return Parameter(KINDS[kind], found[2], NEEDS[found[3]])


def parse(table: str) -> dict[str, list[Operator]]:
    """The operators of each header."""
    headers: dict[str, list[Operator]] = {}
    for line in re.sub(r"\n +", " ", table).splitlines():
        if not line or line.startswith("#"):
            continue
        entry, _, comment = line.partition(" -- ")
        found = ENTRY.fullmatch(entry)
        if not found or not set((found[4] or "").split()) <= MARKS:
            raise SystemExit(f"operators.txt: cannot read '{entry}'")
        header, name, parameters, marks, expression = found.groups()
        operators = headers.setdefault(header, [])
        if name:
            parsed = tuple(map(parse_parameter, parameters.split(", ")))
            sharing_count = 1 if "+first" in marks else len(parsed) if marks else 0
            replaces = "+replace" in marks
            operators.append(Operator(name, parsed, sharing_count, replaces, expression, comment))
            if "+inplace" in marks:
                operators.append(operators[-1].in_place())
    return headers


def declarations(operator: Operator) -> Iterator[str]:
    notes = [operator.comment]
    for need, words in (("OPTIONAL", "May be NULL"), ("UNSUPPORTED", "Must be NULL or 0")):
        if names := [each.name for each in operator.parameters if each.need == need]:
            notes.append(f"{words}: {', '.join(names)}.")
    yield ""
    if any(notes):
        text = " ".join(filter(None, notes))
        yield textwrap.fill(f"/* {text} */", 100, subsequent_indent=" * ")
    for prototype in operator.prototypes():
        lines = textwrap.wrap(f"ACL_API {prototype};".replace(" ", "~").replace(",~", ", "), 96)
        yield "\n    ".join(lines).replace("~", " ")


def header_text(name: str, operators: list[Operator]) -> str:
    guard = f"ACLNNOP_ACLNN_{name.upper()}_H"
    lines = [f"#ifndef {guard}", f"#define {guard}", "", '#include "../aclnn/aclnn_base.h"']
    for operator in operators:
        lines += declarations(operator)
    if not operators:
        lines += ["", "/* Programs include this header, but its operator is not implemented. */"]
    return NOTICE + "\n".join([*lines, "", "#endif\n"])


def definitions(operator: Operator) -> str:
    name, (prepare, execute) = operator.name, operator.prototypes()
    variables = "".join(
        f"    {each.kind.held}{alias} = call->arguments[{index}].{each.kind.field};\n"
        for index, each in enumerate(operator.parameters)
        if each.need != "UNSUPPORTED"
        for alias in each.aliases or [each.name]
    )
    parameters = ", ".join(
        f'{{"{each.name}", {each.kind.role}, {each.need}}}' for each in operator.parameters
    )
    given = ", ".join(f"{{.{each.kind.field} = {each.name}}}" for each in operator.parameters)
    return f"""
static aclError run_{name}(struct call *call)
{{
{variables}
    return {operator.expression};
}}

static const struct operator_entry operator_{name} = {{
    "aclnn{name}", "aclnn{name}GetWorkspaceSize", run_{name}, {operator.sharing_count},
    {int(operator.replaces)}, {len(operator.parameters)},
    (const struct parameter[]){{{parameters}}}}};

{prepare}
{{
    return prepare(&operator_{name}, (const union argument[]){{{given}}}, workspaceSize, executor);
}}

{execute}
{{
    return execute(&operator_{name}, workspace, workspaceSize, executor, stream);
}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("headers", type=Path, help="the folder aclnnop")
    parser.add_argument("source", type=Path)
    arguments = parser.parse_args()

    headers = parse(arguments.table.read_text())
    arguments.headers.mkdir(parents=True, exist_ok=True)
    for name, operators in headers.items():
        text = header_text(name, operators)
        # Programs are not compiled again for a header that has not changed.
        path = arguments.headers / f"aclnn_{name}.h"
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
    includes = "".join(f"#include <aclnnop/aclnn_{name}.h>\n" for name in headers)
    body = "".join(definitions(each) for operators in headers.values() for each in operators)
    arguments.source.write_text(f'{NOTICE}{includes}\n#include "expressions.h"\n{body}')


if __name__ == "__main__":
    main()
