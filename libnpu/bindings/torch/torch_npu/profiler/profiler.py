# SPDX-License-Identifier: MIT
"""Analysis after the run. Ascend's package has it under this module's name."""

import os
from pathlib import Path

from torch_npu.profiler import _files
from torch_npu.profiler._options import export_types
from torch_npu.profiler._recorder import profile, tensorboard_trace_handler

__all__ = ["analyse", "profile", "tensorboard_trace_handler"]


def analyse(
    profiler_path: str | os.PathLike[str],
    max_process_number: int = 1,
    export_type: str | list[str] | None = None,
) -> None:
    """Writes the timeline and tables of a trace's folder, or of each one inside a folder.

    It uses one process, which any max_process_number permits.
    """
    if max_process_number < 1:
        raise ValueError(f"max_process_number must be at least 1, but is {max_process_number}")
    top = Path(profiler_path).expanduser()
    found = [*top.glob(_files.RECORDS), *top.glob(f"*_ascend_pt/{_files.RECORDS}")]
    if not found:
        raise FileNotFoundError(
            f"{top} has no records to analyse. A profile keeps them with analyse_flag=False or "
            "data_simplification=False"
        )
    for path in found:
        recorded = _files.read_records(path)
        chosen = export_types(export_type or recorded.contents.export_types)
        _files.write_output(recorded, path.parent, chosen)
