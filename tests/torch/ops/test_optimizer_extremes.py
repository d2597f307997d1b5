# SPDX-License-Identifier: MIT
"""Fused optimizers against plain ones, under every option, with extreme gradients and skips."""

import itertools

import optim_references as plain
import pytest
import torch
from support import assert_same

from torch_npu import optim


def grid(**choices):
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


BOTH = [False, True]
DECAYS = [0, 0.1]
BETAS = [(0.9, 0.999), (0.0, 0.5)]
ADAM = grid(weight_decay=DECAYS, amsgrad=BOTH, betas=BETAS, eps=[1e-4])
SGD = grid(weight_decay=DECAYS, momentum=[0, 0.9], dampening=[0, 0.5]) + grid(
    weight_decay=DECAYS, momentum=[0.9], nesterov=[True]
)
KERNELS = {
    "Adam": ADAM,
    "AdamW": ADAM,
    "SGD": SGD,
    "Adagrad": grid(
        weight_decay=DECAYS, lr_decay=[0, 0.1], initial_accumulator_value=[0, 1], eps=[1e-4]
    ),
}
RMSPROP = grid(weight_decay=DECAYS, momentum=[0, 0.5], centered=BOTH)
FLAT = {
    "Adam": ADAM,
    "AdamW": ADAM,
    "SGD": SGD,
    "Adadelta": grid(weight_decay=DECAYS),
    "RMSprop": RMSPROP,
    "RMSpropTF": RMSPROP
    + grid(weight_decay=[0.1], momentum=[0.5], decoupled_decay=BOTH, lr_in_momentum=BOTH),
    "BertAdam": grid(max_grad_norm=[-1, 1], t_total=[-1, 10]),
    "Lamb": grid(weight_decay=DECAYS, adam=BOTH, use_global_grad_norm=BOTH),
    "AdamP": grid(weight_decay=DECAYS, nesterov=BOTH),
}
TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def extreme_gradients(dtype, values):
    """Four steps, with an element for each pair of values that can come first."""
    first, second = torch.meshgrid([torch.tensor(values, dtype=torch.float64)] * 2, indexing="ij")
    return [g.to(dtype).contiguous() for g in (first, second, torch.ones_like(first), -first)]


def extremes(dtype):
    limits = torch.finfo(dtype)
    # The square of the third overflows, but not a thousandth of that square.
    large = [limits.max / 8, -(limits.max**0.75), 3 * limits.max**0.5, 1e4]
    return [*large, 1, -0.25, 0, -0.0, limits.tiny, torch.inf, torch.nan]


def steps(make, gradients, device, dtype, scaler=None):
    p = torch.ones_like(gradients[0], dtype=dtype, device=device, requires_grad=True)
    optimizer = make([p])
    for gradient in gradients:
        p.grad = gradient.to(p, copy=True)
        if scaler:
            p.grad = scaler.scale(p.grad).to(dtype)
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()
        yield p, optimizer


def assert_close(ours, theirs, options):
    tolerance = max(4 * torch.finfo(ours.dtype).eps, 1e-5 if ours.dtype != torch.float64 else 1e-12)
    assert_same(
        ours.detach(),
        theirs.detach().to(ours.dtype),
        rtol=tolerance,
        atol=tolerance,
        equal_nan=True,
        msg=lambda text: f"{options}: {text}",
    )


def compare_kernel(name, options, gradients, scalers=(None, None)):
    """The plain optimizer computes in float32 at least, and stores in the parameter's type."""
    dtype, kind = gradients[0].dtype, getattr(torch.optim, name)
    wide = torch.promote_types(dtype, torch.float32)
    fused = steps(lambda p: kind(p, fused=True, **options), gradients, "npu", dtype, scalers[0])
    single = steps(lambda p: kind(p, foreach=False, **options), gradients, "cpu", wide, scalers[1])
    for (p, ours), (q, theirs) in zip(fused, single, strict=True):
        assert_close(p, q, options)
        q.data.copy_(p)
        for key, value in theirs.state[q].items():
            assert_close(ours.state[p][key], value, options | {"state": key})
            value.copy_(ours.state[p][key])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", KERNELS)
def test_fused_kernels_with_extreme_gradients(name, dtype):
    gradients = extreme_gradients(dtype, extremes(dtype))
    for options, maximize in itertools.product(KERNELS[name], BOTH):
        lr = torch.tensor(0.125, dtype=torch.float64) if maximize else 0.125
        compare_kernel(name, options | {"lr": lr, "maximize": maximize}, gradients)


def with_skips(dtype, skipped):
    gradients = extreme_gradients(dtype, [1, -0.25, 0, -0.0, 100])
    for step in skipped:
        gradients[step] = gradients[step].index_fill(0, torch.tensor([3]), torch.inf)
    return gradients


def scalers():
    return [torch.amp.GradScaler(device, init_scale=4.0) for device in ("npu", "cpu")]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("skipped", [[0], [0, 1], [2]], ids=str)
@pytest.mark.parametrize("name", KERNELS)
def test_fused_kernels_with_skipped_steps(name, skipped, dtype):
    gradients = with_skips(dtype, skipped)
    for options, maximize in itertools.product(KERNELS[name], BOTH):
        compare_kernel(name, options | {"lr": 0.125, "maximize": maximize}, gradients, scalers())


def compare_flat(name, gradients, dtype, make_scalers=lambda: (None, None)):
    fused = getattr(optim, f"NpuFused{name}")
    reference = getattr(torch.optim, name, None) or getattr(plain, name)
    for options in FLAT[name]:
        first, second = make_scalers()
        ours = steps(lambda p, o=options: fused(p, lr=0.125, **o), gradients, "npu", dtype, first)
        theirs = steps(
            lambda p, o=options: reference(p, lr=0.125, **o),
            gradients,
            "cpu",
            torch.float32,
            second,
        )
        for (p, _), (q, _) in zip(ours, theirs, strict=True):
            assert_close(p, q, options)
            q.data.copy_(p)


@pytest.mark.parametrize("dtype", TYPES[:3])
@pytest.mark.parametrize("name", FLAT)
def test_flat_optimizers_with_extreme_gradients(name, dtype):
    # One gradient that is not finite spoils a whole norm, and would hide the other elements.
    for values in (extremes(dtype), extremes(dtype)[:-2], extremes(dtype)[3:-2]):
        compare_flat(name, extreme_gradients(dtype, values), dtype)


@pytest.mark.parametrize("skipped", [[0], [2]], ids=str)
@pytest.mark.parametrize("name", FLAT)
def test_flat_optimizers_with_skipped_steps(name, skipped):
    compare_flat(name, with_skips(torch.float32, skipped), torch.float32, scalers)
