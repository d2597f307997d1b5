# SPDX-License-Identifier: MIT
# npu-conformance, and the test programs that it runs. In build/libexec those are links.

PACKAGES += check
TEST_PACKAGES += perl

CONFORMANCE_DIR := tests/conformance/npu-conformance
CONFORMANCE_SOURCES := $(wildcard $(CONFORMANCE_DIR)/*.c)
CONFORMANCE_PROGRAMS := $(addprefix $(B)/libexec/npu-conformance-,ioctl libnpu faults)
CONFORMANCE := $(B)/bin/npu-conformance

# Not in ALL, since `make host` has no use for it.
all: $(CONFORMANCE)
INSTALL += install-conformance

$(call objects,release,$(CONFORMANCE_SOURCES)): PART_CFLAGS += -Itests
$(CONFORMANCE): $(call objects,release,$(CONFORMANCE_SOURCES)) | $(CONFORMANCE_PROGRAMS)
	$(call link,release)

$(B)/libexec/npu-conformance-ioctl: $(B)/tests/ioctl
$(B)/libexec/npu-conformance-libnpu: $(B)/tests/conformance-libnpu
$(B)/libexec/npu-conformance-faults: $(B)/tests/faults
$(CONFORMANCE_PROGRAMS):
	$(Q)mkdir -p $(@D) && ln -sfnr $< $@

install-conformance: $(CONFORMANCE) install-libnpu
	$(Q)install -D -t "$(DESTDIR)$(PREFIX)/bin" $<
	$(Q)install -D -t "$(DESTDIR)$(PREFIX)/libexec" $(CONFORMANCE_PROGRAMS)

# Kbuild writes beside the sources.
$(B)/tests/sloppy/sloppy.ko: $(wildcard $(CONFORMANCE_DIR)/sloppy/*) $(KERNEL)
	$(call say,KBUILD)
	$(Q)ln -sfr $(CONFORMANCE_DIR)/sloppy/* $(@D)/
	+$(Q)$(MAKE) $(if $(V),,-s) -C $(KERNEL_HEADERS) M=$(abspath $(@D)) W=1 KCFLAGS=-Werror \
		NPU_HEADERS=$(abspath firmware/include) CONFIG_DEBUG_INFO_BTF_MODULES= modules

SUITES += conformance
FULL_SUITES += conformance-full
conformance-full.deps = $(VM) $(CONFORMANCE) $(B)/tests/sloppy/sloppy.ko
conformance-full.cmd := /usr/bin/python3 -B tests/conformance/commands/run.py conformance
conformance.deps = $(conformance-full.deps)
conformance.cmd := $(conformance-full.cmd) OnTheHost test_1_ test_4_
