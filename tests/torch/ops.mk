# SPDX-License-Identifier: MIT
# The ATen operators' suites: tests of their own, and PyTorch's samples against the CPU.

SWEEP = NPU_BACKEND=sim PYTHONPATH=tests/torch $(ENV_PYTHON) -m sweep
SWEEP_RESULTS := $(B)/tests/sweep.json

SUITES += torch-ops torch-sweep
torch-ops.deps = $(PYTHON_ENV)
torch-ops.cmd = NPU_BACKEND=sim $(PYTEST) tests/torch/ops
torch-sweep.deps = $(PYTHON_ENV)
torch-sweep.cmd = $(SWEEP) --slice 400 --runs 12

FULL_SUITES += torch-sweep-full
torch-sweep-full.deps = $(PYTHON_ENV)
torch-sweep-full.cmd = $(SWEEP) --results $(SWEEP_RESULTS)
torch-sweep-full.timeout = 3600

.PHONY: torch-sweep torch-coverage
torch-sweep: $(PYTHON_ENV) ## compare PyTorch's operator samples with the CPU; see ARGS=--help
	$(Q)$(SWEEP) --results $(SWEEP_RESULTS) $(ARGS)

torch-coverage: $(PYTHON_ENV) ## sweep them all, and rewrite Documentation/reference/torch-coverage.md
	$(Q)$(SWEEP) --results $(SWEEP_RESULTS) --table Documentation/reference/torch-coverage.md $(ARGS)
