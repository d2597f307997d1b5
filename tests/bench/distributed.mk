# SPDX-License-Identifier: MIT
# torch.distributed's all-reduce on 2 ranks, against Gloo on CPU tensors.

$(foreach size,64m 1k,$(call torch_row,sim.torch_allreduce_$(size),\
	$(call cpu_peers,allreduce_$(size),torch_all_reduce.py gloo $(size),Gloo),\
	torch_all_reduce.py hccl $(size)))
