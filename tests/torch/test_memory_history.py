# SPDX-License-Identifier: MIT
"""The allocator's history, as PyTorch's viewer reads it."""

import pickle
import random

import pytest
import torch
from support import STALL_NS, run_python
from torch.cuda import _memory_viz
from torch.npu import memory


@pytest.fixture(autouse=True)
def _stop_recording():
    torch.npu.init()
    torch.npu.empty_cache()
    yield
    memory._record_memory_history(None)


def events(device=0):
    return memory._snapshot()["device_traces"][device]


def actions():
    return [event["action"] for event in events()]


def functions(record):
    return [frame["name"] for frame in record["frames"]]


def block_of(tensor):
    blocks = (block for segment in torch.npu.memory_snapshot() for block in segment["blocks"])
    return next(block for block in blocks if block["address"] == tensor.data_ptr())


def allocate(size=1000, device="npu"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def test_a_blocks_life():
    memory._record_memory_history(stacks="python")
    x = allocate(30 << 20)
    address = x.data_ptr()
    del x
    torch.npu.empty_cache()
    history = events()
    assert [(each["action"], each["addr"], each["size"]) for each in history] == [
        (action, address, 30 << 20)
        for action in ("segment_alloc", "alloc", "free_requested", "free_completed", "segment_free")
    ]
    assert functions(history[1])[:2] == ["allocate", "test_a_blocks_life"]
    assert functions(history[2])[0] == "test_a_blocks_life"
    assert history[1]["frames"][0]["filename"] == __file__
    assert sorted(history, key=lambda each: each["time_us"]) == history
    assert actions()[-1] == "snapshot"


def test_the_viewer_opens_a_dump(tmp_path):
    memory._record_memory_history(stacks="python")
    kept = allocate(30 << 20), allocate(device="npu:1")
    memory._dump_snapshot(tmp_path / "dump")
    snapshot = pickle.loads((tmp_path / "dump").read_bytes())
    assert "30.0MiB allocated" in _memory_viz.segsum(snapshot)
    assert "Device 1" in _memory_viz.trace(snapshot)
    assert f"allocate {kept[0].nbytes}" in _memory_viz.memory(snapshot, format_flamegraph=str)
    assert "add_local_files" in _memory_viz.trace_plot(snapshot)


@pytest.mark.parametrize(
    ("arguments", "has_stack"),
    [
        ((None,), [False]),
        (("state",), [True]),
        (("all", None), [False, False, False]),
        (("all", "state"), [True, False, False]),
        (("all", "alloc"), [True, True, False]),
        (("all", "all"), [True, True, True]),
        ((True, True, 100, True), [True, True, False]),
    ],
)
def test_what_each_mode_keeps(arguments, has_stack):
    options = {} if arguments[0] is True else {"stacks": "python"}
    memory._record_memory_history(*arguments, **options)
    x = allocate()
    records = [block_of(x)]
    assert memory._allocation_traceback(x.data_ptr()) == (records[0]["frames"] or None)
    del x
    records += [each for each in events() if each["action"] in ("alloc", "free_requested")]
    assert [bool(each["frames"]) for each in records] == has_stack


def test_the_limit_skipping_and_clearing():
    memory._record_memory_history(context=None, max_entries=3, skip_actions=["free_requested"])
    for size in range(1, 9):
        allocate(size)
    assert [(each["action"], each["size"]) for each in events()] == [
        ("free_completed", 7),
        ("alloc", 8),
        ("free_completed", 8),
    ]
    memory._record_memory_history(clear_history=True)
    assert actions() == []


def test_a_block_that_another_stream_uses_completes_later():
    x, side = allocate(), torch.npu.Stream()
    memory._record_memory_history(context=None, skip_actions=["snapshot"])
    with side:
        torch.npu._sleep(STALL_NS)
    x.record_stream(side)
    del x
    assert actions() == ["free_requested"]
    side.synchronize()
    assert actions() == ["free_requested", "free_completed"]


def test_metadata_and_annotations():
    memory._record_memory_history(context=None)
    memory._set_memory_metadata("warm-up")
    x = allocate()
    assert memory._get_memory_metadata() == "warm-up"
    memory._set_memory_metadata("")
    memory._annotate_tensor(x[5:], "saved")
    assert [(each["action"], each["addr"], each["user_metadata"]) for each in events()[-2:]] == [
        ("alloc", x.data_ptr(), "warm-up"),
        ("annotate", x.data_ptr(), "saved"),
    ]


@pytest.mark.parametrize(
    "options", [{"enabled": "some"}, {"stacks": "c"}, {"skip_actions": ["x"]}, {"max_entries": -1}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=r"not one of|negative"):
        memory._record_memory_history(**options)


def test_replaying_the_events_gives_the_segments():
    """With operators' own scratch blocks, and the backward pass's thread."""

    def state(snapshot):
        segments = [each for each in snapshot["segments"] if each["device"] == 0]
        blocks = [block for each in segments for block in each["blocks"]]
        return (
            {each["address"]: each["total_size"] for each in segments},
            {each["address"]: each["requested_size"] for each in blocks if each["requested_size"]},
        )

    rng, kept = random.Random(0), {}
    segments, blocks = state(memory._snapshot())
    memory._record_memory_history(stacks="python")
    for _ in range(60):
        kept[rng.randrange(8)] = allocate(rng.randrange(1, 1 << rng.randrange(4, 23)))
        torch.randn(99, device="npu", requires_grad=True).sort().values.cumsum(0).sum().backward()
        if rng.random() < 0.1:
            torch.npu.empty_cache()
    snapshot = memory._snapshot()
    for event in snapshot["device_traces"][0]:
        table = segments if event["action"].startswith("segment") else blocks
        if event["action"].endswith("alloc"):
            assert table.setdefault(event["addr"], event["size"]) == event["size"]
        elif event["action"] in ("free_completed", "segment_free"):
            assert table.pop(event["addr"]) == event["size"]
    assert (segments, blocks) == state(snapshot)


@pytest.mark.full
def test_an_observer_of_failures_can_take_a_snapshot_with_cpp_stacks():
    source = """
        import torch
        from torch.npu import memory

        def observe(device, requested, total, free):
            event = memory._snapshot()["device_traces"][device][-1]
            names = " ".join(frame["name"] for frame in event["frames"])
            print(event["action"], event["size"] == requested, event["device_free"] == free < total)
            print("empty" in names, "<module>" in names)

        memory._record_memory_history()
        memory._attach_out_of_memory_observer(observe)
        kept = torch.ones(1, device="npu")
        try:
            torch.empty(1 << 40, device="npu")
        except torch.OutOfMemoryError as error:
            print("tried to allocate" in str(error).lower())
    """
    assert run_python(source).stdout.split() == ["oom", *["True"] * 5]
