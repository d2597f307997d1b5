# SPDX-License-Identifier: MIT
# The device in its machine: the IOMMU, a stopped VM, dirty pages and doorbells.

FULL_TEST_PACKAGES += python3-wheel

MACHINE_TESTS := /usr/bin/python3 -B tests/conformance/commands/run.py

SUITES += machine machine-guest
machine.deps = $(QEMU) $(MODEL_LIB) $(FIRMWARE)
machine.cmd = $(MACHINE_TESTS) machine
machine-guest.deps = $(VM) $(B)/tests/launch-sample
machine-guest.cmd = $(MACHINE_TESTS) machine_guest

# The doorbells as KVM would have them, through resets and removals.
FULL_SUITES += faults-ioeventfd
faults-ioeventfd.deps = $(faults.deps)
faults-ioeventfd.cmd = $(B)/bin/npu-vm --npus 2 --root --qemu-arg=-global \
	--qemu-arg=npu.ioeventfd=on -- $(B)/tests/faults '-fairness.*'

# $(call newer_qemu,NAME,RELEASE): the glue and the patches build on that QEMU, and the tests pass.
define newer_qemu
FULL_SUITES += $(1)
$(1).deps = $$(MODEL_LIB) $$(FIRMWARE)
$(1).cmd = qemu=$$$$(qemu-device/qemu/build.sh $(2)) && TEST_QEMU=$$$$qemu $$(machine.cmd)
$(1).cores := 2
$(1).seconds := 300
endef

$(eval $(call newer_qemu,qemu-trixie,trixie))
$(eval $(call newer_qemu,qemu-backports,trixie-backports))

$(call objects,release,tests/conformance/commands/launch_sample.c): PART_CFLAGS += -Ilibnpu/include
$(B)/tests/launch-sample: \
		$(call objects,release,tests/conformance/commands/launch_sample.c) $$(LIBNPU)
	$(call link,release,$(LIBNPU_LINK))
