# SPDX-License-Identifier: MIT
"""The files that each release wrote from PyTorch still open, with their values."""

import csv
import json

import pytest
import released_work as work
import torch
from support import ROOT, assert_same, run

from torch_npu.dump.compare import Dump, first_difference

RELEASES = sorted(path for path in (ROOT / "tests/released").iterdir() if path.is_dir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def checkpoint(release):
    return torch.load(release / "checkpoint.pt")


@pytest.mark.parametrize("name", work.OPTIMIZERS)
def test_a_fused_optimizer_resumes(name, checkpoint):
    saved = checkpoint["optimizers"][name]
    model, optimizer = work.trainee(name)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["state"])
    work.train(model, optimizer, 2)
    for key, value in model.state_dict().items():
        assert not torch.equal(value, saved["model"][key])
        assert_same(value, saved["next"][key])


@pytest.mark.guest
def test_a_generator_goes_on_with_the_same_numbers(checkpoint):
    torch.npu.set_rng_state(checkpoint["generator"]["state"])
    # The last bits of a function depend on the host's SIMD variant.
    torch.testing.assert_close(work.draws(), checkpoint["generator"]["next"])


def test_blocked_tensors_keep_their_values(release, checkpoint):
    values = work.ramp(2, 3, 2, 2)
    for format in work.FORMATS:
        assert_same(checkpoint["blocked"][format], values)
    assert_same(checkpoint["blocked_view"], values[1].transpose(0, 2))
    assert isinstance(checkpoint["blocked_parameter"], torch.nn.Parameter)
    assert_same(checkpoint["blocked_parameter"].detach(), values)
    on_cpu = torch.load(release / "checkpoint.pt", map_location="cpu")
    assert torch.equal(on_cpu["blocked"][29], values)


def test_a_dump_holds_its_values_and_compares_with_a_new_one(release, tmp_path):
    dump, (x, weight) = Dump(release / "dump"), work.layer_inputs()
    product, _, narrowed = dump.operators
    assert [dump.load(t).tolist() for t in product["inputs"]] == [x.tolist(), weight.tolist()]
    assert dump.load(narrowed["outputs"][0]).tolist() == work.layer(x, weight).tolist()
    work.write_dump(tmp_path)
    assert first_difference(dump, Dump(tmp_path)) is None


def test_stored_tilings_are_used(release, monkeypatch):
    monkeypatch.setenv("NPU_TUNING_DIR", str(release / "tilings"))
    torch.npu.set_compile_mode(jit_compile=True)
    try:
        for actual, expected in zip(work.products("npu"), work.products("cpu"), strict=True):
            assert_same(actual, expected)
        assert torch.npu.plan_counts() == {"plans": 2, "tuned": 2}
    finally:
        torch.npu.set_compile_mode(jit_compile=False)


def test_recorded_problems_are_tuned(release, tmp_path):
    run([ROOT / "build/bin/npu-bench", "tune", release / "problems"], NPU_TUNING_DIR=str(tmp_path))
    for problem in (release / "problems").iterdir():
        tuned = json.loads((tmp_path / problem.name).read_text())
        assert len(tuned.pop("tiling")) == 2
        assert tuned == json.loads(problem.read_text())


def read_profile(parent):
    """A profile's version, its tables' rows, and its timeline's events."""
    (folder,) = parent.iterdir()
    output = folder / "ASCEND_PROFILER_OUTPUT"
    tables = {p.stem: list(csv.reader(p.read_text().splitlines())) for p in output.glob("*.csv")}
    events = json.loads((output / "trace_view.json").read_text())["traceEvents"]
    return json.loads((folder / "profiler_info.json").read_text())["version"], tables, events


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_what_reads_an_old_profile_reads_a_new_one(release, tmp_path):
    """Only other programs read profiles, so the format may only have grown."""

    def fields(events):
        return {(e["ph"], e.get("cat"), key) for e in events for key in [*e, *e.get("args", ())]}

    work.write_profile(tmp_path)
    old, new = read_profile(release / "profile"), read_profile(tmp_path)
    for version, tables, _ in (old, new):
        task = dict(zip(*tables["kernel_details"][:2], strict=True))
        wanted = {"Name": "aten::mm", "Accelerator Core": "cube", "Bytes": "104", "FLOPs": "48"}
        assert version == 1 and wanted.items() <= task.items()
    for name, (header, *_) in old[1].items():
        assert new[1][name][0][: len(header)] == header
    assert fields(old[2]) <= fields(new[2])
