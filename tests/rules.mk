# SPDX-License-Identifier: MIT
# A suite is a name in SUITES (or FULL_SUITES) with NAME.deps, what to build, and NAME.cmd, a shell
# command whose last line of output is "N passed, N failed, N skipped". NAME.timeout, in seconds,
# replaces the default limit. `make suite-NAME` runs one.

TEST_PACKAGES += check
SUITE_TIMEOUT := 1800

# $(call run_suites,NAMES). What fails to build fails again as a suite, and is counted there.
define run_suites
-@$(MAKE) $(PARALLEL) --keep-going $(foreach name,$(1),$($(name).deps))
@MAKE='$(MAKE_COMMAND)' tests/run-suites.sh $(B)/test-logs \
	$(foreach name,$(1),$(name):$(or $($(name).timeout),$(SUITE_TIMEOUT)))
endef

.PHONY: test test-full list-suites
test: ## run the quick suites
	+$(call run_suites,$(SUITES))

test-full: ## run the quick suites and the long ones
	+$(call run_suites,$(SUITES) $(FULL_SUITES))

list-suites: ## list the names for `make suite-NAME`
	@printf '%s\n' $(SUITES); printf '%s (full)\n' $(FULL_SUITES)

suite-%: $$($$*.deps)
	@$(or $($*.cmd),$(error there is no suite '$*'; see `make list-suites`))
