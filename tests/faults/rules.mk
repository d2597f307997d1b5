# SPDX-License-Identifier: MIT
# Faults, removal and power management, as root in a guest.

FAULT_SOURCES := $(wildcard tests/faults/*.c)
FAULT_PROGRAMS := $(addprefix tests/faults/,suspend.c debug_kernel.c no_injection.c soak.c)
fault_objects = $(call objects,release,$(sort $(1) tests/faults/admin.c $(IOCTL_CLIENT)))

$(call objects,release,$(FAULT_SOURCES)): PART_CFLAGS += $(IOCTL_CFLAGS)

$(B)/tests/faults: $(call fault_objects,$(filter-out $(FAULT_PROGRAMS),$(FAULT_SOURCES)))
	$(call link,release,$(IOCTL_LIBS))

$(B)/tests/faults-suspend: $(call fault_objects,tests/faults/suspend.c)
	$(call link,release,$(IOCTL_LIBS))

$(B)/tests/faults-debug-kernel: $(call fault_objects,tests/faults/debug_kernel.c)
	$(call link,release,$(IOCTL_LIBS))

$(B)/tests/faults-no-injection: $(call fault_objects,tests/faults/no_injection.c)
	$(call link,release,$(IOCTL_LIBS))

$(call objects,release,tests/faults/soak.c): PART_CFLAGS += -Ilibnpu/include
$(B)/tests/soak: $(call fault_objects,tests/faults/soak.c) $(LIBNPU)
	$(call link,release,$(LIBNPU_LINK) $(IOCTL_LIBS))

# $(call root_suite,NAME,PROGRAM,NPU-VM'S OPTIONS) and debug_suite, for the debug kernel.
define root_suite
$(1).deps = $$(VM) $(B)/tests/$(2)
$(1).cmd = $(B)/bin/npu-vm --npus 2 --root $(3) -- $(B)/tests/$(2)
endef
define debug_suite
$(1).deps = $$(DEBUG_VM) $(B)/tests/$(2)
$(1).cmd = $$(DEBUG_GUEST) --npus 2 --root $(3) -- $(B)/tests/$(2)
endef

SUITES += faults faults-fairness faults-suspend soak-short
$(eval $(call root_suite,faults,faults,--iommu))
faults.cmd += '-fairness.*'
$(eval $(call root_suite,faults-fairness,faults,--iommu))
faults-fairness.cmd += 'fairness.*'
$(eval $(call root_suite,faults-suspend,faults-suspend,--standalone))
$(eval $(call root_suite,soak-short,soak,--env NPU_SOAK_SECONDS=5))

FULL_SUITES += faults-no-iommu faults-debug faults-suspend-debug faults-allocation soak soak-debug
$(eval $(call root_suite,faults-no-iommu,faults))
$(eval $(call debug_suite,faults-debug,faults,--iommu))
$(eval $(call debug_suite,faults-suspend-debug,faults-suspend,--standalone --iommu))
$(eval $(call debug_suite,faults-allocation,faults-debug-kernel))
$(eval $(call root_suite,soak,soak))
$(eval $(call debug_suite,soak-debug,soak,--env NPU_SOAK_SECONDS=60))

FULL_SUITES += faults-no-injection
$(eval $(call root_suite,faults-no-injection,faults-no-injection,\
	--env NPU_MODULE=$(abspath $(B)/driver-no-injection/npu.ko)))
faults-no-injection.deps += $(B)/driver-no-injection/npu.ko
