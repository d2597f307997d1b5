# SPDX-License-Identifier: MIT
# HCCL's interface, on each back end. Its jobs are run as those of the collectives' own tests are.

HCCL_TESTS := $(B)/tests/conformance-hccl
HCCL_TEST_SOURCES := $(wildcard tests/conformance/hccl/*.c)

$(call objects,$(VARIANTS),$(HCCL_TEST_SOURCES)): \
	PART_CFLAGS += -Itests -Ilibnpu/include -Ilibnpu/bindings/acl/include

$(HCCL_TESTS): $(call objects,release,$(HCCL_TEST_SOURCES) tests/harness.c \
		tests/conformance/ccl/job.c tests/conformance/ccl/network.c) $$(TOOLKIT) $$(LIBNPU)
	$(call link,release,$(TOOLKIT_LINK) -lhccl -lascendcl $(LIBNPU_LINK) \
		$(shell pkg-config --libs check))

SUITES += hccl-sim hccl-direct hccl-fenced
hccl_in_guest = NPU_SUBMIT=$(1) $(B)/bin/npu-vm --npus 2 -- $(HCCL_TESTS)
hccl-sim.deps := $(HCCL_TESTS)
hccl-sim.cmd := NPU_BACKEND=sim $(HCCL_TESTS)
hccl-direct.deps = $(HCCL_TESTS) $(VM)
hccl-direct.cmd := $(call hccl_in_guest,direct)
hccl-fenced.deps = $(HCCL_TESTS) $(VM)
hccl-fenced.cmd := $(call hccl_in_guest,fenced)
