# SPDX-License-Identifier: MIT

BENCHES += sim.fused_adamw
sim.fused_adamw.peers := torch.adamw
sim.fused_adamw.deps = $(PYTHON_ENV)
sim.fused_adamw.cmd := NPU_BACKEND=sim $(ENV_PYTHON) tests/bench/torch_optim.py fused
torch.adamw.label := AdamW(foreach=False) on the NPU
torch.adamw.deps = $(PYTHON_ENV)
torch.adamw.cmd := NPU_BACKEND=sim $(ENV_PYTHON) tests/bench/torch_optim.py plain
