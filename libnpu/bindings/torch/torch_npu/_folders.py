# SPDX-License-Identifier: MIT
"""Folders for the profiler's and the dump's output."""

import datetime
import os
import re
import tempfile
from pathlib import Path


def file_name(text: str) -> str:
    """A user's text as the name of one file, which can lead to no other folder."""
    return re.sub(r"[^\w.-]|^\.", "_", text, flags=re.ASCII)[:100] or "_"


def writable(path: str | os.PathLike[str], purpose: str) -> Path:
    """Makes the folder if need be, and raises now if it cannot be written to later."""
    folder = Path(path).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(f"Cannot write {purpose} to {folder}: {error.strerror}") from error
    return folder


def make_run(parent: Path, name: str, suffix: str = "") -> Path:
    """Makes a new folder, <name>_<pid>_<time><suffix>."""
    time = datetime.datetime.now().astimezone().strftime("%Y%m%d%H%M%S%f")
    folder = parent / f"{file_name(name)}_{os.getpid()}_{time}{suffix}"
    folder.mkdir(parents=True)
    return folder
