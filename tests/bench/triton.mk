# SPDX-License-Identifier: MIT
# Triton kernels, against PyTorch's CPU operators, and against the same kernels in Triton's interpreter.

define triton_row
BENCHES += sim.triton_$(1)
sim.triton_$(1).peers := $(call cpu_peers,built_in_$(1),triton_kernels.py $(1) built-in) interpreter.$(1)
sim.triton_$(1).deps = $$(TRITON_ENV)
sim.triton_$(1).cmd = NPU_BACKEND=sim $$(TRITON_B)/npu/bin/python tests/bench/triton_kernels.py $(1) npu
interpreter.$(1).label := the interpreter of Triton
interpreter.$(1).role := baseline
interpreter.$(1).deps = $$(TRITON_ENV)
interpreter.$(1).cmd = TRITON_INTERPRET=1 tests/bench/cpu-peer.sh $$(TRITON_B)/cpu/bin/python \
	tests/bench/triton_kernels.py $(1) interpreter
endef
$(foreach name,softmax layernorm matmul attention,$(eval $(call triton_row,$(name))))
