# SPDX-License-Identifier: MIT
# Every operator's temporary memory, on PyTorch's samples. test_peak_memory.py has the large cases.

FULL_SUITES += torch-peak-memory
torch-peak-memory.deps = $(PYTHON_ENV)
torch-peak-memory.cmd = NPU_BACKEND=sim $(PYTEST) tests/torch/peak
