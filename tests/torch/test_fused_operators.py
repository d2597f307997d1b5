# SPDX-License-Identifier: MIT
"""Ascend's fused operators on floats, against plain PyTorch on the CPU in float64."""

import pytest
import torch
from fused_cases import CASES, SMOOTHED, choices, class_weights, grouped, on_npu, sizes
from support import assert_same, no_synchronization, run_python
from torch.utils import _pytree

import torch_npu

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def is_float(value):
    return torch.is_tensor(value) and value.is_floating_point()


def slope(like):
    """The same values in every type."""
    values = (torch.arange(like.numel()) % 7 - 3) / 4
    return values.view(like.shape).to(like)


def observe(function, inputs):
    """The results, and the gradients of the floats among the inputs."""
    leaves = [each.requires_grad_() for each in inputs if is_float(each)]
    results = _pytree.tree_leaves(function(*inputs))
    outputs = [each for each in results if each.requires_grad]
    return [*results, *torch.autograd.grad(outputs, leaves, [*map(slope, outputs)])]


def compare(case, inputs, given, dtype):
    expected = observe(case.plain, [x.double() if is_float(x) else x for x in inputs])
    actual = observe(case.fused, given)
    assert actual[0].dtype == dtype
    assert all(each.is_contiguous() for each in actual[: -sum(map(is_float, inputs))])
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.requires_grad, is_float(ours)) == (theirs.requires_grad, is_float(theirs))
        tolerance = 4 * torch.finfo(dtype).eps if is_float(ours) else 0
        assert_same(ours, theirs, check_dtype=False, atol=tolerance, rtol=tolerance, equal_nan=True)


@each_case
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_values_and_gradients(case, dtype):
    inputs = case.inputs(dtype=dtype)
    compare(case, inputs, on_npu(inputs), dtype)


@each_case
def test_no_rows(case):
    inputs = case.inputs(rows=0)
    compare(case, inputs, on_npu(inputs), torch.float32)


@pytest.mark.full
@each_case
def test_strided_inputs(case):
    def spread(x):
        backwards = [*range(x.dim())][::-1]
        return torch.stack([x.permute(backwards)] * 2, -1)[..., 1].permute(backwards)

    inputs = case.inputs()
    given = _pytree.tree_map_only(torch.Tensor, spread, on_npu(inputs))
    compare(case, inputs, given, torch.float32)


@pytest.mark.full
@each_case
def test_meta_tensors_get_the_same_shapes_and_types(case):
    def described(inputs):
        return [(each.shape, each.dtype) for each in observe(case.fused, inputs)]

    inputs = case.inputs(dtype=torch.bfloat16)
    meta = _pytree.tree_map_only(torch.Tensor, lambda x: x.to("meta"), inputs)
    assert described(meta) == described(on_npu(inputs))


ON_CPU_TOO = [name for name in CASES if name.startswith(("rms_norm", "geglu"))]


@pytest.mark.parametrize("name", [name for name in CASES if name not in ON_CPU_TOO])
def test_cpu_tensors_are_refused(name):
    with pytest.raises(RuntimeError, match="needs tensors on the npu"):
        CASES[name].fused(*CASES[name].inputs())


@pytest.mark.parametrize("name", ON_CPU_TOO)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_what_diffusers_calls_for_any_model_runs_on_the_cpu(name, dtype):
    case, tolerance = CASES[name], 8 * torch.finfo(dtype).eps
    inputs = case.inputs(dtype=dtype)
    expected = observe(case.fused, on_npu(inputs))
    for ours, theirs in zip(observe(case.fused, inputs), expected, strict=True):
        assert ours.is_cpu
        assert_same(theirs, ours, atol=tolerance, rtol=tolerance)


def test_a_norm_does_not_mix_devices():
    for x, gamma in (("cpu", "npu"), ("npu", "cpu")):
        with pytest.raises(RuntimeError, match="needs tensors on the npu"):
            torch_npu.npu_rms_norm(torch.ones(2, device=x), torch.ones(2, device=gamma))


@pytest.mark.parametrize("name", CASES)
def test_autocast_lowers_products_and_widens_the_loss(name):
    case, is_product, is_loss = CASES[name], "grouped" in name, "entropy" in name
    inputs = on_npu(case.inputs(dtype=torch.float32 if is_product else torch.float16))
    with torch.autocast("npu", torch.bfloat16):
        first = _pytree.tree_leaves(case.fused(*inputs))[0]
    dtype = torch.bfloat16 if is_product else torch.float32 if is_loss else torch.float16
    assert first.dtype == dtype


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("listed", [True, False])
def test_a_products_output_dtype_comes_before_autocasts(dtype, listed):
    x, weight = torch.randn(4, 3, device="npu").to(dtype), torch.randn(2, 3, 2, device="npu")
    ends = [1, 4] if listed else torch.tensor([1, 4], device="npu")
    options = {"group_list": ends, "split_item": 3, "output_dtype": dtype}
    with torch.autocast("npu", torch.bfloat16):
        (actual,) = torch_npu.npu_grouped_matmul([x], [weight], **options)
    (expected,) = torch_npu.npu_grouped_matmul([x], [weight.to(dtype)], **options)
    assert actual.dtype == dtype and actual.equal(expected)


@pytest.mark.parametrize("name", [name for name in CASES if "grouped_by" not in name])
def test_nothing_waits_for_the_device(name):
    inputs = on_npu(CASES[name].inputs())
    leaves = [each.requires_grad_() for each in inputs if is_float(each)]
    with no_synchronization():
        first = _pytree.tree_leaves(CASES[name].fused(*inputs))[0]
        assert torch.autograd.grad(first.sum(), leaves[0])[0].shape == leaves[0].shape


def test_a_float32_gamma_or_probs_leaves_the_type_alone():
    x, gamma = torch.randn(4, 8).bfloat16(), torch.randn(8)
    y, rstd = torch.ops.npu.npu_rms_norm(*on_npu([x, gamma]))
    expected = CASES["rms_norm"].plain(x.float(), gamma)
    assert_same(y, expected[0].bfloat16())
    assert_same(rstd, expected[1])
    places, probs = torch.randperm(4), torch.rand(2, 2)
    expected = CASES["unpermute"].plain(x.float(), places, probs).bfloat16()
    assert_same(torch_npu.npu_moe_token_unpermute(*on_npu([x, places, probs])), expected)


@pytest.mark.full
def test_a_trace_has_a_range_for_the_operator(tmp_path):
    program = "import torch; torch.ops.npu.npu_swiglu(torch.ones(2, device='npu'))"
    run_python(program, NPU_TRACE=str(tmp_path / "trace.json"))
    lines = (tmp_path / "trace.json").read_text().splitlines()
    assert sum('"cat":"range"' in line and '"npu::npu_swiglu"' in line for line in lines) == 1


def test_fast_gelu_stays_finite():
    x = torch.tensor([-3e38, 3e38], device="npu")
    y, grad = observe(torch_npu.npu_fast_gelu, [x])
    assert (y.tolist(), grad.tolist()) == ([0, x[1].item()], [0, slope(x)[1].item()])


def test_a_tokens_gradient_is_summed_in_float32():
    tokens = torch.zeros(1, 2, dtype=torch.bfloat16, device="npu", requires_grad=True)
    torch_npu.npu_moe_token_permute(tokens, choices(1, 512).npu())[0].sum().backward()
    assert tokens.grad.tolist() == [[512, 512]]


BACKWARDS = {
    "rms_norm": lambda g, y, *x: torch_npu.npu_rms_norm_backward(g, *x, y[1]),
    "swiglu_dim": lambda g, y, *x: torch_npu.npu_swiglu_backward(g, *x),
    "geglu": lambda g, y, x: torch_npu.npu_geglu_grad(g, x, y[1]),
    "geglu_left": lambda g, y, x: torch_npu.npu_geglu_grad(g, x, y[1], 0, 0, True),
    "fast_gelu": lambda g, y, x: torch_npu.npu_fast_gelu_backward(g, x),
    "rotary": lambda g, y, *x: torch_npu.npu_rotary_mul_backward(g, *x),
    "rotary_interleave": lambda g, y, *x: torch_npu.npu_rotary_mul_backward(g, *x, "interleave"),
    "cross_entropy_none": lambda g, y, x, target: torch_npu.npu_cross_entropy_loss_backward(
        g, y[1], target, reduction="none"
    ),
    "cross_entropy_smoothed": lambda g, y, x, target: torch_npu.npu_cross_entropy_loss_backward(
        g, y[1], target, class_weights(x), **SMOOTHED
    ),
    "permute_dropping": lambda g, y, x, experts, _: torch_npu.npu_moe_token_permute_grad(
        x, g, experts, y[1]
    ),
    "unpermute_dropped": lambda g, y, x, *rest: torch_npu.npu_moe_token_unpermute_grad(x, g, *rest),
    "unpermute_unweighted": lambda g, y, x, at: torch_npu.npu_moe_token_unpermute_grad(x, g, at)[0],
}


@pytest.mark.parametrize("name", BACKWARDS)
def test_a_backward_operator_gives_autograds_gradients(name):
    inputs = on_npu(CASES[name].inputs())
    leaves = [each.requires_grad_() for each in inputs if is_float(each)]
    results = _pytree.tree_leaves(CASES[name].fused(*inputs))
    grad = slope(results[0])
    actual = _pytree.tree_leaves(BACKWARDS[name](grad, results, *inputs))
    torch.testing.assert_close(actual, [*torch.autograd.grad(results[0], leaves, grad)])


def second_derivatives(function, inputs):
    leaves = [each.requires_grad_() for each in inputs if is_float(each)]
    result = _pytree.tree_leaves(function(*inputs))[0]
    grads = torch.autograd.grad(result.sin().sum(), leaves, create_graph=True)
    return torch.autograd.grad(sum(each.square().sum() for each in grads), leaves)


@pytest.mark.parametrize("name", ["rms_norm", "rotary", "grouped_by_rows", "unpermute"])
def test_second_derivatives(name):
    inputs = CASES[name].inputs(dtype=torch.float64)
    actual = second_derivatives(CASES[name].fused, on_npu(inputs))
    expected = second_derivatives(CASES[name].plain, inputs)
    torch.testing.assert_close(actual, expected, check_device=False)


def test_a_missing_second_derivative_raises():
    with pytest.raises(NotImplementedError, match="derivative of swiglu_backward"):
        second_derivatives(torch_npu.npu_swiglu, [torch.randn(4, device="npu")])


@pytest.mark.guest
def test_rows_after_the_last_group_are_zeros():
    x, weight = torch.ones(4, 2, device="npu"), torch.ones(2, 2, 1, device="npu")
    result = grouped([x], [weight], torch.tensor([1, 2], device="npu"), bias=[weight[:, 0]])
    assert result.flatten().tolist() == [3, 3, 3, 0]


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="npu")


def product(counts=None, **options):
    counts = sizes(6) if counts is None else torch.tensor(counts)
    return grouped([ones(6, 4)], [ones(3, 4, 5)], counts.npu(), **options)


def loss(**options):
    return torch_npu.npu_cross_entropy_loss(ones(2, 3), ones(2, dtype=torch.long), **options)


MISTAKES = {
    "odd size 3": lambda: torch_npu.npu_swiglu(ones(2, 3)),
    "Dimension out of range": lambda: torch_npu.npu_swiglu(ones(2, 4), 2),
    "must be floating-point": lambda: torch_npu.npu_fast_gelu(ones(2, dtype=torch.int32)),
    "approximate must be": lambda: torch_npu.npu_geglu(ones(4), approximate=2),
    "gamma's shape": lambda: torch_npu.npu_rms_norm(ones(2, 4), ones(2)),
    "x2 must have the shape": lambda: torch_npu.npu_add_rms_norm(ones(2, 4), ones(4), ones(4)),
    "rotary_mode must be": lambda: torch_npu.npu_rotary_mul(ones(4), ones(4), ones(4), "quarter"),
    "r2's shape": lambda: torch_npu.npu_rotary_mul(ones(1, 4), ones(1, 4), ones(2, 4)),
    "return_zloss is not supported": lambda: loss(return_zloss=True),
    "reduction must be": lambda: loss(reduction="average"),
    "label_smoothing must be": lambda: loss(label_smoothing=-0.5),
    r"they end at \[4, 8, 12\]": lambda: product([4, 4, 4]),
    r"they end at \[4, 2, 6\]": lambda: product([4, 2, 6], group_list_type=0),
    "weight must have the shape": lambda: product([3, 3]),
    "group_list must be int32 or int64": lambda: product([2.0, 2.0, 2.0]),
    "scale cannot be used": lambda: product(scale=[ones(3, 5)]),
    "tuning_config is not supported": lambda: product(tuning_config=[1]),
    "output_dtype must be": lambda: product(output_dtype=torch.float16),
    "act_type must be": lambda: product(act_type=3),
    "group_type must be": lambda: product(group_type=1),
    "2 weights, but x has 1": lambda: grouped([ones(2, 2)], [ones(2, 2)] * 2, None),
    "padded_mode is not supported": lambda: torch_npu.npu_moe_token_permute(
        ones(2, 3), choices(2).npu(), padded_mode=True
    ),
    "indices must have the shape": lambda: torch_npu.npu_moe_token_permute(
        ones(2, 3), choices(3).npu()
    ),
    "sorted_indices must have the shape": lambda: torch_npu.npu_moe_token_unpermute(
        ones(4, 3), ones(4, dtype=torch.int32), ones(3, 2)
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_bad_input_names_its_cause(message):
    with pytest.raises((ValueError, TypeError, IndexError, NotImplementedError), match=message):
        MISTAKES[message]()
