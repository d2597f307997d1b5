# SPDX-License-Identifier: MIT
"""The older way to drive the profiler: init, any number of start and stop, finalize."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any

from torch_npu import _C, profiler
from torch_npu.profiler._options import profileConfig

__all__ = [
    "iteration_end",
    "iteration_start",
    "prof_finalize",
    "prof_init",
    "prof_start",
    "prof_stop",
    "profile",
    "profileConfig",
]


@dataclasses.dataclass
class _Session:
    handler: Callable[[profiler.profile], Any]
    with_operators: bool
    running: profiler.profile | None = None
    iterations: int = 0
    iteration: int | None = None  # the range of the one that is open


_session: _Session | None = None


def _expect(caller: str, running: bool) -> _Session:
    if _session is None:
        raise RuntimeError(f"{caller}() needs prof_init() first")
    if running != (_session.running is not None):
        raise RuntimeError(f"{caller}() needs {'prof_start' if running else 'prof_stop'}() first")
    return _session


def prof_init(profiler_result_path: str | os.PathLike[str], use_e2e_profiler: bool = False) -> None:
    """Chooses the folder. With `use_e2e_profiler`, the framework's operators are recorded too."""
    global _session
    if _session is not None:
        raise RuntimeError("prof_init() has been called already; call prof_finalize() first")
    _session = _Session(profiler.tensorboard_trace_handler(profiler_result_path), use_e2e_profiler)


def prof_start(config: profileConfig | None = None) -> None:
    session = _expect("prof_start", running=False)
    config = config or profileConfig()
    if not isinstance(config, profileConfig):
        raise TypeError(f"config must be a profileConfig, but is {config!r}")
    on_host = session.with_operators or config.TORCH_CALL_STACK
    running = profiler.profile(
        [profiler.ProfilerActivity.NPU, *[profiler.ProfilerActivity.CPU] * on_host],
        on_trace_ready=session.handler,
        with_stack=config.TORCH_CALL_STACK,
        experimental_config=config,
    )
    running.start()
    session.running = running


def prof_stop() -> None:
    """Waits for the devices, and writes the profile."""
    session = _expect("prof_stop", running=True)
    if session.iteration is not None:
        iteration_end()
    running, session.running = session.running, None
    assert running is not None
    running.stop()


def prof_finalize() -> None:
    global _session
    _expect("prof_finalize", running=False)
    _session = None


def iteration_start() -> None:
    session = _expect("iteration_start", running=True)
    if session.iteration is not None:
        raise RuntimeError("iteration_start() needs iteration_end() first")
    session.iteration = _C.range_start(f"Iteration#{session.iterations}")
    session.iterations += 1


def iteration_end() -> None:
    session = _expect("iteration_end", running=True)
    if session.iteration is None:
        raise RuntimeError("iteration_end() needs iteration_start() first")
    _C.range_end(session.iteration)
    session.iteration = None


@contextlib.contextmanager
def profile(
    profiler_result_path: str | os.PathLike[str] = ".",
    use_e2e_profiler: bool = False,
    config: profileConfig | None = None,
) -> Iterator[None]:
    """All four calls, round a block."""
    with contextlib.ExitStack() as stack:
        prof_init(profiler_result_path, use_e2e_profiler)
        stack.callback(prof_finalize)
        prof_start(config)
        stack.callback(prof_stop)
        yield
