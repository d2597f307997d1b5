# SPDX-License-Identifier: MIT
"""The names of torch.npu that only Ascend's package has, and how libraries find that package."""

import ctypes
import importlib.metadata
import importlib.util
import json
import mmap
import os
import pickle
import sys
import threading
import time

import pytest
import torch
from support import STALL_NS, assert_same, run

import torch_npu
from torch_npu import _identity
from torch_npu.npu import utils

npu = torch.npu


def test_libraries_find_the_package():
    release = torch.__version__.partition("+")[0]
    versions = {importlib.metadata.version(name) for name in ("torch_npu", "torch-npu")}
    assert versions == {torch_npu.__version__} == {release}
    assert importlib.util.find_spec("torch_npu")
    assert (
        torch.version.cann == torch_npu.utils.get_cann_version() == utils.get_cann_version("HCCL")
    )
    assert torch.device(npu.native_device).type == "npu"
    assert 220 <= npu.get_soc_version() < 240


def test_versions_of_the_toolkit_compare_as_numbers():
    versions = ("8.1.RC1", "9.1.RC1", "9.1.0", "9.1.1", "10.0.0")
    assert [utils._is_gte_cann_version(v) for v in versions] == [True, True, True, False, False]
    with pytest.raises(ValueError, match="not a version"):
        utils._is_gte_cann_version("new")
    with pytest.raises(ValueError, match="module"):
        utils.get_cann_version("GPU")


@pytest.mark.parametrize("given", ["", "/mine"])
def test_only_deepspeed_gets_a_toolkit_folder(monkeypatch, tmp_path, request, given):
    names = "deepspeed", "deepspeed.accelerator", "deepspeed.accelerator.npu_accelerator"
    request.addfinalizer(lambda: [sys.modules.pop(name, None) for name in names])
    (tmp_path / "deepspeed/accelerator").mkdir(parents=True)
    (tmp_path / "deepspeed/accelerator/npu_accelerator.py").touch()
    (tmp_path / "deepspeed/__init__.py").write_text(
        "import os\nfrom .accelerator import npu_accelerator\nhome = os.environ['ASCEND_HOME_PATH']"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("ASCEND_HOME_PATH", given)
    _identity.register()
    assert os.environ["ASCEND_HOME_PATH"] == given
    home = importlib.import_module("deepspeed").home
    assert home == given if given else os.path.isdir(home)


def test_the_count_of_a_storages_users():
    x = torch.ones(2, device="npu")
    before = torch_npu._C._storage_Use_Count(x.untyped_storage()._cdata)
    view = x[1:]
    assert torch_npu._C._storage_Use_Count(view.untyped_storage()._cdata) == before + 1


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
def test_typed_storages():
    kinds = [npu.BFloat16Storage, npu.BoolStorage, npu.ByteStorage, npu.CharStorage]
    kinds += [npu.DoubleStorage, npu.FloatStorage, npu.HalfStorage, npu.IntStorage]
    for kind in [*kinds, npu.LongStorage, npu.ShortStorage]:
        on_cpu, storage = getattr(torch, kind.__name__)([1, 0]), kind([1, 0])
        assert (storage.device.type, storage.dtype) == ("npu", on_cpu.dtype)
        assert isinstance(storage, kind) and not isinstance(on_cpu, kind)
        assert storage.cpu().tolist() == on_cpu.tolist()
        assert storage.type() == f"torch.npu.{kind.__name__}"


def test_autocasts_state():
    x = torch.ones(2, 2, device="npu")
    with torch.autocast("npu", enabled=False):
        assert not npu.is_autocast_enabled()
        npu.set_autocast_enabled(True)
        npu.set_autocast_dtype(torch.bfloat16)
        assert npu.is_autocast_enabled() and (x @ x).dtype == npu.get_autocast_dtype()
        assert (x @ x).dtype == torch.bfloat16


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_scaler_that_is_not_dynamic_keeps_its_scale_and_skips_nothing(dynamic, fused):
    weight = torch.ones(2, device="npu", requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1, fused=fused)
    scaler = npu.amp.GradScaler(8.0, 2.0, 0.25, 1, dynamic)
    scales = []
    for factors in ([2, 3], [1, torch.inf]):
        optimizer.zero_grad()
        scaler.scale((weight * torch.tensor(factors, device="npu")).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    assert scales == ([16, 4] if dynamic else [8, 8])
    assert weight.tolist() == ([-1, -2] if dynamic else [-2, -torch.inf])

    restored = npu.amp.GradScaler(dynamic=not dynamic)
    restored.load_state_dict(scaler.state_dict())
    assert restored.state_dict() == scaler.state_dict()
    restored.load_state_dict(torch.amp.GradScaler("npu", 2.0).state_dict())
    assert restored.get_scale() == 2


def test_a_scaler_that_was_pickled_without_the_setting_is_dynamic():
    scaler = npu.amp.GradScaler()
    del scaler._dynamic
    assert pickle.loads(pickle.dumps(scaler)).state_dict()["dynamic"]


def test_overflow_is_found_in_the_values():
    large = torch.full((4,), 3e38, device="npu")
    assert utils.is_support_inf_nan() and utils.npu_check_overflow(large * 2)
    assert not utils.npu_check_overflow(large)
    assert utils.npu_check_overflow(torch.nan) and not utils.npu_check_overflow(1.0)


def test_options_by_name():
    def state():
        return [
            not npu.is_jit_compile_false(),
            npu.get_mm_bmm_format_nd(),
            npu.config.allow_internal_format,
            npu.aclnn.allow_hf32,
            npu.matmul.allow_hf32,
        ]

    names = ["jitCompile", "MM_BMM_ND_ENABLE", "ALLOW_INTERNAL_FORMAT"]
    names += ["ALLOW_CONV_HF32", "ALLOW_MATMUL_HF32"]
    before, words = state(), ["disable", "enable"]
    for index, name in enumerate(names):
        npu.set_option({name: words[not before[index]]})
        changed = [now != then for now, then in zip(state(), before, strict=True)]
        npu.set_option({name: words[before[index]]})
        assert changed == [other == name for other in names]

    for bad, message in (({"TURBO": "enable"}, "TURBO"), ({"ALLOW_CONV_HF32": "yes"}, "'yes'")):
        with pytest.raises(ValueError, match=message):
            npu.set_option({"jitCompile": words[not before[0]]} | bad)
    with pytest.warns(UserWarning, match="ACL_OP_COMPILER_CACHE_MODE has no effect"):
        npu.set_option({"ACL_OP_COMPILER_CACHE_MODE": "enable"})
    assert state() == before and npu.conv is npu.aclnn


def test_permissions_leave_a_product_exact(monkeypatch):
    monkeypatch.setattr(npu.matmul, "allow_hf32", True)
    monkeypatch.setattr(npu.matmul, "cube_math_type", npu.CubeMathType.ALLOW_FP32_DOWN_PRECISION)
    npu.use_compatible_impl(True)
    assert npu.are_compatible_impl_enabled()
    npu.use_compatible_impl(False)
    x = torch.full((8, 8), 1 + 2**-20)
    assert_same(x.npu() @ torch.eye(8, device="npu"), x, rtol=0, atol=0)
    for name, value, error in (
        ("cube_math_type", npu.CubeMathType.USE_FP16, NotImplementedError),
        ("cube_math_type", 1, TypeError),
        ("allow_hf32", "no", TypeError),
        ("allow_tf32", True, AttributeError),
    ):
        with pytest.raises(error):
            setattr(npu.matmul, name, value)


def test_determinism_holds_for_a_stretch_of_both_passes():
    seen = []

    def note(*_):
        seen.append(torch.are_deterministic_algorithms_enabled())

    x = torch.ones(2, device="npu", requires_grad=True)
    inside = npu.enable_deterministic_with_backward(x * 2) * 3
    note()
    inside.register_hook(note)
    x.register_hook(note)
    y = npu.disable_deterministic_with_backward(inside)
    note()
    y.sum().backward()
    for level in (1, 0):
        npu.set_deterministic_level(level)
        note()
    assert seen == [True, False] * 3 and x.grad.tolist() == [6, 6]
    with pytest.raises(NotImplementedError, match="level 2"):
        npu.set_deterministic_level(2)


@pytest.mark.guest
def test_a_stop_ends_a_wait_and_drops_the_work():
    x = torch.ones(4, device="npu")
    npu.synchronize()
    npu._sleep(600 * 10**9)
    x.add_(1)
    stopper = threading.Timer(0.05, npu.stop_device, [0])
    stopper.start()
    try:
        with pytest.raises(RuntimeError, match="FORCE STOP"):
            npu.synchronize()
        stopper.join()
        with pytest.raises(RuntimeError, match="FORCE STOP"):
            x.mul_(5)
        assert npu.check_uce_in_memory(0) == 0
        with pytest.raises(NotImplementedError, match="disable_tensor_unsafe_check"):
            npu.restart_device(0, rebuild_all_resources=True)
    finally:
        npu.restart_device(0)
    assert (x * 3).tolist() == [3] * 4


def test_a_memory_error_shows_until_the_restart():
    assert npu.stress_detect() == npu.stress_detect("hccs") == 0
    npu.inject_fault("memory-error")
    with pytest.warns(UserWarning, match="memory error"):
        assert npu.stress_detect() == 1
    found = npu.check_uce_in_memory(0)
    npu.restart_device(0, True, True)
    assert (found, npu.check_uce_in_memory(0), npu.stress_detect()) == (3, 0, 0)


def test_an_external_event_can_be_awaited_before_its_record():
    event, waiter, setter = npu.ExternalEvent(), npu.SyncLaunchStream(), npu.Stream()
    x, y = torch.zeros(2, 1, device="npu")
    for value in (1, 2):
        npu.synchronize()
        waiter.wait_event(event)
        with npu.stream(waiter):
            y.copy_(x)
            event.reset()
        time.sleep(0.02)
        assert not waiter.query() and not event.query()
        with npu.stream(setter):
            x.fill_(value)
            event.record()
        waiter.synchronize()
        assert y.item() == value

    npu._sleep(STALL_NS // 8)
    event.record()
    event.synchronize()
    assert event.query()


def test_a_dropped_external_event_writes_to_nobody_elses_memory():
    npu._sleep(STALL_NS // 4)
    npu.ExternalEvent().record()
    others = [torch.zeros(1, dtype=torch.int64, pin_memory=True) for _ in range(8)]
    npu.synchronize()
    assert not any(others)


def test_raw_calls():
    runtime = npu.npurt()
    host = torch.frombuffer(mmap.mmap(-1, 4096), dtype=torch.uint8).fill_(7)
    assert runtime.npuHostRegister(host.data_ptr(), 4096, 0x4) != 0
    assert runtime.npuHostRegister(host.data_ptr(), 4096, 0x2) == 0
    assert host.is_pinned()
    assert_same(host.to("npu", non_blocking=True), host)
    assert runtime.npuHostUnregister(host.data_ptr()) == 0
    assert not host.is_pinned() and runtime.npuHostUnregister(host.data_ptr()) != 0

    handle = ctypes.c_void_p()
    assert runtime.npuStreamCreate(ctypes.addressof(handle)) == 0
    assert npu.ExternalStream(handle.value).query()
    assert runtime.npuStreamDestroy(handle.value) == 0
    assert runtime.npuStreamCreate(0) != 0 and runtime.npuStreamDestroy(0) != 0

    torch.empty(64 << 20, dtype=torch.uint8, device="npu")
    reserved = npu.memory_reserved()
    npu.empty_virt_addr_cache()
    assert npu.memory_reserved() <= reserved - (64 << 20)


def test_limits_on_cores():
    units, stream = npu.get_device_properties(0).multi_processor_count, npu.Stream()
    npu.set_device_limit(0, cube_num=units)
    npu.reset_stream_limit(stream)
    everything = {"cube_core_num": units, "vector_core_num": units}
    assert npu.get_device_limit(0) == npu.get_stream_limit(stream) == everything
    with pytest.raises(NotImplementedError, match="NPU_THREADS"):
        npu.set_stream_limit(stream, vector_num=units + 1)


def test_what_the_device_lacks_says_why():
    names = """graph_task_group_begin graph_task_group_end graph_task_update_begin
        graph_task_update_end NpuGraphOpHandler register_npu_graph_handler set_op_timeout_ms
        super_kernel_scope_begin super_kernel_scope_end obfuscation_initialize
        obfuscation_calculate obfuscation_finalize"""
    for name in names.split():
        with pytest.raises(NotImplementedError, match=f"{name} is not supported on npu: ."):
            getattr(npu, name)(1)


@pytest.mark.full
def test_npu_run_counts_forked_workers(tmp_path):
    program = """if True:
        import multiprocessing, torch

        def work(device):
            x = torch.ones(2, 2, device=f"npu:{device}")
            torch.ops.demo.twice(x)
            torch.npu.reset_fallback_counts()

        library = torch.library.Library("demo", "DEF")
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CPU")
        for device in (0, 1):
            worker = multiprocessing.get_context("fork").Process(target=work, args=[device])
            worker.start()
            worker.join()
        work(0)
    """
    console_script = "import sys, npu_run; sys.exit(npu_run.main())"
    command = [
        sys.executable,
        "-c",
        console_script,
        "--devices=3",
        f"--trace={tmp_path}/t.json",
        sys.executable,
        "-c",
        program,
    ]
    result = run(command, NPU_FALLBACK="warn", ASCEND_RT_VISIBLE_DEVICES="1,2")
    assert result.stderr.endswith(
        "on devices 1, 2 from 3 processes; 3 fallbacks to the CPU (demo::twice 3)\n"
    )
    traces = [json.loads(path.read_text())["traceEvents"] for path in tmp_path.iterdir()]
    launches = sum(event.get("cat") == "device" for events in traces for event in events)
    assert len(traces) == 3 and f"npu-run: {launches} launches" in result.stderr
