# SPDX-License-Identifier: MIT
# One program on libnpu's public interface, run on each back end and in each mode. TESTS takes
# patterns, as in `make suite-libnpu-direct TESTS='event.*'`.

LIBNPU_TEST_SOURCES := $(wildcard tests/conformance/libnpu/*.c)
LIBNPU_TEST := $(B)/tests/conformance-libnpu
libnpu_tests = $(foreach pattern,$(or $(TESTS),$(1)),'$(pattern)')

$(call objects,$(VARIANTS),$(LIBNPU_TEST_SOURCES)): PART_CFLAGS += -Itests -Ilibnpu/include

# $(call libnpu_test_in,VARIANT,FOLDER)
define libnpu_test_in
$(2)/tests/conformance-libnpu: $(call objects,$(1),$(LIBNPU_TEST_SOURCES) tests/harness.c \
		tests/reference.c) \
		$(2)/lib/libnpu.so
	$$(call link,$(1),-L$(2)/lib $$(LIBNPU_LINK) $$(shell pkg-config --libs check) -lm)
endef
$(eval $(call libnpu_test_in,release,$(B)))
$(foreach variant,asan tsan,$(eval $(call libnpu_test_in,$(variant),$(B)/$(variant))))

SUITES += libnpu-sim libnpu-direct libnpu-fenced libnpu-stress

# What a kernel computes within its tiles does not depend on the back end, so of the guests only
# those with the debug kernel repeat it. Nor do its loads and stores depend on how it is submitted.
LIBNPU_BACK_END := -module_maps.* -module_text.* -module_tiles.*
LIBNPU_SUBMISSION := $(LIBNPU_BACK_END) -module_memory.a_load_* -module_memory.a_store_* \
	-module_memory.each_atomic_*

libnpu-sim.deps = $(LIBNPU_TEST)
libnpu-sim.cmd = NPU_BACKEND=sim $(LIBNPU_TEST) $(call libnpu_tests)

libnpu-stress.deps = $(LIBNPU_TEST)
libnpu-stress.cmd = NPU_BACKEND=sim NPU_STRESS=1 $(LIBNPU_TEST) \
	$(call libnpu_tests,$(LIBNPU_SUBMISSION))

libnpu-direct.deps = $(LIBNPU_TEST) $(VM)
libnpu-direct.cmd = NPU_SUBMIT=direct $(B)/bin/npu-vm --npus 2 -- $(LIBNPU_TEST) \
	$(call libnpu_tests,$(LIBNPU_BACK_END))

libnpu-fenced.deps = $(LIBNPU_TEST) $(VM)
libnpu-fenced.cmd = NPU_SUBMIT=fenced $(B)/bin/npu-vm --npus 2 -- $(LIBNPU_TEST) \
	$(call libnpu_tests,$(LIBNPU_SUBMISSION))

# What needs root. A fault that reaches a whole device leaves one gone, so each mode has its own boot.
SUITES += libnpu-root-direct libnpu-root-fenced
libnpu_as_root = NPU_SUBMIT=$(1) $(B)/bin/npu-vm --root --npus 2 -- $(LIBNPU_TEST) 'inject.*' \
	'sharing.root_*'
libnpu-root-direct.deps = $(LIBNPU_TEST) $(VM)
libnpu-root-direct.cmd = $(call libnpu_as_root,direct)
libnpu-root-fenced.deps = $(LIBNPU_TEST) $(VM)
libnpu-root-fenced.cmd = $(call libnpu_as_root,fenced)

# $(call libnpu_debug_suite,NAME,MODE,NPU-VM'S OPTIONS,PATTERNS): the above on the debug kernel.
define libnpu_debug_suite
FULL_SUITES += $(1)
$(1).deps = $(LIBNPU_TEST) $$(DEBUG_VM)
$(1).cmd = NPU_SUBMIT=$(2) $$(DEBUG_GUEST) --npus 2 $(3) -- $(LIBNPU_TEST) $$(call libnpu_tests,$(4))
endef
$(foreach mode,direct fenced,$(eval $(call libnpu_debug_suite,libnpu-$(mode)-debug,$(mode)))\
	$(eval $(call libnpu_debug_suite,libnpu-root-$(mode)-debug,$(mode),--root,inject.*)))

# The library and the model under sanitizers. ThreadSanitizer predates the address space layout of
# recent kernels, so that is not randomised.
SUITES += libnpu-tsan
FULL_SUITES += libnpu-asan
libnpu-tsan.deps = $(B)/tsan/tests/conformance-libnpu
libnpu-tsan.cmd = NPU_BACKEND=sim TSAN_OPTIONS=halt_on_error=1:die_after_fork=0:atexit_sleep_ms=0 \
	CK_TIMEOUT_MULTIPLIER=5 setarch -R $(libnpu-tsan.deps) \
	$(call libnpu_tests,event.* fault.* graph.* pool.* stream.* trace.* module_memory.pointers_* \
		module_launch.a_spin_lock_* module_launch.every_point_* module_launch.printed_* \
		address.a_mapping_*)
libnpu-asan.deps = $(B)/asan/tests/conformance-libnpu
libnpu-asan.cmd = NPU_BACKEND=sim ASAN_OPTIONS=detect_leaks=0 CK_TIMEOUT_MULTIPLIER=5 \
	$(libnpu-asan.deps) $(call libnpu_tests)

TEST_PACKAGES += g++
SUITES += library
library.deps = $(LIBNPU)
library.cmd = /usr/bin/python3 -B tests/conformance/commands/run.py library
