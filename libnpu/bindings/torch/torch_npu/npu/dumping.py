# SPDX-License-Identifier: MIT
"""Starts and ends a dump of operators' inputs and outputs: init, set, finalize."""

import contextlib
import os
import threading

from torch_npu.dump import config

__all__ = ["finalize_dump", "init_dump", "set_dump"]


class _State(threading.local):
    recording: contextlib.ExitStack | None = None


_state = _State()


def _recording(caller: str) -> contextlib.ExitStack:
    if _state.recording is None:
        raise RuntimeError(f"{caller}() needs init_dump() first, on the same thread")
    return _state.recording


def init_dump() -> None:
    if _state.recording is not None:
        raise RuntimeError("init_dump() has been called already; call finalize_dump() first")
    _state.recording = contextlib.ExitStack()


def set_dump(path_to_json: str | os.PathLike[str]) -> None:
    """Dumps this thread's operators as the file says, in a new folder. Ends any dump before it."""
    # Only a process that dumps needs NumPy.
    from torch_npu.dump.recorder import Recorder

    recording = _recording("set_dump")
    recorder = Recorder(config.read(path_to_json))
    recording.close()
    recording.enter_context(recorder)


def finalize_dump() -> None:
    _recording("finalize_dump").close()
    _state.recording = None
