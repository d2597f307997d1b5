# SPDX-License-Identifier: MIT

PACKAGES += gcc-riscv64-unknown-elf python3

FIRMWARE := $(B)/lib/firmware/npu/npu-fw.bin
FIRMWARE_ELF := $(FIRMWARE:.bin=.elf)
# Link-time optimisation keeps calls between files off the path of a packet. For gdb, use -Og.
FIRMWARE_OPTIMIZE ?= -O2 -flto
RISCV ?= riscv64-unknown-elf-
FIRMWARE_SOURCES := firmware/start.S $(filter-out firmware/header.c,$(wildcard firmware/*.c))
FIRMWARE_CFLAGS := -std=gnu11 -ffreestanding $(WARNINGS) -Ifirmware/include \
	-DFIRMWARE_VERSION='"$(VERSION)"'
FIRMWARE_CC = $(RISCV)gcc -march=rv64im -mabi=lp64 -mstrict-align -g3 $(FIRMWARE_CFLAGS)
FIRMWARE_HEADERS := $(wildcard firmware/*.h firmware/include/*.h)

$(B)/firmware/npu-fw.elf: $(FIRMWARE_SOURCES) $(FIRMWARE_HEADERS) firmware/firmware.ld \
		$$(call if_changed,$$(FIRMWARE_CC) $$(FIRMWARE_OPTIMIZE))
	$(call say,RISCV)
	$(Q)$(FIRMWARE_CC) $(FIRMWARE_OPTIMIZE) -nostdlib -T firmware/firmware.ld -o $@ \
		$(FIRMWARE_SOURCES)
	$(call remember,$(FIRMWARE_CC) $(FIRMWARE_OPTIMIZE))

$(B)/firmware/header.elf: firmware/header.c $(FIRMWARE_HEADERS) $$(call if_changed,$$(FIRMWARE_CC))
	$(call say,RISCV)
	$(Q)$(FIRMWARE_CC) -c -o $@ $<
	$(call remember,$(FIRMWARE_CC))

$(B)/firmware/%.raw: $(B)/firmware/%.elf
	$(Q)$(RISCV)objcopy -O binary $< $@

# The symbols lie beside the image, for gdb.
$(FIRMWARE_ELF): $(B)/firmware/npu-fw.elf
	$(Q)install -D -m 644 $< $@

$(FIRMWARE): firmware/mkimage.py $(B)/firmware/header.raw $(B)/firmware/npu-fw.raw | $(FIRMWARE_ELF)
	$(call say,IMAGE)
	$(Q)python3 $^ $@

ALL += $(FIRMWARE) $(FIRMWARE_ELF)
INSTALL += install-firmware
install-firmware: $(FIRMWARE) $(FIRMWARE_ELF)
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/lib/firmware/npu' $< $(FIRMWARE_ELF)
