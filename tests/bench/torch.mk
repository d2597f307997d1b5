# SPDX-License-Identifier: MIT
# Whole models under PyTorch, against its own CPU back end on the host.

$(B)/bench/torch_%.pt: tests/bench/torch_models.py | $(PYTHON_BASE)
	$(call say,GEN)
	$(Q)tests/bench/cpu-peer.sh $(ENV_PYTHON) $< torch_$* prepare

# $(call model_peers,NAME,eager or compiled,LABEL)
model_peers = $(call cpu_peers,$(1)_$(2),torch_models.py $(1) cpu $(2),$(3),$(B)/bench/$(1).pt)

# $(call model_row,sim or guest,NAME,eager or compiled)
model_row = $(call torch_row,$(1).$(2),\
	$(call model_peers,$(2),eager,$(if $(filter compiled,$(3)),eager))\
	$(if $(filter compiled,$(3)),$(call model_peers,$(2),compiled,Inductor)),\
	torch_models.py $(2) npu $(3),$(B)/bench/$(2).pt)

$(call model_row,sim,torch_gpt2_forward,eager)
$(call model_row,sim,torch_gpt2_decode,eager)
$(call model_row,sim,torch_resnet_train,eager)
$(call model_row,sim,torch_gpt2_train_compiled,compiled)
$(call model_row,sim,torch_llama_train,eager)
$(call model_row,sim,torch_llama_train_compiled,compiled)
$(call model_row,guest,torch_gpt2_forward,eager)
