# SPDX-License-Identifier: MIT
"""npu_fusion_attention, against attention written out."""

import pytest
import torch
from support import assert_same

from torch_npu import npu_fusion_attention

LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
    "TND": lambda x: x.transpose(1, 2).flatten(0, 1),
}
HIDDEN = {
    0: torch.eye(3, 5).bool(),
    1: torch.eye(3, 5).flip(1).bool(),
    2: torch.ones(3, 5).triu(1).bool(),
    3: torch.ones(3, 5).triu(3).bool(),
}


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("mode", HIDDEN)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_masks(layout, mode, masked):
    q, k, v = torch.randn(2, 4, 3, 8), torch.randn(2, 4, 5, 8), torch.randn(2, 4, 5, 8)
    expected = (0.5 * q @ k.mT).masked_fill(HIDDEN[mode] & masked, -torch.inf).softmax(-1) @ v
    actual = npu_fusion_attention(
        *(LAYOUTS[layout](each).npu() for each in (q, k, v)),
        4,
        layout,
        atten_mask=HIDDEN[mode].npu() if masked else None,
        scale=0.5,
        sparse_mode=mode,
        actual_seq_qlen=[3, 6],
        actual_seq_kvlen=[5, 10],
    )[0]
    assert_same(actual, LAYOUTS[layout](expected))


def test_transformers_can_load_its_models_beside_this_package():
    from transformers.integrations import npu_flash_attention

    assert npu_flash_attention.npu_fusion_attention is npu_fusion_attention
