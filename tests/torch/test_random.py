# SPDX-License-Identifier: MIT
"""Generators and their state."""

import pickle

import pytest
import torch
import torch.utils.checkpoint

import torch_npu


def draw(device="npu", generator=None):
    return torch.rand(8, device=device, generator=generator).tolist()


@pytest.mark.guest
def test_a_seed_repeats_its_numbers_on_every_device():
    torch.manual_seed(3)
    first, second = draw(), draw()
    assert first != second and draw("npu:1") == first
    torch.npu.manual_seed(3)
    assert draw() == first and draw("npu:1") == second
    assert torch.npu.initial_seed() == 3
    torch.npu.manual_seed_all(3)
    assert draw("npu:1") == first


def test_fresh_seeds():
    torch.npu.seed()
    assert torch.npu.initial_seed() != torch.npu.default_generators[1].initial_seed() == 0
    torch.npu.seed_all()
    assert torch.npu.initial_seed() == torch.npu.default_generators[1].initial_seed() != 0


def test_state_resumes_the_sequence():
    draw()
    one, every = torch.npu.get_rng_state(), torch.npu.get_rng_state_all()
    expected = draw(), draw("npu:1")
    torch.npu.set_rng_state(one)
    assert draw() == expected[0]
    torch.npu.set_rng_state_all(every)
    with torch.random.fork_rng(device_type="npu", devices=[0, 1]):
        draw()
    assert (draw(), draw("npu:1")) == expected


def test_a_bad_state_changes_nothing():
    before = torch.npu.get_rng_state()
    for state in (torch.zeros(5, dtype=torch.uint8), torch.ones(16, dtype=torch.uint8)):
        with pytest.raises(RuntimeError, match=r"wrong size|multiple of 4"):
            torch.npu.set_rng_state(state)
    assert torch.equal(torch.npu.get_rng_state(), before)


def test_a_generator_of_ones_own():
    generator = torch.Generator("npu").manual_seed(2**63 + 5)
    untouched = torch.npu.get_rng_state()
    first = draw(generator=generator)
    twins = [generator.clone_state(), pickle.loads(pickle.dumps(generator))]
    second = draw(generator=generator)
    assert first != second and all(draw(generator=twin) == second for twin in twins)
    assert draw(generator=generator.set_offset(0)) == first
    assert torch.equal(torch.npu.get_rng_state(), untouched)
    with pytest.raises(RuntimeError, match="Expected a 'npu' device type for generator"):
        draw(generator=torch.Generator())


def test_checkpointing_replays_dropout():
    gradients = []
    for call in (lambda f, x, **_: f(x), torch.utils.checkpoint.checkpoint):
        torch.manual_seed(1)
        x = torch.ones(100, device="npu", requires_grad=True)
        call(lambda t: torch.dropout(t, 0.5, True) ** 2, x, use_reentrant=False).sum().backward()
        gradients.append(x.grad.tolist())
    assert gradients[0] == gradients[1] and set(gradients[0]) == {0, 8}


def test_dropout_mask():
    mask = torch_npu.npu_dropout_gen_mask([100, 129], 0.25)
    assert (mask.dtype, mask.shape) == (torch.uint8, (16 * 101,))
    bits = (mask.cpu()[:, None] >> torch.arange(8)) & 1
    assert bits.float().mean().item() == pytest.approx(0.75, abs=0.02)
    assert torch_npu.npu_dropout_gen_mask([1], 0.0).tolist() == [255] * 16
    assert torch_npu.npu_dropout_gen_mask([1], 1.0).tolist() == [0] * 16
    with pytest.raises(ValueError, match="between 0 and 1"):
        torch_npu.npu_dropout_gen_mask([1], 1.5)
