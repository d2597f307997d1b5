# SPDX-License-Identifier: MIT
"""Improvements to code that has been written."""

from collections.abc import Sequence

from triton_npu.bytecode import Code, Instruction, Value


def _first_assignment(code: Code, value: Value) -> int:
    return next(
        index
        for index in range(value.born, len(code))
        if code.instructions[index].writes(value.name)
    )


def _mentions(instructions: Sequence[Instruction], name: str) -> bool:
    return any(each.reads(name) or each.writes(name) for each in instructions)


def _rename(code: Code, value: Value, name: str) -> None:
    """With the registers that have been merged into it."""
    old, value.name = value.name, name
    for instruction in code.instructions[value.born :]:
        for each in (*instruction.results, *instruction.operands):
            if isinstance(each, Value) and each.name == old:
                each.name = name


def compute_in_place(
    code: Code, variables: Sequence[Value], values: Sequence[Value], start: int
) -> None:
    """Has values computed straight into the variables that they are about to be assigned to.

    The code from `start` on is a loop's body or a branch, and its registers are not used after it.
    """
    taken = {variable.name for variable in variables}

    def is_local(value: Value, variable: Value) -> bool:
        is_inside = value.born >= start and value.depth == code.depth
        return is_inside and value.type == variable.type and value.name not in taken

    def is_wanted(value: Value) -> bool:
        return any(each.name == value.name for each in values)

    for variable, value in zip(variables, values, strict=True):
        if is_wanted(variable) or not is_local(value, variable):
            continue
        index = _first_assignment(code, value)
        if _mentions(code.instructions[index + 1 :], variable.name):
            continue
        _rename(code, value, variable.name)

        # A product accumulates in place only if its addend is there too.
        product = code.instructions[index]
        addend = product.operands[-1] if product.operation == "dot" else None
        if isinstance(addend, Value) and is_local(addend, variable) and not is_wanted(addend):
            between = code.instructions[_first_assignment(code, addend) + 1 : index]
            is_free = not _mentions(between, variable.name) and not product.reads(variable.name)
            if is_free and not _mentions(code.instructions[index + 1 :], addend.name):
                _rename(code, addend, variable.name)


def _bring_up(instructions: list[Instruction], reader: int, operand: int) -> bool:
    """Moves the elementwise instruction that makes an operand to just before its reader."""
    name = str(instructions[reader].operands[operand])
    for index in reversed(range(reader)):
        each = instructions[index]
        if each.writes(name):
            between = instructions[index + 1 : reader]
            changed = (result.name for other in between for result in other.results)
            if not each.is_elementwise or any(map(each.reads, changed)):
                return False
            instructions[index:reader] = [*between, each]
            return True
        if each.reads(name) or (each.has_effect and each.operation != "load"):
            return False
    return False


def compute_at_stores(code: Code) -> None:
    """The engine does a row's last arithmetic and its store in one pass, if they are adjacent."""
    instructions = code.instructions
    for index, store in enumerate(instructions):
        is_adjacent = store.operation == "store" and _bring_up(instructions, index, 1)
        if is_adjacent and instructions[index - 1].operation == "fma":
            _bring_up(instructions, index - 1, 0)


def remove_unused(code: Code) -> None:
    """Drops the instructions that lead to no effect, and copies of a register to itself."""
    sources: dict[str, list[Instruction]] = {}
    for instruction in code.instructions:
        for result in instruction.results:
            sources.setdefault(result.name, []).append(instruction)

    pending = [each for each in code.instructions if each.has_effect]
    while pending:
        for operand in pending.pop().operands:
            if isinstance(operand, Value):
                pending += sources.pop(operand.name, ())

    def is_needed(instruction: Instruction) -> bool:
        if instruction.has_effect:
            return True
        name = instruction.results[0].name
        return name not in sources and not (
            instruction.operation == "mov" and instruction.reads(name)
        )

    code.instructions = list(filter(is_needed, code.instructions))
