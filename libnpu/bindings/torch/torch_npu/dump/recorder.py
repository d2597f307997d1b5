# SPDX-License-Identifier: MIT
"""Writes a dump: a .npy file for each tensor, and an index with a line for each operator."""

import itertools
import json
import threading
from collections.abc import Iterator
from typing import Any

import numpy
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torch_npu import _folders, npu
from torch_npu.dump import FORMAT, INDEX, VERSION
from torch_npu.dump.config import Config

# Memory that was never written differs from run to run, so it is not dumped. These give it.
_ALLOCATORS = ("empty", "new_empty", "resize_", "set_")
# And these may be given it as their first argument, whose values they ignore.
_OVERWRITERS = {"copy_", "fill_", "zero_", "uniform_", "normal_", "random_", "bernoulli_"}


def _tensors(value: Any) -> list[torch.Tensor]:
    leaves = tree_leaves(value)
    return [
        t
        for t in leaves
        if isinstance(t, torch.Tensor) and t.layout == torch.strided and not t.is_meta
    ]


def _inputs(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    name = operator._opname
    ignores_first = name in _OVERWRITERS or name.endswith("_like") or name.startswith("new_")
    outputs = {argument.name for argument in operator._schema.arguments if argument.is_out}
    named = [value for key, value in kwargs.items() if key not in outputs]
    return _tensors([args[ignores_first:], named])


class Recorder(TorchDispatchMode):
    """Sees the operators of the thread that enters it, and of that thread's backward passes."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config = config
        self._folder = _folders.make_run(_folders.writable(config.path, "the dump"), "dump")
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._append({"format": FORMAT, "version": VERSION})

    def _append(self, line: dict[str, Any]) -> None:
        # Line by line, so that the dump of a run that crashes can still be read.
        with self._lock, open(self._folder / INDEX, "a", encoding="utf-8") as index:
            index.write(json.dumps(line) + "\n")

    def _save(self, stem: str, tensors: list[torch.Tensor]) -> Iterator[dict[str, Any]]:
        for position, tensor in enumerate(tensors):
            values = tensor.detach().cpu()
            if (
                values.is_floating_point()
                and values.element_size() < 4
                and values.dtype != torch.half
            ):
                values = values.float()  # NumPy has no such type, and f32 holds it exactly
            file = f"{stem}{position}.npy"
            (self._folder / file).parent.mkdir(exist_ok=True)
            numpy.save(self._folder / file, values.numpy(force=True))
            yield {"file": file, "dtype": str(tensor.dtype), "shape": list(tensor.shape)}

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        model = self._config.model_of(operator._schema.name, operator._overloadname)
        devices = [t.device for t in _tensors([args, kwargs])] + [kwargs.get("device")]
        if (
            model is None
            or operator.is_view
            or operator._opname.startswith(_ALLOCATORS)
            or not any(device is not None and device.type == "npu" for device in devices)
            or npu.is_current_stream_capturing()
        ):
            return operator(*args, **kwargs)

        number = next(self._numbers)
        stem = f"{number:06}_{_folders.file_name(operator._opname)}"
        if model:
            stem = f"model_{_folders.file_name(model)}/{stem}"
        line = {"number": number, "operator": operator.name(), "model": model}
        if self._config.inputs:
            line["inputs"] = list(self._save(f"{stem}.input", _inputs(operator, args, kwargs)))
        try:
            result = operator(*args, **kwargs)
            if self._config.outputs:
                # An operator that works in place on a list returns nothing.
                outputs = _tensors(args[:1] if result is None else result)
                line["outputs"] = list(self._save(f"{stem}.output", outputs))
        finally:
            self._append(line)
        return result
