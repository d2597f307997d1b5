# SPDX-License-Identifier: MIT
"""The sweep's comparison notices each kind of wrong result."""

import pytest
import torch
from sweep import compare

X = torch.linspace(1, 2, 50)

FAULTS = {
    "value": lambda y: y * 1.001,
    "one element": lambda y: y.index_fill(0, torch.tensor([7], device=y.device), 0),
    "nan": lambda y: y * torch.nan,
    "type": lambda y: y.double(),
    "shape": lambda y: y[None],
}


def faulty(operator, fault):
    return lambda place: fault(operator(place(X))) if place.device == "npu" else operator(place(X))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_noticed(name):
    compare.check(faulty(torch.exp, torch.clone), torch.float32, gaps=True)
    with pytest.raises(compare.Mismatch):
        compare.check(faulty(torch.exp, FAULTS[name]), torch.float32, gaps=True)


def test_a_wrong_distribution_is_noticed():
    compare.check(faulty(torch.randn_like, torch.clone), torch.float32, gaps=False)
    with pytest.raises(compare.Mismatch, match="distributions"):
        compare.check(faulty(torch.randn_like, lambda y: y * 1.5), torch.float32, gaps=False)
