# SPDX-License-Identifier: MIT
# Other people's projects, unedited. Each test_NAME.py is the suite ecosystem-NAME, and runs among
# the packages of pins/NAME.txt, or of the lock that NAME.pins names.

TEST_PACKAGES += iproute2
test-ecosystem.packages = $(test.packages)

transformers.pins := huggingface
accelerate.pins := huggingface
diffusers.pins := huggingface
guest.pins := huggingface
deepspeed_races.pins := deepspeed

ECOSYSTEM := $(patsubst tests/ecosystem/test_%.py,%,$(wildcard tests/ecosystem/test_*.py))
ECOSYSTEM_SUITES := $(ECOSYSTEM:%=ecosystem-%)
FULL_SUITES += $(ECOSYSTEM_SUITES)

# The link to the packages dangles when the cache has been deleted.
$(B)/ecosystem/%/stamp: tests/ecosystem/make-env.sh $$(wildcard tests/ecosystem/pins/$$*.*) \
		$(PYTHON_ENV) $$(if $$(wildcard $$(@D)/packages/.),,FORCE)
	$(call say,PYTHON)
	$(Q)$< $* $(ENV_PYTHON) $(@D)
	$(Q)touch $@

define ecosystem_suite
ecosystem-$(1).deps += $(B)/ecosystem/$(or $($(1).pins),$(1))/stamp $$(NPU_RUN)
ecosystem-$(1).cmd = $$(PYTEST) tests/ecosystem/test_$(1).py $$(if $$(TESTS),-k '$$(TESTS)')
ecosystem-$(1).seconds = 60
endef
$(foreach name,$(ECOSYSTEM),$(eval $(call ecosystem_suite,$(name))))

ecosystem-deepspeed_races.deps += $(B)/ecosystem/deepspeed-racy/stamp
ecosystem-guest.deps += $(VM)
ecosystem-guest.cores = 2
ecosystem-guest.seconds = 600
ecosystem-guest.timeout = 3600
ecosystem-accelerate.seconds = 150

.PHONY: test-ecosystem
test-ecosystem: ## run other people's PyTorch projects on the npu; resumes on the same commit
	+$(call run_suites,$(ECOSYSTEM_SUITES),--resume)
