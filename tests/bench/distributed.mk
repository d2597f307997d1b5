# SPDX-License-Identifier: MIT
# torch.distributed's all-reduce on 2 ranks, against Gloo on CPU tensors.

define torch_all_reduce_row
BENCHES += sim.torch_allreduce_$(1)
sim.torch_allreduce_$(1).peers := gloo.$(1)
sim.torch_allreduce_$(1).deps = $$(PYTHON_ENV)
sim.torch_allreduce_$(1).cmd = NPU_BACKEND=sim $$(ENV_PYTHON) tests/bench/torch_all_reduce.py hccl $(1)
gloo.$(1).label := Gloo
gloo.$(1).deps = $$(PYTHON_ENV)
gloo.$(1).cmd = $$(ENV_PYTHON) tests/bench/torch_all_reduce.py gloo $(1)
endef
$(foreach size,64m 1k,$(eval $(call torch_all_reduce_row,$(size))))
