# SPDX-License-Identifier: MIT
"""Variants of op_db's samples, with the values that random samples never have."""

import copy
import fnmatch
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, OpInfo, SampleInput, UnaryUfuncInfo

from . import exceptions

SAMPLES = 4  # how many of an entry's samples get variants
LARGEST = 20_000  # elements in the input of such a sample
FACTORS = ("alpha", "beta", "value")

Change = Callable[[torch.Tensor], torch.Tensor]


def _kinds(info: OpInfo, dtype: torch.dtype) -> dict[str, list[complex]]:
    if dtype.is_complex:
        # The axes, from either side: that is where the branch cuts lie.
        axes = [(x, zero) for x in (0.0, -0.0, 1.0, -1.0, 2.0, -2.0) for zero in (0.0, -0.0)]
        return {
            "zeros": [complex(x, y) for x, y in axes] + [complex(y, x) for x, y in axes[4:]],
            "infinities": [complex(math.inf, 0), complex(-math.inf, 1), complex(1, math.inf), 0],
            "NaN": [complex(math.nan, 1), complex(1, math.nan)],
        }
    if dtype.is_floating_point:
        return {
            "zeros": [0.0, -0.0, -0.0, 1.0, -1.0],
            "infinities": [math.inf, -math.inf, math.inf, 0.0],
            "NaN": [math.nan],
        }
    is_cut = info.full_name in exceptions.LIMITS_OF_16_BITS and dtype.itemsize > 2
    limits = torch.iinfo(torch.int16 if is_cut else dtype)
    lowest = limits.min + (info.full_name in exceptions.NO_LOWEST_INTEGER)
    return {"limits": [lowest, limits.max, 0, 1, -1 if limits.min else 2]}


def _sprinkle(values: list[complex], generator: random.Random) -> Change:
    """Replaces a few elements of a large tensor, so that some results stay ordinary."""

    def change(tensor: torch.Tensor) -> torch.Tensor:
        flat = tensor.flatten().clone()
        count = min(math.ceil(len(flat) / 3), 2 * len(values) + 1)
        places = generator.sample(range(len(flat)), count)
        flat[places] = torch.tensor(generator.choices(values, k=count), dtype=flat.dtype)
        return flat.view(tensor.shape)

    return change


def _apply(change: Change, value: Any, dtype: torch.dtype, grad: bool) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_apply(change, item, dtype, grad) for item in value)
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return value
    result = change(value.detach()) if value.dtype == dtype else value.detach()
    return result.requires_grad_(grad and value.requires_grad)


def _variant(
    sample: SampleInput, dtype: torch.dtype, first: Change, others: Change, grad: bool = False
) -> SampleInput:
    variant = copy.copy(sample)
    variant.input = _apply(first, sample.input, dtype, grad)
    variant.args = _apply(others, sample.args, dtype, grad)
    variant.kwargs = {key: _apply(others, v, dtype, grad) for key, v in sample.kwargs.items()}
    return variant


def with_conjugate_bits(sample: SampleInput, dtype: torch.dtype) -> SampleInput:
    """The same values, as views that are conjugated only when they are read."""

    def change(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.conj_physical().conj()

    return _variant(sample, dtype, change, change, grad=True)


def _is_elementwise(info: OpInfo) -> bool:
    return isinstance(info, (UnaryUfuncInfo, BinaryUfuncInfo))


def _keep(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _changes(
    info: OpInfo, dtype: torch.dtype, values: list[complex], generator: random.Random, every: bool
) -> tuple[Change, Change]:
    """What becomes of the first argument, and of the others."""
    if _is_elementwise(info):
        ordinary: list[complex] = [0.5 + 0.25j, -3 - 2j] if dtype.is_complex else [3]
        if dtype.is_floating_point:
            ordinary = [0.0, -0.0, 0.5, -0.5, 2.0, -3.0]
        line = torch.tensor(values + ordinary, dtype=dtype)
        square = line.repeat(len(line), 1)
        return lambda _: square.t().contiguous(), lambda _: square.clone()
    sprinkle = _sprinkle(values, generator)
    if info.full_name in exceptions.ORDINARY_INPUT:
        return _keep, sprinkle
    # Among integers, the other arguments may be indices or sizes.
    every &= (
        dtype.is_floating_point or dtype.is_complex
    ) and info.full_name not in exceptions.ORDINARY_ARGUMENTS
    return sprinkle, sprinkle if every else _keep


def _is_usable(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_is_usable, value))
    return isinstance(value, torch.Tensor) and 1 < value.numel() <= LARGEST


def _options(sample: SampleInput) -> str:
    """What is left of an elementwise operator's sample once its tensors are replaced."""
    values = [*sample.args, *sample.kwargs.values()]
    return repr([v.dtype if isinstance(v, torch.Tensor) else v for v in values])


def variants(
    info: OpInfo, samples: list[SampleInput], dtype: torch.dtype
) -> Iterator[tuple[str, SampleInput, bool]]:
    """Yields a label, a sample, and whether the signs of the zeros in its results count."""
    if dtype == torch.bool or info.full_name in exceptions.SIZED_BY_VALUES:
        return
    generator = random.Random(info.full_name)
    usable = [pair for pair in enumerate(samples) if _is_usable(pair[1].input)]
    if _is_elementwise(info):
        usable = list({_options(sample): (number, sample) for number, sample in usable}.values())
    unsigned = exceptions.UNSIGNED_ZEROS + exceptions.UNSIGNED_COMPLEX_ZEROS * dtype.is_complex
    signs = not any(fnmatch.fnmatchcase(info.full_name, pattern) for pattern in unsigned)
    chosen = generator.sample(usable, min(len(usable), SAMPLES))
    for turn, (number, sample) in enumerate(chosen):
        every = turn % 2 == 0 or _is_elementwise(info)
        place = f"{'all' if every else 'the input'} of sample {number}"
        for kind, values in _kinds(info, dtype).items():
            changes = _changes(info, dtype, values, generator, every)
            # A product with a complex infinity has no agreed value, and each gradient has some.
            is_open = dtype.is_complex and kind == "infinities"
            yield f"{kind} in {place}", _variant(sample, dtype, *changes), signs and not is_open
            with_grad = _variant(sample, dtype, *changes, grad=True)
            if getattr(with_grad.input, "requires_grad", False) and not is_open:
                yield f"gradients at {kind} in {place}", with_grad, False

    # A factor of 0 hides a NaN from some operators, and not from others.
    for factor in FACTORS:
        scaled = [pair for pair in usable if type(pair[1].kwargs.get(factor)) in (int, float)]
        for number, sample in scaled[:SAMPLES] if dtype.is_floating_point else ():
            changes = _changes(info, dtype, [math.nan, math.inf], generator, every=True)
            variant = _variant(sample, dtype, *changes)
            variant.kwargs[factor] = 0
            yield f"{factor} of 0 in sample {number}", variant, False
