# SPDX-License-Identifier: MIT
"""Non-maximum suppression."""

import torch
from torch import Tensor

# So many boxes are compared with as many at once.
_BLOCK = 512


def _overlap(a: Tensor, b: Tensor, threshold: float) -> Tensor:
    """For each box of a and each of b, whether their intersection over union is too large."""
    a, b = a.T[:, :, None], b.T[:, None, :]
    sides = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp_min_(0)
    shared = sides[0] * sides[1]
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return (shared / union).double() > threshold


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

        # A box stays unless a better one that stays overlaps it. Each round settles more.
        suppresses = _overlap(own, own, threshold).triu_(1)
        stays, before = candidates, None
        while before is None or not stays.equal(before):
            stays, before = candidates & ~(suppresses & stays[:, None]).any(0), stays
        kept.append(block[stays])
    return torch.cat(kept)
