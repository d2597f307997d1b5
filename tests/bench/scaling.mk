# SPDX-License-Identifier: MIT
# What a unit of work costs at ten times the usual size, against its cost at the usual size.

scaling.libs = $(LIBNPU_LINK)
$(call objects,release,tests/bench/scaling.c): PART_CFLAGS += -Ilibnpu/include
$(B)/bench/scaling: | $$(LIBNPU) $$(MODEL_LIB) $$(FIRMWARE)

# $(call scaling_row,NAME,WHAT IT NEEDS,A COMMAND THAT LACKS ONLY THE SIZE)
define scaling_row
BENCHES += $(1)_10x
$(1)_10x.peers := $(1)_1x
$(1)_1x.label := the usual size
$(1)_1x.role := ourselves
$(1)_10x.deps = $(2)
$(1)_1x.deps = $(2)
$(1)_10x.cmd := $(3)10x
$(1)_1x.cmd := $(3)1x
endef

SCALING := $(B)/bench/scaling
$(foreach what,elements buffers blocks streams,\
	$(eval $(call scaling_row,guest.$(what)_time,$(SCALING) $$(VM),\
		$(call bench_in_guest) $(SCALING) --json $(what)_time_))\
	$(foreach metric,time memory,$(eval $(call scaling_row,sim.$(what)_$(metric),$(SCALING),\
		NPU_BACKEND=sim $(SCALING) --json $(what)_$(metric)_))))

$(foreach metric,time memory,$(eval $(call scaling_row,sim.parameters_$(metric),$$(PYTHON_ENV),\
	NPU_BACKEND=sim $(ENV_PYTHON) tests/bench/torch_scaling.py $(metric) $$())))
