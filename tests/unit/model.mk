# SPDX-License-Identifier: MIT
# The model and the firmware that runs on it, under ASan and UBSan.

MODEL_TEST_SOURCES := $(wildcard tests/unit/model/*.c)
CPU_CASES := $(B)/tests/cpu_cases.raw
RIG_CFLAGS = $(MODEL_CFLAGS) -Itests -Itests/unit/model -DFIRMWARE_FILE='"$(FIRMWARE)"'

$(call objects,$(VARIANTS),$(MODEL_TEST_SOURCES)): PART_CFLAGS += $(RIG_CFLAGS) \
	-DCPU_CASES_FILE='"$(CPU_CASES)"'

$(CPU_CASES): tests/unit/model/cpu_cases.S
	$(call say,RISCV)
	$(Q)$(FIRMWARE_CC) -c -o $@.o $<
	$(Q)$(RISCV)objcopy -O binary -j .data $@.o $@

$(B)/tests/unit-model: $$(call objects,asan,$(MODEL_TEST_SOURCES) tests/harness.c $$(MODEL_SOURCES))
	$(call link,asan,$(MODEL_LIBS) $$(pkg-config --libs check))

SUITES += unit-model
unit-model.deps = $(B)/tests/unit-model $(CPU_CASES) $(FIRMWARE)
unit-model.cmd = $(B)/tests/unit-model
