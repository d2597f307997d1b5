# SPDX-License-Identifier: MIT
# The cube engine's operators under PyTorch, against its CPU kernels. The allocator's settings let
# the CPU reuse a result's memory, as the device does.

define product_row
BENCHES += sim.$(1)
sim.$(1).peers := cpu.$(1)
sim.$(1).deps = $$(PYTHON_ENV)
sim.$(1).cmd = NPU_BACKEND=sim $$(ENV_PYTHON) tests/bench/torch_products.py $(1) npu
cpu.$(1).label := PyTorch CPU
cpu.$(1).deps = $$(PYTHON_ENV)
cpu.$(1).cmd = MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=1073741824 \
	$$(ENV_PYTHON) tests/bench/torch_products.py $(1) cpu
endef
$(foreach name,matmul_bf16 conv2d attention,$(eval $(call product_row,$(name))))
