# SPDX-License-Identifier: MIT
"""DistributedDataParallel's hooks and sparse gradients give what Gloo does on the CPU."""

import copy

import pytest
import torch
import torch.distributed as dist
from ranks import make_model, on_ranks
from torch.distributed.algorithms.ddp_comm_hooks import (
    debugging_hooks,
    default_hooks,
    post_localSGD_hook,
    powerSGD_hook,
    quantization_hooks,
)
from torch.nn.parallel import DistributedDataParallel

BOTH = {"backend": "cpu:gloo,npu:hccl", "env": {"GLOO_SOCKET_IFNAME": "lo"}}


def power_sgd(rank):
    return lambda: powerSGD_hook.PowerSGDState(
        None, rank, start_powerSGD_iter=2, min_compression_rate=1
    )


def local_state():
    return post_localSGD_hook.PostLocalSGDState(None, dist.group.WORLD, 2)


def stateless():
    return None


# How to make each hook's state, and how far its gradients may be from the CPU's.
# batched_powerSGD_hook is missing, since it fails an assertion of PyTorch's own on any device.
HOOKS = [
    (default_hooks.fp16_compress_hook, stateless, 1e-3),
    (default_hooks.bf16_compress_hook, stateless, 1e-2),
    (default_hooks.fp16_compress_wrapper(default_hooks.allreduce_hook), stateless, 1e-3),
    (default_hooks.bf16_compress_wrapper(default_hooks.allreduce_hook), stateless, 1e-2),
    (powerSGD_hook.powerSGD_hook, power_sgd(2), 1e-3),
    (powerSGD_hook.powerSGD_hook, power_sgd(3), 1e-3),  # above rank 2, it uses QR
    (post_localSGD_hook.post_localSGD_hook, local_state, 1e-4),
    (quantization_hooks.quantization_pertensor_hook, stateless, 2e-2),
    (quantization_hooks.quantization_perchannel_hook, stateless, 2e-2),
    (debugging_hooks.noop_hook, stateless, 1e-4),
]


def gradients(device, hook, state):
    model = DistributedDataParallel(make_model().to(device))
    # PyTorch refuses the bf16 hooks on the CPU by their names, though Gloo can run them.
    model.register_comm_hook(
        state, hook if device == "npu" else lambda state, bucket: hook(state, bucket)
    )
    generator = torch.Generator().manual_seed(dist.get_rank())
    for _ in range(4):
        model.zero_grad()
        model(torch.randn(8, 16, generator=generator).to(device)).square().sum().backward()
    return torch.cat([each.grad.flatten().cpu() for each in model.parameters()])


def check_hook(hook, make_state, tolerance):
    # The quantization hooks expect NCCL's form of an all-gather's result, which Gloo does not give.
    reference = default_hooks.allreduce_hook if "quantization" in hook.__name__ else hook
    expected, actual = (
        gradients("cpu", reference, make_state()),
        gradients("npu", hook, make_state()),
    )
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max(), hook.__name__


@on_ranks(2, **BOTH)
def test_stock_hooks(rank, size):
    for row in HOOKS:
        check_hook(*row)

    def misdeclared(state, bucket: int):
        pass

    with pytest.raises(ValueError, match="bucket annotation"):
        DistributedDataParallel(make_model()).register_comm_hook(None, misdeclared)


@on_ranks(3, **BOTH)
def test_sparse_gradients(rank, size):
    torch.manual_seed(0)
    original = torch.nn.Sequential(torch.nn.Embedding(9, 4, sparse=True), torch.nn.Linear(4, 2))
    weights = []
    for device in ("cpu", "npu"):
        model = DistributedDataParallel(copy.deepcopy(original).to(device))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(3):
            optimizer.zero_grad()
            model(torch.arange(2 * rank + 1, device=device) + step).square().sum().backward()
            optimizer.step()
        assert model.module[0].weight.grad.is_sparse
        weights.append(model.module[0].weight.cpu())
    torch.testing.assert_close(*weights)

    # Rank 0 has no entries.
    tensor = (torch.eye(3) * rank).to_sparse().npu()
    dist.all_reduce(tensor, dist.ReduceOp.AVG, async_op=True).wait()
    assert tensor.is_coalesced() and tensor.to_dense().cpu().equal(torch.eye(3))
    with pytest.raises(ValueError, match="can only be summed"):
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
    with pytest.raises(dist.DistBackendError, match="differ in shape"):
        dist.all_reduce(torch.eye(2 + rank).to_sparse().npu())
