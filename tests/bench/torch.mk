# SPDX-License-Identifier: MIT
# Whole models under PyTorch, against its own CPU back end on the host.

TORCH_MODELS := $(ENV_PYTHON) tests/bench/torch_models.py

$(B)/bench/torch_%.pt: tests/bench/torch_models.py | $(PYTHON_ENV)
	$(call say,GEN)
	$(Q)$(TORCH_MODELS) torch_$* prepare

# $(call torch_model_row,sim or guest,NAME)
define torch_model_row_text
BENCHES += $(1).$(2)
$(1).$(2).peers := cpu.$(2)
$(1).$(2).deps = $(PYTHON_ENV) $(B)/bench/$(2).pt $(if $(filter guest,$(1)),$$(VM))
$(1).$(2).cmd := $(if $(filter guest,$(1)),$(B)/bin/npu-vm --,NPU_BACKEND=sim) $(TORCH_MODELS) $(2) npu
cpu.$(2).label := PyTorch CPU
cpu.$(2).deps = $(PYTHON_ENV) $(B)/bench/$(2).pt
cpu.$(2).cmd := $(TORCH_MODELS) $(2) cpu
endef
torch_model_row = $(eval $(torch_model_row_text))

$(call torch_model_row,sim,torch_gpt2_forward)
$(call torch_model_row,sim,torch_gpt2_decode)
$(call torch_model_row,sim,torch_resnet_train)
$(call torch_model_row,sim,torch_gpt2_train_compiled)
$(call torch_model_row,guest,torch_gpt2_forward)
