# SPDX-License-Identifier: MIT
"""What libraries expect of a machine on which they have found torch_npu."""

import os
from pathlib import Path

import torch

from torch_npu._patches.imports import when_imported

# The release of Huawei's toolkit that goes with the interface that this package follows.
CANN_VERSION = "9.1.0"
# The Ascend 910B3: it trains, has bfloat16, and overflows to infinity.
SOC_VERSION = 223


def _name_a_toolkit() -> None:
    if not os.environ.get("ASCEND_HOME_PATH"):
        os.environ["ASCEND_HOME_PATH"] = str(Path(__file__).parent / "ascend")


def register() -> None:
    vars(torch.version)["cann"] = CANN_VERSION
    # DeepSpeed loads this once it has chosen the npu. The rest of its import needs the variable.
    when_imported("deepspeed.accelerator.npu_accelerator", _name_a_toolkit)
