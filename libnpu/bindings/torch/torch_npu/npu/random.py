# SPDX-License-Identifier: MIT
"""The devices' default generators. Seeding one opens no device."""

from collections.abc import Iterable, Sequence

import torch

from torch_npu import _C
from torch_npu.npu._state import _lazy_call, _lazy_init
from torch_npu.npu._utils import Device, _get_device, _get_device_index, _resolve

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def _generator(device: Device = None) -> torch.Generator:
    return _C.default_generator(_resolve(device))


def _generators() -> tuple[torch.Generator, ...]:
    if _C.device_count():
        _lazy_init()
    return tuple(_C.default_generator(index) for index in range(_C.device_count()))


def get_rng_state(device: Device = "npu") -> torch.Tensor:
    """The state of the device's generator, as bytes on the CPU."""
    return _generator(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    """The state of each device's generator."""
    return [generator.get_state() for generator in _generators()]


def set_rng_state(new_state: torch.Tensor, device: Device = "npu") -> None:
    """Restores what get_rng_state() gave."""
    _generator(device).set_state(new_state)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    """Restores what get_rng_state_all() gave."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    """Seeds the current device's generator."""
    seed, index = int(seed), _get_device_index(None, optional=True)
    _lazy_call(lambda: _generator(index).manual_seed(seed), seed=True)


def manual_seed_all(seed: int) -> None:
    """Seeds every device's generator. torch.manual_seed() calls this."""
    seed = int(seed)
    _lazy_call(lambda: [each.manual_seed(seed) for each in _generators()], seed_all=True)


def seed() -> None:
    """Gives the current device's generator an unpredictable seed."""
    manual_seed(torch.Generator().seed())


def seed_all() -> None:
    """Gives every device's generator one unpredictable seed."""
    manual_seed_all(torch.Generator().seed())


def initial_seed() -> int:
    """The seed of the current device's generator."""
    return _generator().initial_seed()


def npu_dropout_gen_mask(size: Sequence[int], p: float, *, device: Device = None) -> torch.Tensor:
    """A uint8 bit mask for a tensor of that size, low bit first. A bit is 0 with probability p."""
    return _C.dropout_mask(size, p, _get_device(device))
