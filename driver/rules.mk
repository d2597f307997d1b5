# SPDX-License-Identifier: GPL-2.0-only
# The kernel module. Kbuild writes beside the sources, so each build gets a folder of links to them.

DRIVER := $(B)/driver/npu.ko
DRIVER_HW_HEADERS := $(addprefix firmware/include/npu_,\
	image.h mailbox.h packet.h pagetable.h regs.h types.h)
# What a program needs beside the uAPI to fill a queue and to read a fault report.
DRIVER_USER_HEADERS := $(wildcard driver/include/uapi/drm/*.h \
	$(addprefix firmware/include/npu_,bytecode.h packet*.h regs.h types.h))
DRIVER_FILES := driver/Kbuild $(wildcard $(addprefix driver/,\
	*.[ch] probes/*.c tests/*.[ch] include/uapi/drm/*.h))
DKMS_DIR = $(DESTDIR)$(PREFIX)/src/npu-$(VERSION)

ALL += $(DRIVER)
INSTALL += install-driver

# $(call driver_build,FOLDER,KERNEL STAMP,KERNEL HEADERS,KBUILD ARGUMENTS)
define driver_build
$(B)/$(1)/npu.ko: $(DRIVER_FILES) $(DRIVER_HW_HEADERS) $(2)
	$$(call say,KBUILD)
	$$(Q)find $$(@D) -xtype l -delete && mkdir -p $$(@D)/hw $$(@D)/tests
	$$(Q)ln -sfnr $(wildcard driver/*.[ch]) driver/Kbuild driver/probes driver/include $$(@D)/
	$$(Q)$(foreach file,$(wildcard driver/tests/*.[ch]),ln -sfr $(file) $$(@D)/tests/;)
	$$(Q)ln -sfr $(DRIVER_HW_HEADERS) $$(@D)/hw/
	+$$(Q)$$(MAKE) $$(if $$(V),,-s) -C $(3) M=$$(abspath $$(@D)) W=1 KCFLAGS=-Werror \
		CONFIG_DEBUG_INFO_BTF_MODULES= $(4) modules
	$$(Q)touch $$@
endef

$(eval $(call driver_build,driver,$(KERNEL),$(KERNEL_HEADERS)))
$(eval $(call driver_build,driver-debug,$(DEBUG_KERNEL),$(DEBUG_KERNEL_HEADERS),\
	CONFIG_DRM_ACCEL_NPU_KUNIT_TEST=y KCFLAGS='-Werror -g'))
$(eval $(call driver_build,driver-no-injection,$(KERNEL),$(KERNEL_HEADERS),\
	CONFIG_DRM_ACCEL_NPU_FAULT_INJECTION=n))
$(eval $(call driver_build,driver-latest,$(LATEST_KERNEL),$(LATEST_KERNEL_HEADERS)))

.PHONY: driver
driver: $(DRIVER)

# The headers for programs, the udev rule, and a source tree for DKMS.
install-driver:
	$(Q)install -Dm644 -t "$(DESTDIR)$(PREFIX)/include/drm" $(DRIVER_USER_HEADERS)
	$(Q)install -Dm644 -t "$(DESTDIR)$(PREFIX)/lib/udev/rules.d" driver/70-npu.rules
	$(Q)for file in $(DRIVER_FILES:driver/%=%); do \
		install -Dm644 driver/$$file "$(DKMS_DIR)/$$file" || exit; done
	$(Q)install -Dm644 -t "$(DKMS_DIR)/hw" $(DRIVER_HW_HEADERS)
	$(Q)sed 's/@VERSION@/$(VERSION)/' driver/dkms.conf > "$(DKMS_DIR)/dkms.conf"
