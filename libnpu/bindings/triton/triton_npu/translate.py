# SPDX-License-Identifier: MIT
"""Turns a module of Triton's IR into the engine's text form."""

from typing import Any

from triton_npu import passes, rules, ttir  # noqa: F401
from triton_npu.bytecode import Code, Value, identifier
from triton_npu.lowering import Lowering


def translate(module: Any, metadata: dict[str, Any], options: Any) -> str:
    functions = ttir.read(module)
    kernel = next(function for function in functions.values() if function.is_kernel)
    parameters = [
        Value(f"%{identifier(name[1:])}", type.element) for name, type in kernel.body[0].arguments
    ]
    metadata["name"] = kernel.name
    metadata["parameters"] = [(each.name[1:], each.element) for each in parameters]

    code = Code()
    Lowering(code, options, functions, kernel).region(kernel.body, parameters)
    passes.remove_unused(code)
    if options.npu_optimize:
        passes.compute_at_stores(code)
    return code.text(kernel.name, parameters)
