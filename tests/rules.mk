# SPDX-License-Identifier: MIT
# A suite is a name in SUITES (or FULL_SUITES) with NAME.deps, what to build, and NAME.cmd, a shell
# command whose last line of output is "N passed, N failed, N skipped". `make suite-NAME` runs one.
# These are optional:
#   NAME.timeout  its limit in seconds
#   NAME.cores    how many it keeps busy, 1 by default; `all` if it needs a quiet machine
#   NAME.seconds  roughly how long it takes, so that long suites start first
# TEST_CORES is how many cores the suites share. With 1, they run one at a time.

TEST_PACKAGES += check
SUITE_TIMEOUT := 1800
include tests/schedule.mk

suite_entry = $(1):$(or $($(1).timeout),$(SUITE_TIMEOUT)):$(or $($(1).cores),1):$(or $($(1).seconds),10)

# $(call run_suites,NAMES,OPTIONS). What fails to build fails again as a suite, and is counted there.
define run_suites
-@$(MAKE) $(PARALLEL) --keep-going $(foreach name,$(1),$($(name).deps))
@MAKE='$(MAKE_COMMAND)' $(if $(DRY_RUN),: )tests/run-suites.py $(2) $(TEST_CORES:%=--cores %) \
	$(B)/test-logs $(foreach name,$(1),$(call suite_entry,$(name)))
endef

.PHONY: test test-full list-suites
test: ## run the quick suites
	+$(call run_suites,$(SUITES))

test-full: ## run the quick suites and the long ones; resumes on the same commit
	+$(call run_suites,$(SUITES) $(FULL_SUITES),--resume)

list-suites: ## list the names for `make suite-NAME`
	@printf '%s\n' $(SUITES); printf '%s (full)\n' $(FULL_SUITES)

suite-%: $$($$*.deps)
	@$(or $($*.cmd),$(error there is no suite '$*'; see `make list-suites`))
