# SPDX-License-Identifier: MIT
"""What libraries expect of a machine on which they have found torch_npu."""

import importlib.util
import os
import sys
from pathlib import Path

import torch

# The release of Huawei's toolkit that goes with the interface that this package follows.
CANN_VERSION = "9.1.0"
# The Ascend 910B3: it trains, has bfloat16, and overflows to infinity.
SOC_VERSION = 223


def register() -> None:
    vars(torch.version)["cann"] = CANN_VERSION
    # With torch_npu installed, `import deepspeed` fails without this.
    if not os.environ.get("ASCEND_HOME_PATH") and _is_installed("deepspeed"):
        os.environ["ASCEND_HOME_PATH"] = str(Path(__file__).parent / "ascend")


def _is_installed(name: str) -> bool:
    # find_spec() raises for a module that a test has put there.
    return name in sys.modules or importlib.util.find_spec(name) is not None
