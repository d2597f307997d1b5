# SPDX-License-Identifier: MIT
"""Points CUDA code at the NPU.

Names are translated in both directions. On the way in, each function that takes a device turns
"cuda" into "npu" (arguments.py), since PyTorch parses it in C++. A TorchFunctionMode would need no
list of them, but it would slow every operator down, and cover one thread only. On the way out, the
program is told "cuda", while PyTorch itself is told the truth (views.py).
"""

import functools
import os

from torch_npu._migration import (
    arguments,
    cuda_module,
    distributed,
    dynamo,
    library,
    names,
    script,
    unsupported,
    views,
)


@functools.cache
def install() -> None:
    """Patches PyTorch, once."""
    for part in (views, arguments, cuda_module, unsupported, distributed, library, dynamo, script):
        part.install()
    names.rebind()


def install_for(target: str) -> None:
    """For NPU_MIGRATE. The program was written for CUDA alone, so it must not find the npu."""
    if target.lower() != "cuda":
        raise ValueError(f'NPU_MIGRATE is "{target}", not one of: cuda')
    views.hide_npu()
    # DeepSpeed takes any importable torch_npu for an Ascend machine.
    os.environ.setdefault("DS_ACCELERATOR", "cuda")
    install()
