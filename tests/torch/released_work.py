# SPDX-License-Identifier: MIT
"""Small jobs whose files each release leaves in tests/released.

Usage: released_work.py FOLDER

test_released.py reads those files, and runs the same jobs for comparison.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F

import torch_npu
from torch_npu import profiler

OPTIMIZERS = {
    "SGD": {"momentum": 0.9},
    "Adam": {"amsgrad": True},
    "AdamW": {},
    "AdamP": {},
    "BertAdam": {"warmup": 0.5, "t_total": 10},
    "Lamb": {},
    "Adadelta": {},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "RMSpropTF": {"momentum": 0.5},
}
FORMATS = [3, 4, 29]


def ramp(*shape):
    """Quarters from -1 to 1.5, whose sums and products are exact."""
    return (torch.arange(torch.Size(shape).numel()) % 11 - 4).view(shape) / 4


def trainee(name):
    """Parameters of two types, and a fused optimizer for them."""
    values = {"weight": ramp(3, 4) + 2, "bias": ramp(3), "narrow": ramp(2, 2).half()}
    model = torch.nn.ParameterDict({key: value.npu() for key, value in values.items()})
    kind = getattr(torch_npu.optim, f"NpuFused{name}")
    return model, kind(model.parameters(), lr=0.05, **OPTIMIZERS[name])


def train(model, optimizer, step):
    optimizer.zero_grad()
    sum((p.float() - step).square().sum() for p in model.parameters()).backward()
    optimizer.step()


def draws():
    """A few of the numbers that the device's generator gives next, from every kind of draw."""

    def new(count=600_000, dtype=torch.float32):
        return torch.empty(count, dtype=dtype, device="npu")

    samples = {
        "uniform": new().uniform_(),
        "normal": new().normal_(),
        "integer": new(dtype=torch.int64).random_(1000),
        "dropout": F.dropout(new().fill_(1)),
        "bernoulli": new().fill_(0.5).bernoulli(),
        "exponential": new().exponential_(),
        "log_normal": new(dtype=torch.float64).log_normal_(),
        "geometric": new(dtype=torch.int32).geometric_(0.1),
        "gamma": torch._standard_gamma(new(40_000).uniform_(0.5, 4)),
        "dirichlet": torch._sample_dirichlet(new(40_000).fill_(2).view(-1, 4)).view(-1),
        "poisson": torch.poisson(new(12_000).uniform_(0, 30)),
        "multinomial": new(50).uniform_().multinomial(100, True),
        "randperm": torch.randperm(20_000, device="npu"),
    }
    return {name: x[:: len(x) // 16].cpu() for name, x in samples.items()}


def write_checkpoint(path):
    """Each "next" is what this release computed after the state beside it."""
    saved = {"optimizers": {}}
    for name in OPTIMIZERS:
        model, optimizer = trainee(name)
        for step in range(2):
            train(model, optimizer, step)
        saved["optimizers"][name] = {"model": model.state_dict(), "state": optimizer.state_dict()}
        twin, twin_optimizer = trainee(name)
        for step in range(3):
            train(twin, twin_optimizer, step)
        saved["optimizers"][name]["next"] = {k: v.cpu() for k, v in twin.state_dict().items()}

    saved["blocked"] = {f: torch_npu.npu_format_cast(ramp(2, 3, 2, 2).npu(), f) for f in FORMATS}
    saved["blocked_view"] = saved["blocked"][29][1].transpose(0, 2)
    saved["blocked_parameter"] = torch.nn.Parameter(saved["blocked"][4])
    torch.npu.manual_seed(12345)
    torch.rand(1, device="npu")
    saved["generator"] = {"state": torch.npu.get_rng_state(), "next": draws()}
    torch.save(saved, path)


def layer(x, weight):
    return (x @ weight).relu().bfloat16()


def layer_inputs():
    return ramp(2, 4), ramp(4, 3)


def write_dump(folder):
    inputs = [x.npu() for x in layer_inputs()]
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "dump.json")
        config.write_text(json.dumps({"dump": {"dump_path": str(folder), "dump_mode": "all"}}))
        torch.npu.init_dump()
        torch.npu.set_dump(str(config))
        layer(*inputs)
        torch.npu.finalize_dump()


def write_profile(folder):
    inputs = [x.npu() for x in layer_inputs()]
    everything = profiler._ExperimentalConfig(
        profiler_level=profiler.ProfilerLevel.Level2,
        aic_metrics=profiler.AiCMetrics.PipeUtilization,
        l2_cache=True,
    )
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=1, active=1),
        on_trace_ready=profiler.tensorboard_trace_handler(folder, "worker"),
        record_shapes=True,
        profile_memory=True,
        experimental_config=everything,
    ) as profile:
        for _ in range(2):
            layer(*inputs)
            profile.step()


def products(device):
    x = ramp(20, 20).to(device)
    return x @ x, F.conv1d(x[None], x[:, :, None])


def write_problems(folder):
    torch.npu.set_aoe(folder)
    products("npu")
    torch.npu.set_aoe(None)


if __name__ == "__main__":
    release = Path(sys.argv[1])
    write_checkpoint(release / "checkpoint.pt")
    write_dump(release / "dump")
    write_profile(release / "profile")
    write_problems(release / "problems")
