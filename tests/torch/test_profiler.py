# SPDX-License-Identifier: MIT
import csv
import json
import time

import pytest
import torch

from torch_npu import profiler

CPU, NPU = profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.NPU
AWKWARD = '=SUM(A1), "x"\\\né'


class Output:
    """A folder that the trace handler wrote."""

    def __init__(self, folder):
        self.folder = folder / "ASCEND_PROFILER_OUTPUT"
        self.info = json.loads((folder / "profiler_info.json").read_text())
        self.events = json.loads((self.folder / "trace_view.json").read_text())["traceEvents"]

    def table(self, name):
        with open(self.folder / f"{name}.csv", newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def rows(self, table, name):
        return [row for row in self.table(table) if row["Name"] == name]

    def names(self, category):
        return [event["name"] for event in self.events if event.get("cat") == category]

    def files(self):
        return {path.name for path in self.folder.iterdir()}


def outputs(parent):
    return [Output(folder) for folder in sorted(parent.glob("*_ascend_pt"))]


def work():
    x = torch.ones(32, 16, device="npu")
    torch.mm(x, x.t())
    torch.npu.synchronize()


def record(parent, function=work, **options):
    with profiler.profile(on_trace_ready=profiler.tensorboard_trace_handler(parent), **options):
        function()
    return outputs(parent)[-1]


def test_stock_profiler_shows_device_time_and_memory(tmp_path):
    x = torch.ones(256, 256, device="npu")
    kinds = torch.profiler.ProfilerActivity
    profile = torch.profiler.profile(activities=[kinds.CPU, kinds.PrivateUse1], profile_memory=True)
    # Kineto exports only names in ASCII.
    with profile as p, torch.npu.nvtx.range('=SUM(A1), "x"'):
        y = x @ x
    (mm,) = (event for event in p.key_averages() if event.key == "aten::mm")
    assert mm.self_device_time_total > 50
    assert mm.device_memory_usage == y.nbytes
    assert "Self NPU" in p.key_averages().table()

    p.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [e["args"]["engine"] for e in events if e.get("cat") == "kernel"] == ["cube"]
    assert any(e.get("name", "").startswith("=SUM(A1)") for e in events)


@pytest.mark.guest
def test_the_timeline(tmp_path):
    x, side = torch.ones(8, device="npu"), torch.npu.Stream()

    def run():
        torch.npu._sleep(50_000_000)
        with torch.npu.nvtx.range("outer"):
            x.neg()
        with torch.npu.stream(side):
            torch.ones(8, device="npu")

    events = record(tmp_path, run, profile_memory=True).events

    def only(**fields):
        (event,) = (e for e in events if fields.items() <= (e | e.get("args", {})).items())
        return event

    def inside(inner, outer):
        end = outer["ts"] + outer["dur"]
        return inner["tid"] == outer["tid"] and outer["ts"] - 50 <= inner["ts"] <= end + 50

    task = next(e for e in events if "neg" in e.get("args", {}).get("Operator", ""))
    number, outer = task["args"]["correlation"], only(name="outer", ph="b")
    outer["dur"] = only(name="outer", ph="e")["ts"] - outer["ts"]
    launch, operator = only(name="npu_launch", correlation=number), only(name="aten::neg")
    assert inside(only(ph="s", id=number), launch) and inside(only(ph="f", id=number), task)
    assert inside(launch, operator) and inside(operator, outer)
    # The time is the device's: the task ran after the sleep, however early it was launched.
    assert task["ts"] >= 50_000
    tracks = {(e["pid"], e["tid"]) for e in events if e.get("cat") == "kernel"}
    assert len(tracks) == 2
    assert tracks == {(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name"}
    assert any(e["ph"] == "C" and e["args"]["allocated"] > 0 for e in events)


def test_a_schedule_and_the_tables(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(16, 64, bias=False)).npu()
    x = torch.ones(32, 16, device="npu")
    config = profiler._ExperimentalConfig(
        aic_metrics=profiler.AiCMetrics.PipeUtilization,
        profiler_level=profiler.ProfilerLevel.Level1,
        l2_cache=True,
    )
    schedule = profiler.schedule(wait=1, warmup=1, active=2, repeat=2, skip_first=3)
    assert schedule(4) == profiler.ProfilerAction.WARMUP
    with profiler.profile(
        activities=[CPU, NPU],
        schedule=schedule,
        on_trace_ready=profiler.tensorboard_trace_handler(tmp_path, "../w"),
        record_shapes=True,
        profile_memory=True,
        with_stack=True,
        with_flops=True,
        with_modules=True,
        experimental_config=config,
    ) as p:
        for _ in range(13):
            p.add_metadata("note", AWKWARD)
            model(x)
            time.sleep(0.002)
            torch.npu.synchronize()
            p.step()

    first, second = outputs(tmp_path)
    assert first.folder.parent.name.startswith("_._w_")
    assert first.info["version"] == 1 and first.info["metadata"]["note"] == AWKWARD
    assert [row["Step"] for row in second.table("step_trace_time")] == ["9", "10"]
    for step in first.table("step_trace_time"):
        assert float(step["Computing"]) > 0 and float(step["Free"]) > 1000
        assert float(step["Stage"]) == pytest.approx(float(step["Computing"]) + float(step["Free"]))

    kernels = first.table("kernel_details")
    assert [(k["Step Id"], k["Accelerator Core"]) for k in kernels] == [
        ("5", "cube"),
        ("6", "cube"),
    ]
    assert kernels[0]["Input Shapes"] == "[[32, 16], [16, 64]]"
    assert int(kernels[0]["FLOPs"]) == 2 * 32 * 16 * 64
    assert int(kernels[0]["Bytes"]) == 4 * (32 * 16 + 16 * 64 + 32 * 64)
    assert int(kernels[0]["TLB Hits"]) + int(kernels[0]["TLB Misses"]) >= 3
    (engine,), (statistic,) = first.table("engine_statistic"), first.table("op_statistic")
    assert (engine["Count"], statistic["Count"], statistic["Ratio(%)"]) == ("2", "2", "100.0")
    assert engine["Busy Time(us)"] == statistic["Total Time(us)"]

    mm, linear = (first.rows("operator_details", f"aten::{name}")[0] for name in ("mm", "linear"))
    assert mm["Device Self Duration(us)"] == kernels[0]["Duration(us)"]
    assert linear["Device Total Duration(us)"] == kernels[0]["Duration(us)"]
    assert float(linear["Device Self Duration(us)"]) == 0
    assert float(linear["Host Self Duration(us)"]) < float(linear["Host Total Duration(us)"])
    assert (mm["FLOPs"], mm["Modules"]) == (kernels[0]["FLOPs"], "Sequential_0/Linear_0")
    assert "linear.py" in mm["Call Stack"]

    block = first.rows("operator_memory", "aten::mm")[0]
    assert float(block["Size(KB)"]) == 8 and float(block["Duration(us)"]) > 0
    levels = [float(row["Total Allocated(MB)"]) for row in first.table("memory_record")]
    assert max(levels) - min(levels) == 8 / 1024
    assert "npu_device_synchronize" in first.names("npu_runtime")


def test_what_is_not_asked_for_is_left_out(tmp_path):
    output = record(tmp_path)
    tables = (
        "kernel_details operator_details op_statistic operator_memory memory_record step_trace_time"
    )
    assert output.files() == {"trace_view.json", "communication.json"} | {
        f"{name}.csv" for name in tables.split()
    }
    (mm,) = output.rows("operator_details", "aten::mm")
    assert [mm[key] for key in ("Input Shapes", "Call Stack", "Modules", "FLOPs")] == [""] * 4
    assert not output.table("memory_record")
    assert not {"FLOPs", "TLB Hits"} & output.table("kernel_details")[0].keys()
    assert set(output.names("npu_runtime")) == {"npu_launch"}


@pytest.mark.parametrize(
    ("options", "operators", "tasks"),
    [
        ({"activities": [CPU]}, True, False),
        ({"activities": [NPU]}, False, True),
        ({"activities": [CPU], "use_cuda": True}, True, True),
        ({"use_cuda": False}, True, False),
    ],
)
def test_activities(tmp_path, options, operators, tasks):
    assert profiler.supported_activities() == {CPU, NPU}
    output = record(tmp_path, **options)
    assert (bool(output.names("cpu_op")), bool(output.names("kernel"))) == (operators, tasks)


@pytest.mark.filterwarnings("ignore")
def test_fallbacks_are_listed(tmp_path, allow_fallback):
    x = torch.eye(3, device="npu")
    torch.linalg.eig(x)
    config = profiler._ExperimentalConfig(profiler.ProfilerLevel.Level2)
    output = record(tmp_path, lambda: torch.linalg.eig(x), experimental_config=config)
    assert [row["Count"] for row in output.table("cpu_fallback") if "eig" in row["Name"]] == ["1"]


def test_names_stay_text(tmp_path):
    def run():
        with torch.profiler.record_function(AWKWARD), torch.npu.nvtx.range(AWKWARD):
            work()

    output = record(tmp_path, run)
    assert output.names("user_annotation") + output.names("range") == [AWKWARD] * 3
    assert len(output.rows("operator_details", "'" + AWKWARD)) == 1


def test_collectives(tmp_path):
    x = torch.ones(1000, device="npu")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("hccl", store=store, rank=0, world_size=1)
    try:
        for wanted in (True, False):
            with torch.npu.profile(
                tmp_path, config=torch.npu.profileConfig(ACL_PROF_HCCL_TRACE=wanted)
            ):
                torch.distributed.all_gather_into_tensor(torch.empty_like(x), x)
            output = outputs(tmp_path)[-1]
            calls = json.loads((output.folder / "communication.json").read_text()).get("step", [])
            assert any("gather" in call["name"] for call in calls) == wanted
    finally:
        torch.distributed.destroy_process_group()


def test_the_older_calls(tmp_path):
    torch.npu.prof_init(tmp_path)
    torch.npu.prof_start(
        torch.npu.profileConfig(ACL_PROF_TRAINING_TRACE=True, ACL_PROF_L2CACHE=True)
    )
    for _ in range(2):
        torch.npu.iteration_start()
        work()
        torch.npu.iteration_end()
    torch.npu.prof_stop()
    nothing = dict.fromkeys(("ACL_API", "TASK_TIME", "AICORE_METRICS", "AICPU"), False)
    torch.npu.prof_start(
        torch.npu.profileConfig(
            TORCH_CALL_STACK=True, **{f"ACL_PROF_{k}": v for k, v in nothing.items()}
        )
    )
    work()
    torch.npu.prof_stop()
    torch.npu.prof_finalize()

    full, bare = outputs(tmp_path)
    assert [row["Step"] for row in full.table("step_trace_time")] == ["0", "1"]
    assert {"FLOPs", "TLB Hits"} <= full.table("kernel_details")[0].keys()
    assert full.files() - bare.files() == {"engine_statistic.csv", "cpu_fallback.csv"}
    assert "npu_device_synchronize" in full.names("npu_runtime") and not full.names("cpu_op")
    assert not bare.names("kernel") and not bare.names("npu_runtime")
    assert "work" in bare.rows("operator_details", "aten::mm")[0]["Call Stack"]

    with torch.npu.profile(tmp_path, use_e2e_profiler=True):
        work()
    assert "aten::mm" in outputs(tmp_path)[-1].names("cpu_op")


def test_mistakes(tmp_path):
    def refused(call, text):
        with pytest.raises(RuntimeError, match=text):
            call()

    refused(torch.npu.prof_start, "prof_init")
    refused(lambda: profiler.profile().export_chrome_trace(tmp_path / "x"), "no finished trace")
    with torch.npu.profile(tmp_path):
        refused(lambda: torch.npu.prof_init(tmp_path), "already")
        refused(torch.npu.prof_start, "prof_stop")
        refused(torch.npu.prof_finalize, "prof_stop")
        refused(torch.npu.iteration_end, "iteration_start")
    refused(torch.npu.prof_stop, "prof_init")

    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"Cannot write profiles to .*file"):
        profiler.tensorboard_trace_handler(tmp_path / "file" / "below")
    with pytest.raises(ValueError, match="active"):
        profiler.schedule(wait=0, active=0)
    with pytest.raises(ValueError, match="AiCMetrics"):
        torch.npu.profileConfig(aiCoreMetricsType=77)
