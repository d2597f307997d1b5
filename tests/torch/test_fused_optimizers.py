# SPDX-License-Identifier: MIT
"""Ascend's Adam steps and sign bits."""

import numpy
import pytest
import torch
from support import assert_same, no_synchronization

import torch_npu

LR, BETAS, EPSILON, DECAY = 0.05, (0.8, 0.95), 1e-3, 0.1


def new_state(var):
    return var.npu(), *torch.zeros(2, *var.shape, dtype=var.dtype, device="npu")


def adam_w(step, grad, state, peak=None, amsgrad=False, maximize=False):
    powers = [beta ** (step - 1) for beta in BETAS]
    return torch_npu.npu_apply_adam_w(
        *powers, LR, DECAY, *BETAS, EPSILON, grad, peak, amsgrad, maximize, out=state
    )


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_adam_w_follows_pytorchs(dtype, maximize):
    expected = torch.randn(5, 3).to(dtype).float().T
    state = new_state(expected.to(dtype))
    optimizer = torch.optim.AdamW([expected], LR, BETAS, EPSILON, DECAY, maximize=maximize)
    for step in range(1, 5):
        grad = torch.randn(3, 5).to(dtype)
        expected.grad, grad = grad.float(), grad.npu()
        optimizer.step()
        with no_synchronization():
            results = adam_w(step, grad, state, maximize=maximize)
    assert all(result is given for result, given in zip(results, state, strict=True))
    moments = optimizer.state[expected]
    tolerance = dict.fromkeys(["atol", "rtol"], 2 * torch.finfo(dtype).eps)
    for ours, theirs in zip(
        state, [expected, moments["exp_avg"], moments["exp_avg_sq"]], strict=True
    ):
        assert_same(ours.float(), theirs, **tolerance)


def test_amsgrad_divides_by_the_larger_variance():
    var, grad, peak = torch.randn(8), torch.randn(8), torch.rand(8) / 20
    result = adam_w(1, grad.npu(), new_state(var), peak.npu(), amsgrad=True)[0]
    variance = torch.maximum(grad**2, peak / (1 - BETAS[1]))
    assert_same(result, var * (1 - LR * DECAY) - LR * grad / (variance.sqrt() + EPSILON))


@pytest.mark.parametrize("nesterov", [False, True])
def test_adam_adds_epsilon_before_the_correction(nesterov):
    var, m, v, (beta1, beta2) = torch.randn(8), 0, 0, BETAS
    state = new_state(var)
    state[0].requires_grad_()
    for step in range(1, 4):
        grad, powers = torch.randn(8), (beta1**step, beta2**step)
        m, v = beta1 * m + (1 - beta1) * grad, beta2 * v + (1 - beta2) * grad**2
        ahead = beta1 * m + (1 - beta1) * grad if nesterov else m
        var = var - LR * (1 - powers[1]) ** 0.5 / (1 - powers[0]) * ahead / (v.sqrt() + EPSILON)
        arguments = *powers, LR, *BETAS, EPSILON, grad.npu(), False, nesterov
        torch_npu.npu_apply_adam(*arguments, out=state)
    torch.testing.assert_close(state, (var, m, v), check_device=False)


def test_a_refused_step_changes_nothing():
    state, grad = new_state(torch.zeros(4)), torch.ones(4, device="npu")
    for message, call in {
        r"pass out=\(var, m, v\)": lambda: adam_w(1, grad, None),
        "var must have the shape": lambda: adam_w(1, grad[:1], state),
        "var is on cpu": lambda: adam_w(1, grad, (torch.zeros(4), *state[1:])),
        "max_grad_norm must be given": lambda: adam_w(1, grad, state, amsgrad=True),
        "must be below 1": lambda: adam_w(0, grad, state),
    }.items():
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            call()
    assert not torch.stack(state).any()


@pytest.mark.parametrize(("count", "rows"), [(0, 1), (1, 1), (14, 2), (96, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_sign_bits(count, rows, dtype):
    x = torch.randn(count).round().to(dtype)
    packed = numpy.packbits((x >= 0).numpy(), bitorder="little")
    result = torch_npu.npu_sign_bits_pack(x.npu(), rows)
    assert_same(result, torch.from_numpy(packed).view(rows, len(packed) // rows))
    signs = torch.from_numpy(numpy.unpackbits(packed, bitorder="little")).to(dtype) * 2 - 1
    unpacked = torch_npu.npu_sign_bits_unpack(result.flatten(), rows, dtype)
    assert_same(unpacked, signs.view(rows, len(signs) // rows))
    with pytest.raises(ValueError, match="size must divide"):
        torch_npu.npu_sign_bits_pack(x.npu(), 0)
