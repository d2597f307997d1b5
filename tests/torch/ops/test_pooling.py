# SPDX-License-Identifier: MIT
"""The engine finds the maxima of many neighbouring windows at once."""

import pytest
import torch
from torch.nn import functional


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("shape", [(2, 3, 5, 600), (1, 300, 9, 8)], ids=str)
def test_max_pool_picks_the_cpus_element_among_ties_and_nans(shape, layout):
    values = torch.tensor([-torch.inf] * 20 + [-0.0, 0.0, 1.0, 1e-42, torch.inf, torch.nan])
    x = values[torch.randint(len(values), shape)]
    for kernel, stride, padding, dilation in [(3, 2, 1, 1), (2, 1, 0, 2), (3, 3, 1, 1)]:
        (ours, our_places), (theirs, their_places) = (
            functional.max_pool2d_with_indices(each, kernel, stride, padding, dilation, True)
            for each in (x.npu().contiguous(memory_format=layout), x)
        )
        assert torch.equal(our_places.cpu(), their_places)
        assert torch.equal(ours.cpu().view(torch.int32), theirs.view(torch.int32))
