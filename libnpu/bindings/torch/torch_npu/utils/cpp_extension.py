# SPDX-License-Identifier: MIT
"""Builds extensions against the binding's C++ API, with PyTorch's own BuildExtension."""

from collections.abc import Sequence
from typing import Any

import setuptools
from torch.utils.cpp_extension import BuildExtension, CppExtension

from torch_npu import utils

__all__ = ["BuildExtension", "NpuExtension"]


def NpuExtension(
    name: str, sources: Sequence[str], *args: Any, **kwargs: Any
) -> setuptools.Extension:
    """A CppExtension that also has the headers and libraries of torch_npu and libnpu."""
    additions = {
        "include_dirs": [utils.include_path],
        "library_dirs": [utils.library_path],
        "libraries": ["torch_npu", "npu"],
    }
    for key, values in additions.items():
        kwargs[key] = [*kwargs.get(key, ()), *values]
    extension: setuptools.Extension = CppExtension(name, list(sources), *args, **kwargs)
    return extension
