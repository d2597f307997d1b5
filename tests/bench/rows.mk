# SPDX-License-Identifier: MIT
# Row-wise operators, against PyTorch's CPU kernels.

$(foreach name,softmax layernorm,\
	$(call bench_row,sim.$(name),$(call cpu_peers,$(name),torch_rows.py $(name))))
