# SPDX-License-Identifier: MIT
"""Random operators, against their distribution functions."""

import math

import pytest
import torch
from support import assert_same

N = 40_000
# Kolmogorov's bound for N samples, at a significance of one in a million.
BOUND = math.sqrt(-math.log(0.5e-6) / (2 * N))


def empty(dtype=torch.float32):
    return torch.empty(N, dtype=dtype, device="npu")


def gamma(shape):
    return torch._standard_gamma(empty().fill_(shape)), lambda x: x.new_tensor(shape).igamma(x)


def poisson(rate):
    return torch.poisson(empty().fill_(rate)), lambda k: (k + 1).igammac(k.new_tensor(rate))


def dirichlet():
    concentration = torch.tensor([2.0, 1.0], device="npu").expand(N, 2)
    return torch._sample_dirichlet(concentration)[:, 0], torch.square


def multinomial(replacement):
    weights = torch.tensor([1.0, 0.0, 4.0, 3.0], device="npu").expand(N, 4)
    return weights.multinomial(1, replacement)[:, 0], lambda k: k.new_tensor([1, 5, 8]) / 8


CASES = {
    "uniform": lambda: (empty().uniform_(-1, 3), lambda x: (x + 1) / 4),
    "normal": lambda: (empty().normal_(1, 2), lambda x: torch.special.ndtr((x - 1) / 2)),
    "normal_f64": lambda: (empty(torch.float64).normal_(), torch.special.ndtr),
    "log_normal": lambda: (empty().log_normal_(0, 1), lambda x: torch.special.ndtr(x.log())),
    "exponential": lambda: (empty().exponential_(2), lambda x: 1 - (-2 * x).exp()),
    "cauchy": lambda: (empty().cauchy_(1, 2), lambda x: ((x - 1) / 2).atan() / math.pi + 0.5),
    "geometric": lambda: (empty(torch.int64).geometric_(0.3), lambda k: 1 - 0.7**k),
    "integers": lambda: (empty(torch.int64).random_(-3, 7), lambda k: (k + 4) / 10),
    "bernoulli": lambda: (empty().bernoulli_(0.2), lambda k: 0.8 + 0.2 * k),
    "bernoulli_tensor": lambda: (empty().fill_(0.2).bernoulli(), lambda k: 0.8 + 0.2 * k),
    "gamma_small": lambda: gamma(0.3),
    "gamma_large": lambda: gamma(7.5),
    "poisson_small": lambda: poisson(3.5),
    "poisson_large": lambda: poisson(42.0),
    "dirichlet": dirichlet,
    "multinomial": lambda: multinomial(False),
    "multinomial_replacement": lambda: multinomial(True),
}


@pytest.mark.parametrize("name", CASES)
def test_samples_follow_the_distribution(name):
    samples, cdf = CASES[name]()
    values, counts = samples.cpu().double().unique(return_counts=True)
    assert len(values) > 1
    assert (counts.cumsum(0) / N - cdf(values)).abs().max() < BOUND


@pytest.mark.parametrize("name", CASES)
def test_the_seed_decides_the_samples(name):
    torch.manual_seed(3)
    first, second = CASES[name]()[0], CASES[name]()[0]
    torch.manual_seed(3)
    assert torch.equal(CASES[name]()[0], first)
    assert not torch.equal(first, second)


def test_randperm_is_a_shuffle():
    order = torch.randperm(1000, device="npu")
    assert_same(order.sort().values, torch.arange(1000))
    assert (order.cpu() == torch.arange(1000)).sum() < 12


def test_dropout_gradient_uses_the_forward_mask():
    x = torch.ones(N, device="npu", requires_grad=True)
    y = torch.nn.functional.dropout(x, 0.25)
    y.sum().backward()
    assert torch.equal(x.grad, y)
    assert_same(y.unique(), torch.tensor([0, 4 / 3]))
    assert abs((y == 0).float().mean().item() - 0.25) < BOUND


def test_filling_a_view_leaves_its_gaps():
    x = torch.zeros(8, 8, device="npu")
    x[:, ::2].uniform_(1, 2)
    assert x[:, ::2].min() >= 1 and not x[:, 1::2].any()
