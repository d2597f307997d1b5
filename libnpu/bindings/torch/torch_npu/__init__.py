# SPDX-License-Identifier: MIT
"""PyTorch on the NPU."""


def _autoload() -> None:
    """The entry point that `import torch` calls. Importing this package has done the work."""
