# SPDX-License-Identifier: MIT
"""Turns the entries of op_db and module_db into runs: functions from a Placement to results."""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

from . import edges, exceptions
from .compare import Mismatch
from .placement import Placement, flatten, gradients

# The types in which the in-place and out= forms run too.
ALL_FORMS = (torch.float32, torch.complex64)


class Run(NamedTuple):
    label: str
    function: Callable[[Placement], Any]
    gaps: bool = False
    signs: bool = False  # whether 0.0 and -0.0 differ
    edge: bool = False


def _tensors(value):
    return [t for t in flatten(value) if isinstance(t, torch.Tensor)]


class Operator:
    def __init__(self, info):
        self.info = info
        self.name = info.full_name

    def supports(self, dtype):
        return dtype in self.info.supported_dtypes("cpu")

    def runs(self, dtype):
        info = self.info
        grad = dtype in info.supported_backward_dtypes("cpu")
        samples = list(info.sample_inputs("cpu", dtype, requires_grad=grad))
        for number, sample in enumerate(samples):
            run = functools.partial(self._functional, sample)
            yield Run(f"sample {number}", run)
            yield Run(f"sample {number}, not contiguous", run, gaps=True)
            if dtype.is_complex:
                lazy = functools.partial(self._functional, edges.with_conjugate_bits(sample, dtype))
                yield Run(f"sample {number}, with conjugate bits", lazy)
            if dtype not in ALL_FORMS or self.name in exceptions.UNDEFINED_VALUES:
                continue
            if info.inplace_variant and not sample.broadcasts_input:
                run = functools.partial(self._in_place, sample)
                yield Run(f"sample {number}, in place", run, gaps=True)
            if info.supports_out and self.name not in exceptions.ANY_OF_EQUALS:
                yield Run(f"sample {number}, out=", functools.partial(self._out, sample))
        for label, sample, signs in edges.variants(info, samples, dtype):
            # Gaps keep the CPU out of its vector loops, which ignore complex branch cuts.
            run = functools.partial(self._functional, sample)
            yield Run(label, run, gaps=dtype.is_complex, signs=signs, edge=True)

    def _arguments(self, sample, place):
        args = sample.args if self.name in exceptions.ARGUMENTS_ON_CPU else place(sample.args)
        return [place(sample.input), *args], place(sample.kwargs)

    def _functional(self, sample, place):
        args, kwargs = self._arguments(sample, place)
        if self.name in exceptions.CHOSEN_BY_DEVICE and place.device == "cpu":
            kwargs["options"] = exceptions.device_choice(kwargs["options"], args[0].dtype)
        reference = exceptions.STABLE_REFERENCES.get(self.name, self.info)
        with contextlib.ExitStack() as stack:
            if self.name in exceptions.SAME_DRAWS:
                stack.enter_context(mock.patch.object(torch, "randn", exceptions.fixed_randn))
            output = (reference if place.device == "cpu" else self.info)(*args, **kwargs)
        given = _tensors(args) or "device" in kwargs
        if given and any(t.device.type != place.device for t in _tensors(output)):
            raise Mismatch("a result is on the wrong device")
        if self.name in exceptions.UNDEFINED_VALUES:
            return str((output.shape, output.stride(), output.dtype))
        if self.name in exceptions.WIDER_STATISTICS:
            output = [t.to(output[0].dtype) for t in output]
        if self.name in exceptions.ANY_OF_EQUALS and isinstance(output, tuple):
            return exceptions.choice_free(self.name, output, args, kwargs, place.leaves)
        slopes = gradients(sample.output_process_fn_grad(output), place.leaves)
        if exceptions.is_fourier_transform(self.name):
            output = exceptions.by_lines(self.name, output, args, kwargs)
        return output, slopes

    @torch.no_grad()
    def _in_place(self, sample, place):
        args, kwargs = self._arguments(sample, place)
        self.info.inplace_variant(*args, **kwargs)
        return args[0]

    @torch.no_grad()
    def _out(self, sample, place):
        args, kwargs = self._arguments(sample, place)
        output = self.info(*args, **kwargs)
        out = [t.new_zeros([*t.shape, 2])[..., 0] for t in _tensors(output)]
        args, kwargs = self._arguments(sample, Placement(place.device))
        self.info(
            *args,
            **kwargs,
            out=out[0] if isinstance(output, torch.Tensor) else tuple(out),
        )
        if place.device == "cpu":
            # A few of the CPU's kernels ignore out, or take it to be dense: they are no reference.
            torch.testing.assert_close(out, _tensors(output), equal_nan=True)
        return out


class Module:
    def __init__(self, info):
        self.info = info
        self.name = info.name

    def supports(self, dtype):
        return dtype.is_floating_point

    def runs(self, dtype):
        for training in (True, False) if self.info.train_and_eval_differ else (True,):
            samples = self.info.module_inputs_func(
                self.info,
                device="cpu",
                dtype=dtype,
                requires_grad=True,
                training=training,
            )
            for number, sample in enumerate(samples):
                made, given = sample.constructor_input, sample.forward_input
                if given is None:
                    continue
                module = self.info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
                run = functools.partial(self._run, module, given)
                label = f"{'training' if training else 'evaluation'} sample {number}"
                yield Run(label, run)
                if self.name not in exceptions.CPU_NEEDS_DENSE:
                    yield Run(f"{label}, not contiguous", run, gaps=True)

    def _run(self, original, given, place):
        if any(map(torch.nn.parameter.is_lazy, original.state_dict(keep_vars=True).values())):
            original(*given.args, **given.kwargs)
        module = copy.deepcopy(original).to(place.device, torch.float64 if place.wider else None)
        if self.name in exceptions.CHOSEN_BY_DEVICE and place.device == "cpu":
            module.options = exceptions.device_choice(module.options, module.linear.weight.dtype)
        output = module(*place(given.args), **place(given.kwargs))
        leaves = place.leaves + [p for p in module.parameters() if p.requires_grad]
        return output, gradients(output, leaves), list(module.buffers())


def load():
    """All entries, by "database:name"."""
    return {
        **{f"op_db:{info.full_name}": Operator(info) for info in op_db},
        **{f"module_db:{info.name}": Module(info) for info in module_db},
    }
