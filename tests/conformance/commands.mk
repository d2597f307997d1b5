# SPDX-License-Identifier: MIT
# The commands, driven as their users drive them. Each test_NAME.py is the suite NAME.

TEST_PACKAGES += gdb git

COMMAND_SUITES := vm vm-files vm-gdb vm-keep pcie tools npu-run example make
SUITES += $(COMMAND_SUITES)
FULL_SUITES += install vm-debug cluster cluster-torchrun

$(foreach name,$(COMMAND_SUITES) install vm-debug,\
	$(eval $(name).cmd := /usr/bin/python3 -B tests/conformance/commands/run.py $(subst -,_,$(name))))

vm.deps = $(VM) $(B)/tests/harness-sample
vm-files.deps = $(VM)
vm-gdb.deps = $(VM) $(TOOLS)
vm-keep.deps = $(VM) $(TOOLS)
vm-keep.seconds := 30
pcie.deps = $(VM)
tools.deps = $(VM) $(TOOLS) $(B)/examples/fashion_mnist
npu-run.deps = $(VM) $(NPU_RUN) $(TOOLS) $(B)/tests/run-sample
example.deps = $(VM) $(B)/examples/fashion_mnist $(B)/examples/custom_kernel $(B)/examples/module
make.deps =
install.deps = $(ALL)
vm-debug.deps = $(DEBUG_VM) $(B)/examples/custom_kernel

cluster.deps = $(DEBUG_VM) $(B)/tests/cluster-sample
cluster.cmd := /usr/bin/python3 -B tests/conformance/commands/run.py cluster Nodes
cluster.cores := 2
cluster-torchrun.deps = $(VM) $(PYTHON_ENV)
cluster-torchrun.cmd := /usr/bin/python3 -B tests/conformance/commands/run.py cluster Torchrun
cluster-torchrun.cores := 2
cluster-torchrun.seconds := 300
cluster-torchrun.timeout := 3600

$(B)/tests/harness-sample: \
		$(call objects,release,tests/harness.c tests/conformance/commands/harness_sample.c)
	$(call link,release,$(shell pkg-config --libs check))

LIBNPU_SAMPLES := run cluster
$(call objects,release,$(LIBNPU_SAMPLES:%=tests/conformance/commands/%_sample.c)): \
	PART_CFLAGS += -Ilibnpu/include
$(LIBNPU_SAMPLES:%=$(B)/tests/%-sample): $(B)/tests/%-sample: \
		$(call objects,release,tests/conformance/commands/%_sample.c) $$(LIBNPU)
	$(call link,release,$(LIBNPU_LINK))
