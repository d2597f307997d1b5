# SPDX-License-Identifier: MIT
"""Teaches blocked formats to the few methods of Tensor that go round the dispatcher."""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.utils import dlpack

from torch_npu import _C, _sharing
from torch_npu._patches import Function, once, replace
from torch_npu._patches.sharing import replace_reducer

# The plain storage that a running pickler has been given for the blocked one at an address. The
# pickler's memo is what keeps an entry alive.
_stand_ins: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _on_plain_tensor(method: Function) -> Function:
    """For a method that takes its result's device from the dispatch keys, and trips over ours."""

    @functools.wraps(method)
    def wrapper(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        return method(self.new_empty(0) if _C.is_blocked(self) else self, *args, **kwargs)

    return wrapper


def _reduce_as_plain(reduce: Function) -> Function:
    """A checkpoint holds the plain layout, so that it opens without this package."""

    @functools.wraps(reduce)
    def wrapper(self: Tensor, protocol: int) -> Any:
        if not _C.is_blocked(self):
            return reduce(self, protocol)
        source, plain = self.untyped_storage(), _C.unpack(self)
        rebuild, (storage, *rest) = reduce(plain.requires_grad_(self.requires_grad), protocol)

        # Views of one storage must get one stand-in, or they would load as separate tensors.
        stand_in = _stand_ins.setdefault(source.data_ptr(), storage)
        stand_in._blocked_source = source  # so that its address is not reused
        shared = getattr(stand_in, "_untyped_storage", stand_in)
        if stand_in is not storage:
            shared.copy_(plain.untyped_storage())  # the values may have changed since
            is_typed = isinstance(storage, torch.TypedStorage)
            storage = storage._new_wrapped_storage(shared) if is_typed else shared
        return rebuild, (storage, *rest)

    return wrapper


def _deepcopy_with_format(deepcopy: Function) -> Function:
    @functools.wraps(deepcopy)
    def wrapper(self: Tensor, memo: dict[int, Any]) -> Any:
        copy = deepcopy(self, memo)
        if _C.is_blocked(self) and not _C.is_blocked(copy):
            _C.adopt_format(copy, _C.get_format(self), *_C.blocked_base(self))
        return copy

    return wrapper


def _refusing_blocked(original: Function) -> Function:
    """For a function that makes a DLPack capsule, which can describe only strides."""

    @functools.wraps(original)
    def export(data: Tensor, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, Tensor) and _C.is_blocked(data):
            raise BufferError("A tensor in a blocked format cannot be exported; cast it to ND")
        return original(data, *args, **kwargs)

    return export


@once
def apply() -> None:
    replace(Tensor, "new", _on_plain_tensor)
    replace(Tensor, "new_tensor", _on_plain_tensor)
    replace(Tensor, "_reduce_ex_internal", _reduce_as_plain, used_by=Tensor.__reduce_ex__)
    replace(Tensor, "__deepcopy__", _deepcopy_with_format)
    for owner, name in (Tensor, "__dlpack__"), (torch, "to_dlpack"), (dlpack, "to_dlpack"):
        replace(owner, name, _refusing_blocked)
    for kind in (Tensor, torch.nn.Parameter):
        replace_reducer(kind, _sharing.reduce_tensor)
