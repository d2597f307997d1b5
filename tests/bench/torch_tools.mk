# SPDX-License-Identifier: MIT
# The binding's tools, each against doing without it.

# $(call torch_tool_row,NAME,SCRIPT,OUR ARGUMENT,THE PEER'S,THE PEER'S LABEL)
define torch_tool_row
BENCHES += sim.$(1)
sim.$(1).peers := without.$(1)
sim.$(1).deps = $(PYTHON_ENV)
sim.$(1).cmd := NPU_BACKEND=sim $(ENV_PYTHON) tests/bench/$(2) $(3)
without.$(1).label := $(5)
without.$(1).deps = $(PYTHON_ENV)
without.$(1).cmd := NPU_BACKEND=sim $(ENV_PYTHON) tests/bench/$(2) $(4)
endef

$(eval $(call torch_tool_row,fused_adamw,torch_optim.py,fused,plain,AdamW(foreach=False) on the NPU))
$(eval $(call torch_tool_row,torch_profiled_step,torch_profiler.py,on,off,the step unprofiled))
