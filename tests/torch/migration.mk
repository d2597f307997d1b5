# SPDX-License-Identifier: MIT
# The migration import patches PyTorch for good, so its tests have a process to themselves.

SUITES += torch-migration
torch-migration.deps = $(PYTHON_ENV)
torch-migration.cmd = NPU_BACKEND=sim $(PYTEST) tests/torch/migration
