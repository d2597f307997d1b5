# SPDX-License-Identifier: MIT
# The PyTorch binding's suites. A folder of tests has a NAME.mk here that adds its own.

PYTEST = $(ENV_PYTHON) -m pytest

SUITES += torch torch-guest
torch.deps = $(PYTHON_ENV) $(NPU_BENCH)
torch.cmd = NPU_BACKEND=sim $(PYTEST) tests/torch/test_*.py -m 'not full'

# Importing PyTorch takes a minute in a guest, so one process runs all the marked tests.
# Those that fork their ranks come first, while it has opened no device.
GUEST_TESTS = -m guest tests/torch/rpc $(shell grep -l mark.guest \
	$(addprefix tests/torch/,distributed/test_*.py test_*.py ops/test_*.py))
torch-guest.deps = $(PYTHON_ENV) $(VM)
# Collecting on the host leaves the bytecode, which the guest would be slow to make.
torch-guest.cmd = PYTHONDONTWRITEBYTECODE= $(PYTEST) --collect-only $(GUEST_TESTS) >/dev/null && \
	$(B)/bin/npu-vm --npus 2 -- $(PYTEST) $(GUEST_TESTS)

FULL_SUITES += torch-full
torch-full.deps = $(PYTHON_ENV) $(VM)
torch-full.cmd = NPU_BACKEND=sim $(PYTEST) tests/torch/test_*.py -m full
torch-full.timeout = 3600

include $(filter-out %/rules.mk,$(wildcard tests/torch/*.mk))
