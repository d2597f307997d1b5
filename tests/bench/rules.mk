# SPDX-License-Identifier: MIT
# `make bench`. Each NAME.mk here adds rows to BENCHES. A row, and each of its peers, is a name with
#   NAME.cmd    a command whose last line is JSON: [{"name": ..., "unit": ..., "value": ...}]
#   NAME.deps   what to build first
# A row also has NAME.peers, of which the best counts, and a peer has NAME.label.

# $(call bench_row,NAME,PEERS[,NPU-VM'S OPTIONS]): npu-bench's X, for a name sim.X or guest.X.
define bench_row_text
BENCHES += $(1)
$(1).peers := $(2)
$(1).deps = $(B)/bin/npu-bench $(if $(filter guest.%,$(1)),$$(VM))
$(1).cmd := $(if $(filter guest.%,$(1)),$(B)/bin/npu-vm $(3) --,NPU_BACKEND=sim) \
	$(B)/bin/npu-bench --json $(patsubst .%,%,$(suffix $(1)))
endef
bench_row = $(eval $(bench_row_text))

# $(call bench_peer,PROGRAM.X,LABEL): X in PROGRAM.c here, which is built on npu-bench's frame and
# linked with PROGRAM.libs.
define bench_peer_text
$(1).label := $(2)
$(1).deps := $(B)/bench/$(basename $(1))
$(1).cmd := $(B)/bench/$(basename $(1)) --json $(patsubst .%,%,$(suffix $(1)))
endef
bench_peer = $(eval $(bench_peer_text))

$(call objects,release,$(wildcard tests/bench/*.c)): PART_CFLAGS += -Ilibnpu/tools/bench

$(B)/bench/%: $(call objects,release,tests/bench/%.c libnpu/tools/bench/frame.c)
	$(call link,release,$($*.libs) -lm)

include $(filter-out %/rules.mk,$(wildcard tests/bench/*.mk))

ROWS ?= %
ROUNDS ?= 3
CHOSEN_ROWS = $(or $(filter $(ROWS),$(BENCHES)),$(error no row matches '$(ROWS)': $(BENCHES)))

.PHONY: bench
bench: ## measure each row (or ROWS='guest.%') against its peer, into build/bench.json
	@$(MAKE) $(PARALLEL) FORCE --silent \
		$(foreach row,$(CHOSEN_ROWS),$(foreach name,$(row) $($(row).peers),$($(name).deps)))
	@MAKE='$(MAKE_COMMAND)' tests/bench/run.py --rounds '$(ROUNDS)' --output $(B)/bench.json \
		$(foreach row,$(CHOSEN_ROWS),--row $(row) $(foreach p,$($(row).peers),'$(p)=$($(p).label)'))

measure-%: $$($$*.deps)
	@$(or $($*.cmd),$(error there is no row or peer '$*'))
