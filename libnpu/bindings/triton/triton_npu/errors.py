# SPDX-License-Identifier: MIT
"""Why a kernel does not compile."""

from typing import Any

from triton.errors import TritonError
from triton.runtime.errors import OutOfResources


class UnsupportedError(TritonError):
    """The kernel uses something that the npu does not have."""


class LimitError(OutOfResources):
    """The kernel is too large for the engine. The autotuner skips such a configuration."""

    def __init__(self, cause: str) -> None:
        super().__init__(None, None, cause)

    def __str__(self) -> str:
        return f"out of resource: {self.name}. Reducing block sizes may help."

    def __reduce__(self) -> Any:
        return type(self), (self.name,)
