# SPDX-License-Identifier: MIT
"""RPC with npu tensors. Each check_* runs on worker0; checks are batched on a pair of workers."""

import functools

import pytest
import torch
import torch.distributed.autograd as dist_autograd
from torch.distributed import rpc
from torch.distributed.nn.api.remote_module import RemoteModule
from torch.distributed.optim import DistributedOptimizer
from workers import (
    CROSSED,
    Scale,
    add_back_home,
    call,
    describe,
    fetch,
    identity,
    multiply_by,
    ones_on,
    parameter_on,
    return_after_fault,
    run_checks,
    slow_double,
)

import torch_npu
from torch_npu.distributed.rpc.options import NPUTensorPipeRpcBackendOptions


def expect(tensor, device, values):
    assert (str(tensor.device), tensor.tolist()) == (device, values)


def check_worker_info():
    assert (rpc.get_worker_info().name, rpc.get_worker_info().id) == ("worker0", 0)
    assert isinstance(rpc.get_worker_info("worker1"), rpc.WorkerInfo)
    assert rpc.get_worker_info("worker1").id == 1


def check_devices_are_mapped_both_ways():
    tensors = [torch.tensor([i], device=d) for i, d in enumerate(["npu:0", "cpu", "npu:1"])]
    assert [(d[0], d[4]) for d in call(describe, *tensors)] == [
        ("npu:1", [0]),
        ("cpu", [1]),
        ("npu:0", [2]),
    ]
    expect(call(torch.add, tensors[0], 5), "npu:0", [5])
    expect(call(ones_on, "npu:0"), "npu:1", [1, 1])


def check_views_keep_strides_and_sharing():
    base = torch.arange(12.0, device="npu:0").reshape(3, 4)
    views = (base.t(), base[1:, ::2], torch.zeros(2, device="npu:0").expand(2, 2), base)
    assert [d[1:] for d in call(describe, *views)] == [d[1:] for d in describe(*views)]


def check_a_small_view_travels_alone():
    view = torch.arange(1_000_000, device="npu:0")[7:9]
    back = call(identity, view)
    expect(back, "npu:0", [7, 8])
    assert back.untyped_storage().nbytes() == 16


def check_every_kind_of_tensor():
    matrix = torch.arange(40.0).reshape(2, 20)
    sent = [matrix.to("npu:0", dtype) for dtype in (torch.bool, torch.bfloat16, torch.int8)]
    sent += [
        matrix.pin_memory(),
        torch.empty(0, 3, device="npu:0"),
        torch.tensor(2.5, device="npu:1", requires_grad=True),
        torch_npu.npu_format_cast(matrix.npu(), torch_npu.Format.FRACTAL_NZ),
    ]
    for before, after in zip(sent, call(identity, sent), strict=True):
        assert (after.device, after.requires_grad) == (before.device, before.requires_grad)
        torch.testing.assert_close(after.cpu(), before.cpu())


def check_streams_are_followed_on_both_sides():
    with torch.npu.stream(torch.npu.Stream(0)):
        x = torch.zeros(2, device="npu:0")
        torch.npu._sleep(100_000_000)
        future = rpc.rpc_async("worker1", slow_double, args=(x.add_(3),))
    expect(future.then(lambda done: done.value() + 1).wait(), "npu:0", [7, 7])


def check_a_call_does_not_wait_for_its_arguments():
    x = torch.zeros(2, device="npu:0")
    torch.npu._sleep(1_000_000_000)
    future = rpc.rpc_async("worker1", identity, args=(x.add_(3),))
    reference = rpc.remote("worker1", identity, args=(x,))
    assert not torch.npu.current_stream(0).query()
    expect(reference.to_here(), "npu:0", [3, 3])
    expect(future.wait(), "npu:0", [3, 3])


def check_remote_references():
    rref = rpc.remote("worker1", slow_double, args=(torch.ones(2, device="npu:0"),))
    assert isinstance(rref, rpc.PyRRef)
    expect(rref.to_here(), "npu:0", [2, 2])
    expect(rref.rpc_sync().sum(), "npu:0", 4)
    expect(call(fetch, rpc.RRef(torch.ones(1, device="npu:1"))), "npu:1", [2])


def check_a_proxys_future_gives_finished_tensors():
    rref = rpc.remote("worker1", torch.full, args=((2,), 77.0), kwargs={"device": "npu:1"})
    rref.rpc_sync().sum()
    # The reply is copied on one of the pool's streams.
    for _ in range(32):
        with torch.npu.stream(torch.npu.Stream(0)):
            torch.npu._sleep(500_000_000)
    expect(rref.rpc_async().neg().wait(), "npu:0", [-77, -77])


def check_async_execution():
    x = torch.ones(2, device="npu:1")
    expect(call(add_back_home, x, x), "npu:1", [20, 20])


def check_remote_module():
    module = RemoteModule("worker1/npu:1", Scale)
    expect(module.forward(torch.ones(2, device="npu:0")), "npu:0", [3, 3])
    expect(module.forward_async(torch.full((2,), 2.0)).wait(), "npu:0", [6, 6])
    (weight,) = module.remote_parameters()
    expect(weight.to_here(), "npu:0", [3, 3])
    assert module.get_module_rref().owner().name == "worker1"


def check_distributed_autograd_and_optimizer():
    weight = rpc.remote("worker1", parameter_on, args=("npu:1",))
    optimizer = DistributedOptimizer(torch.optim.SGD, [weight], lr=0.5)
    x = torch.tensor([1.0, 2.0, 3.0], device="npu:0", requires_grad=True)
    with dist_autograd.context() as context:
        dist_autograd.backward(context, [call(multiply_by, weight, x).sum()])
        expect(dist_autograd.get_gradients(context)[x], "npu:0", [2, 2, 2])
        optimizer.step(context)
    expect(weight.to_here(), "npu:0", [1.5, 1, 0.5])


def check_a_device_fault_reaches_the_caller():
    with pytest.raises(RuntimeError, match="uncorrectable"):
        call(return_after_fault)
    expect(call(torch.neg, torch.ones(1)), "cpu", [-1])


def check_no_device_map():
    with pytest.raises(RuntimeError, match="set_device_map"):
        call(identity, torch.ones(1, device="npu:0"))
    with pytest.raises(RuntimeError, match="set_device_map"):
        call(ones_on, "npu:0")
    expect(call(identity, torch.ones(1)), "cpu", [1])


def check_cpu_mapped_to_npu():
    assert call(describe, torch.ones(1))[0][0] == "npu:1"
    expect(call(torch.neg, torch.ones(1)), "cpu", [-1])


def crossed(options_type, rank):
    return options_type(device_maps={f"worker{1 - rank}": CROSSED}, devices=["npu:0", 1])


def cpu_to_npu(rank):
    options = NPUTensorPipeRpcBackendOptions()
    if rank == 0:
        options.set_device_map("worker1", {"cpu": 1})
    return options


MAPPED = [
    check_worker_info,
    check_devices_are_mapped_both_ways,
    check_views_keep_strides_and_sharing,
    check_a_small_view_travels_alone,
    check_every_kind_of_tensor,
    check_streams_are_followed_on_both_sides,
    check_a_call_does_not_wait_for_its_arguments,
    check_remote_references,
    check_a_proxys_future_gives_finished_tensors,
    check_async_execution,
    check_remote_module,
    check_distributed_autograd_and_optimizer,
    check_a_device_fault_reaches_the_caller,  # last: it stops a device
]
SETUPS = {
    "npu": ("NPU_TENSORPIPE", functools.partial(crossed, NPUTensorPipeRpcBackendOptions), MAPPED),
    "plain": ("TENSORPIPE", functools.partial(crossed, rpc.TensorPipeRpcBackendOptions), MAPPED),
    "unmapped": ("TENSORPIPE", lambda _: rpc.TensorPipeRpcBackendOptions(), [check_no_device_map]),
    "from_cpu": ("NPU_TENSORPIPE", cpu_to_npu, [check_cpu_mapped_to_npu]),
}


@functools.cache
def results(setup):
    return run_checks(*SETUPS[setup])


@pytest.mark.parametrize(
    ("setup", "check"),
    [
        pytest.param(setup, check, marks=[pytest.mark.guest] * (setup == "npu"))
        for setup, (_, _, checks) in SETUPS.items()
        for check in checks
    ],
)
def test_rpc(setup, check):
    failure = results(setup)[check]
    assert failure is None, failure


def test_options():
    options = rpc.NPUTensorPipeRpcBackendOptions(
        num_worker_threads=3, rpc_timeout=7, init_method="tcp://localhost:1"
    )
    options.set_device_map("a", {0: "npu:1"})
    options.set_devices([0, "npu:1"])
    npu0, npu1 = torch.device("npu:0"), torch.device("npu:1")
    assert isinstance(options, NPUTensorPipeRpcBackendOptions)
    assert (options.num_worker_threads, options.rpc_timeout) == (3, 7)
    assert options.init_method == "tcp://localhost:1"
    assert (options.device_maps, options.devices) == ({"a": {npu0: npu1}}, [npu0, npu1])
    with pytest.raises(ValueError, match="1-to-1"):
        options.set_device_map("a", {0: 0})
    with pytest.raises(ValueError, match="cpu"):
        options.set_devices(["cpu"])

    made = rpc.backend_registry.construct_rpc_backend_options(
        rpc.backend_registry.BackendType.NPU_TENSORPIPE, rpc_timeout=5
    )
    assert (type(made), made.rpc_timeout) == (NPUTensorPipeRpcBackendOptions, 5)
