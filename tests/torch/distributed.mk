# SPDX-License-Identifier: MIT
# torch.distributed. The tests fork their ranks, so they need a process that never opens a device.

SUITES += torch-distributed
torch-distributed.deps = $(PYTHON_ENV)
torch-distributed.cmd = NPU_BACKEND=sim $(PYTEST) tests/torch/distributed
