# SPDX-License-Identifier: MIT
# torch.distributed. The tests fork their ranks, so they need a process that never opens a device.

SUITES += torch-distributed
torch-distributed.deps = $(PYTHON_ENV)
torch-distributed.cmd = NPU_BACKEND=sim $(PYTEST) tests/torch/distributed

SUITES += torch-distributed-guest
torch-distributed-guest.deps = $(PYTHON_ENV) $(VM)
torch-distributed-guest.cmd = $(B)/bin/npu-vm --npus 2 -- $(PYTEST) -m guest \
	tests/torch/distributed/test_ddp.py tests/torch/distributed/test_failures.py
