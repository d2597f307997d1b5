# SPDX-License-Identifier: MIT
"""Points CUDA code at the NPU.

PyTorch parses "cuda" in C++, where we cannot reach. So each function that takes a device is wrapped
to translate it first. A TorchFunctionMode would need no list of them, but it would slow every
operator down, and cover one thread only.
"""

import functools

from torch_npu._migration import arguments, cuda_module, distributed, dynamo, script


@functools.cache
def install() -> None:
    """Patches PyTorch, once."""
    arguments.install()
    cuda_module.install()
    distributed.install()
    dynamo.install()
    script.install()
