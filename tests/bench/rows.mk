# SPDX-License-Identifier: MIT
# Row-wise operators, against PyTorch's CPU kernels. The allocator's settings let PyTorch reuse a
# result's memory, so that it pays for no page faults.

define rows_peer
torch.$(1).label := PyTorch CPU
torch.$(1).deps = $$(PYTHON_BASE)
torch.$(1).cmd = MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=1073741824 \
	$$(ENV_PYTHON) tests/bench/torch_rows.py $(1)
endef
$(foreach name,softmax layernorm,$(eval $(call rows_peer,$(name))))

$(call bench_row,sim.softmax,torch.softmax)
$(call bench_row,sim.layernorm,torch.layernorm)
