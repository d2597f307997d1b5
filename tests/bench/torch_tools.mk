# SPDX-License-Identifier: MIT
# The binding's tools, each against doing without it.

# $(call npu_peer,X,SCRIPT AND ARGUMENTS,LABEL) defines a peer on sim, and gives its name.
define npu_peer_text
without.$(1).label := $(3)
without.$(1).role := ourselves
without.$(1).deps := $(PYTHON_ENV)
without.$(1).cmd := NPU_BACKEND=sim $(ENV_PYTHON) tests/bench/$(2)
endef
npu_peer = $(eval $(npu_peer_text))without.$(1)

$(call torch_row,sim.fused_adamw,\
	$(call cpu_peers,fused_adamw,torch_optim.py fused_adamw fused cpu,AdamW(fused=True))\
	$(call npu_peer,fused_adamw,torch_optim.py fused_adamw fused npu,AdamW(fused=True) on the npu),\
	torch_optim.py fused_adamw ours npu)
$(call torch_row,sim.torch_foreach_adamw,\
	$(call cpu_peers,default_adamw,torch_optim.py torch_foreach_adamw default cpu)\
	$(call cpu_peers,foreach_adamw,torch_optim.py torch_foreach_adamw foreach cpu,foreach=True),\
	torch_optim.py torch_foreach_adamw default npu)
$(call torch_row,sim.torch_profiled_step,\
	$(call npu_peer,profiler,torch_watched_step.py plain,the step unprofiled),\
	torch_watched_step.py profiled)
$(call torch_row,sim.checked_step,\
	$(call npu_peer,checker,torch_watched_step.py plain,the step unchecked),\
	torch_watched_step.py checked)
