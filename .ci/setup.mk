# SPDX-License-Identifier: MIT
# The goals that users type install what they need first; SETUP=no leaves that to the user.

$(foreach goal,all host vm install run,$(eval $(goal).packages = $$(PACKAGES)))
dist.packages = $(PACKAGES) $(DIST_PACKAGES)
python-env.packages = $(PACKAGES) $(PYTHON_PACKAGES)
triton-env.packages = $(python-env.packages)
wheel.packages = $(WHEEL_PACKAGES)
vm-debug.packages = $(PACKAGES) $(DEBUG_KERNEL_PACKAGES)
test.packages = $(python-env.packages) $(TEST_PACKAGES)
test-full.packages = $(test.packages) $(DEBUG_KERNEL_PACKAGES) $(DIST_PACKAGES) \
	$(FULL_TEST_PACKAGES)
lint.packages = $(test.packages) $(LINT_PACKAGES) $(BENCH_PACKAGES)
bench.packages = $(python-env.packages) $(BENCH_PACKAGES)
bench-setup.packages = $(bench.packages)
setup.packages = $(test-full.packages) $(lint.packages)
# Below `make test` and its like, that goal has seen to the suites' packages.
ifeq ($(MAKELEVEL),0)
$(foreach name,$(SUITES),$(eval suite-$(name).packages ?= $$(test.packages)))
$(foreach name,$(FULL_SUITES),$(eval suite-$(name).packages ?= $$(test-full.packages)))
endif

WANTED_PACKAGES := $(sort $(foreach goal,$(or $(MAKECMDGOALS),all),$($(goal).packages)))

ifeq ($(filter no,$(SETUP))$(DRY_RUN)$(MAKE_RESTARTS),)
MISSING_PACKAGES := $(if $(WANTED_PACKAGES),$(shell .ci/packages.sh missing $(WANTED_PACKAGES)))
endif

# make remakes an included file before anything else, and then starts again. So the rules see the
# new packages too.
ifneq ($(MISSING_PACKAGES),)
include $(B)/setup.done
$(B)/setup.done: FORCE
	@.ci/packages.sh install $(MISSING_PACKAGES)
	@mkdir -p $(@D) && touch $@
endif

.PHONY: setup
setup: ## install the Debian packages for every target
	@:
