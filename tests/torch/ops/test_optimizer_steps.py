# SPDX-License-Identifier: MIT
"""torch.optim's three implementations, and GradScaler's operators."""

import pytest
import torch
from support import assert_same, no_synchronization

FUSED = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
    ("AdamW", {"weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1}),
]
OTHERS = [
    (name, {}) for name in ("Adadelta", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
]


def train(device, name, options, scaled=False):
    """Six steps. When scaled, the third one's gradient overflows."""
    torch.manual_seed(0)
    params = [torch.randn(shape).to(device).requires_grad_() for shape in [(5, 7), (33,), (1,)]]
    optimizer = getattr(torch.optim, name)(params, lr=0.05, **options)
    scaler = torch.amp.GradScaler(device, init_scale=4.0, growth_interval=2, enabled=scaled)
    for step in range(6):
        optimizer.zero_grad()
        loss = sum((p * (step + 1)).sin().sum() for p in params)
        scaler.scale(loss * (torch.inf if scaled and step == 2 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    return [p.detach() for p in params], scaler.get_scale()


def check(name, options, implementation, scaled=False):
    actual, scale = train("npu", name, options | implementation, scaled)
    expected, expected_scale = train("cpu", name, options, scaled)
    assert scale == expected_scale
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name, options", FUSED + OTHERS)
def test_steps_match_the_cpu(name, options, foreach):
    check(name, options, {"foreach": foreach})


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("name, options", FUSED)
def test_fused_steps_match_the_cpu(name, options, scaled):
    check(name, options, {"fused": True}, scaled)


def test_grad_scaler_skips_an_overflowed_step():
    check("Adam", {}, {}, scaled=True)


@pytest.mark.parametrize("bad", [None, torch.inf, torch.nan])
def test_unscale_finds_what_is_not_finite(bad):
    grads = [torch.full(shape, 8.0, device="npu") for shape in [(3, 5), (0,), (), (70_000,)]]
    if bad is not None:
        grads[3][65_000] = bad
    found, inverse = torch.zeros(1, device="npu"), torch.full((1,), 0.25, device="npu")
    with no_synchronization():
        torch._amp_foreach_non_finite_check_and_unscale_(grads, found, inverse)
    assert found.item() == (bad is not None)
    assert_same(grads[0], torch.full((3, 5), 2.0))
    assert grads[2].item() == 2


def test_the_scale_does_not_grow_to_infinity():
    scale, tracker = torch.tensor([2.0**127]).npu(), torch.zeros(1, dtype=torch.int32).npu()
    torch._amp_update_scale_(scale, tracker, torch.zeros(1).npu(), 2.0, 0.5, 1)
    assert (scale.item(), tracker.item()) == (2.0**127, 0)
