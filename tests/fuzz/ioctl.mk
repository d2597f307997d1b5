# SPDX-License-Identifier: MIT
# The ioctl fuzzer. NPU_FUZZ_SEED and NPU_FUZZ_SECONDS reach it from the environment.

$(call objects,release,tests/fuzz/ioctl/fuzz.c): PART_CFLAGS += $(IOCTL_CFLAGS)

$(B)/tests/fuzz-ioctl: $(call objects,release,tests/fuzz/ioctl/fuzz.c $(IOCTL_CLIENT))
	$(call link,release,$(IOCTL_LIBS))

SUITES += fuzz-ioctl
fuzz-ioctl.deps = $(VM) $(B)/tests/fuzz-ioctl
fuzz-ioctl.cmd = $(B)/bin/npu-vm --npus 2 -- $(B)/tests/fuzz-ioctl

FULL_SUITES += fuzz-ioctl-debug
fuzz-ioctl-debug.deps = $(DEBUG_VM) $(B)/tests/fuzz-ioctl
fuzz-ioctl-debug.cmd = NPU_FUZZ_SECONDS=$${NPU_FUZZ_SECONDS:-120} \
	$(DEBUG_GUEST) --npus 2 --iommu -- $(B)/tests/fuzz-ioctl
