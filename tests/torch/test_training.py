# SPDX-License-Identifier: MIT
"""Small models learn as they do on the CPU, and mixed precision works."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import no_synchronization
from torch import nn


def cnn():
    labels = torch.arange(16) % 4
    images = torch.randn(4, 3, 8, 8)[labels] + torch.randn(16, 3, 8, 8)
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [
        nn.Conv2d(8, 8, 3),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 4),
    ]
    return nn.Sequential(*layers), images, labels


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(12, 16)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
        self.head = nn.Linear(16, 12)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.size(1), tokens.device)
        return self.head(self.block(self.embed(tokens), mask, is_causal=True)).transpose(1, 2)


def transformer():
    tokens = torch.randint(12, (4, 8))
    return Transformer(), tokens, (tokens + 1) % 12


def train(model, inputs, labels, device, steps, dtype=None):
    model, inputs, labels = copy.deepcopy(model).to(device), inputs.to(device), labels.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    scaler = torch.amp.GradScaler(device, init_scale=256, enabled=dtype == torch.float16)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.autocast(device, dtype, enabled=dtype is not None):
            logits = model(inputs)
            loss = F.cross_entropy(logits, labels)
        assert logits.dtype == (dtype or torch.float32)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()


@pytest.mark.parametrize("problem", [cnn, transformer])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [
        pytest.param(None, 1e-3, marks=pytest.mark.guest),
        (torch.float16, 0.02),
        pytest.param(torch.bfloat16, 0.06, marks=pytest.mark.guest),
    ],
)
def test_the_loss_follows_the_cpus(problem, dtype, tolerance):
    data = problem()
    expected, actual = train(*data, "cpu", 15), train(*data, "npu", 15, dtype)
    assert expected[-1] < expected[0] / 2
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("problem", [cnn, transformer])
def test_a_training_step_never_waits(problem):
    model, inputs, labels = (each.npu() for each in problem())
    optimizer = torch.optim.AdamW(model.parameters())
    before = next(model.parameters()).clone()
    with no_synchronization():
        F.cross_entropy(model(inputs), labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    assert not torch.equal(next(model.parameters()), before)


def test_autocast_picks_types_as_on_cuda():
    x = torch.ones(2, 2, device="npu")
    with torch.npu.amp.autocast():
        half = x @ x
        assert half.dtype == torch.float16
        assert half.softmax(0).dtype == half.sum().dtype == half.exp().dtype == torch.float32
        assert torch.addcmul(half, x, half).dtype == torch.float32
        assert (x.cpu() @ x.cpu()).dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(x, x)
    assert (x @ x).dtype == torch.float32


@pytest.mark.parametrize("dtype", torch.npu.get_amp_supported_dtype())
def test_a_custom_functions_backward_runs_under_its_forwards_autocast(dtype):
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @torch.npu.amp.custom_fwd
        def forward(context, x):
            return x @ x

        @staticmethod
        @torch.npu.amp.custom_bwd
        def backward(context, grad):
            seen.append((grad.float() @ grad.float()).dtype)
            return grad

    with torch.autocast("npu", dtype):
        result = Square.apply(torch.ones(2, 2, device="npu", requires_grad=True))
    result.sum().backward()
    assert seen == [dtype]


def test_the_scaler_skips_a_step_that_overflowed():
    weight = nn.Parameter(torch.ones(2, device="npu"))
    optimizer = torch.optim.SGD([weight], lr=1)
    scaler = torch.npu.amp.GradScaler(init_scale=2.0**16)
    for expected in (1, 0):
        optimizer.zero_grad()
        scaler.scale(weight.half().sum().float()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.tolist() == [expected] * 2 and scaler.get_scale() == 2**15
