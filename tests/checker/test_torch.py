# SPDX-License-Identifier: MIT
"""The checker under PyTorch. The process runs with NPU_CHECK=1."""

import ctypes
import json
import re
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
import torch_gallery
from support import ROOT, run, run_python
from torch.distributed import rpc

import torch_npu

GALLERY = Path(torch_gallery.__file__)
# Ranks are forked, so they come while this process has opened no device.
NAMES = sorted(torch_gallery.EXAMPLES, key=lambda name: -torch_gallery.EXAMPLES[name].ranks)


@pytest.fixture(autouse=True)
def _cleared():
    assert torch_npu.checker.is_on()
    yield
    torch_npu.checker.clear()


requests = []


def send_the_request():
    requests.pop()()


def test_an_idle_rpc_thread_may_end_a_wait(tmp_path, monkeypatch):
    def prepare(request):
        requests.append(request)
        if torch.distributed.get_rank():
            time.sleep(1.5)
            rpc.rpc_sync("rank0", send_the_request)

    def program(mended):
        rank = torch.distributed.get_rank()
        options = rpc.TensorPipeRpcBackendOptions(
            init_method=f"file://{tmp_path}/store", _transports=["uv"], _channels=["basic"]
        )
        rpc.init_rpc(f"rank{rank}", rank=rank, world_size=2, rpc_backend_options=options)
        result = torch_gallery.answer_after_a_request(mended, prepare)
        rpc.shutdown()
        return result

    for variable in ("TP_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
        monkeypatch.setenv(variable, "lo")
    monkeypatch.setitem(torch_gallery.EXAMPLES, "rpc", torch_gallery.Example(program, "", "", 2))
    assert torch_gallery.run("rpc", mended=True) == []


@pytest.mark.parametrize("name", NAMES)
def test_the_bug_is_found_and_its_twin_passes(name):
    example = torch_gallery.EXAMPLES[name]
    found = torch_gallery.run(name, mended=False)
    assert {finding.kind for finding in found} == {example.kind}
    assert example.says in found[0].text
    assert f" {name}" in found[0].text
    assert torch_gallery.run(name, mended=True) == []


def test_a_pinned_block_is_clean_when_the_cache_hands_it_out_again(tmp_path):
    (tmp_path / "data").write_bytes(bytes(1 << 16))
    first = torch.ones(1 << 14, device="npu").to("cpu", non_blocking=True)
    address = first.data_ptr()
    del first
    others = []
    for _ in range(1000):
        second = torch.empty(1 << 14, pin_memory=True)
        if second.data_ptr() == address:
            break
        others.append(second)
        time.sleep(0.01)
    assert second.data_ptr() == address
    with (tmp_path / "data").open("rb", buffering=0) as file:
        assert file.readinto(second.numpy()) == 1 << 16
    with torch.npu.stream(torch.npu.Stream()):
        second.add_(1).to("npu", non_blocking=True)
    torch.npu.synchronize()
    assert torch_npu.checker.findings() == []


def test_a_report_names_the_lines_of_both_accesses_and_the_allocation():
    source = "def fünf(side):\n x = torch.empty(8, device='npu')\n x.fill_(1)\n"
    source += " with torch.npu.stream(side):\n  x.zero_()\n return x"
    scope = {"torch": torch}
    exec(compile(source, "模型\U0001f600.py", "exec"), scope)
    torch.npu.synchronize()
    thread = threading.Thread(target=scope["fünf"], args=(torch.npu.Stream(),))
    thread.start()
    thread.join()
    torch.npu.synchronize()
    (finding,) = torch_npu.checker.findings()
    assert isinstance(finding, torch_npu.checker.Finding)
    assert [(part["role"], *part["stack"][0].values()) for part in finding.details["parts"]] == [
        (role, "fünf", "模型\U0001f600.py", line)
        for role, line in (("write", 5), ("write", 3), ("allocation", 2))
    ]


def test_the_host_may_look_at_a_pending_tensor_without_reading_it():
    result = torch.ones(4, 256, device="npu").to("cpu", non_blocking=True)
    torch.zeros_like(result[0].view(16, 16).t().detach()).type_as(result)
    assert result.is_pinned()
    torch.empty(0).set_(result)
    result.to("npu", non_blocking=True)
    torch.npu.synchronize()
    assert torch_npu.checker.findings() == []


@pytest.mark.parametrize("scaled", [False, True])
def test_arithmetic_whose_result_is_not_selected_is_no_finding(scaled):
    """The first step of the fused SGD has a momentum from torch.empty_like()."""
    weight = torch.ones(8, device="npu", requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1, momentum=0.9, fused=True)
    scaler = torch.amp.GradScaler("npu", enabled=scaled)
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    assert torch_npu.checker.findings() == []
    torch.empty(8, device="npu").relu()
    assert [finding.kind for finding in torch_npu.checker.findings()] == ["uninitialized"]


def test_npu_run_fails_for_a_child_whose_status_is_lost(tmp_path):
    def npu_run(*options):
        bug = f"{sys.executable} {GALLERY} a_side_stream_does_not_wait"
        command = [ROOT / "build/bin/npu-run", *options, "--", "sh", "-c", f"{bug}; echo $?"]
        return run(command, check=False, NPU_CHECK="0")

    report = tmp_path / "findings.jsonl"
    report.write_text("of an earlier run\n")
    result = npu_run("--check-json", report)
    assert (result.returncode, result.stdout) == (66, "66\n")
    assert result.stderr.endswith("; the checker has 1 finding (race 1)\n")
    assert json.loads(report.read_text())["kind"] == "race"


@pytest.mark.full
def test_the_readmes_report_is_what_its_script_gives(tmp_path):
    def plain(report):
        return re.sub(r"pid \d+|0x\w+|\S*(?=/prefetch.py)", "", report.split("=" * 18)[1])

    readme = (ROOT / "README.md").read_text()
    script = tmp_path / "prefetch.py"
    script.write_text(re.search("```python\n(.*?)```", readme, re.DOTALL)[1])
    command = [ROOT / "build/bin/npu-run", "--cuda", "--check", "--", sys.executable, script]
    assert plain(run(command, check=False, NPU_CHECK="0").stderr) == plain(readme)


@pytest.mark.full
def test_its_memory_stays_flat_over_ten_thousand_training_steps():
    class Mallinfo(ctypes.Structure):
        _fields_ = [("before", ctypes.c_size_t * 7), ("used", ctypes.c_size_t * 3)]

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    model = torch.nn.TransformerEncoderLayer(16, 2, 32, device="npu")
    optimizer, loader, peaks = torch.optim.AdamW(model.parameters()), torch.npu.Stream(), [0, 0]
    for step in range(10_000):
        with torch.npu.stream(loader):
            x = torch.randn(1 + step % 7, 2, 16).pin_memory().to("npu", non_blocking=True)
        torch.npu.current_stream().wait_stream(loader)
        x.record_stream(torch.npu.current_stream())
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        if step % 50 == 0:
            peaks[step // 5000] = max(peaks[step // 5000], mallinfo().used[0])
    assert torch_npu.checker.findings() == []
    assert peaks[1] - peaks[0] < 1 << 20, peaks


@pytest.mark.full
def test_the_pipeline_that_the_suppressions_name_really_computes_with_garbage():
    program = """
        import torch, torch.distributed as dist
        from torch.distributed.pipelining import PipelineStage, ScheduleLoopedBFS

        dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
        layers = [torch.nn.Linear(4, 4).npu() for _ in range(2)]
        layers[1].register_forward_hook(lambda _, x, y: print(y.isnan().all().item()))
        stages = [PipelineStage(layers[i], i, 2, torch.device("npu", 0)) for i in range(2)]
        x = torch.ones(1, 4, device="npu")
        ScheduleLoopedBFS(stages, 1, loss_fn=torch.nn.functional.mse_loss).step(x, target=x)
        dist.destroy_process_group()
    """
    assert run_python(program, NPU_CHECK="0", NPU_STRESS="1").stdout.split() == ["True", "False"]
