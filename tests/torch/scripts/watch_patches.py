# SPDX-License-Identifier: MIT
"""Prints which of PyTorch's attributes each step replaces. Run it with autoloading off."""

import copy
import io
import sys
import types
from multiprocessing.reduction import ForkingPickler
from unittest import mock

import torch
import torch.distributed.nn

assert "torch_npu" not in sys.modules
ROUTINES = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)
CODE = (*ROUTINES, str, type, staticmethod, classmethod, property)


def attributes():
    """The functions, classes and texts in PyTorch's modules and classes, and its reducers."""
    reducers = ForkingPickler._extra_reducers.items()
    found = {f"reducer:{kind.__module__}.{kind.__name__}": value for kind, value in reducers}
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] != "torch":
            continue
        for key, value in list(vars(module).items()):
            found[f"{name}.{key}"] = value
            if issubclass(type(value), type) and value.__module__ == name:
                # A patch may also hide a method that comes from a class in C++.
                for base in (*(b for b in value.__bases__ if b.__module__ == "torch._C"), value):
                    found |= {f"{name}.{key}.{k}": v for k, v in vars(base).items()}
    return {k: v for k, v in found.items() if issubclass(type(v), CODE)}


def report(step):
    global before
    after = attributes()
    changed = {name for name, value in before.items() if after.get(name) is not value}
    # The members of a class that is itself replaced go without saying.
    print(step, *(name for name in changed if name.rpartition(".")[0] not in changed))
    before = after


# What PyTorch's own hook changes is its own business, so it runs first, and only here.
torch.utils.rename_privateuse1_backend("npu")
before = attributes()
with mock.patch("torch.utils.rename_privateuse1_backend"):
    import torch_npu
report("import")

model = copy.deepcopy(torch.nn.Linear(2, 2))
model(model.weight.new_tensor([1, 2])).sum().backward()
torch.save(model.state_dict(), io.BytesIO())
torch.manual_seed(0)
assert torch.npu.is_available()
report("cpu")

x = torch.ones(2, 2, device="npu")
report("npu")

torch_npu.npu_format_cast(x, torch_npu.Format.FRACTAL_NZ)
report("blocked")
