# SPDX-License-Identifier: MIT

PACKAGES += gcc-riscv64-unknown-elf python3

FIRMWARE := $(B)/lib/firmware/npu/npu-fw.bin
RISCV ?= riscv64-unknown-elf-
FIRMWARE_SOURCES := firmware/start.S $(filter-out firmware/header.c,$(wildcard firmware/*.c))
FIRMWARE_CFLAGS := -std=gnu11 -ffreestanding $(WARNINGS) -Ifirmware/include \
	-DFIRMWARE_VERSION='"$(VERSION)"'
FIRMWARE_CC = $(RISCV)gcc -march=rv64im -mabi=lp64 -mstrict-align -O2 -g $(FIRMWARE_CFLAGS)
FIRMWARE_HEADERS := $(wildcard firmware/*.h firmware/include/*.h)

# Link-time optimisation keeps calls between files off the path of a packet.
$(B)/firmware/npu-fw.elf: $(FIRMWARE_SOURCES) $(FIRMWARE_HEADERS) firmware/firmware.ld \
		$$(call if_changed,$$(FIRMWARE_CC))
	$(call say,RISCV)
	$(Q)$(FIRMWARE_CC) -flto -nostdlib -T firmware/firmware.ld -o $@ $(FIRMWARE_SOURCES)
	$(call remember,$(FIRMWARE_CC))

$(B)/firmware/header.elf: firmware/header.c $(FIRMWARE_HEADERS) $$(call if_changed,$$(FIRMWARE_CC))
	$(call say,RISCV)
	$(Q)$(FIRMWARE_CC) -c -o $@ $<
	$(call remember,$(FIRMWARE_CC))

$(B)/firmware/%.raw: $(B)/firmware/%.elf
	$(Q)$(RISCV)objcopy -O binary $< $@

$(FIRMWARE): firmware/mkimage.py $(B)/firmware/header.raw $(B)/firmware/npu-fw.raw
	$(call say,IMAGE)
	$(Q)python3 $^ $@

ALL += $(FIRMWARE)
INSTALL += install-firmware
install-firmware: $(FIRMWARE)
	install -D -m 644 $< '$(DESTDIR)$(PREFIX)/lib/firmware/npu/npu-fw.bin'
