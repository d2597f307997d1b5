# SPDX-License-Identifier: MIT
# The guest: its kernels, and npu-vm.

PACKAGES += dpkg-dev kmod xz-utils libelf-dev

# $(call cached,NAME,SCRIPT,INPUTS): SCRIPT prints a folder of the cache, and build/vm/NAME links to
# it. Depend on build/vm/NAME.stamp, which is also remade when the cache has been deleted.
define cached
$(B)/vm/$(1).stamp: $(2) $(3) $(if $(wildcard $(B)/vm/$(1)/.),,FORCE)
	$$(call say,CACHE)
	$$(Q)entry=$$$$($(2)) && ln -sfn "$$$$entry" $(B)/vm/$(1) && touch $$@
endef
.PHONY: FORCE

# For each kernel: what to depend on, and the folder for Kbuild's -C.
KERNEL := $(B)/vm/kernel.stamp
KERNEL_HEADERS := $(abspath $(B)/vm/kernel/headers)
DEBUG_KERNEL := $(B)/vm/debug-kernel.stamp
DEBUG_KERNEL_HEADERS := $(abspath $(B)/vm/debug-kernel/headers)
KERNEL_SOURCE := $(B)/vm/kernel-source.stamp
KERNEL_SOURCE_TREE := $(abspath $(B)/vm/kernel-source)

$(eval $(call cached,kernel,qemu-device/vm/fetch-kernel.sh))
$(eval $(call cached,kernel-source,qemu-device/vm/fetch-kernel-source.sh))
$(eval $(call cached,debug-kernel,qemu-device/vm/build-debug-kernel.sh,\
	$(wildcard qemu-device/vm/debug-kernel.*)))
