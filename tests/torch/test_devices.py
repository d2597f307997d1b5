# SPDX-License-Identifier: MIT
"""Devices: choosing them, describing them, and starting up."""

import os
import threading

import pytest
import torch
from support import assert_same, no_synchronization, run_python

import torch_npu


def test_torch_npu_is_one_module():
    import torch.npu.amp
    from torch.npu import nvtx

    assert torch.npu is torch_npu.npu
    assert nvtx is torch_npu.npu.nvtx
    assert torch.npu.amp is torch_npu.npu.amp


@pytest.mark.guest
def test_properties_describe_the_back_end_in_use():
    properties = torch.npu.get_device_properties("npu:1")
    assert properties.backend == ("drm" if os.environ.get("NPU_VM") else "sim")
    assert properties.total_memory == torch.npu.mem_get_info(1)[1]
    assert properties.name == torch.npu.get_device_name(1) != ""
    assert properties.uuid != torch.npu.get_device_properties(0).uuid
    assert torch.npu.get_device_capability() == (properties.major, properties.minor) == (8, 0)
    assert torch.npu.can_device_access_peer(0, 1) and torch.npu.is_bf16_supported()


@pytest.mark.guest
def test_the_current_device_can_change_at_any_time():
    assert torch.npu.device_count() == 2
    for index in (1, 0, 1, 0):
        torch.npu.set_device(index)
        assert torch.ones(1, device="npu").device.index == torch.npu.current_device() == index


def test_guards_nest_and_restore():
    second = torch.ones(1, device="npu:1")
    with torch.npu.device_of(second):
        assert torch.npu.current_device() == 1
        with torch.npu.device("npu:0"):
            assert torch.npu.current_device() == 0
        with torch.npu.device(-1), torch.npu.device_of(torch.ones(1)):
            assert torch.npu.current_device() == 1
    assert (second + 1).device.index == 1
    assert torch.npu.current_device() == 0


def test_a_new_thread_needs_no_set_device():
    results = []
    with torch.npu.device(1):
        thread = threading.Thread(target=lambda: results.append(torch.ones(2).npu() * 2))
        thread.start()
        thread.join()
    assert results[0].device.index == 0
    assert results[0].tolist() == [2, 2]


def test_an_integer_names_an_npu():
    assert torch.ones(1).to(0).device == torch.device("npu:0")
    assert torch.ones(1, device=1).device == torch.device("npu:1")


@pytest.mark.parametrize(
    "use",
    [
        lambda: torch.ones(1, device="npu:2"),
        lambda: torch.ones(1).npu(7),
        lambda: torch.npu.set_device(2),
        lambda: torch.npu.set_device(2**40),
        lambda: torch.npu.synchronize(-2),
        lambda: torch.npu.Stream(100),
        lambda: torch.Generator("npu:2"),
        lambda: torch.npu.memory_allocated(2),
    ],
)
def test_a_bad_device_number_is_refused(use):
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        use()
    assert torch.npu.current_device() == 0


def test_another_kind_of_device_is_refused():
    with pytest.raises(ValueError, match="Expected an npu device, but got: cpu"):
        torch.npu.set_device("cpu")


def test_torch_accelerator():
    assert torch.accelerator.current_accelerator(check_available=True).type == "npu"
    assert torch.accelerator.device_count() == 2
    with torch.accelerator.device_index(1):
        assert torch.npu.current_device() == torch.accelerator.current_device_index() == 1
        held = torch.empty(1000, device="npu")
        assert torch.accelerator.memory_allocated() == torch.npu.memory_allocated(1) >= held.nbytes
        assert torch.accelerator.current_stream() == torch.npu.current_stream(1)
        torch.accelerator.synchronize()
    types = torch.accelerator.get_device_capability()["supported_dtypes"]
    assert {torch.bfloat16, torch.complex64} <= set(types) and torch.float8_e8m0fnu not in types


@pytest.mark.guest
def test_this_process_is_listed_with_its_memory():
    held = torch.empty(64 * 2**20, dtype=torch.uint8, device="npu")
    (row,) = [r for r in torch.npu.list_gpu_processes().splitlines() if f" {os.getpid()} " in r]
    assert float(row.split()[3]) >= held.nbytes / 2**20


def test_utilization_rises_with_work():
    matrix = torch.ones(1024, 1024, device="npu")
    torch.npu.synchronize()
    idle = torch.npu.utilization()
    for _ in range(30):
        matrix @ matrix
    busy = torch.npu.utilization()
    torch.npu.synchronize()
    assert 0 <= idle < busy <= 100


@pytest.mark.parametrize(
    "wait",
    [
        torch.Tensor.item,
        torch.Tensor.cpu,
        torch.Tensor.nonzero,
        lambda x: x.copy_(torch.ones(1)),
        lambda x: torch.npu.synchronize(),
        lambda x: torch.npu.current_stream().synchronize(),
    ],
)
def test_sync_debug_mode_reports_each_wait(wait):
    x = torch.ones(1, device="npu")
    with no_synchronization(), pytest.raises(RuntimeError, match="synchronizing NPU operation"):
        wait(x)


def test_sync_debug_mode_can_warn():
    x = torch.ones(1, device="npu")
    torch.npu.set_sync_debug_mode(1)
    try:
        with pytest.warns(UserWarning, match="synchronizing"):
            assert x.item() == 1
        assert torch.npu.get_sync_debug_mode() == 1
    finally:
        torch.npu.set_sync_debug_mode(0)
    with pytest.raises(RuntimeError, match="debug_mode"):
        torch.npu.set_sync_debug_mode("loud")


def test_ranges_nest():
    nvtx = torch.npu.nvtx
    assert nvtx.range_push("outer") == 0
    with nvtx.range("step {}", 1):
        assert nvtx.range_push('"{braces}"') == nvtx.range_pop() == 2
        nvtx.mark("now")
    assert [nvtx.range_pop(), nvtx.range_pop()] == [0, -1]

    first, second = nvtx.range_start("a"), nvtx.range_start("b")
    nvtx.range_end(first)
    nvtx.range_end(second)
    with pytest.raises(RuntimeError):
        nvtx.range_end(first)


def test_start_up_is_lazy_and_forks_are_explained(tmp_path):
    torch.save(torch.arange(3.0, device="npu:1"), tmp_path / "saved.pt")
    run_python(
        """
        import os, sys, torch

        def in_child(function):
            if (pid := os.fork()) == 0:
                function()
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0

        def works():
            assert not torch.npu._is_in_bad_fork()
            assert torch.ones(2).npu().sum().item() == 2

        def is_refused():
            assert torch.npu._in_bad_fork() and not torch.npu.is_initialized()
            torch.manual_seed(1)
            for use in (lambda: torch.ones(1).npu(), loaded.cpu, loaded.neg, torch.npu.init):
                try:
                    use()
                except RuntimeError as error:
                    assert "must use the 'spawn' start method" in str(error), error
                else:
                    os._exit(1)

        assert "torch_npu" in sys.modules
        calls = []
        torch.npu._lazy_call(lambda: calls.append(torch.npu.current_device()))
        torch.manual_seed(5)
        assert torch.npu.is_available() and torch.npu.device_count() == 2
        assert not torch.npu.is_initialized() and not calls
        in_child(works)
        assert torch.npu.get_device_name() and torch.npu.get_device_properties(1).total_memory
        assert torch.npu.can_device_access_peer(0, 1)
        in_child(works)

        loaded = torch.load(sys.argv[1])
        assert loaded.device.index == 1 and loaded.tolist() == [0, 1, 2]
        assert torch.npu.is_initialized() and calls == [0] and torch.npu.initial_seed() == 5
        in_child(is_refused)
        assert loaded.sum().item() == 3
        """,
        tmp_path / "saved.pt",
    )


def test_with_no_visible_device_the_cpu_still_works():
    run_python(
        """
        import os, pytest, torch_npu, torch

        os.environ["NPU_VISIBLE_DEVICES"] = ""
        assert not torch.npu.is_available() and torch.npu.default_generators == ()
        torch.manual_seed(0)
        torch.ones(2, requires_grad=True).sum().backward()
        with pytest.raises(RuntimeError, match="0 devices are visible"):
            torch.ones(1).npu()
        """
    )


@pytest.mark.parametrize(
    "name",
    [
        "DoubleTensor",
        "FloatTensor",
        "HalfTensor",
        "BFloat16Tensor",
        "LongTensor",
        "IntTensor",
        "ShortTensor",
        "CharTensor",
        "ByteTensor",
        "BoolTensor",
    ],
)
def test_a_typed_tensor_is_the_cpus_on_the_device(name):
    assert_same(getattr(torch.npu, name)([[1, 0]]), getattr(torch, name)([[1, 0]]))


def test_typed_tensors_take_sizes_and_name_types():
    assert torch.npu.LongTensor(2, 3).shape == (2, 3)
    assert torch.npu.HalfTensor().shape == (0,)
    converted = torch.ones(2).type(torch.npu.IntTensor)
    assert converted.type() == "torch.npu.IntTensor"
    assert isinstance(converted, torch.npu.IntTensor)
    assert not isinstance(converted, torch.npu.LongTensor)
    assert not isinstance(converted.cpu(), torch.npu.IntTensor)
