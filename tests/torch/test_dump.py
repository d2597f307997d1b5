# SPDX-License-Identifier: MIT
import contextlib
import json
import sys

import numpy
import pytest
import torch
from support import run

from torch_npu.dump.compare import Dump, first_difference


@contextlib.contextmanager
def dumping(folder, encode=str.encode, **fields):
    file = folder.with_suffix(".json")
    file.write_bytes(encode(json.dumps({"dump": {"dump_path": str(folder), **fields}}, indent=1)))
    torch.npu.init_dump()
    try:
        torch.npu.set_dump(file)
        yield
    finally:
        torch.npu.finalize_dump()


def compute(shift=0.0):
    x = torch.empty(3, device="npu").copy_(torch.tensor([1.0, 2, 3])).requires_grad_()
    (x.view(3, 1) * 2 + torch.tensor([[0], [shift], [0]]).npu()).sum().backward()


def operators(folder):
    return [line["operator"] for line in Dump(folder).operators]


@pytest.mark.guest
@pytest.mark.parametrize("mode", ["input", "output", "all"])
def test_values(tmp_path, mode):
    x = torch.tensor([1.5, -2], device="npu", dtype=torch.bfloat16)
    with dumping(tmp_path / "a", dump_mode=mode):
        x.mul_(x)
        torch.ones(2).add_(1)
    x.neg()

    dump = Dump(tmp_path / "a")
    (line,) = dump.operators
    values = {
        side: [numpy.load(dump.folder / tensor["file"]).tolist() for tensor in line.get(side, [])]
        for side in ("inputs", "outputs")
    }
    assert line["operator"] == "aten::mul_.Tensor"
    assert values["inputs"] == [[1.5, -2]] * 2 * (mode != "output")
    assert values["outputs"] == [[2.25, 4]] * (mode != "input")


def test_choosing_operators_backward_too(tmp_path):
    models = [{"model_name": "../../up", "layer": ["Mul"]}, {"layer": ["aten::sum"]}]
    with dumping(tmp_path / "a", dump_list=models, dump_op_switch="off"):
        compute()
    assert operators(tmp_path / "a") == ["aten::mul.Tensor", "aten::sum", "aten::mul.Tensor"]
    folder = Dump(tmp_path / "a").folder
    assert {file.parent for file in tmp_path.rglob("*.npy")} == {folder, folder / "model__._.._up"}

    with dumping(tmp_path / "b", dump_list=[], dump_op_switch="off"):
        compute()
    assert operators(tmp_path / "b") == []


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("dump_mode", "DUMP_MODE").encode(),
    ],
)
def test_ordinary_variations(tmp_path, encode):
    with dumping(tmp_path / "a", encode, dump_mode="Input"):
        torch.ones(1).npu()
    assert Dump(tmp_path / "a").operators[0].keys() == {"number", "operator", "model", "inputs"}


@pytest.mark.filterwarnings("error")
def test_ascends_usual_keys_need_no_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMP_ROOT", str(tmp_path))
    keys = {"dump_data": "tensor", "dump_level": "all", "dump_debug": "off", "dump_list": []}
    with dumping(tmp_path / "a", dump_path="$DUMP_ROOT/b", dump_op_switch="on", **keys):
        torch.ones(1, device="npu")
    assert operators(tmp_path / "b") == ["aten::ones"]


def test_one_warning_names_all_that_is_ignored(tmp_path):
    def with_profiler(text):
        return json.dumps(json.loads(text) | {"profiler": {"switch": "on"}}).encode()

    keys = {"dump_step": "0|5-9", "dump_level": "kernel", "dump_scene": "watcher"}
    keys |= {"dump_stats": ["Max"], "dump_list": [{"layer": ["ones"], "watcher_nodes": ["x"]}]}
    with pytest.warns(UserWarning) as caught, dumping(tmp_path / "a", with_profiler, **keys):
        torch.ones(1, device="npu").neg()
    (warning,) = caught
    assert warning.filename == __file__
    for name in ("profiler", "dump_step", "kernel", "watcher", "dump_stats", "watcher_nodes"):
        assert f'"{name}"' in str(warning.message)
    assert operators(tmp_path / "a") == ["aten::ones"]


def test_statistics_in_place_of_values(tmp_path):
    def dump(name, last, **fields):
        x = torch.tensor([3, -torch.inf, torch.nan, torch.nan, last], dtype=torch.float64).npu()
        flags, nothing = torch.tensor([True, False]).npu(), x[:0]
        with dumping(tmp_path / name, **fields):
            x.neg(), flags.clone(), nothing.neg()
        return Dump(tmp_path / name)

    stats = dump("stats", -4, dump_data="stats")
    x, flags, nothing = (line["outputs"][0]["stats"] for line in stats.operators)
    counts = {"nan": 2, "negative inf": 0, "positive inf": 1}
    assert x == {"max": 4, "min": -3, "avg": 0.5, "l2norm": 5} | counts
    assert (flags["avg"], nothing["max"], nothing["nan"]) == (0.5, None, 0)
    assert not list(stats.folder.glob("*.npy"))

    assert first_difference(stats, dump("values", -4)) is None
    norms = dump("norms", 1e300, dump_data="stats", dump_stats=["L2norm"])
    assert norms.operators[0]["outputs"][0]["stats"] == {"l2norm": 1e300}
    assert 'output 0 differs in "l2norm": 5.0 and 1e+300' in first_difference(stats, norms)


def test_only_operators_that_overflow(tmp_path):
    x = torch.tensor([300.0, 1]).half().npu()
    with dumping(tmp_path / "a", dump_debug="on", dump_op_switch="off"):
        torch.full_like(x, -torch.inf)
        x.add_(1).square_().add_(1).sub_(x).neg_()
    dump = Dump(tmp_path / "a")
    square, difference = dump.operators
    assert dump.load(square["inputs"][0]).tolist() == [301, 2]
    assert dump.load(square["outputs"][0]).tolist() == [torch.inf, 4]
    assert difference["operator"] == "aten::sub_.Tensor"


@pytest.mark.guest
def test_only_the_operator_that_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, index = torch.ones(3, device="npu"), torch.tensor([1, 7]).npu()
    with (
        pytest.raises(torch.AcceleratorError),
        dumping(tmp_path / "a", dump_path=None, dump_scene="lite_exception"),
    ):
        x.neg().index_select(0, index)
    torch.npu.reset_device()
    dump = Dump(tmp_path)
    (line,) = dump.operators
    assert line["operator"] == "aten::index_select" and "index" in line["error"]
    assert [dump.load(tensor).tolist() for tensor in line["inputs"]] == [[-1] * 3, [1, 7]]


def test_comparing(tmp_path):
    for name, shift in (("a", 0.0), ("same", 0.0), ("off", 0.5)):
        with dumping(tmp_path / name, dump_mode="all"):
            compute(shift)
    with dumping(tmp_path / "other"):
        torch.ones(1, device="npu")
    a, same, off, other = (Dump(tmp_path / name) for name in ("a", "same", "off", "other"))
    assert first_difference(a, same) is None
    assert first_difference(a, off, atol=0.5) is None
    assert "the second dump has aten::ones" in first_difference(a, other)
    same.operators.pop()
    assert "the dumps have" in first_difference(a, same)

    result = run([sys.executable, "-m", "torch_npu.dump", a.folder, tmp_path / "off"], check=False)
    assert (result.returncode, result.stdout) == (
        1,
        "operator 2, aten::_to_copy: input 0 differs in 1 of 3 elements, "
        "first at [1, 0]: 0.0 and 0.5\n",
    )

    with pytest.raises(ValueError, match="holds 0 dumps"):
        Dump(tmp_path)
    (a.folder / "index.jsonl").write_text('{"format": "npu-dump", "version": 3}\n')
    with pytest.raises(ValueError, match="reads version 1"):
        Dump(a.folder)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1 column 1"),
        ("// for the test\n{}", "is not JSON: .* at '// for the test"),
        ("[]", "must be an object"),
        ("{}", '"dump" must be an object'),
        ('{"dump": {}}', "dump_path"),
        ('{"dump": {"dump_path": "x"}, "version": 2}', "version 2"),
        ('{"dump": {"dump_path": "x", "dump_mod": "all"}}', 'unknown key "dump_mod"'),
        ('{"dump": {"dump_path": "x", "dump_mode": "both"}}', "dump_mode"),
        ('{"dump": {"dump_path": "x", "dump_list": [{"layer": "add"}]}}', "layer"),
        ('{"dump": {"dump_path": "x", "dump_list": [{"layers": []}]}}', 'mean "layer"'),
        ('{"dump": {"dump_path": "x", "dump_data": "tensors"}}', "dump_data"),
        ('{"dump": {"dump_path": "x", "dump_stats": ["Median"]}}', "Median"),
        ('{"dump": {"dump_scene": "exception"}}', "lite_exception"),
        pytest.param(" " * (2 << 20), "larger than", id="huge"),
    ],
)
def test_a_malformed_file(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause), dumping(tmp_path / "a", lambda _: text.encode()):
        pass


def test_other_mistakes(tmp_path):
    for call in (torch.npu.finalize_dump, lambda: torch.npu.set_dump("x")):
        with pytest.raises(RuntimeError, match="init_dump"):
            call()
    with dumping(tmp_path / "a"):
        with pytest.raises(RuntimeError, match="already"):
            torch.npu.init_dump()
        with pytest.raises(FileNotFoundError, match="missing"):
            torch.npu.set_dump(tmp_path / "missing")
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot write the dump"), dumping(tmp_path / "file"):
        pass
