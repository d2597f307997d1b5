# SPDX-License-Identifier: MIT
"""nms and roi_align, on cases with known results. tests/ecosystem compares with torchvision."""

import warnings

import pytest
import torch
from support import assert_same, no_synchronization

from torch_npu._vision import regions, suppression


def test_a_chain_of_boxes_takes_few_waits():
    """Each box overlaps only the next, so each one's fate depends on all before it."""
    left = torch.arange(600.0, device="npu")
    boxes = torch.stack([left, left * 0, left + 2, left * 0 + 1], 1)
    torch.npu.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as waits:
            warnings.simplefilter("always")
            kept = suppression.nms(boxes, -left, 0.3)
    finally:
        torch.npu.set_sync_debug_mode("default")
    assert_same(kept, torch.arange(0, 600, 2))
    assert 0 < len(waits) < 20
    assert len(suppression.nms(boxes, -left, 0.34)) == 600


@pytest.mark.parametrize("ratio", [2, -1])
def test_roi_align_of_a_slope_gives_each_bins_middle(ratio):
    image = (torch.arange(20.0) + 100 * torch.arange(16.0)[:, None]).expand(1, 2, 16, 20).npu()
    rois = torch.tensor([[0, 3, 5, 27, 17], [0, 90, 90, 99, 99.0]]).npu()
    expected = torch.zeros(2, 2, 2, 3)
    expected[0] = torch.tensor([3, 7, 11.0]) + 100 * torch.tensor([[3.5], [6.5]])
    with no_synchronization() if ratio > 0 else torch.no_grad():
        actual = regions.align(image, rois, 0.5, 2, 3, ratio, True)
    assert_same(actual, expected)
