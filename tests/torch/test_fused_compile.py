# SPDX-License-Identifier: MIT
"""Ascend's fused operators under torch.compile, torch.export and graph capture."""

import pytest
import torch
from compiling import assert_counts, check, compile_directly, fresh_compiler, randn  # noqa: F401
from fused_cases import CASES, choices, grouped, on_npu, sizes

import torch_npu


def leaves(case, **options):
    inputs = on_npu(case.inputs(**options))
    return [x.requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x for x in inputs]


def layer(x, gamma, cos, sin, up, down, experts, counts):
    x = torch_npu.npu_rotary_mul(torch_npu.npu_rms_norm(x, gamma)[0], cos, sin)
    rows, places = torch_npu.npu_moe_token_permute(x, experts)
    rows = grouped([torch_npu.npu_swiglu(grouped([rows], [up], counts))], [down], counts)
    y = torch_npu.npu_moe_token_unpermute(rows, places, x[:, :2].softmax(1))
    return torch_npu.npu_cross_entropy_loss(y, experts[:, 0])[0]


def layer_inputs(rows):
    shapes = (rows, 8), (8,), (rows, 8), (rows, 8), (3, 8, 10), (3, 5, 8)
    floats = [randn(*shape, requires_grad=True) for shape in shapes]
    return [*floats, choices(rows).npu(), sizes(2 * rows).npu()]


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_compiled_equals_eager(name):
    case = CASES[name]
    check(case.fused, *leaves(case), compiled=compile_directly(case.fused))


@pytest.mark.full
def test_a_layer_is_one_graph_for_any_number_of_tokens():
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for rows in (7, 11):
        check(layer, *layer_inputs(rows), compiled=compiled, calls=1, atol=1e-4, rtol=1e-4)
    assert_counts(graphs=2)


@pytest.mark.full
def test_formulas_fuse_with_their_neighbours():
    def function(x):
        return torch_npu.npu_fast_gelu(torch_npu.npu_swiglu(x)) + 1

    check(function, randn(4, 8, dtype=torch.bfloat16), exact=True)
    assert_counts(graphs=1, programs=1)


@pytest.mark.full
def test_autocast_inside_a_compiled_function():
    def function(x, weight, counts):
        with torch.autocast("npu", torch.bfloat16):
            return grouped([x], [weight], counts)

    inputs = leaves(CASES["grouped_by_rows"])
    check(function, *inputs, compiled=torch.compile(function, fullgraph=True), exact=True)


@pytest.mark.full
def test_inference_and_optimizer_steps():
    def function(x, weight, scale, experts, var, m, v):
        step = 0.9, 0.99, 0.1, 0.1, 0.9, 0.99, 1e-8, x, None, False, False
        torch_npu.npu_apply_adam_w(*step, out=(var, m, v.abs_()))
        small, tokens = torch_npu.npu_dynamic_quant(x)
        options = {"expert_num": 4, "expert_tokens_num_flag": True, "quant_mode": 1}
        return (
            torch_npu.npu_quant_matmul(
                small, weight, scale, pertoken_scale=tokens, output_dtype=torch.float16
            ),
            torch_npu.npu_weight_quant_batchmatmul(x, weight, scale),
            torch_npu.npu_quantize(x, scale, None, torch.quint4x2),
            torch_npu.npu_dynamic_mx_quant(x),
            torch_npu.npu_moe_init_routing_v2(x, experts, **options),
            torch_npu.npu_sign_bits_unpack(torch_npu.npu_sign_bits_pack(x[0], 1)[0], 1, x.dtype),
        )

    weight = (randn(8, 8) * 20).to(torch.int8)
    inputs = randn(6, 8), weight, randn(8), choices(6).npu(), *(randn(6, 8) for _ in range(3))
    check(function, *inputs, compiled=torch.compile(function, fullgraph=True))


@pytest.mark.full
def test_export_keeps_the_operator():
    class Gate(torch.nn.Module):
        def forward(self, x):
            return torch_npu.npu_swiglu(x)

    x = randn(3, 8)
    program = torch.export.export(Gate(), (x,))
    assert torch.ops.npu.npu_swiglu.default in [node.target for node in program.graph.nodes]
    assert torch.equal(program.run_decompositions().module()(x), Gate()(x))


@pytest.mark.full
@pytest.mark.parametrize("name", ["rms_norm", "swiglu", "rotary", "unpermute"])
def test_opcheck(name):
    checks = "test_schema", "test_faketensor"
    results = torch.library.opcheck(CASES[name].fused, leaves(CASES[name]), test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


def test_a_graph_captures_the_routing():
    x, experts = on_npu(CASES["permute"].inputs())
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        results = torch_npu.npu_moe_token_permute(x, experts)
    experts.copy_(choices(6, 3))
    graph.replay()
    torch.testing.assert_close(results, torch_npu.npu_moe_token_permute(x, experts))
