# SPDX-License-Identifier: MIT
# The cost of a call from Python, against PyTorch's CPU back end.

BENCHES += sim.torch_tiny_op
sim.torch_tiny_op.peers := cpu.torch_tiny_op
sim.torch_tiny_op.deps = $(PYTHON_ENV)
sim.torch_tiny_op.cmd := NPU_BACKEND=sim NPU_FALLBACK=error $(ENV_PYTHON) tests/bench/torch_tiny_op.py npu
cpu.torch_tiny_op.label := PyTorch CPU
cpu.torch_tiny_op.deps = $(PYTHON_ENV)
cpu.torch_tiny_op.cmd := $(ENV_PYTHON) tests/bench/torch_tiny_op.py cpu
