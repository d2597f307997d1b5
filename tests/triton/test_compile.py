# SPDX-License-Identifier: MIT
"""The user's kernels inside torch.compile."""

import pytest
import torch
import triton
import triton.language as tl
from compiling import assert_counts, check, fresh_compiler  # noqa: F401
from support import assert_same
from torch.library import triton_op, wrap_triton
from triton.tools.tensor_descriptor import TensorDescriptor
from tutorials import pointwise, products, rows


def npu(*shape, **options):
    return torch.randn(*shape, device="npu", **options)


def test_a_kernel_runs_between_fused_operators_for_any_size():
    def function(x):
        return pointwise.add(x.sin() * 2, x).relu() + 1

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for size in (3000, 77):
        check(function, npu(size), compiled=compiled)
    assert_counts(graphs=1, programs=2)


def test_an_autograd_function_of_kernels_is_traced():
    def function(x):
        with torch.autocast("npu"):
            return rows.softmax(x * 2).square()

    check(function, npu(5, 100, requires_grad=True))
    assert_counts(graphs=2)


@triton.autotune(
    [triton.Config({"BLOCK": size}) for size in (64, 256)], key=[], restore_value=["x"]
)
@triton.jit
def double(x, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + index, 2 * tl.load(x + index, index < count), index < count)


def blocks_of(x):
    return lambda chosen: (triton.cdiv(x.numel(), chosen["BLOCK"]),)


def test_a_tuned_kernel_changes_an_input_and_a_temporary():
    @torch.compile(fullgraph=True)
    def function(x):
        y = x + 1
        before = y.clone()
        double[blocks_of(x)](x, x.numel())
        double[blocks_of(y)](y, y.numel())
        return before, y

    x = npu(500)
    old = x.cpu()
    for actual, expected in zip((*function(x), x), (old + 1, 2 * old + 2, 2 * old), strict=True):
        assert_same(actual, expected)


@triton_op("triton_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    wrap_triton(pointwise.add_kernel)[blocks_of(x)](x, x, out, x.numel(), BLOCK=128)
    return out


twice.register_autograd(lambda _, gradient: twice(gradient.contiguous()))


def test_a_triton_op():
    check(lambda x: twice(x.cos()) * x, npu(300, requires_grad=True))
    assert_counts(graphs=2)


@triton.jit
def copy_rows(x, out, row_stride, column_stride):
    row, column = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    tl.store(out + row * 8 + column, tl.load(x + row * row_stride + column * column_stride))


@pytest.mark.parametrize("operator", [lambda x: x.cumsum(0), lambda x: x.flip(0), torch.tril])
def test_a_kernel_gets_the_strides_that_were_traced(operator):
    def function(x):
        y, out = operator(x.T), x.new_empty(4, 8)
        copy_rows[(1,)](y, out, y.stride(0), y.stride(1))
        return out

    check(function, npu(8, 4))


def test_descriptors_of_the_host():
    def function(a, b):
        c = torch.empty_like(a)
        first, second = (TensorDescriptor.from_tensor(each, [32, 16]) for each in (a, b))
        products.persistent_kernel[(2,)](first, second, c, 48, 48, 48, 32, 32, 16)
        return c

    check(function, npu(48, 48), npu(48, 48))


def test_a_kernel_runs_on_the_device_of_its_tensors():
    x = torch.randn(100)
    result = torch.compile(pointwise.add, fullgraph=True)(x.to("npu:1"), x.to("npu:1"))
    assert (result.device.index, torch.npu.current_device()) == (1, 0)
    assert_same(result, x + x)


def test_a_kernel_writes_to_a_temporary_without_a_copy():
    def copies_in(function):
        x, compiled = npu(100), torch.compile(function, fullgraph=True)
        assert_same(compiled(x), function(x).cpu())
        with torch.profiler.profile() as profile:
            compiled(x)
        return sum(event.name == "aten::clone" for event in profile.events())

    def passes_it_twice(x):
        y = x.cumsum(0)
        pointwise.add_kernel[(1,)](x, y, y, 100, 128)
        return y

    assert copies_in(lambda x: pointwise.add(x, x)) == 0
    assert copies_in(passes_it_twice) == 1
