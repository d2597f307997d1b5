# SPDX-License-Identifier: MIT
# The driver's ioctls, as an ordinary user in a guest. Its other tests share the client*.c files.

IOCTL_SOURCES := $(wildcard tests/conformance/ioctl/*.c)
IOCTL_CLIENT := $(filter tests/conformance/ioctl/client%,$(IOCTL_SOURCES)) tests/harness.c
IOCTL_CFLAGS = -Itests -Itests/conformance/ioctl -Idriver/include/uapi \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags libdrm))
IOCTL_LIBS = $(shell pkg-config --libs check libdrm)

$(call objects,release,$(IOCTL_SOURCES)): PART_CFLAGS += $(IOCTL_CFLAGS)

$(B)/tests/ioctl: $(call objects,release,$(sort $(IOCTL_SOURCES) $(IOCTL_CLIENT)))
	$(call link,release,$(IOCTL_LIBS))

SUITES += ioctl
ioctl.deps = $(VM) $(B)/tests/ioctl
ioctl.cmd = $(B)/bin/npu-vm --npus 2 -- $(B)/tests/ioctl '-*.full_*'

FULL_SUITES += ioctl-iommu ioctl-debug
ioctl-iommu.deps = $(ioctl.deps)
ioctl-iommu.cmd = $(B)/bin/npu-vm --npus 2 --iommu -- $(B)/tests/ioctl
ioctl-debug.deps = $(DEBUG_VM) $(B)/tests/ioctl
ioctl-debug.cmd = $(DEBUG_GUEST) --npus 2 -- $(B)/tests/ioctl '-*.full_*'

FULL_SUITES += driver-builds
driver-builds.deps = $(KERNEL) $(LATEST_KERNEL)
driver-builds.cmd = tests/conformance/driver-builds.sh $(KERNEL_HEADERS) $(LATEST_KERNEL_HEADERS)
