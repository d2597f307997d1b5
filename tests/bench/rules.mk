# SPDX-License-Identifier: MIT
# `make bench`. Each NAME.mk here adds rows to BENCHES. A row, and each of its peers, is a name with
#   NAME.cmd    a command that prints a line of JSON: [{"name": ..., "unit": ..., "value": ...}], or
#               [{"unavailable": WHY}]. It may then stay, and print another for each line of input.
#   NAME.deps   what to build first
# A row also has NAME.peers, of which the best counts. A peer has NAME.label, and may have NAME.role:
#   ourselves   it is this stack, used in another way
#   limit       it does less than the row, so it is shown but does not count
#   baseline    it is what a user would have without this stack; shown as a factor, and does not count

bench_in_guest = $(B)/bin/npu-vm $(1) -- tests/bench/repeat.sh

# $(call bench_row,NAME,PEERS[,NPU-VM'S OPTIONS]): npu-bench's X, for a name sim.X or guest.X.
define bench_row_text
BENCHES += $(1)
$(1).peers := $(2)
$(1).deps = $(B)/bin/npu-bench $(if $(filter guest.%,$(1)),$$(VM))
$(1).cmd := $(if $(filter guest.%,$(1)),$(call bench_in_guest,$(3)),NPU_BACKEND=sim) \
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

# $(call torch_row,NAME,PEERS,SCRIPT AND ARGUMENTS[,DEPS]): a script here, for a name sim.X or guest.X.
define torch_row_text
BENCHES += $(1)
$(1).peers := $(2)
$(1).deps = $(PYTHON_ENV) $(4) $(if $(filter guest.%,$(1)),$$(VM))
$(1).cmd := $(if $(filter guest.%,$(1)),$(B)/bin/npu-vm --,NPU_BACKEND=sim) \
	$(ENV_PYTHON) tests/bench/$(strip $(3))
endef
torch_row = $(eval $(torch_row_text))

# The rows go on without this build of PyTorch if it cannot be had, and their results say so.
OPENBLAS_PYTHON := $(B)/bench/torch-openblas/env/bin/python
$(B)/bench/torch-openblas.stamp: tests/bench/fetch-openblas-torch.sh $(PYTHON_BASE) \
		$(if $(wildcard $(OPENBLAS_PYTHON)),,FORCE)
	$(call say,CACHE)
	-$(Q)entry=$$($< $(ENV_PYTHON)) && ln -sfn "$$entry" $(basename $@) && touch $@

# $(call cpu_peers,X,SCRIPT AND ARGUMENTS[,HOW[,DEPS]]) defines a peer on each of the two builds of
# PyTorch's CPU back end, and gives their names.
define cpu_peers_text
mkl.$(1).label := PyTorch CPU, MKL$(if $(3),$(comma) $(3))
mkl.$(1).deps := $(PYTHON_BASE) $(4)
mkl.$(1).cmd := tests/bench/cpu-peer.sh $(ENV_PYTHON) tests/bench/$(strip $(2))
openblas.$(1).label := PyTorch CPU, OpenBLAS$(if $(3),$(comma) $(3))
openblas.$(1).deps := $(B)/bench/torch-openblas.stamp $(4)
openblas.$(1).cmd := tests/bench/cpu-peer.sh $(OPENBLAS_PYTHON) tests/bench/$(strip $(2))
endef
comma := ,
cpu_peers = $(eval $(cpu_peers_text))mkl.$(1) openblas.$(1)

include $(filter-out %/rules.mk,$(wildcard tests/bench/*.mk))

ROWS ?= %
ROUNDS ?= 9
# The rows at ten times the size come last, so a run that is cut short has all that have a real peer.
ORDERED_ROWS = $(filter-out %_10x,$(BENCHES)) $(filter %_10x,$(BENCHES))
CHOSEN_ROWS = $(or $(filter $(ROWS),$(ORDERED_ROWS)),$(error no row matches '$(ROWS)': $(BENCHES)))
CHOSEN_PEERS = $(sort $(foreach row,$(CHOSEN_ROWS),$($(row).peers)))

.PHONY: bench bench-setup bench-docs
bench-setup: ## build and install what `make bench` needs, and measure nothing
	@$(MAKE) $(PARALLEL) FORCE --silent $(foreach name,$(CHOSEN_ROWS) $(CHOSEN_PEERS),$($(name).deps))

bench: bench-setup ## measure each row (or ROWS='guest.%') against its peers, into build/bench.json
	@MAKE='$(MAKE_COMMAND)' tests/bench/run.py --rounds '$(ROUNDS)' --output $(B)/bench.json \
		$(if $(filter yes,$(KEEP)),--keep) \
		$(foreach p,$(CHOSEN_PEERS),$(if $($(p).role),--role $(p) $($(p).role))) \
		$(foreach row,$(CHOSEN_ROWS),--row $(row) $(foreach p,$($(row).peers),'$(p)=$($(p).label)'))

bench-docs: ## put build/bench.json into the performance page and its chart
	@tests/bench/publish.py $(B)/bench.json Documentation/guide/performance.md

# It builds nothing, so that the machine is quiet: `make bench-setup` has done that.
measure-%:
	@$(or $($*.cmd),$(error there is no row or peer '$*'))
