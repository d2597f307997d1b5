# SPDX-License-Identifier: MIT
# `make lint`. FILES=PATTERN... narrows the linters here to some paths, as in FILES='libnpu/src/%'.

LINT_PACKAGES += clang-format clang-tidy shellcheck sparse perl
LINT += lint-format lint-tidy lint-shell lint-checkpatch lint-sparse lint-scripts-mypy

FILES ?= %
TREE_FILES = $(filter $(FILES),$(shell find * .ci -path $(B) -prune -o -type f -print))
# The driver and the QEMU glue follow their upstreams' styles.
FORMATTED = $(filter-out driver/% qemu-device/qemu/%,$(filter %.c %.h %.cpp %.hpp,$(TREE_FILES)))

.PHONY: lint lint-objects $(LINT)
lint: ## run the linters
	@$(MAKE) $(PARALLEL) lint-objects
	@$(MAKE) $(PARALLEL) --keep-going --output-sync $(LINT)

lint-objects: $(ALL) $(foreach name,$(SUITES),$($(name).deps))

lint-format:
	$(Q)$(if $(FORMATTED),clang-format --dry-run --Werror $(FORMATTED))

lint-shell:
	$(Q)$(if $(filter %.sh .ci/run,$(TREE_FILES)),shellcheck -x $(filter %.sh .ci/run,$(TREE_FILES)))

# Each file that has been compiled is checked once, with the flags of one of its variants, and
# again only when its object changes.
tidy_flags = $(firstword $(wildcard $(foreach v,$(VARIANTS),$(B)/obj/$(v)/$(1).flags)))
lint-tidy:
	@$(MAKE) --silent FORCE $(foreach stem,$(basename $(filter %.c,$(FORMATTED))),\
		$(patsubst %.flags,%.tidy,$(call tidy_flags,$(stem))))

define tidy_rule
$(B)/obj/$(1)/%.tidy: %.c $(B)/obj/$(1)/%.o .clang-tidy
	$$(call say,TIDY)
	$$(Q)xargs -d '\n' -a $$(@:.tidy=.flags) clang-tidy --quiet $$< -- -w 2>/dev/null && touch $$@
endef
$(foreach v,$(VARIANTS),$(eval $(call tidy_rule,$(v))))

# Tracepoint definitions have a layout of their own throughout the kernel, which --strict rejects.
# coherent9p fills its tables in as it loads, and checkpatch takes its `void *p __free()` for code.
CHECKPATCH = $(KERNEL_SOURCE_TREE)/scripts/checkpatch.pl --no-tree --quiet --terse --no-summary \
	--show-types --file
lint-checkpatch: $(KERNEL_SOURCE)
	$(Q)cd driver && $(CHECKPATCH) --strict $$(find * -name '*.[ch]' ! -name '*_trace.h')
	$(Q)cd driver && $(CHECKPATCH) *_trace.h
	$(Q)cd qemu-device/vm/coherent9p && $(CHECKPATCH) --strict --ignore CONST_STRUCT,LINE_SPACING *.[ch]

# sparse cannot see the unlock in guard() and scoped_guard(). lockdep checks locking instead.
SPARSE_FLAGS := C=2 CF='-Wsparse-error -Wno-context'
$(eval $(call driver_build,driver-sparse,$(KERNEL),$(KERNEL_HEADERS),$(SPARSE_FLAGS)))
lint-sparse: $(B)/driver-sparse/npu.ko

lint-scripts-mypy: $(PYTHON_BASE)
	$(Q)$(ENV_PYTHON) -m mypy --strict --no-error-summary --cache-dir $(B)/mypy \
		qemu-device/vm/npu_vm $(NPU_RUN_PACKAGE) \
		tests/run-suites.py tests/bench/run.py tests/bench/publish.py tests/bench/llama.py \
		$(OPAPI_DIR)/generate.py
