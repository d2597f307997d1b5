# SPDX-License-Identifier: MIT
"""What op_db leaves out of segment_reduce: no initial value, ties, and bad segments."""

import pytest
import torch
from support import assert_same


def with_gradient(data, reduction, **segments):
    data = data.clone().requires_grad_()
    moved = {name: torch.tensor(value, device=data.device) for name, value in segments.items()}
    result = torch.segment_reduce(data, reduction, unsafe=True, **moved)
    return result, *torch.autograd.grad(result, data, torch.ones_like(result))


@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "min", "prod"])
@pytest.mark.parametrize("segments", [{"lengths": [3, 0, 4, 1]}, {"offsets": [1, 4, 4, 8]}])
def test_empty_segments_ties_and_elements_outside_match_the_cpu(reduction, segments):
    data = torch.randint(-1, 3, (9, 20)).float()
    expected = with_gradient(data, reduction, **segments)
    for ours, theirs in zip(
        with_gradient(data.npu(), reduction, **segments), expected, strict=True
    ):
        assert_same(ours, theirs, equal_nan=True)


@pytest.mark.parametrize("offsets", [[0, 3, 2], [0, 2, 5], [-1, 2, 4]])
def test_offsets_that_fall_or_leave_the_data_fault_the_device(offsets):
    with pytest.raises(RuntimeError, match="segment_reduce"):
        torch.segment_reduce(torch.ones(4).npu(), "sum", offsets=torch.tensor(offsets).npu()).cpu()
    torch.npu.reset_device()
