# SPDX-License-Identifier: MIT
"""The fusing that all these optimizers share."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from torch_npu import _C, _sharing

Group = dict[str, Any]


def _working_type(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def _place(tensor: Tensor, view: Tensor) -> None:
    """Makes the tensor's storage the part of a flat buffer that a dense view covers."""
    offset = int(view.storage_offset()) * view.itemsize
    _C.place_storage(tensor.untyped_storage(), view.untyped_storage(), offset, view.nbytes)


def _with_own_storage(view: Tensor) -> Tensor:
    """The same memory. To save, copy or send a view would take the whole flat buffer along."""
    part = view.new_empty(0)
    _place(part, view)
    return part.as_strided(view.shape, view.stride()).detach()


def _can_move(member: Tensor, view: Tensor, lent: set[int]) -> bool:
    """Whether the parameter is all of its storage, and nothing else relies on the address."""
    storage = member.untyped_storage()
    is_whole = storage.nbytes() == member.nbytes and member.stride() == view.stride()
    is_shared = storage.is_shared() if member.is_cpu else storage.data_ptr() in lent
    # Imported and swapped memory cannot be resized.
    return is_whole and storage.resizable() and not is_shared and not _C.is_blocked(member)


class Bucket:
    """Parameters of one group, type and device that have taken the same number of steps.

    `params` and `grads` are flat, and the parameters and their gradients lie in them.
    """

    def __init__(
        self, members: list[Tensor], states: list[dict[str, Any]], params: Tensor, grads: Tensor
    ) -> None:
        self.members = members
        self.params = params
        self.grads = grads
        self.steps = int(states[0].get("step", 0))
        self.cache: dict[str, Any] = {}  # for whatever an optimizer derives from the layout
        self._states = states
        self._flat_states: dict[str, Tensor] = {}
        # A dense parameter keeps its order in memory, such as channels-last.
        self._strides = [torch.empty_like(member, device="meta").stride() for member in members]

        # The parameters that must stay where they are, each with its copy in `params`.
        self._mirrored: list[tuple[Tensor, Tensor]] = []
        lent = _sharing.lent_addresses()
        for member, view in zip(members, self.views(params), strict=True):
            if _can_move(member, view, lent):
                _place(member, view.copy_(member))
            else:
                self._mirrored.append((member, view))
        self._grad_views = list(self.views(grads))
        self._places = self._find_places()
        self._grad_addresses = [view.data_ptr() for view in self._grad_views]

    def views(self, flat: Tensor) -> Iterator[Tensor]:
        """Each parameter's part of a flat tensor, in the parameter's shape."""
        offset = flat.storage_offset()
        for member, strides in zip(self.members, self._strides, strict=True):
            yield flat.as_strided(member.shape, strides, offset)
            offset += member.numel()

    def state(self, name: str, initial: float = 0) -> Tensor:
        """The flat state of this name, in at least f32. The optimizer's `state` lies in it."""
        if name not in self._flat_states:
            flat = torch.full_like(self.params, initial, dtype=_working_type(self.params))
            for state, view in zip(self._states, self.views(flat), strict=True):
                if state.get(name) is not None:
                    view.copy_(state[name])
                state[name] = _with_own_storage(view)
            self._flat_states[name] = flat
        return self._flat_states[name]

    def has_state(self, name: str) -> bool:
        return self._states[0].get(name) is not None

    def _find_places(self) -> list[tuple[Any, ...]]:
        return [(m.data_ptr(), m.dtype, m.shape, m.stride()) for m in self.members]

    def _has_moved(self) -> bool:
        return self._places != self._find_places()

    def _has_states(self, states: dict[Tensor, Any]) -> bool:
        return all(
            states[member] is state
            for member, state in zip(self.members, self._states, strict=True)
        )

    def _stray_grads(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each parameter whose gradient has been replaced, that gradient, and where it belongs."""
        for member, view, address in zip(
            self.members, self._grad_views, self._grad_addresses, strict=True
        ):
            grad = member.grad
            if grad is not None and (grad.data_ptr() != address or grad.stride() != view.stride()):
                yield member, grad, view

    def _count_step(self) -> None:
        self.steps += 1
        for state in self._states:
            state["step"] = self.steps


class NpuFusedOptimizerBase(torch.optim.Optimizer):
    """Moves the parameters that have gradients into one flat buffer for each type and device.

    A subclass implements `update`. Whenever a parameter's storage, or the set of parameters with
    gradients, has changed, the next step fuses them anew.
    """

    def __init__(self, params: ParamsT, defaults: dict[str, Any] | None = None) -> None:
        self._forget_fusion()
        super().__init__(params, defaults or {})

    def update(self, group: Group, bucket: Bucket, params: Tensor, grads: Tensor) -> None:
        """Changes `params` in place, and leaves `grads` alone.

        They are the bucket's, or f32 copies if it has a half type. `bucket.steps` counts this step.
        """
        raise NotImplementedError(f"{type(self).__name__} must override update()")

    def gradient_scale(self, group: Group, norm: Callable[[], Tensor]) -> Tensor | None:
        """A factor for the group's gradients, given a way to get the norm of all of them."""
        return None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget_fusion()

    def _forget_fusion(self) -> None:
        self._members: list[list[int]] = []
        self._description: list[bytes] | None = None  # of the groups, when all was last in place
        self._buckets: list[tuple[int, Bucket]] = []  # each with its group's index
        self._flats: list[tuple[Tensor, Tensor]] = []

    def _with_grads(self) -> list[list[Tensor]]:
        groups = [[p for p in group["params"] if p.grad is not None] for group in self.param_groups]
        if any(p.grad.is_sparse for group in groups for p in group):
            raise RuntimeError(f"{type(self).__name__} does not support sparse gradients")
        return groups

    def _fuse(self, groups: list[list[Tensor]]) -> None:
        kinds: dict[Any, dict[Any, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
        places: dict[tuple[torch.device, int], Tensor] = {}
        for index, group in enumerate(groups):
            if len(set(group)) != len(group):
                raise ValueError(f"Parameter group {index} has a parameter twice")
            for p in group:
                if p.numel() and places.setdefault((p.device, p.data_ptr()), p) is not p:
                    raise ValueError(
                        f"{type(self).__name__} cannot update two parameters that share their "
                        "memory: use one Parameter in both places"
                    )
                if not p.is_floating_point():
                    raise TypeError(f"{type(self).__name__} cannot update {p.dtype} parameters")
                kinds[p.device, p.dtype][index, int(self.state[p].get("step", 0))].append(p)

        self._forget_fusion()
        for (device, dtype), buckets in kinds.items():
            sizes = [sum(p.numel() for p in members) for members in buckets.values()]
            params, grads = (torch.empty(sum(sizes), dtype=dtype, device=device) for _ in range(2))
            self._flats.append((params, grads))
            for ((index, _), members), *parts in zip(
                buckets.items(), params.split(sizes), grads.split(sizes), strict=True
            ):
                states = [self.state[p] for p in members]
                self._buckets.append((index, Bucket(members, states, *parts)))

    def _describe(self) -> list[bytes]:
        return [_C.describe_parameters(group["params"]) for group in self.param_groups]

    @torch.no_grad()
    def _refresh(self) -> None:
        has_states = all(bucket._has_states(self.state) for _, bucket in self._buckets)
        if not has_states or self._description != self._describe():
            groups = self._with_grads()
            members = [[id(p) for p in group] for group in groups]
            has_moved = any(bucket._has_moved() for _, bucket in self._buckets)
            if members != self._members or has_moved or not has_states:
                self._fuse(groups)
                self._members = members
            self._gather_grads()
            self._description = self._describe()

        for _, bucket in self._buckets:
            for member, view in bucket._mirrored:
                view.copy_(member)

    def _gather_grads(self) -> None:
        # A stray gradient may lie elsewhere in our buffers, so those are all read first.
        own = [range(grads.data_ptr(), grads.data_ptr() + grads.nbytes) for _, grads in self._flats]
        strays = [
            (member, grad.clone() if any(grad.data_ptr() in span for span in own) else grad, view)
            for _, bucket in self._buckets
            for member, grad, view in bucket._stray_grads()
        ]
        for member, grad, view in strays:
            member.grad = _with_own_storage(view.copy_(grad))

    def get_combined_params(self) -> list[Tensor]:
        """The flat buffers of the parameters that have gradients."""
        self._refresh()
        return [params for params, _ in self._flats]

    def get_combined_grads(self) -> list[Tensor]:
        """The flat buffers of their gradients."""
        self._refresh()
        return [grads for _, grads in self._flats]

    def _norm(self, order: float = 2) -> Tensor:
        norms = [
            torch.linalg.vector_norm(grads, order, dtype=_working_type(grads))
            for _, grads in self._flats
        ]
        if not norms:
            return torch.zeros(())
        stacked = torch.stack([n.to(norms[0]) for n in norms])
        total: torch.Tensor = torch.linalg.vector_norm(stacked, order)
        return total

    @torch.no_grad()
    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Tensor:
        """`torch.nn.utils.clip_grad_norm_` on the flat buffers. Returns the norm before."""
        self._refresh()
        norm = self._norm(norm_type)
        scale = (max_norm / (norm + 1e-6)).clamp(max=1)
        for _, grads in self._flats:
            grads.mul_(scale.to(grads.device))
        return norm

    @torch.no_grad()
    def zero_grad(self, set_to_none: bool = False) -> None:
        """Zeroes the flat buffers. With `set_to_none`, the next step copies each gradient in."""
        if set_to_none:
            super().zero_grad(set_to_none=True)
            return
        for grads in self.get_combined_grads():
            grads.zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._refresh()
        with torch.no_grad():
            norm = functools.cache(self._norm)
            for index, bucket in self._buckets:
                self._step_bucket(self.param_groups[index], bucket, norm)
        return loss

    def _step_bucket(self, group: Group, bucket: Bucket, norm: Callable[[], Tensor]) -> None:
        working = _working_type(bucket.params)
        params, grads = bucket.params.to(working), bucket.grads.to(working)
        scale = self.gradient_scale(group, norm)
        if scale is not None:
            grads = grads * scale.to(grads)
        bucket._count_step()
        self.update(group, bucket, params, grads)
        if params is not bucket.params:
            bucket.params.copy_(params)
        for member, view in bucket._mirrored:
            member.copy_(view)
        torch.autograd.graph.increment_version(bucket.members)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # That has rounded the state of half parameters to their type.
        keys = itertools.chain.from_iterable(g["params"] for g in state_dict["param_groups"])
        params = itertools.chain.from_iterable(g["params"] for g in self.param_groups)
        for key, p in zip(keys, params, strict=True):
            for name, value in state_dict["state"].get(key, {}).items():
                if name != "step" and isinstance(value, Tensor):
                    self.state[p][name] = value.to(p.device, _working_type(p), copy=True)
