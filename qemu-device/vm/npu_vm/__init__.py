# SPDX-License-Identifier: MIT
"""The host's side of npu-vm."""


class VmError(Exception):
    """A failure to tell the user of, without a traceback."""
