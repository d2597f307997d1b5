# SPDX-License-Identifier: MIT
# Products and factorisations under PyTorch, against its CPU kernels.

# Without bf16 instructions, a CPU is far quicker if it converts first.
matmul_bf16.more_peers := $(call cpu_peers,widened,torch_products.py widened_matmul cpu,widened to f32)

$(foreach name,matmul_bf16 conv2d attention solve svd,$(call torch_row,sim.$(name),\
	$(call cpu_peers,$(name),torch_products.py $(name) cpu) $($(name).more_peers),\
	torch_products.py $(name) npu))
