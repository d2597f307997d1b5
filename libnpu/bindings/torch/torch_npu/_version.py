# SPDX-License-Identifier: MIT
"""Says why the native code cannot be loaded: a library is missing, or PyTorch is another one."""

import ctypes
import importlib
import sysconfig

from torch_npu import _built_for

# What libnpu and the device model need beside the C library, and the Debian package of each.
_LIBRARIES = {
    "libdrm.so.2": "libdrm2",
    "libjansson.so.4": "libjansson4",
    "libsleef.so.3": "libsleef3",
    "libsodium.so.23": "libsodium23",
    "libudev.so.1": "libudev1",
    "libz.so.1": "zlib1g",
}
_REBUILD = (
    "build libnpu-torch again with `pip install --no-build-isolation --force-reinstall --no-deps`"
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
    _check_libraries()
    try:
        importlib.import_module("torch_npu._C")
    except ImportError as error:
        raise ImportError(
            f"libnpu-torch does not load with this build of PyTorch ({error}): {_REBUILD}."
        ) from error
