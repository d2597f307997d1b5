# SPDX-License-Identifier: MIT
"""Loads the native code, or says why not: a library is missing, or PyTorch is another one."""

import ctypes
import importlib.util
import sys
import sysconfig
from pathlib import Path

from torch_npu import _built_for

_PACKAGE = Path(__file__).parent
# What libnpu and the device model need beside the C library, and the Debian package of each.
# A manylinux wheel carries its own copies, except of zlib.
_LIBRARIES = {
    "libdrm.so.2": "libdrm2",
    "libjansson.so.4": "libjansson4",
    "libsleef.so.3": "libsleef3",
    "libsodium.so.23": "libsodium23",
    "libz.so.1": "zlib1g",
}
_REBUILD = (
    "install a wheel of libnpu-torch that matches, or build it again with "
    "`pip install --no-build-isolation --force-reinstall --no-deps`"
)


def _check_libraries() -> None:
    errors = {}
    for name, package in _LIBRARIES.items():
        try:
            ctypes.CDLL(name)
        except OSError as error:
            errors[package] = str(error)
    if errors:
        raise ImportError(
            f"libnpu-torch cannot load a system library ({'; '.join(errors.values())}). "
            f"On Debian: apt-get install {' '.join(errors)}"
        )


def _load_module() -> None:
    """The module must have PyTorch's pybind11, so a wheel has a second one for conda-forge's."""
    errors = []
    for path in (_PACKAGE / "_C.so", *_PACKAGE.glob("_C.*.so")):
        spec = importlib.util.spec_from_file_location("torch_npu._C", path)
        assert spec and spec.loader
        try:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except ImportError as error:
            errors.append(str(error))
        else:
            sys.modules[spec.name] = module
            return
    raise ImportError("; ".join(errors))


def check(torch_version: str) -> None:
    """Loads the native code, or raises ImportError."""
    pairs = [
        ("PyTorch", _built_for.TORCH, torch_version.split("+")[0]),
        ("Python", _built_for.PYTHON, sysconfig.get_python_version()),
    ]
    for name, built_for, installed in pairs:
        if built_for != installed:
            raise ImportError(
                f"libnpu-torch was built for {name} {built_for}, but this is {name} {installed}. "
                f"Install {name} {built_for}, or {_REBUILD}."
            )
    try:
        # libnpu would load the model only when a device is opened.
        ctypes.CDLL(str(_PACKAGE / "lib" / "libnpu-model.so.1"))
        _load_module()
    except (ImportError, OSError) as error:
        # The loader names only the first library that it misses.
        if any(name in str(error) for name in _LIBRARIES):
            _check_libraries()
        raise ImportError(
            f"libnpu-torch does not load with this build of PyTorch ({error}): {_REBUILD}."
        ) from error
