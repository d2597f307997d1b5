# SPDX-License-Identifier: MIT
# llama.cpp's CANN back end against its own CPU back end, with and without fused attention.

define llama_row
BENCHES += sim.llama_$(1)
sim.llama_$(1).peers := llama.$(1)_on llama.$(1)_off
sim.llama_$(1).deps = $$(LLAMA)
sim.llama_$(1).cmd := NPU_BACKEND=sim tests/bench/llama.py $(1) npu on
$(foreach flash,on off,
llama.$(1)_$(flash).label := llama.cpp CPU, flash attention $(flash)
llama.$(1)_$(flash).deps = $$(LLAMA)
llama.$(1)_$(flash).cmd := tests/bench/llama.py $(1) cpu $(flash))
endef
$(foreach work,prompt decode,$(eval $(call llama_row,$(work))))
