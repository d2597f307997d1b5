# SPDX-License-Identifier: MIT
"""Pooling over regions of interest.

Each region is cut into bins, and each bin reads some pixels, which are called its taps. All bins
take their first tap at once, then their second, and so on. The host waits to learn how many taps
the largest bin has, unless a sampling ratio says so.
"""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torch_npu._fused.formulas import formula

# For each region and each bin along one axis: a pixel, or -1 for none, and its weight.
Tap = tuple[Tensor, Tensor]


class _Image:
    """A batch as a table with a row for each pixel, and a last row for taps that read nothing.

    If it is position-sensitive, each bin has channels of its own, and so rows of its own.
    """

    def __init__(
        self, shape: Sequence[int], rois: Tensor, bins: Sequence[int], sensitive: bool = False
    ) -> None:
        if len(shape) != 4 or rois.dim() != 2 or rois.shape[1] != 5 or min(bins) < 1:
            raise RuntimeError(
                "expected an input of [N, C, H, W], rois of [K, 5] and an output size above 0, but "
                f"got {list(shape)}, {list(rois.shape)} and {list(bins)}"
            )
        self.batch, channels, self.height, self.width = self.shape = shape
        self.parts = bins[0] * bins[1] if sensitive else 1
        if channels % self.parts:
            raise RuntimeError(
                "input channels must be a multiple of pooling height * pooling width"
            )
        self.channels = channels // self.parts
        self.pixels = self.height * self.width
        self.nowhere = self.batch * self.parts * self.pixels
        self.out_shape = (len(rois), *bins, self.channels)
        part = torch.arange(self.parts, device=rois.device).view(bins if sensitive else (1, 1))
        self.first_rows = (rois[:, 0].long().view(-1, 1, 1) * self.parts + part) * self.pixels

    def table_of(self, image: Tensor, filler: float = 0) -> Tensor:
        rows = image.reshape(self.batch, self.channels, self.parts * self.pixels).mT.flatten(0, 1)
        return torch.cat([rows, rows.new_full((1, self.channels), filler)])

    def taps(self, down: list[Tap], across: list[Tap]) -> Iterator[tuple[Tensor, Tensor]]:
        """The table's rows as [K, bins, bins], and their weights with a dimension more."""
        for (y, y_weight), (x, x_weight) in itertools.product(down, across):
            y, x = y[:, :, None], x[:, None, :]
            rows = torch.where(
                (y < 0) | (x < 0), self.nowhere, self.first_rows + y * self.width + x
            )
            yield rows, y_weight[:, :, None, None] * x_weight[:, None, :, None]

    def gather(self, image: Tensor, down: list[Tap], across: list[Tap], counts: Tensor) -> Tensor:
        table, sums = self.table_of(image), image.new_zeros(self.out_shape)
        for rows, weights in self.taps(down, across):
            sums.addcmul_(torch.embedding(table, rows), weights)
        return (sums.permute(0, 3, 1, 2) / counts).contiguous()

    def scatter(self, grad: Tensor, down: list[Tap], across: list[Tap], counts: Tensor) -> Tensor:
        table = grad.new_zeros(self.nowhere + 1, self.channels)
        shares = (grad / counts).permute(0, 2, 3, 1).contiguous()
        for rows, weights in self.taps(down, across):
            table.index_add_(0, rows.flatten(), (shares * weights).flatten(0, 2))
        image = table[:-1].view(self.batch, self.parts * self.pixels, self.channels).mT
        return image.reshape(self.shape).contiguous()

    def channel_numbers(self, like: Tensor) -> Tensor:
        numbers = torch.arange(self.shape[1], dtype=torch.int32, device=like.device)
        return numbers.view(like.shape[1:]).expand_as(like).contiguous()


def _most(counts: Tensor) -> int:
    return int(counts.max()) if counts.numel() else 0


def _divide(sizes: Tensor, bins: int) -> Tensor:
    """A true division, since the last bit can decide which pixel a bin starts at."""
    return sizes / torch.full_like(sizes, bins)


def _samples(
    start: Tensor, size: Tensor, bins: int, ratio: int, limit: int
) -> tuple[list[Tap], Tensor]:
    """Two taps for each evenly spaced point in a bin, and the number of points in each region."""
    step = _divide(size, bins)
    count = torch.full_like(step, ratio) if ratio > 0 else step.ceil()
    points = ratio if ratio > 0 else max(_most(count), 0)
    numbers = torch.arange(max(points, bins), dtype=start.dtype, device=start.device)
    i = numbers[:points, None, None].expand(points, len(start), bins)
    at = formula("roi_sample", i, numbers[:bins], start, step, count, limit)
    fraction = at.frac()
    low = zip(at.long(), 1 - fraction, strict=True)
    high = zip(formula("roi_next_pixel", at, limit).long(), fraction, strict=True)
    return [tap for pair in zip(low, high, strict=True) for tap in pair], count


def _interpolation(
    image: _Image, rois: Tensor, scale: float, ratio: int, aligned: bool
) -> tuple[list[Tap], list[Tap], Tensor]:
    left, top, right, bottom = (rois[:, 1:] * scale - 0.5 * aligned).split(1, 1)
    height, width = bottom - top, right - left
    if not aligned:
        height, width = height.clamp_min(1), width.clamp_min(1)
    down, rows = _samples(top, height, image.out_shape[1], ratio, image.height)
    across, columns = _samples(left, width, image.out_shape[2], ratio, image.width)
    return down, across, (rows * columns).view(-1, 1, 1, 1)


def _cells(start: Tensor, size: Tensor, bins: int, limit: int) -> tuple[list[Tap], Tensor]:
    """A tap for each pixel that a bin touches, and their number in each bin."""
    edges = torch.arange(bins + 1, device=start.device) * _divide(size.clamp_min(1), bins)
    first = (edges[:, :-1].floor() + start).clamp(0, max(limit, 0)).long()
    end = (edges[:, 1:].ceil() + start).clamp(0, max(limit, 0)).long()
    ones = torch.ones_like(first, dtype=size.dtype)
    taps = [((first + i).where(first + i < end, -1), ones) for i in range(_most(end - first))]
    return taps, end - first


def _pooling(
    image: _Image, rois: Tensor, scale: float, inclusive: bool, margin: int = 0
) -> tuple[list[Tap], list[Tap], Tensor]:
    corners = (rois[:, 1:] * scale).double()
    rounded = (corners + 0.5 * corners.sign()).trunc().to(rois.dtype)
    left, top, right, bottom = rounded.split(1, 1)
    down, rows = _cells(top, bottom - top + inclusive, image.out_shape[1], image.height - margin)
    across, columns = _cells(
        left, right - left + inclusive, image.out_shape[2], image.width - margin
    )
    return down, across, (rows[:, None, :, None] * columns[:, None, None, :]).clamp_min(1)


def align(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Tensor:
    image = _Image(input.shape, rois, (height, width))
    down, across, counts = _interpolation(image, rois, scale, ratio, aligned)
    return image.gather(input, down, across, counts.clamp_min(1))


def align_backward(grad: Tensor, rois: Tensor, scale: float, *numbers: int) -> Tensor:
    height, width, *shape, ratio, aligned = numbers
    image = _Image(shape, rois, (height, width))
    return image.scatter(grad, *_interpolation(image, rois, scale, ratio, bool(aligned)))


def sensitive_align(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int
) -> tuple[Tensor, Tensor]:
    image = _Image(input.shape, rois, (height, width), sensitive=True)
    out = image.gather(input, *_interpolation(image, rois, scale, ratio, aligned=True))
    return out, image.channel_numbers(out)


def sensitive_align_backward(
    grad: Tensor, rois: Tensor, channels: Tensor, scale: float, *numbers: int
) -> Tensor:
    height, width, ratio, *shape = numbers
    image = _Image(shape, rois, (height, width), sensitive=True)
    return image.scatter(grad, *_interpolation(image, rois, scale, ratio, aligned=True))


def sensitive_pool(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int
) -> tuple[Tensor, Tensor]:
    image = _Image(input.shape, rois, (height, width), sensitive=True)
    # torchvision leaves out the last row and column here, though not from the gradient.
    out = image.gather(input, *_pooling(image, rois, scale, inclusive=False, margin=1))
    return out, image.channel_numbers(out)


def sensitive_pool_backward(
    grad: Tensor, rois: Tensor, channels: Tensor, scale: float, *numbers: int
) -> Tensor:
    image = _Image(numbers[2:], rois, numbers[:2], sensitive=True)
    return image.scatter(grad, *_pooling(image, rois, scale, inclusive=False))


def max_pool(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """Also gives each maximum's pixel. The first of equals wins, and an empty bin has 0 and -1."""
    image = _Image(input.shape, rois, (height, width))
    down, across, _ = _pooling(image, rois, scale, inclusive=True)
    table = image.table_of(input, -torch.inf)
    best = input.new_full(image.out_shape, torch.finfo(torch.float32).min)
    winners = torch.full_like(best, -1, dtype=torch.int32)
    empty = torch.ones(image.out_shape[:3], dtype=torch.bool, device=input.device)
    for rows, _ in image.taps(down, across):
        values = torch.embedding(table, rows)
        wins = values > best
        best = values.where(wins, best)
        winners = (rows - image.first_rows).int()[..., None].where(wins, winners)
        empty &= rows == image.nowhere
    best.masked_fill_(empty[..., None], 0)
    return best.permute(0, 3, 1, 2).contiguous(), winners.permute(0, 3, 1, 2).contiguous()


def max_pool_backward(
    grad: Tensor, rois: Tensor, winners: Tensor, scale: float, *numbers: int
) -> Tensor:
    batch, channels, height, width = shape = numbers[2:]
    planes = rois[:, :1].long() * channels + torch.arange(channels, device=grad.device)
    nowhere = batch * channels * height * width
    places = (planes[:, :, None, None] * (height * width) + winners).where(winners >= 0, nowhere)
    return (
        grad.new_zeros(nowhere + 1).index_add_(0, places.flatten(), grad.flatten())[:-1].view(shape)
    )
