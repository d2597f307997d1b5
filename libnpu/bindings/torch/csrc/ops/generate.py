# SPDX-License-Identifier: MIT
"""Writes the operators' wrappers, from the native_functions.yaml of the installed PyTorch.

Usage: generate.py LIST FOLDER

FOLDER/structured/NAME.h, for every structured operator, declares an impl() for us to define.
FOLDER/shared_GROUP.cpp, for every group in LIST, registers operators whose code in ATen serves any
device, because it ends in dispatch stubs. For the group "elementwise" it implements the stubs too,
by libnpu's formulas. A file is rewritten only when its text changes.
"""

import sys
import tomllib
from pathlib import Path

import torchgen
from torchgen.api import meta, structured
from torchgen.api.translate import translate
from torchgen.api.types import Binding, DispatcherSignature, Expr, NativeSignature
from torchgen.context import native_function_manager
from torchgen.gen import get_grouped_native_functions, parse_native_yaml
from torchgen.model import (
    BackendIndex,
    DispatchKey,
    NativeFunction,
    NativeFunctionsGroup,
    OperatorName,
    SchemaKind,
)

BANNER = "// Written by generate.py.\n"
STUB_HEADERS = ("Activation", "BinaryOps", "PointwiseOps", "TensorCompare", "UnaryOps")

# The operators that first try a DirectFormula: its name, a condition, and its arguments.
DIRECT = {
    "add.Tensor": ("add", "is_default_alpha(alpha)", "self, &other, 1"),
    "sub.Tensor": ("add", "is_default_alpha(alpha)", "self, &other, -1"),
    **{f"{name}.Tensor": (name, "true", "self, &other") for name in ("mul", "div")},
    **{name: (name, "true", "self") for name in ("neg", "rsqrt", "sigmoid", "silu", "tanh")},
}


def identifier(name: OperatorName) -> str:
    return f"wrap_{name.unambiguous_name()}"


def call(context: list[Binding | Expr], wanted: list[Binding]) -> str:
    return ", ".join(e.expr for e in translate(context, wanted))


def direct_call(function: NativeFunction) -> list[str]:
    if str(function.func.name) not in DIRECT:
        return []
    formula, condition, arguments = DIRECT[str(function.func.name)]
    return [
        f'static const DirectFormula direct("{formula}");',
        f"if (Tensor result = {condition} ? direct({arguments}) : Tensor(); result.defined())",
        "    return result;",
    ]


def structured_body(group: NativeFunctionsGroup, function: NativeFunction, base: str) -> list[str]:
    """Calls meta() and impl() for one of the functional, in-place and out= forms."""
    context: list[Binding | Expr] = [*DispatcherSignature(function.func, symint=False).arguments()]
    kind = function.func.kind()
    given = (
        ["self"] if kind is SchemaKind.inplace else [a.name for a in function.func.arguments.out]
    )
    lines = [*direct_call(function), f"Structured<{base}> op;"]
    if given:
        pointers = ", ".join(f"&{name}" for name in given)
        lines.append(f"op.outputs.use({{{pointers}}}, {str(kind is SchemaKind.inplace).lower()});")

    arguments = call(context, structured.meta_arguments(group))
    if precomputed := group.out.precomputed:
        lines.append(f"auto known = op.meta({arguments});")
        context += [
            Expr(f"known.{a.name}", structured.argument_type(a, binds=a.name))
            for values in (*precomputed.replace.values(), precomputed.add)
            for a in values
        ]
    else:
        lines.append(f"op.meta({arguments});")

    outputs = structured.out_arguments(group)
    context += [Expr(f"op.outputs[{i}]", out.nctype) for i, out in enumerate(outputs)]
    lines.append(f"op.impl({call(context, structured.impl_arguments(group))});")
    if given:
        lines.append("op.outputs.copy_back();")
    results = given or [f"op.outputs.take({i})" for i in range(len(outputs))]
    return [
        *lines,
        f"return {results[0] if len(results) == 1 else '{' + ', '.join(results) + '}'};",
    ]


def wrapper(
    function: NativeFunction, body: list[str], symint: bool = False, one_device: bool = False
) -> str:
    tensors = [a.name for a in function.func.arguments.flat_all if a.type.is_tensor_like()]
    if one_device and len(tensors) > 1:
        body = [f"check_same_device({{{', '.join(tensors)}}});", *body]
    signature = DispatcherSignature(function.func, symint=symint).defn(
        identifier(function.func.name)
    )
    return f"static {signature}\n{{\n" + "".join(f"    {line}\n" for line in body) + "}\n"


def structured_wrappers(
    group: NativeFunctionsGroup, base: str, one_device: bool = False
) -> dict[OperatorName, str]:
    forms = [f for f in group.functions() if f.structured or f.structured_delegate]
    return {
        f.func.name: wrapper(f, structured_body(group, f, base), one_device=one_device)
        for f in forms
    }


def plain_wrapper(function: NativeFunction, cpu: BackendIndex, one_device: bool) -> str:
    kernel = cpu.get_kernel(function)
    if kernel is None:
        sys.exit(f"{function.func.name} has no kernel to share")
    symint = kernel.supports_symint()
    context: list[Binding | Expr] = [*DispatcherSignature(function.func, symint=symint).arguments()]
    arguments = call(context, NativeSignature(function.func, symint=symint).arguments())
    return wrapper(
        function, [f"return at::native::{kernel.kernel}({arguments});"], symint, one_device
    )


def source(headers: list[str], declaration: str, wrappers: dict[OperatorName, str]) -> str:
    return "\n".join(
        [
            BANNER + "".join(f"#include <ATen/ops/{h}.h>\n" for h in sorted(set(headers))),
            *(['#include "ops/direct.h"'] if DIRECT.keys() & map(str, wrappers) else []),
            '#include "ops/structured.h"\n\nnamespace torch_npu::ops::structured\n{\n',
            declaration,
            *wrappers.values(),
            "NPU_OPERATORS(m)\n{",
            *(f'    m.add("{name}", {identifier(name)});' for name in wrappers),
            "}\n\n} // namespace torch_npu::ops::structured\n",
        ]
    )


def own_header(group: NativeFunctionsGroup) -> str:
    name = meta.name(group)
    parameters = ", ".join(a.decl() for a in structured.impl_arguments(group))
    declaration = (
        f"struct {name} : at::meta::structured_{name} {{\n    void impl({parameters});\n}};\n"
    )
    return source([f"{group.root_name}_meta"], declaration, structured_wrappers(group, name))


def shared_source(
    names: list[str],
    functions: dict[str, NativeFunction],
    groups: dict[str, NativeFunctionsGroup],
    cpu: BackendIndex,
    one_device: bool,
) -> str:
    """A name is a structured operator's functional form, or one overload of any other."""
    wrappers: dict[OperatorName, str] = {}
    for name in names:
        if name not in functions:
            sys.exit(f"this PyTorch has no operator {name}")
        with native_function_manager(functions[name]):
            if name in groups and (kernel := cpu.get_kernel(groups[name])):
                base = f"at::native::structured_{kernel.kernel}"
                wrappers |= structured_wrappers(groups[name], base, one_device)
            else:
                wrappers[functions[name].func.name] = plain_wrapper(
                    functions[name], cpu, one_device
                )
    return source([f"{functions[name].root_name}_native" for name in names], "", wrappers)


def overloads(
    operator: str, functions: dict[str, NativeFunction], structured: set[str], cpu: BackendIndex
) -> list[str]:
    """Those that need a kernel, as shared_source() names them."""
    names = [
        name
        for name, function in functions.items()
        if function.root_name == operator
        and (name in structured or (cpu.has_kernel(function) and not function.structured))
    ]
    return names or sys.exit(f"this PyTorch has no kernel for {operator}")


def formula_stubs(entries: list[str]) -> str:
    stubs, pairs = [], []
    for operator, _, stub in (entry.partition(":") for entry in entries):
        formula = operator.removeprefix("special_")
        stubs.append(f'NPU_FORMULA({stub or operator}_stub, "{formula}");')
        pairs.append(f'    {{"{operator}", "{formula}"}},')
    return "\n".join(
        [
            *(f"#include <ATen/native/{header}.h>" for header in STUB_HEADERS),
            '\n#include "ops/formulas.h"\n\nnamespace torch_npu::ops\n{\n',
            *stubs,
            "\ndecltype(kElementwise) kElementwise = {",
            *pairs,
            "};\n\n} // namespace torch_npu::ops\n",
        ]
    )


def write(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def main() -> None:
    listing, folder = map(Path, sys.argv[1:])
    data = Path(torchgen.__file__).parent / "packaged/ATen/native"
    parsed = parse_native_yaml(str(data / "native_functions.yaml"), str(data / "tags.yaml"))
    functions = {str(f.func.name): f for f in parsed.native_functions}
    groups = {
        str(g.functional.func.name): g
        for g in get_grouped_native_functions(parsed.native_functions)
        if isinstance(g, NativeFunctionsGroup) and g.structured
    }
    for group in groups.values():
        with native_function_manager(group):
            write(folder / "structured" / f"{meta.name(group)}.h", own_header(group))
    cpu = parsed.backend_indices[DispatchKey.CPU]
    for title, text in tomllib.loads(listing.read_text()).items():
        names, stubs = text.split(), ""
        if title == "elementwise":
            stubs = "\n" + formula_stubs(names)
            operators = [entry.partition(":")[0] for entry in names]
            names = [
                name for each in operators for name in overloads(each, functions, {*groups}, cpu)
            ]
        shared = shared_source(names, functions, groups, cpu, one_device=title == "linalg")
        write(folder / f"shared_{title}.cpp", shared + stubs)


if __name__ == "__main__":
    main()
