# SPDX-License-Identifier: MIT
# The AscendCL binding, built against the toolkit folder as any program is, on each back end.

ACL_TEST_SOURCES := $(wildcard tests/conformance/acl/*.c)
ACL_TEST := $(B)/tests/conformance-acl

$(call objects,release,$(ACL_TEST_SOURCES)): PART_CFLAGS += -Itests -I$(TOOLKIT_DIR)/include \
	-Ilibnpu/include
$(call objects,release,$(ACL_TEST_SOURCES)): | $(OPAPI_GENERATED)
$(ACL_TEST): $(call objects,release,$(ACL_TEST_SOURCES) tests/harness.c tests/reference.c) $(TOOLKIT)
	$(call link,release,$(TOOLKIT_LINK) -lopapi -lnnopbase -lascendcl $(LIBNPU_LINK) \
		$(shell pkg-config --libs check) -lm)

SUITES += acl-sim acl-direct acl-fenced toolkit

acl-sim.deps = $(ACL_TEST)
acl-sim.cmd = NPU_BACKEND=sim $(ACL_TEST) $(call libnpu_tests)

acl_in_guest = NPU_SUBMIT=$(1) $(B)/bin/npu-vm --npus 2 -- $(ACL_TEST) $(call libnpu_tests)
acl-direct.deps = $(ACL_TEST) $(VM)
acl-direct.cmd = $(call acl_in_guest,direct)
acl-fenced.deps = $(ACL_TEST) $(VM)
acl-fenced.cmd = $(call acl_in_guest,fenced)

toolkit.deps = $(TOOLKIT) $(NPU_RUN) $(B)/bin/npu-smi
toolkit.cmd = /usr/bin/python3 -B tests/conformance/commands/run.py toolkit
