# SPDX-License-Identifier: MIT
"""A program for an installed package. It crosses each border between our C++ and PyTorch's."""

import re
from pathlib import Path

PROGRAM = """
import torch
import torch.distributed as dist

model, x = torch.nn.Linear(16, 4), torch.randn(8, 16)
model(x).exp().sum().backward()
expected = model.weight.grad.clone()
model.zero_grad()
kinds = torch.profiler.ProfilerActivity
with torch.profiler.profile(activities=[kinds.CPU, kinds.PrivateUse1]) as profile:
    model.to("npu")(x.to("npu")).exp().sum().backward()
    torch.npu.synchronize()
assert model.weight.grad.device.type == "npu"
torch.testing.assert_close(model.weight.grad.cpu(), expected)
assert any(event.self_device_time_total > 0 for event in profile.key_averages())

# The group derives from one of PyTorch's Python classes.
dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
gathered = torch.zeros(4, 16, device="npu")
dist.all_gather([gathered], model.weight.grad)
torch.testing.assert_close(gathered.cpu(), expected)
dist.destroy_process_group()

try:
    torch.empty(1 << 40, device="npu")
except torch.OutOfMemoryError as error:
    assert any(character.isdigit() for character in str(error))
else:
    raise AssertionError("it fitted")

import torch_npu

print(torch_npu.__file__)
print(open("/proc/self/maps").read())
"""


def assert_ran_from(folder, output):
    """PROGRAM found the package, and one copy of each of our libraries, in that folder."""
    package, maps = output.split("\n", 1)
    assert Path(package).is_relative_to(folder)
    ours = {Path(path) for path in re.findall(r"/\S*/lib(?:torch_)?npu[^\s/]*\.so\S*", maps)}
    names = {path.name.split(".")[0] for path in ours if path.is_relative_to(folder)}
    assert names == {"libnpu", "libnpu-model", "libtorch_npu"}
    assert len(ours) == len(names)
