# SPDX-License-Identifier: MIT
# The checker's own tests, and other suites run under it.

CHECKER_TESTS := $(B)/tests/checker
CHECKER_TEST_SOURCES := $(wildcard tests/checker/*.c)
PACKAGES += binutils

$(call objects,$(VARIANTS),$(CHECKER_TEST_SOURCES)): PART_CFLAGS += -Itests -Ilibnpu/include \
	-Ilibnpu/src -g
# These look for their own functions in the reports.
$(call objects,$(VARIANTS),$(wildcard tests/checker/gallery_*.c) tests/checker/reports.c): \
	PART_CFLAGS += -O0

# $(call checker_tests_in,VARIANT,FOLDER)
define checker_tests_in
$(2)/tests/checker: $(call objects,$(1),$(CHECKER_TEST_SOURCES) tests/harness.c \
		tests/conformance/libnpu/common.c libnpu/src/check/box.c) $(2)/lib/libnpu.so
	$$(call link,$(1),-L$(2)/lib $$(LIBNPU_LINK) $$(shell pkg-config --libs check jansson) -lm)
endef
$(eval $(call checker_tests_in,release,$(B)))
$(eval $(call checker_tests_in,asan,$(B)/asan))

SUITES += checker checker-guest
checker.deps = $(CHECKER_TESTS)
checker.cmd = NPU_BACKEND=sim $(CHECKER_TESTS) $(call libnpu_tests,-*.drm_*)
checker-guest.deps = $(CHECKER_TESTS) $(VM)
checker-guest.cmd = $(B)/bin/npu-vm --npus 2 -- $(CHECKER_TESTS) '*.drm_*'

SUITES += checker-torch
FULL_SUITES += checker-torch-full
checker_pytest = NPU_BACKEND=sim NPU_CHECK=1 $(PYTEST) tests/checker/test_torch.py -m '$(1)'
checker-torch.deps = $(PYTHON_ENV) $(NPU_RUN)
checker-torch.cmd = $(call checker_pytest,not full)
checker-torch-full.deps = $(PYTHON_ENV)
checker-torch-full.cmd = $(call checker_pytest,full)

FULL_SUITES += checker-asan
checker-asan.deps = $(B)/asan/tests/checker
# The sanitizer has its own handler for faults, and its own heap.
checker-asan.cmd = NPU_BACKEND=sim ASAN_OPTIONS=detect_leaks=0:handle_segv=0 CK_TIMEOUT_MULTIPLIER=5 \
	$(checker-asan.deps) $(call libnpu_tests,-*.drm_* -*.its_memory_*)

# No false alarms: checked-NAME is the suite NAME under the checker.
CHECKED_SUITES := libnpu-sim libnpu-direct libnpu-fenced ccl-sim ccl-guest acl-sim hccl-sim torch \
	torch-ops torch-distributed torch-migration torch-rpc torch-sweep triton \
	$(filter-out %-guest %_races,\
		$(patsubst tests/ecosystem/test_%.py,ecosystem-%,$(wildcard tests/ecosystem/test_*.py)))

define checked_suite
FULL_SUITES += checked-$(1)
checked-$(1).deps = $$($(1).deps)
checked-$(1).cmd = tests/checker/under.sh tests/checker/suppressions.txt env $$($(1).cmd)
$(foreach property,timeout cores seconds,$(eval checked-$(1).$(property) = $$($(1).$(property))))
endef
$(foreach name,$(CHECKED_SUITES),$(eval $(call checked_suite,$(name))))
