# SPDX-License-Identifier: MIT
"""Non-maximum suppression."""

import torch
from torch import Tensor

from torch_npu._fused.formulas import formula

# So many boxes are compared with as many at once.
_BLOCK = 512


def _overlap(a: Tensor, b: Tensor, threshold: float) -> Tensor:
    """For each box of a and each of b, whether their intersection over union is too large."""
    edges = a.T[:, :, None].expand(4, len(a), len(b))
    return formula("box_iou", *edges, *b.T.contiguous()).double() > threshold


def _settled(candidates: Tensor, suppresses: Tensor) -> Tensor:
    """A box stays unless a better one that stays overlaps it.

    Each round settles more, and a chain of boxes may need one for each. So the host looks after
    twice as many rounds each time.
    """
    stays, rounds = candidates, 2
    while True:
        for _ in range(rounds):
            stays, before = candidates & ~(suppresses & stays[:, None]).any(0), stays
        if stays.equal(before):
            return stays
        rounds *= 2


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    if boxes.dim() != 2 or boxes.shape[1] != 4 or scores.shape != boxes.shape[:1]:
        raise RuntimeError(
            f"nms needs boxes of [N, 4] and scores of [N], but got {list(boxes.shape)} and "
            f"{list(scores.shape)}"
        )
    kept: list[Tensor] = []
    for block in scores.argsort(descending=True, stable=True).split(_BLOCK):
        own = boxes[block]
        candidates = torch.ones_like(block, dtype=torch.bool)
        for better in kept:
            candidates &= ~_overlap(boxes[better], own, threshold).any(0)
        kept.append(block[_settled(candidates, _overlap(own, own, threshold).triu_(1))])
    return torch.cat(kept)
