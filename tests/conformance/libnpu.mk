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

libnpu-sim.deps = $(LIBNPU_TEST)
libnpu-sim.cmd = NPU_BACKEND=sim $(LIBNPU_TEST) $(call libnpu_tests)

libnpu-stress.deps = $(LIBNPU_TEST)
libnpu-stress.cmd = NPU_BACKEND=sim NPU_STRESS=1 $(LIBNPU_TEST) $(call libnpu_tests)

libnpu-direct.deps = $(LIBNPU_TEST) $(VM)
libnpu-direct.cmd = NPU_SUBMIT=direct $(B)/bin/npu-vm --npus 2 -- $(LIBNPU_TEST) $(call libnpu_tests)

libnpu-fenced.deps = $(LIBNPU_TEST) $(VM)
libnpu-fenced.cmd = NPU_SUBMIT=fenced $(B)/bin/npu-vm --npus 2 -- $(LIBNPU_TEST) $(call libnpu_tests)
