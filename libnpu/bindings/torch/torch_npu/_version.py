# SPDX-License-Identifier: MIT
"""Refuses to load native code that was built for another PyTorch, which would crash."""

import sysconfig

from torch_npu import _built_for


def check(torch_version: str) -> None:
    pairs = [
        ("PyTorch", _built_for.TORCH, torch_version.split("+")[0]),
        ("Python", _built_for.PYTHON, sysconfig.get_python_version()),
    ]
    for name, built_for, installed in pairs:
        if built_for != installed:
            raise ImportError(
                f"libnpu-torch was built for {name} {built_for}, but this is {name} {installed}. "
                f"Install {name} {built_for}, or build libnpu-torch again with "
                "`pip install --no-build-isolation --force-reinstall --no-deps`."
            )
