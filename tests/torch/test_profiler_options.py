# SPDX-License-Identifier: MIT
"""_ExperimentalConfig, the handler's options, and mstx."""

import contextlib
import gc
import json
import sqlite3
import threading
import time

import pytest
import torch
from test_profiler import AWKWARD, Output, record, work

from torch_npu import profiler
from torch_npu.npu import mstx
from torch_npu.profiler import ExportType, HostSystem, ProfilerAction, ProfilerLevel
from torch_npu.profiler.profiler import analyse


def configured(folder, function=work, **options):
    return record(folder, function, experimental_config=profiler._ExperimentalConfig(**options))


def handled(folder, handler_options, **options):
    handler = profiler.tensorboard_trace_handler(folder, **handler_options)
    config = profiler._ExperimentalConfig(**options)
    with profiler.profile(on_trace_ready=handler, experimental_config=config, profile_memory=True):
        mstx.mark(AWKWARD)
        mstx.mark("007")
        work()
    (made,) = folder.iterdir()
    return made


def marked():
    @mstx.mstx_range("decorated", domain="a")
    def fail():
        raise KeyError

    mstx.mark("plain")
    range_id = mstx.range_start("overlapping", domain="b")
    assert [mstx.range_push("outer"), mstx.range_push("inner")] == [0, 1]
    with pytest.raises(KeyError), mstx.annotate("context", domain="a"):
        fail()
    mstx.range_end(range_id, "b")
    assert [mstx.range_pop("a"), mstx.range_pop(), mstx.range_pop()] == [-1, 1, 0]
    work()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ""),
        ({"mstx": True}, "plain overlapping outer inner context decorated"),
        ({"msprof_tx": True, "mstx_domain_include": ["a"]}, "context decorated"),
        ({"mstx": True, "mstx_domain_exclude": ["default", "a"]}, "overlapping"),
    ],
)
def test_domains_choose_the_ranges(tmp_path, options, expected):
    assert configured(tmp_path, marked, **options).names("range")[::2] == expected.split()


def test_level_none_has_ranges_and_no_tasks(tmp_path):
    output = configured(tmp_path, marked, profiler_level=ProfilerLevel.Level_none)
    assert output.rows("ranges", "overlapping")[0]["Domain"] == "b"
    assert output.table("kernel_details") == []


def test_a_range_on_a_stream_has_the_devices_times(tmp_path):
    def stall():
        with mstx.annotate("stall", torch.npu.current_stream()):
            torch.npu._sleep(30_000_000)

    markers = configured(tmp_path, stall, mstx=True).rows("kernel_details", "mstx:default")
    start, end = (float(row["Start Time(us)"]) for row in markers)
    assert end - start >= 29_000


def test_a_bad_range_warns():
    with pytest.warns(UserWarning, match="needs a message"):
        mstx.range_end(mstx.range_start(None))
    with pytest.warns(UserWarning, match="no open range"):
        mstx.range_end(10**9)


def test_the_database_has_the_tables_of_the_text(tmp_path):
    folder = handled(tmp_path, {}, mstx=True, export_type=list(profiler.supported_export_type()))
    output = Output(folder)
    path = output.folder / "ascend_pytorch_profiler.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        for name in (file.stem for file in output.folder.glob("*.csv")):
            count = database.execute(f"SELECT count(*) FROM {name}").fetchone()
            assert count == (len(output.table(name)),)
        assert database.execute("SELECT Name FROM ranges").fetchall() == [(AWKWARD,), ("007",)]
        times = database.execute('SELECT Name, "Duration(us)" FROM kernel_details').fetchall()
    assert times == [(r["Name"], float(r["Duration(us)"])) for r in output.table("kernel_details")]


def test_later_analysis_gives_the_same_files(tmp_path):
    folder = handled(tmp_path, {}, mstx=True, data_simplification=False)
    files = {path: path.read_bytes() for path in Output(folder).folder.iterdir()}
    for path in files:
        path.unlink()
    analyse(folder)
    assert {path: path.read_bytes() for path in Output(folder).folder.iterdir()} == files

    (folder / "records.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(ValueError, match="version 2"):
        analyse(folder)
    with pytest.raises(FileNotFoundError, match="analyse_flag"):
        analyse(tmp_path / "nothing")


def test_a_handler_that_does_not_analyse(tmp_path):
    folder = handled(tmp_path, {"analyse_flag": False}, export_type=ExportType.Db)
    assert {path.name for path in folder.iterdir()} == {"profiler_info.json", "records.json"}
    analyse(tmp_path)
    assert [path.suffix for path in (folder / "ASCEND_PROFILER_OUTPUT").iterdir()] == [".db"]


def test_a_handler_that_writes_on_a_thread(tmp_path):
    before = set(threading.enumerate())
    folder = handled(tmp_path, {"async_mode": True})
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert Output(folder).rows("operator_details", "aten::mm")
    assert not (folder / "records.json").exists()


def test_arguments_collections_and_the_hosts_counters(tmp_path):
    def busy():
        torch.ones(3, device="npu").softmax(-1)
        gc.collect(1)
        start = time.process_time()
        while time.process_time() < start + 0.03:
            pass

    callbacks = list(gc.callbacks)
    kinds = sorted(set(HostSystem) - {HostSystem.NUMA, HostSystem.NETWORK})
    options = {"op_attr": True, "gc_detect_threshold": 0, "host_sys": kinds, "sys_io": True}
    output = configured(tmp_path, busy, **options)
    assert "'-1'" in output.rows("operator_details", "aten::softmax")[0]["Concrete Inputs"]
    assert "1" in [row["Generation"] for row in output.table("garbage_collection")]
    rose = {row["Name"]: float(row["Increase"]) for row in output.table("host_system")}
    assert 0.02 < rose["User Time(s)"] + rose["System Time(s)"] < 5 and rose["lo Sent(B)"] >= 0
    assert configured(tmp_path, busy, gc_detect_threshold=1e6).table("garbage_collection") == []
    assert gc.callbacks == callbacks


def test_the_first_wait_can_be_skipped():
    steps = profiler.schedule(wait=2, active=1, warmup=1, skip_first=1, skip_first_wait=1)
    saved = [step for step in range(8) if steps(step) == ProfilerAction.RECORD_AND_SAVE]
    assert saved == [2, 6]


def test_options_are_checked():
    for level in profiler.supported_profiler_level():
        for metrics in profiler.supported_ai_core_metrics():
            contents = profiler._ExperimentalConfig(level, metrics).contents()
            assert contents.tasks == (level != ProfilerLevel.Level_none)
    for options, error in (
        ({"export_type": "xml"}, ValueError),
        ({"gc_detect_threshold": -1}, ValueError),
        ({"host_sys": [HostSystem.NUMA]}, NotImplementedError),
        ({"sys_interconnection": True}, NotImplementedError),
    ):
        with pytest.raises(error):
            profiler._ExperimentalConfig(**options)
