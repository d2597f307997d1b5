# SPDX-License-Identifier: MIT
# The commands, driven as their users drive them. Each test_NAME.py is the suite NAME.

TEST_PACKAGES += gdb git

COMMAND_SUITES := vm vm-files vm-gdb vm-keep pcie tools npu-run example make
SUITES += $(COMMAND_SUITES)
FULL_SUITES += install vm-debug

$(foreach name,$(COMMAND_SUITES) install vm-debug,\
	$(eval $(name).cmd := /usr/bin/python3 -B tests/conformance/commands/run.py $(subst -,_,$(name))))

vm.deps = $(VM) $(B)/tests/harness-sample
vm-files.deps = $(VM)
vm-gdb.deps = $(VM) $(TOOLS)
vm-keep.deps = $(VM) $(TOOLS)
pcie.deps = $(VM)
tools.deps = $(VM) $(TOOLS) $(B)/examples/fashion_mnist
npu-run.deps = $(VM) $(NPU_RUN) $(TOOLS) $(B)/tests/run-sample
example.deps = $(VM) $(B)/examples/fashion_mnist $(B)/examples/custom_kernel $(B)/examples/module
make.deps =
install.deps = $(ALL)
vm-debug.deps = $(DEBUG_VM)

$(B)/tests/harness-sample: \
		$(call objects,release,tests/harness.c tests/conformance/commands/harness_sample.c)
	$(call link,release,$(shell pkg-config --libs check))

$(call objects,release,tests/conformance/commands/run_sample.c): PART_CFLAGS += -Ilibnpu/include
$(B)/tests/run-sample: $(call objects,release,tests/conformance/commands/run_sample.c) $$(LIBNPU)
	$(call link,release,$(LIBNPU_LINK))
