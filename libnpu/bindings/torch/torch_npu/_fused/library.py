# SPDX-License-Identifier: MIT
"""Defines operators in torch.ops.npu, and holds the checks that they share.

Each is a composite of ATen's operators and libnpu's formulas. So one function is its kernel, its
meta function and what torch.compile traces, and autograd differentiates the parts.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree

from torch_npu import _C

Operator = Callable[..., Any]
_T = TypeVar("_T")

LIBRARY = torch.library.Library("npu", "FRAGMENT")

AUTOCAST = torch.DispatchKeySet(torch.DispatchKey.AutocastPrivateUse1)  # type: ignore[attr-defined]


def operator(
    schema: str,
    autocast: Callable[..., torch.dtype] | None = None,
    casts: int = 1,
    on_npu: int | None = None,
    takes_cpu: bool = False,
) -> Callable[[Operator], Operator]:
    """Defines an operator by a function, which is given every argument, with the defaults.

    Under autocast, the floats of 16 and 32 bits among the first `casts` arguments get the type that
    `autocast` returns for the call's keywords. The function's steps are never autocast. With
    `on_npu`, tensors after that many arguments may be on the host. `takes_cpu` is for an operator
    that a library calls wherever it finds this package, even in a model that is on the CPU.
    """
    parsed = torch._C.parse_schema(schema)
    positional = [each.default_value for each in parsed.arguments if not each.kwarg_only]
    keywords = {each.name: each.default_value for each in parsed.arguments if each.kwarg_only}
    name = schema.partition("(")[0]
    LIBRARY.define(schema)
    packet: Operator = getattr(torch.ops.npu, parsed.name)
    overload = getattr(packet, parsed.overload_name or "default")

    def with_autocast(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(AUTOCAST):
            if autocast:
                args = (*_cast(args[:casts], autocast(**kwargs)), *args[casts:])
            return overload(*args, **kwargs)

    def register(function: Operator) -> Operator:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = (*args, *positional[len(args) :]), keywords | kwargs
            if takes_cpu and all(each.is_cpu for each in args if isinstance(each, Tensor)):
                return function(*args, **kwargs)
            _check_device(parsed.name, args[:on_npu])
            # A trace names each launch after its step, so this shows whose steps they are.
            _C.range_push(f"npu::{name}")
            try:
                return function(*args, **kwargs)
            finally:
                _C.range_pop()

        LIBRARY.impl(name, kernel, "CompositeImplicitAutograd")
        LIBRARY.impl(name, with_autocast, "AutocastPrivateUse1")
        return packet

    return register


def _cast(values: Any, dtype: torch.dtype) -> Any:
    def cast(x: Tensor) -> Tensor:
        return x.to(dtype) if x.is_floating_point() and x.element_size() in (2, 4) else x

    return _pytree.tree_map_only(Tensor, cast, values)


def _check_device(name: str, args: Sequence[Any]) -> None:
    for each in args:
        if isinstance(each, list):
            _check_device(name, each)
        elif isinstance(each, Tensor) and each.device.type not in ("npu", "meta"):
            raise RuntimeError(f"{name} needs tensors on the npu, but one is on {each.device}")


def refuse(**given: Any) -> None:
    """Raises for the first of these arguments that is neither None, false nor zero."""
    for name, value in given.items():
        if isinstance(value, Tensor) or value:
            raise NotImplementedError(f"{name} is not supported on npu; leave it at its default")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, but is {value!r}")


def choose(name: str, value: Any, choices: Mapping[Any, _T]) -> _T:
    check_choice(name, value, choices)
    return choices[value]


def check_floats(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if not tensor.is_floating_point():
            raise TypeError(f"{name} must be floating-point, but is {tensor.dtype}")


def check_indices(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"{name} must be int32 or int64, but is {tensor.dtype}")


def check_shape(name: str, tensor: Tensor, *shapes: Sequence[int | None]) -> None:
    """The tensor must have one of these shapes, in which None stands for any size."""
    for shape in shapes:
        if tensor.dim() == len(shape) and all(
            wanted is None or wanted == size
            for wanted, size in zip(shape, tensor.shape, strict=True)
        ):
            return
    allowed = " or ".join(str(list(shape)).replace("None", "any") for shape in shapes)
    raise ValueError(f"{name} must have the shape {allowed}, but has {list(tensor.shape)}")
