# SPDX-License-Identifier: MIT
"""Ascend's names for the order of a tensor's dimensions.

B is the batch, S the position, N the head and D the feature. H is N and D in one, and T the
positions of all sequences, one after another.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

# The dimensions of [batch, head, position, feature], from the outermost in memory.
ORDERS = {
    "BNSD": (0, 1, 2, 3),
    "BSND": (0, 2, 1, 3),
    "BSH": (0, 2, 1, 3),
    "SBH": (2, 0, 1, 3),
    "TND": (0, 2, 1, 3),
    "NTD": (0, 1, 2, 3),
    "NBSD": (1, 0, 2, 3),
}


def split(name: str, tensor: Tensor, layout: str, heads: int | None) -> Tensor:
    """A view as [batch, head, position, feature]. heads may be None if the layout shows them."""
    problem = f"{name} is {list(tensor.shape)}, which is not {layout}"
    if tensor.dim() != len(layout):
        raise ValueError(problem)
    if "H" in layout:
        if not heads or heads < 0 or tensor.size(2) % heads:
            raise ValueError(f"{problem} with {heads} heads")
        tensor = tensor.unflatten(2, (heads, tensor.size(2) // heads))
    elif "T" in layout:
        tensor = tensor[None]
    tensor = tensor.movedim((0, 1, 2, 3), ORDERS[layout])
    if heads is not None and tensor.size(1) != heads:
        raise ValueError(f"{problem} with {heads} heads")
    return tensor


def join(tensor: Tensor, layout: str) -> Tensor:
    """Undoes split()."""
    tensor = tensor.permute(ORDERS[layout])
    return tensor.flatten(2) if "H" in layout else tensor.squeeze(0) if "T" in layout else tensor


def unpack(name: str, ends: Sequence[int], total: int) -> list[tuple[int, int]]:
    """The start and the length of each sequence in T. Zeros after the last one are empty ones."""
    ends = list(ends)
    used = len(ends)
    while used > 1 and ends[used - 1] == 0:
        used -= 1
    ends[used:] = ends[used - 1 : used] * (len(ends) - used)
    parts = [(start, end - start) for start, end in itertools.pairwise([0, *ends])]
    if not parts or any(length < 0 for _, length in parts) or ends[-1] > total:
        raise ValueError(f"{name} must be running totals of at most {total}, but is {ends}")
    return parts


def gather_pages(
    pools: Sequence[Tensor], table: Tensor, lengths: Sequence[int]
) -> tuple[list[Tensor], list[tuple[int, int]]]:
    """Copies sequences out of pools of [page, head, position, feature], as a batch of one.

    Returns the copies, and the start and the length of each sequence. Row i of the table lists
    sequence i's pages. The entries that its length does not need may hold anything.
    """
    size = pools[0].size(2)
    if table.dim() != 2 or table.is_floating_point() or table.size(0) < len(lengths):
        raise ValueError(f"block_table must have a row of integers for {len(lengths)} sequences")
    if any(length < 0 or length > table.size(1) * size for length in lengths):
        raise ValueError(f"{table.size(1)} pages of {size} cannot hold the lengths {lengths}")
    counts = [(length + size - 1) // size for length in lengths]
    pages = torch.cat([table[i, :count] for i, count in enumerate(counts)])
    starts = itertools.accumulate((count * size for count in counts), initial=0)
    copies = [pool.transpose(0, 1).index_select(1, pages).flatten(1, 2)[None] for pool in pools]
    return copies, list(zip(starts, lengths, strict=False))


def as_scores(name: str, tensor: Tensor, shape: Sequence[int], *, exact: bool) -> Tensor:
    """Four dimensions that broadcast to shape. Unless exact, the last two may be longer."""
    view = tensor[(None,) * (4 - tensor.dim())]
    if view.dim() != 4 or not all(
        size == wanted or size == 1 or (dim >= 2 and not exact and size > wanted)
        for dim, (size, wanted) in enumerate(zip(view.shape, shape, strict=True))
    ):
        raise ValueError(f"{name} is {list(tensor.shape)}, but the scores are {list(shape)}")
    return view
