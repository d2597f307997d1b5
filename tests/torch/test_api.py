# SPDX-License-Identifier: MIT
"""Walks the API table of the manual, which must list all that exists, and nothing untested."""

import importlib.util
import pkgutil
import re
from pathlib import Path

import pytest
import torch
from support import ROOT

import torch_npu


def documented_names():
    module = None
    for line in (ROOT / "Documentation/reference/pytorch-api.md").read_text().splitlines():
        if line.startswith("## "):
            module = line.removeprefix("## ")
        elif line.startswith("|"):
            yield from (f"{module}.{name}" for name in re.findall(r"`(.+?)`", line.split("|")[2]))


NAMES = list(documented_names())
TESTS = "".join(path.read_text() for path in Path(__file__).parent.rglob("*.py"))
EXAMPLES = "".join(p.read_text() for p in ROOT.glob("libnpu/bindings/torch/examples/**/*.py"))


@pytest.mark.parametrize("name", NAMES)
def test_a_documented_name_exists_and_is_used_by_a_test(name):
    if "transfer_to" in name:
        # Importing it here would patch PyTorch under the other tests.
        assert importlib.util.find_spec(name)
    else:
        pkgutil.resolve_name(name)
    assert re.search(rf"\b{name.rpartition('.')[2]}\b", TESTS + EXAMPLES)


def test_every_public_function_is_documented():
    public = {
        f"{prefix}.{name}"
        for prefix, module in (("torch.npu", torch.npu), ("torch_npu", torch_npu))
        for name, value in vars(module).items()
        if callable(value) and not name.startswith("_") and value.__module__.startswith("torch_npu")
    }
    assert public - set(NAMES) == {"torch.npu.DeferredNpuCallError"}
