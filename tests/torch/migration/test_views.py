# SPDX-License-Identifier: MIT
"""The program reads "cuda", while PyTorch goes on reading "npu"."""

import copy
import importlib
import io
import json
import types

import pytest
import torch
from compiling import fresh_compiler  # noqa: F401
from support import assert_same
from torch import device as early_device
from torch import load as early_load
from torch import ones as early_ones
from torch.cuda import is_available as early_is_available
from torch.cuda.memory import memory_allocated as early_memory_allocated


@pytest.fixture(scope="module", autouse=True)
def _migrate():
    importlib.import_module("torch_npu.contrib.transfer_to_npu")


def describe(x):
    device = x.device
    return (
        device.type,
        str(device),
        f"{device}",
        "on {}".format(device),  # noqa: UP032
        repr(device),
        {"cuda": 1, "npu": 2, "cpu": 3}[device.type],
        device.type in {"cuda", "xpu"},
        x.is_cuda,
        torch.cuda.is_available(),
    )


AS_CUDA = ("cuda", "cuda:1", "cuda:1", "on cuda:1", "device(type='cuda', index=1)", 1, *[True] * 3)
AS_NPU = ("npu", "npu:1", "npu:1", "on npu:1", "device(type='npu', index=1)", 2, *[False] * 3)


def spelled(values):
    return json.dumps(values)


def as_part_of(module, function):
    return types.FunctionType(function.__code__.replace(), {**globals(), "__name__": module})


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("__main__", AS_CUDA),
        ("torchvision.ops", AS_CUDA),
        ("torch.testing._internal.common_distributed", AS_CUDA),
        ("torch.optim.adam", AS_NPU),
        ("torch_npu.npu", AS_NPU),
    ],
)
def test_the_answer_depends_on_who_asks(module, expected):
    x = torch.ones(1, device="cuda:1")
    assert spelled(as_part_of(module, describe)(x)) == spelled(expected)


def test_other_devices_keep_their_names():
    assert describe(torch.ones(1))[:2] == ("cpu", "cpu")
    assert type(torch.device("meta").type) is str


def test_tensors_storages_and_streams_agree():
    x = torch.ones(1, device="cuda")
    assert repr(x) == "tensor([1.], device='cuda:0')"
    assert x.type() == "torch.cuda.FloatTensor" and x.untyped_storage().is_cuda
    assert torch.cuda.Stream().device.type == torch.accelerator.current_accelerator().type == "cuda"
    assert torch._utils._get_available_device_type() == "cuda"
    assert torch.distributed.get_default_backend_for_device("cuda") == "nccl"


def test_the_true_name_is_equal_too():
    device = torch.device("cuda:0")
    assert device.type == "npu" and not device.type != "npu"  # noqa: SIM202
    assert device.type in ("cpu", "npu") and str(device) == "npu:0"
    for name in ("cuda", "npu"):
        assert str(device).startswith(name) and name in str(device)
    assert not str(device).startswith("cpu") and "cpu" not in str(device)
    assert device.type != "cpu" and device.type != 0 and str(device) != "cuda:1"


def test_a_saved_name_is_a_plain_string():
    file, device = io.BytesIO(), torch.device("cuda:0")
    torch.save([device.type, str(device), device], file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert loaded == ["cuda", "cuda:0", device] and type(loaded[0]) is str
    assert copy.deepcopy(device.type) == "npu"


def test_names_bound_before_the_import():
    assert early_ones(1, device="cuda").device == early_device("cuda", 0)
    assert early_ones is torch.ones is torch._C._VariableFunctions.ones
    assert early_is_available() and early_load is torch.load
    assert early_memory_allocated is torch.npu.memory_allocated


def test_a_torch_function_mode_knows_the_factories():
    class Seen(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function, kwargs["device"]

    with Seen():
        seen = torch.zeros(1, device="cuda:1")
    assert seen == (torch.zeros, "npu:1")


def mixed(x, device):
    with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
        return x @ x


def test_autocast_by_device_type():
    x = torch.ones(2, 2, device="cuda")
    assert mixed(x, x.device).dtype == torch.bfloat16
    assert mixed(x.cpu(), torch.device("cpu")).dtype == torch.float32


@pytest.mark.full
def test_compiled_code_reads_the_same():
    x = torch.ones(2, 2, device="cuda:1")
    for module, expected in ("__main__", AS_CUDA), ("torch.nn.made_up", AS_NPU):
        inner = as_part_of(module, describe)
        compiled = torch.compile(lambda x, f: (x + 1, f(x)), backend="eager", fullgraph=True)
        assert spelled(compiled(x, inner)[1]) == spelled(expected)


@pytest.mark.full
def test_a_device_argument_is_guarded_once():
    def function(x, device, kind):
        y = mixed(x, device)
        torch._dynamo.graph_break()
        return y + (device.type == "cuda") + (kind == "cuda") + (str(device) == "cuda:0")

    x, compiled = torch.ones(2, 2, device="cuda"), torch.compile(function)
    compiled(x, x.device, x.device.type)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(compiled(x, x.device, x.device.type), torch.full((2, 2), 5.0).bfloat16())
    assert compiled(x.cpu(), torch.device("cpu"), "cpu").tolist() == [[2, 2], [2, 2]]


@pytest.mark.full
def test_compiled_code_reads_tensor_types_and_meshes():
    def function(x, mesh):
        return x.type(torch.cuda.HalfTensor), x.type(), mesh.device_type

    dist, x = torch.distributed, torch.ones(1, device="cuda")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        mesh = dist.init_device_mesh("cuda", (1,))
        compiled = torch.compile(function, fullgraph=True, backend="eager")
        compiled(x, mesh)
        with torch.compiler.set_stance("fail_on_recompile"):
            half, *names = compiled(x, mesh)
    finally:
        dist.destroy_process_group()
    assert half.dtype == torch.float16
    assert spelled(names) == spelled(["torch.cuda.FloatTensor", "cuda"])


def by_type(x):
    return x + 1 if x.device.type == "cuda" else x


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no torch.jit.script")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_compares_with_cuda():
    scripted = torch.jit.script(by_type)
    assert [scripted(torch.ones(1, device=on)).item() for on in ("cuda", "cpu")] == [2, 1]
