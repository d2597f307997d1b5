# SPDX-License-Identifier: MIT
"""What a mistake in a kernel tells its author."""

import importlib.util
import inspect
import sys

import pytest
import torch
import triton
import triton.language as tl
from triton.errors import TritonError

from triton_npu.sources import locations


@pytest.fixture
def recover():
    yield
    torch.npu.reset_device()


def place_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def fault_of(launch):
    with pytest.raises(torch.AcceleratorError) as caught:
        launch()
        torch.npu.synchronize()
    return str(caught.value)


@triton.jit
def read(source, index):
    return tl.load(source + index)


@triton.jit
def copy_unmasked(source, target):
    index = tl.program_id(1) * 128 + tl.arange(0, 128)
    tl.store(target + index, read(source, index))


@pytest.mark.guest
@pytest.mark.parametrize(
    ("sizes", "argument", "function", "line"),
    [
        ((256, 512), "source", read, "tl.load"),
        ((512, 256), "target", copy_unmasked, "tl.store"),
        ((512, 383), "target", copy_unmasked, "tl.store"),
    ],
)
def test_an_access_past_a_tensor_is_located(sizes, argument, function, line, recover):
    source, target, *_neighbours = (torch.ones(size, device="npu") for size in sizes * 2)
    message = fault_of(lambda: copy_unmasked[1, 3](source, target))
    for fact in ("copy_unmasked", place_of(function, line), "(0, 2, 0)", f"({argument})"):
        assert fact in message


@triton.jit
def checked_sum(x):
    values = tl.load(x + tl.program_id(0) * 4 + tl.arange(0, 4))
    tl.device_assert(values >= 0, 'a value is "negative" # é')
    tl.assume(tl.max(values) != 7)
    tl.store(x + tl.program_id(0) * 4, tl.sum(values))


@pytest.mark.guest
@pytest.mark.parametrize(
    ("value", "text", "line"),
    [
        (-1, 'a value is "negative" # é', "device_assert"),
        (7, "tl.assume() is false", "tl.assume"),
        (2**31 - 1, "overflow detected", "tl.sum"),
    ],
)
def test_assertions_hold_under_debug(value, text, line, recover):
    def values():
        return torch.tensor([1, 1, 1, 1, 1, value, 1, 1], dtype=torch.int32, device="npu")

    checked_sum[(2,)](values())
    checked_sum[(1,)](values(), debug=True)
    torch.npu.synchronize()
    message = fault_of(lambda: checked_sum[(2,)](values(), debug=True))
    for fact in ("checked_sum", text, place_of(checked_sum, line), "(1, 0, 0)"):
        assert fact in message


PROJECT = {
    "inner": "def check(x):\n    tl.device_assert(tl.load(x) == 0, 'not zero')",
    "outer": "def relay(x):\n    inner.check(x)",
    "passed": "def peek(x):\n    return tl.load(x + 1000)",
    "main": """def kernel(x, mistake, PEEK: tl.constexpr):
    if mistake == 5: tl.store(x + 1000, 1.0)
    if mistake == 2: outer.relay(x)
    if mistake == 3: tl.store(x, PEEK(x))""",
}


@pytest.mark.parametrize("moved", [list(PROJECT), ["main"], ["inner"], ["passed"]], ids="+".join)
def test_faults_name_the_present_files_despite_the_disk_cache(
    moved, tmp_path, monkeypatch, recover
):
    def load(moved):
        paths, modules = {}, {}
        for name, text in PROJECT.items():
            path = paths[name] = tmp_path / ("new" if name in moved else "old") / f"{name}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"import triton, triton.language as tl\n@triton.jit\n{text}\n")
            spec = importlib.util.spec_from_file_location(name, path)
            module = importlib.util.module_from_spec(spec)
            vars(module).update(modules)
            monkeypatch.setitem(sys.modules, name, module)
            spec.loader.exec_module(module)
            modules[name] = module

        def launch(mistake):
            x = torch.ones(4, device="npu")
            modules["main"].kernel[(1,)](x, mistake, modules["passed"].peek, debug=True)

        launch(4)
        return paths, launch

    hits = []
    monkeypatch.setattr(
        triton.knobs.compilation, "listener", lambda cache_hit, **_: hits.append(cache_hit)
    )
    load([])
    load([])
    assert hits == [False, True]
    paths, launch = load(moved)
    for mistake, name in ((5, "main"), (2, "inner"), (3, "passed")):
        assert f"{paths[name]}:4" in fault_of(lambda mistake=mistake: launch(mistake))
        torch.npu.reset_device()


def test_the_caches_key_has_the_places_of_methods():
    @tl.core._aggregate
    class Reader:
        source: tl.tensor

        @triton.jit
        def first(self):
            return read(self.source, 0)

    class Sizes:
        @triton.constexpr_function
        def block(self):
            return 4

    @triton.jit
    def kernel(x, BLOCK: tl.constexpr):
        tl.store(x + BLOCK(), Reader(x).first())

    source = triton.compiler.ASTSource(kernel, {"x": "*fp32"}, {"BLOCK": Sizes().block})
    found = {f"{file}:{line}" for file, line in locations(source)}
    assert found >= {place_of(each, "def ") for each in (kernel, Reader.first, read, Sizes.block)}


@pytest.mark.guest
def test_prints_have_a_gpus_form(capfd):
    @triton.jit
    def kernel():
        program = tl.program_id(0)
        tl.device_print('100% "text" %s')
        tl.device_print("x", tl.arange(0, 2) * 0.5 - program)
        tl.device_print("both", -program, (-program).to(tl.uint32))
        tl.device_print("bits", program + 254, hex=True)

    kernel[(2,)]()
    torch.npu.synchronize()
    assert capfd.readouterr().out.splitlines()[6:] == [
        'pid (1, 0, 0) 100% "text" %s',
        "pid (1, 0, 0) idx (0) x: -1.000000",
        "pid (1, 0, 0) idx (1) x: -0.500000",
        "pid (1, 0, 0) idx () both: (operand 0) -1",
        "pid (1, 0, 0) idx () both: (operand 1) 4294967295",
        "pid (1, 0, 0) idx () bits: 0x000000ff",
    ]


@pytest.mark.guest
def test_float_atomics_give_the_same_bits_in_every_run():
    @triton.jit
    def kernel(x, total):
        values = tl.load(x + tl.program_id(0) * 1024 + tl.arange(0, 1024))
        tl.atomic_add(total, tl.sum(tl.exp(values)))

    x, totals = torch.randn(500, 1024) * 3, torch.zeros(10, 4, device="npu")
    for total in totals:
        kernel[(len(x),)](x.npu(), total)
    (only,) = set(totals[:, 0].tolist())
    assert only == pytest.approx(x.double().exp().sum().item(), rel=1e-5)


def test_inline_assembly_is_refused_with_its_line():
    @triton.jit
    def kernel(x):
        y = tl.inline_asm_elementwise(
            "ex2.approx.f32 $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1
        )
        tl.store(x, y)

    with pytest.raises(TritonError, match=r"cannot run inline assembly.*ex2\.approx") as caught:
        kernel[(1,)](torch.ones(1, device="npu"))
    assert place_of(kernel, "inline_asm") in str(caught.value)


def test_a_function_of_another_library_is_refused():
    from triton.language.extra.hip import libdevice

    @triton.jit
    def kernel(x, FUNCTION: tl.constexpr):
        tl.store(x, FUNCTION(tl.load(x)))

    with pytest.raises(TritonError, match="cannot run the external function __ocml_tanh_f32"):
        kernel[(1,)](torch.ones(1, device="npu"), libdevice.tanh)
