# SPDX-License-Identifier: MIT
"""What the operator sweep leaves out of products, convolution, pooling and attention."""

import json

import pytest
import torch
import torch.nn.functional as F
from support import ROOT, assert_same, no_synchronization, run, run_python


def assert_like_cpu(function, *inputs, **tolerances):
    """Compares the result, and the gradients of all the inputs."""
    results = []
    for device in ("cpu", "npu"):
        leaves = [tensor.detach().to(device).requires_grad_() for tensor in inputs]
        result = function(*leaves)
        weights = torch.linspace(-1, 1, result.numel()).view(result.shape).to(result)
        results.append([result, *torch.autograd.grad(result, leaves, weights)])
    for expected, actual in zip(*results, strict=True):
        assert_same(actual, expected, **({"atol": 2e-4, "rtol": 1e-4} | tolerances))
    return results[1][0]


@pytest.mark.guest
def test_a_product_may_overwrite_its_factor():
    a = torch.randn(9, 9)
    on_device = a.npu()
    assert_same(on_device.addmm_(on_device, on_device.t()), a.addmm(a, a.t()))


def test_half_products_can_keep_their_sums():
    a = torch.full((2, 300), 30.0, dtype=torch.float16, device="npu")
    assert_same(torch.mm(a, a.t(), out_dtype=torch.float32), torch.full((2, 2), 270000.0))


def test_int8_products_are_exact():
    a, b = (torch.randint(-128, 128, size, dtype=torch.int8) for size in ((33, 700), (700, 40)))
    assert_same(torch._int_mm(a.npu(), b.npu()), a.int() @ b.int())


@pytest.mark.parametrize(("use_gelu", "activation"), [(False, F.relu), (True, F.gelu)])
def test_fused_activation(use_gelu, activation):
    bias, a, b = torch.randn(20), torch.randn(7, 5), torch.randn(5, 20)
    result = torch._addmm_activation(bias.npu(), a.npu(), b.npu(), use_gelu=use_gelu)
    assert_same(result, activation(torch.addmm(bias, a, b)))


def test_mismatched_factors_are_refused():
    a = torch.ones(2, 2, device="npu")
    with pytest.raises(RuntimeError, match="same dtype"):
        a @ a.half()
    with pytest.raises(RuntimeError, match="same device"):
        a @ a.cpu()
    with pytest.raises(RuntimeError, match=r"should be the same|same device"):
        F.conv2d(a[None, None], a[None, None].cpu())


@pytest.mark.guest
def test_convolution_with_a_sliced_weight():
    assert_like_cpu(
        lambda x, w: F.conv2d(x[:, :, 1:], w[::2, 1:4, :, ::2], padding=1),
        torch.randn(2, 3, 6, 6),
        torch.randn(8, 5, 3, 5),
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("kernel", "stride", "groups"), [(3, 1, 1), (7, 2, 1), (1, 2, 1), (3, 1, 40)]
)
def test_layers_of_real_size_keep_their_layout(layout, kernel, stride, groups):
    def layer(x, w, b):
        return F.max_pool2d(F.conv2d(x, w, b, stride, kernel // 2, 1, groups), 3, 2, 1)

    x = torch.randn(5, 40, 30, 30, dtype=torch.float64).contiguous(memory_format=layout)
    w = torch.randn(80, 40 // groups, kernel, kernel, dtype=torch.float64)
    assert assert_like_cpu(layer, x, w, w[:, 0, 0, 0]).is_contiguous(memory_format=layout)


def test_permission_to_round_changes_no_result():
    assert torch.npu.aclnn.allow_hf32
    x, w = torch.rand(2, 4, 8, 8) + 1, torch.rand(4, 4, 3, 3) + 1
    torch.set_float32_matmul_precision("medium")
    try:
        product = x.npu() @ x.npu()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_same(product, x @ x, atol=0, rtol=1e-6)
    for convolve in (F.conv2d, F.conv_transpose2d):
        assert_like_cpu(convolve, x, w, atol=3e-5, rtol=1e-6)


def test_imitating_hf32_rounds_the_inputs_where_that_is_permitted():
    source = """
        import torch
        x, w = torch.rand(2, 4, 8, 8) + 1, torch.rand(6, 4, 3, 3) + 1
        exact, rounded = torch.conv2d(x, w), torch.conv2d(x.half().float(), w.half().float())
        assert not torch.allclose(exact, rounded, atol=0, rtol=1e-5)
        for allowed, expected in ((True, rounded), (False, exact)):
            torch.npu.aclnn.allow_hf32 = allowed
            actual = torch.conv2d(x.npu(), w.npu()).cpu()
            torch.testing.assert_close(actual, expected, atol=0, rtol=1e-6)
    """
    run_python(source, NPU_IMITATE_HF32="1")


@pytest.mark.parametrize("causal", [False, True])
def test_long_attention_with_grouped_heads(causal):
    assert_like_cpu(
        lambda q, k, v: F.scaled_dot_product_attention(
            q.transpose(1, 2), k, v, is_causal=causal, enable_gqa=True
        ),
        torch.randn(2, 600, 6, 16),
        torch.randn(2, 2, 700, 16),
        torch.randn(2, 2, 700, 8),
    )


@pytest.mark.guest
def test_attention_with_a_learned_bias():
    inputs = [torch.randn(2, 3, 5, 4) for _ in range(3)]
    result = assert_like_cpu(F.scaled_dot_product_attention, *inputs, torch.randn(3, 1, 5))
    assert "Overrideable" in result.grad_fn.name()


def test_attention_dropout_follows_the_seed_in_both_passes():
    query = torch.randn(1, 2, 200, 8, device="npu")
    identity = torch.eye(200, device="npu").repeat(1, 2, 1, 1).requires_grad_()

    def weights():
        return F.scaled_dot_product_attention(query, query, identity, dropout_p=0.3)

    torch.manual_seed(1)
    with no_synchronization():
        first, second = weights(), weights()
        (transposed,) = torch.autograd.grad(first, identity, identity.detach())
    torch.manual_seed(1)
    assert torch.equal(weights(), first)
    assert not torch.equal(second, first)
    assert torch.equal(transposed, first.mT)
    assert (first == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)


def test_recorded_problems_are_tuned_and_then_planned(tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_TUNING_DIR", str(tmp_path / "tilings"))
    a, problems = torch.randn(70, 70, device="npu"), tmp_path / "problems"

    def work():
        return a @ a @ a, F.conv1d(a[None], a[:, :, None])

    torch.npu.set_aoe(problems)
    try:
        before = work()
    finally:
        torch.npu.set_aoe(None)
    recorded = [json.loads(path.read_text())["operator"] for path in sorted(problems.iterdir())]
    assert recorded == ["conv", "matmul"]

    (problems / "damaged.json").write_text("{")
    tuned = run([ROOT / "build/bin/npu-bench", "tune", problems], check=False)
    assert tuned.returncode == 1
    assert "damaged.json" in tuned.stderr

    torch.npu.set_compile_mode(jit_compile=True)
    try:
        assert all(map(torch.equal, work(), before))
        assert torch.npu.plan_counts() == {"plans": 2, "tuned": 2}
    finally:
        torch.npu.set_compile_mode(jit_compile=False)
    with pytest.raises(RuntimeError, match=r"damaged\.json"):
        torch.npu.set_aoe(problems / "damaged.json")
