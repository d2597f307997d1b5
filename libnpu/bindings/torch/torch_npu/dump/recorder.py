# SPDX-License-Identifier: MIT
"""Writes a dump: a .npy file for each tensor, and an index with a line for each operator."""

import itertools
import json
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torch_npu import _folders, npu
from torch_npu.dump import FORMAT, INDEX, VERSION_WITH_FILES, VERSION_WITH_STATS
from torch_npu.dump.config import Config
from torch_npu.dump.stats import summarize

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


def _outputs(args: tuple[Any, ...], result: Any) -> list[torch.Tensor]:
    # An operator that works in place on a list returns nothing.
    return _tensors(args[:1] if result is None else result)


def _to_array(tensor: torch.Tensor) -> Any:
    values = tensor.detach().cpu()
    if values.is_floating_point() and values.element_size() < 4 and values.dtype != torch.half:
        values = values.float()  # NumPy has no such type, and f32 holds it exactly
    return values.numpy(force=True)


def _overflowed(inputs: list[torch.Tensor], arguments: Any, outputs: list[torch.Tensor]) -> bool:
    """Whether the outputs hold a NaN, or an infinity, although no argument does."""
    numbers = [n for n in tree_leaves(arguments) if isinstance(n, float) and not math.isfinite(n)]
    before, after = [*map(_to_array, inputs), numbers], [*map(_to_array, outputs)]
    return any(
        any(test(values).any() for values in after)
        and not any(test(values).any() for values in before)
        for test in (numpy.isnan, numpy.isinf)
    )


class Recorder(TorchDispatchMode):
    """Sees the operators of the thread that enters it, and of that thread's backward passes."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config = config
        self._folder = _folders.make_run(_folders.writable(config.path, "the dump"), "dump")
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        version = VERSION_WITH_STATS if config.stats else VERSION_WITH_FILES
        self._append({"format": FORMAT, "version": version})

    def _append(self, line: dict[str, Any]) -> None:
        # Line by line, so that the dump of a run that crashes can still be read.
        with self._lock, open(self._folder / INDEX, "a", encoding="utf-8") as index:
            index.write(json.dumps(line) + "\n")

    def _save(self, stem: str, tensors: list[torch.Tensor]) -> Iterator[dict[str, Any]]:
        for position, tensor in enumerate(tensors):
            entry = {"dtype": str(tensor.dtype), "shape": list(tensor.shape)}
            if self._config.stats:
                yield {"stats": summarize(_to_array(tensor), self._config.stats), **entry}
                continue
            file = f"{stem}{position}.npy"
            (self._folder / file).parent.mkdir(exist_ok=True)
            numpy.save(self._folder / file, _to_array(tensor))
            yield {"file": file, **entry}

    def _add(self, line: dict[str, Any], name: str, side: str, tensors: list[torch.Tensor]) -> None:
        """Saves an operator's "inputs" or "outputs", and notes them in its line."""
        stem = f"{line['number']:06}_{_folders.file_name(name)}.{side[:-1]}"
        if line["model"]:
            stem = f"model_{_folders.file_name(line['model'])}/{stem}"
        line[side] = list(self._save(stem, tensors))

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

        line = {"number": next(self._numbers), "operator": operator.name(), "model": model}
        run = self._run_and_watch if self._config.occasions else self._run_and_dump
        return run(line, operator, args, kwargs)

    def _run_and_dump(self, line: dict[str, Any], operator: Any, args: Any, kwargs: Any) -> Any:
        if self._config.inputs:
            self._add(line, operator._opname, "inputs", _inputs(operator, args, kwargs))
        try:
            result = operator(*args, **kwargs)
            if self._config.outputs:
                self._add(line, operator._opname, "outputs", _outputs(args, result))
        finally:
            self._append(line)
        return result

    def _run_and_watch(self, line: dict[str, Any], operator: Any, args: Any, kwargs: Any) -> Any:
        """Dumps the operator only if it fails or overflows."""
        occasions = self._config.occasions
        # The operator may overwrite them, and a device that has failed cannot be read.
        inputs = [t.detach().to("cpu", copy=True) for t in _inputs(operator, args, kwargs)]
        try:
            result = operator(*args, **kwargs)
            outputs = _outputs(args, result)
            for device in {t.device for t in outputs + _tensors(args) if t.device.type == "npu"}:
                npu.current_stream(device).synchronize()
        except Exception as error:
            if "failure" in occasions:
                self._add(line, operator._opname, "inputs", inputs)
                self._append(line | {"error": str(error)})
            raise
        if "overflow" in occasions and _overflowed(inputs, [args, kwargs], outputs):
            if self._config.inputs:
                self._add(line, operator._opname, "inputs", inputs)
            if self._config.outputs:
                self._add(line, operator._opname, "outputs", outputs)
            self._append(line)
        return result
