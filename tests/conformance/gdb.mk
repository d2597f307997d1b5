# SPDX-License-Identifier: MIT
# Debugging the firmware with gdb, and the tutorial that does so.

TEST_PACKAGES += gdb-multiarch

$(call objects,release,tests/conformance/commands/gdb_sample.c): PART_CFLAGS += -Ilibnpu/include
$(B)/tests/gdb-sample: $(call objects,release,tests/conformance/commands/gdb_sample.c) $$(LIBNPU)
	$(call link,release,$(LIBNPU_LINK))

run_commands = /usr/bin/python3 -B tests/conformance/commands/run.py $(1)

SUITES += gdb tutorial-patches
FULL_SUITES += tutorial

gdb.deps = $(VM) $(B)/tests/gdb-sample
gdb.cmd = $(call run_commands,gdb)
gdb.seconds := 30

tutorial-patches.cmd = $(call run_commands,tutorial Patches)
tutorial-patches.seconds := 1

# The copy of the tree starts from this build.
tutorial.deps = $(VM) $(LIBNPU_TEST)
tutorial.cmd = $(call run_commands,tutorial Steps)
tutorial.seconds := 120
