# SPDX-License-Identifier: MIT
# The guest: its kernels, and npu-vm.

PACKAGES += dpkg-dev kmod xz-utils zstd libelf-dev udev util-linux
TEST_PACKAGES += busybox-static
DEBUG_KERNEL_PACKAGES := bc bison flex

# For each kernel: what to depend on, and the folder for Kbuild's -C.
KERNEL := $(B)/vm/kernel.stamp
KERNEL_HEADERS := $(abspath $(B)/vm/kernel/headers)
LATEST_KERNEL := $(B)/vm/latest-kernel.stamp
LATEST_KERNEL_HEADERS := $(abspath $(B)/vm/latest-kernel/headers)
DEBUG_KERNEL := $(B)/vm/debug-kernel.stamp
DEBUG_KERNEL_HEADERS := $(abspath $(B)/vm/debug-kernel/headers)
KERNEL_SOURCE := $(B)/vm/kernel-source.stamp
KERNEL_SOURCE_TREE := $(abspath $(B)/vm/kernel-source)

ifneq ($(and $(word 2,$(CURDIR)),$(filter-out host clean help,$(or $(MAKECMDGOALS),all))),)
$(warning Kbuild cannot build the driver in '$(CURDIR)': move the checkout to a path with no space)
endif

$(eval $(call cached,kernel,qemu-device/vm/fetch-kernel.sh))
$(eval $(call cached,latest-kernel,qemu-device/vm/fetch-latest-kernel.sh))
$(eval $(call cached,kernel-source,qemu-device/vm/fetch-kernel-source.sh))
$(eval $(call cached,debug-kernel,qemu-device/vm/build-debug-kernel.sh,\
	$(wildcard qemu-device/vm/debug-kernel.*)))

# npu-vm finds its parts in lib/npu-vm. In build/ most of them are links.
VM_HOME := $(B)/lib/npu-vm
VM_UDEV_RULES := $(wildcard driver/*.rules)
VM = $(B)/bin/npu-vm $(B)/bin/npu-vm-ctl $(VM_HOME)/init $(QEMU) $(KERNEL) $(MODEL_LIB) \
	$(FIRMWARE) $(DRIVER) $(VM_HOME)/coherent9p.ko
DEBUG_VM = $(VM) $(DEBUG_KERNEL) $(B)/driver-debug/npu.ko $(VM_HOME)/coherent9p-debug.ko
LATEST_VM = $(VM) $(LATEST_KERNEL) $(B)/driver-latest/npu.ko $(VM_HOME)/coherent9p-latest.ko
ALL += vm
INSTALL += install-vm

.PHONY: vm vm-debug vm-latest
vm: $$(VM)
vm-debug: $$(DEBUG_VM) ## build the debug kernel, and the driver for it
vm-latest: $$(LATEST_VM) ## fetch Debian's newest kernel, and build the driver for it

$(B)/bin/npu-vm: qemu-device/vm/npu-vm qemu-device/vm/rules.mk $(VM_UDEV_RULES)
	$(call say,GEN)
	$(Q)mkdir -p $(VM_HOME)/rules.d $(VM_HOME)/src/firmware
	$(Q)ln -sfnr . $(VM_HOME)/checkout
	$(Q)ln -sfnr qemu-device/vm/npu_vm $(VM_HOME)/npu_vm
	$(Q)ln -sfnr driver qemu-device/vm/coherent9p $(VM_HOME)/src/
	$(Q)ln -sfnr firmware/include $(VM_HOME)/src/firmware/
	$(Q)ln -sfn $(addprefix ../../vm/,qemu kernel debug-kernel latest-kernel) $(VM_HOME)/
	$(Q)ln -sfn ../../driver/npu.ko $(VM_HOME)/
	$(Q)ln -sfn ../../driver-latest/npu.ko $(VM_HOME)/npu-latest.ko
	$(Q)ln -sfn ../../driver-debug/npu.ko $(VM_HOME)/npu-debug.ko
	$(Q)$(foreach file,$(VM_UDEV_RULES),cp $(file) $(VM_HOME)/rules.d &&) install $< $@

$(B)/bin/npu-vm-ctl: $(call objects,release,qemu-device/vm/npu-vm-ctl.c)
	$(call link,release)

$(VM_HOME)/init: $(call objects,release,$(wildcard qemu-device/vm/guest/*.c))
	$(call link,release,-static -s)

# $(call coherent9p_build,NAME,KERNEL STAMP,KERNEL HEADERS). Kbuild writes beside the sources.
COHERENT9P_FILES := $(wildcard qemu-device/vm/coherent9p/*)
define coherent9p_build
$(VM_HOME)/$(1).ko: $(COHERENT9P_FILES) $(2)
	$$(call say,KBUILD)
	$$(Q)mkdir -p $(B)/vm/$(1) && ln -sfr $(COHERENT9P_FILES) $(B)/vm/$(1)/
	+$$(Q)$$(MAKE) $$(if $$(V),,-s) -C $(3) M=$(abspath $(B)/vm/$(1)) W=1 KCFLAGS=-Werror \
		CONFIG_DEBUG_INFO_BTF_MODULES= modules
	$$(Q)strip --strip-debug -o $$@ $(B)/vm/$(1)/coherent9p.ko
endef

$(eval $(call coherent9p_build,coherent9p,$(KERNEL),$(KERNEL_HEADERS)))
$(eval $(call coherent9p_build,coherent9p-debug,$(DEBUG_KERNEL),$(DEBUG_KERNEL_HEADERS)))
$(eval $(call coherent9p_build,coherent9p-latest,$(LATEST_KERNEL),$(LATEST_KERNEL_HEADERS)))

install-vm: $$(VM)
	$(Q)qemu-device/vm/install.sh $(B) "$(DESTDIR)$(PREFIX)"
