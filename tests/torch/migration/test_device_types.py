# SPDX-License-Identifier: MIT
"""The places where PyTorch takes a device, or its type, as a string."""

import importlib
import warnings

import pytest
import torch
from support import assert_same

from torch_npu._migration import arguments


@pytest.fixture(scope="module", autouse=True)
def _migrate():
    importlib.import_module("torch_npu.contrib.transfer_to_npu")


def test_no_operator_that_takes_a_device_is_missed():
    taking = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if any("Device" in str(argument.type) for argument in schema.arguments)
    }
    # These two compare devices only in TorchScript.
    taking -= {"eq", "ne"}
    functions = {name for name in taking if hasattr(torch._C._VariableFunctions, name)}
    methods = {name for name in taking if hasattr(torch.Tensor, name)}
    assert functions - set(arguments._FUNCTIONS.split()) == {"from_file"}
    assert methods - set(arguments._METHODS.split()) == {"to", "pin_memory", "is_pinned"}


class OwnGenerator(torch.Generator):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda on: torch.Stream(on),
        lambda on: torch.Stream(device=on),
        lambda on: OwnGenerator(on),
        lambda on: torch.UntypedStorage(4, device=on),
        lambda on: torch.UntypedStorage(4).to(device=on),
        lambda on: torch.fft.rfftfreq(4, device=on),
        lambda on: torch.signal.windows.hann(4, device=on),
        lambda on: torch.testing.make_tensor(2, dtype=torch.float32, device=on),
        lambda on: torch.from_dlpack(torch.ones(1), device=on),
        lambda on: torch.accelerator.current_stream(on),
        lambda on: torch.get_device_module(on).current_stream(on),
        lambda on: torch.ops.aten.ones([1], device=torch.device(on)),
        lambda on: torch.nn.utils.skip_init(torch.nn.Linear, 1, 1, device=on).weight,
        lambda on: torch.nn.utils.rnn.pack_sequence([torch.ones(1)]).to(on).data,
    ],
)
def test_what_takes_a_device(make):
    assert make("cuda:1").device == torch.device("npu", 1)


def test_events():
    event = torch.Event("cuda")
    event.record()
    event.synchronize()
    assert event.query() and event.device.type == "cuda"


def test_saved_tensors_are_pinned():
    x = torch.ones(2, device="cuda", requires_grad=True)
    for hooks in (
        torch.autograd.graph.save_on_cpu(True),
        torch.autograd.graph.save_on_cpu(True, "cuda"),
    ):
        assert hooks.pack_hook(x.detach())[1].is_pinned()


def test_checkpointing_repeats_dropout_and_autocast():
    def layer(x):
        return torch.nn.functional.dropout(x @ x)

    grads = []
    for run in (layer, lambda x: torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)):
        x = torch.ones(8, 8, device="cuda", requires_grad=True)
        with torch.random.fork_rng([0], device_type="cuda"), torch.autocast("cuda"):
            y = run(x)
        y.sum().backward()
        grads.append(x.grad)
    assert torch.equal(*grads)


@pytest.mark.full
def test_the_sharded_scaler():
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    with warnings.catch_warnings(action="error"):
        assert ShardedGradScaler().scale(torch.ones((), device="cuda")).item() == 2**16


@pytest.mark.full
def test_a_custom_op_for_cuda():
    @torch.library.custom_op("migrated::twice", mutates_args=(), device_types="cuda")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    torch.library.register_autocast("migrated::twice", "cuda", torch.float16)
    x = torch.ones(2, device="cuda")
    with torch.autocast("cuda"):
        assert_same(twice(x), torch.full((2,), 2.0).half())
    with pytest.raises(NotImplementedError):
        twice(x.cpu())


@pytest.mark.parametrize(
    "register",
    [
        lambda library, kernel: library.impl("op", kernel, "CUDA"),
        lambda library, kernel: torch.library.impl(library, "op", "CUDA")(kernel),
        lambda library, kernel: torch.library.impl("scoped::op", "cuda", kernel, lib=library),
        lambda library, kernel: torch.library.impl("scoped::op", ["cuda"], kernel, lib=library),
    ],
)
def test_a_kernel_for_cuda(register):
    with torch.library._scoped_library("scoped", "FRAGMENT") as library:
        library.define("op(Tensor x) -> Tensor")
        register(library, torch.neg)
        assert torch.ops.scoped.op(torch.ones((), device="cuda")).item() == -1


def test_process_groups_and_meshes():
    dist = torch.distributed
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        group, _ = dist.new_subgroups(1, backend="nccl", pg_options=options)
        assert [f"{dist.get_backend(group)}", f"{dist.get_backend_config()}"] == [
            "nccl",
            "cuda:nccl",
        ]
        for mesh in dist.init_device_mesh("cuda", (1,)), dist.DeviceMesh.from_group(group, "cuda"):
            x = torch.ones(1, device=mesh.device_type)
            dist.all_reduce(x, group=mesh.get_group())
            assert {mesh.device_type, x.device.type} == {"cuda"} and x.item() == 1
    finally:
        dist.destroy_process_group()
