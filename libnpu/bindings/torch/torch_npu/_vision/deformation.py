# SPDX-License-Identifier: MIT
"""Deformable convolution: the image is sampled into columns, which the weights then multiply."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor


class _Sampling:
    """Where the kernel's taps land. A point is [N, offset group, tap, row, column]."""

    def __init__(
        self, input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, numbers: tuple[int, ...]
    ) -> None:
        strides, pads, dilations = numbers[0:2], numbers[2:4], numbers[4:6]
        self.groups, fields, self.is_masked = numbers[6:]
        if input.dim() != 4 or weight.dim() != 4:
            raise RuntimeError("deform_conv2d needs an input and a weight of 4 dimensions")
        if min(*strides, *dilations, *weight.shape[2:], self.groups, fields) < 1 or min(pads) < 0:
            raise RuntimeError(
                "deform_conv2d's kernel, strides, dilations and groups must be positive, and its "
                "padding cannot be negative"
            )
        batch, channels, self.height, self.width = input.shape
        if (
            weight.shape[1] * self.groups != channels
            or len(weight) % self.groups
            or channels % fields
        ):
            raise RuntimeError(
                f"deform_conv2d: a weight of {list(weight.shape)} does not fit {channels} channels "
                f"in {self.groups} groups and {fields} offset groups"
            )

        def positions(axis: int) -> Tensor:
            """Undeformed, as [tap, output]."""
            taps = torch.arange(weight.shape[2 + axis], device=input.device) * dilations[axis]
            reach = dilations[axis] * (weight.shape[2 + axis] - 1)
            end = input.shape[2 + axis] + pads[axis] - reach
            if end <= -pads[axis]:
                raise RuntimeError("deform_conv2d: the kernel is larger than the padded input")
            return taps[:, None] + torch.arange(
                -pads[axis], end, strides[axis], device=input.device
            )

        y, x = positions(0)[:, None, :, None], positions(1)[None, :, None, :]
        y, x = (each.flatten(0, 1) for each in torch.broadcast_tensors(y, x))
        self.points = (batch, fields, *y.shape)
        for name, tensor, each in [("offset", offset, 2), ("mask", mask, 1)][: 1 + self.is_masked]:
            shape = [batch, each * fields * len(y), *y.shape[1:]]
            if list(tensor.shape) != shape:
                raise RuntimeError(f"{name} must have the shape {shape}, not {list(tensor.shape)}")

        shifts = offset.reshape(batch, fields, len(y), 2, *y.shape[1:])
        self.y, self.x = y + shifts[:, :, :, 0], x + shifts[:, :, :, 1]
        self.mask = mask.reshape(*self.points, 1) if self.is_masked else input.new_ones(())
        # A row for each pixel of each offset group, and one of zeros for whatever is outside.
        rows = input.unflatten(1, (fields, channels // fields)).permute(0, 1, 3, 4, 2).flatten(0, 3)
        self.table = torch.cat([rows, rows.new_zeros(1, rows.shape[1])])

    def corners(self) -> Iterator[tuple[Tensor, Tensor, Tensor, int, int]]:
        """For each of a point's four pixels: its row, its two weights, and their slopes."""
        batch, fields = self.points[:2]
        planes = torch.arange(batch * fields, device=self.y.device).view(batch, fields, 1, 1, 1)
        top, left = self.y.floor(), self.x.floor()
        down, across = self.y - top, self.x - left
        for dy, dx in itertools.product((0, 1), repeat=2):
            y, x = top + dy, left + dx
            inside = (y >= 0) & (y < self.height) & (x >= 0) & (x < self.width)
            rows = (planes * self.height + y.long()) * self.width + x.long()
            y_weight, x_weight = down if dy else 1 - down, across if dx else 1 - across
            yield (
                rows.where(inside, len(self.table) - 1),
                y_weight.where(inside, 0),
                x_weight.where(inside, 0),
                2 * dy - 1,
                2 * dx - 1,
            )

    def samples(self) -> Tensor:
        """Each point's channels, before the mask."""
        sums = self.table.new_zeros(*self.points, self.table.shape[1])
        for rows, y_weight, x_weight, _, _ in self.corners():
            sums.addcmul_(torch.embedding(self.table, rows), (y_weight * x_weight)[..., None])
        return sums

    def columns(self, samples: Tensor) -> Tensor:
        """As [N, group, its channels and taps, outputs]."""
        columns = (samples * self.mask).movedim(-1, 2).flatten(1, 3).flatten(2)
        return _grouped(columns, 1, self.groups)


def _grouped(tensor: Tensor, dim: int, groups: int) -> Tensor:
    return torch.unflatten(tensor, dim, (groups, tensor.shape[dim] // groups))


def convolve(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *numbers: int
) -> Tensor:
    sampling = _Sampling(input, weight, offset, mask, numbers)
    out = _grouped(weight.flatten(1), 0, sampling.groups) @ sampling.columns(sampling.samples())
    return torch.unflatten(out.flatten(1, 2), 2, sampling.points[3:]) + bias.view(len(weight), 1, 1)


def convolve_backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    *numbers: int,
) -> tuple[Tensor, ...]:
    sampling = _Sampling(input, weight, offset, mask, numbers)
    batch, fields, *taps = sampling.points
    samples, grads = sampling.samples(), _grouped(grad.flatten(2), 1, sampling.groups)
    weight_grad = (grads @ sampling.columns(samples).mT).sum(0).view(weight.shape)
    columns_grad = _grouped(weight.flatten(1), 0, sampling.groups).mT @ grads
    masked_grad = columns_grad.reshape(batch, fields, samples.shape[-1], *taps).movedim(2, -1)
    samples_grad = (masked_grad * sampling.mask).contiguous()

    table_grad = torch.zeros_like(sampling.table)
    y_grad, x_grad = grad.new_zeros(2, *sampling.points)
    for rows, y_weight, x_weight, y_slope, x_slope in sampling.corners():
        shares = samples_grad * (y_weight * x_weight)[..., None]
        table_grad.index_add_(0, rows.flatten(), shares.flatten(0, -2))
        pull = (samples_grad * torch.embedding(sampling.table, rows)).sum(-1)
        y_grad.addcmul_(pull, x_weight, value=y_slope)
        x_grad.addcmul_(pull, y_weight, value=x_slope)

    input_grad = table_grad[:-1].view(batch, fields, *input.shape[2:], samples.shape[-1])
    mask_grad = (masked_grad * samples).sum(-1) if sampling.is_masked else torch.zeros_like(mask)
    return (
        input_grad.movedim(-1, 2).reshape(input.shape).contiguous(),
        weight_grad,
        torch.stack([y_grad, x_grad], 3).view(offset.shape),
        mask_grad.reshape(mask.shape),
        grad.sum((0, 2, 3)),
    )
