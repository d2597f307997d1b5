# SPDX-License-Identifier: MIT
"""Where the package keeps what C++ code needs. See cpp_extension for building with setuptools."""

from pathlib import Path

from torch_npu.npu.utils import get_cann_version

_PACKAGE = Path(__file__).parents[1]

include_path = str(_PACKAGE / "include")
library_path = str(_PACKAGE / "lib")
cmake_prefix_path = str(_PACKAGE / "share" / "cmake")
