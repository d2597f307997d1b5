# SPDX-License-Identifier: MIT
# The tools. Each folder is one program, npu-FOLDER. Those in C use libnpu's public interface.

TOOLS := $(B)/bin/npu-bench $(B)/bin/npu-smi
TOOL_SOURCES := $(wildcard libnpu/tools/*/*.c)
NPU_RUN := $(B)/bin/npu-run
NPU_RUN_PACKAGE := libnpu/tools/run/npu_run
ASCEND_HOME := $(B)/ascend/README
# The chip that programs for Ascend are told they have.
ASCEND_CHIP_CFLAGS := -DASCEND_CHIP='"910B3"'
ALL += $(TOOLS) $(NPU_RUN)
INSTALL += install-tools install-npu-run

$(call objects,release,$(TOOL_SOURCES)): PART_CFLAGS += -Ilibnpu/include
$(call objects,release,libnpu/tools/smi/dump.c): PART_CFLAGS += -Idriver/include/uapi \
	$(patsubst -I%,-isystem%,$(shell pkg-config --cflags libdrm 2>/dev/null))
$(call objects,release,libnpu/tools/smi/report.c): PART_CFLAGS += -Ilibnpu/src
$(call objects,release,libnpu/tools/smi/info.c): PART_CFLAGS += $(ASCEND_CHIP_CFLAGS)
$(B)/bin/npu-smi: $(call objects,release,libnpu/src/base/json_string.c)

$(TOOLS): $(B)/bin/npu-%: $$(call objects,release,$$(wildcard libnpu/tools/$$*/*.c)) $$(LIBNPU) \
		| $$(MODEL_LIB) $$(FIRMWARE)
	$(call link,release,$(LIBNPU_LINK) $($*.libs) -lm)

install-tools: $(TOOLS)
	$(Q)install -D -t "$(DESTDIR)$(PREFIX)/bin" $^

$(NPU_RUN): libnpu/tools/run/npu-run | $(ASCEND_HOME)
	$(call say,GEN)
	$(Q)mkdir -p $(B)/lib/npu-run && ln -sfnr $(NPU_RUN_PACKAGE) $(B)/lib/npu-run/npu_run
	$(Q)install $< $@

$(ASCEND_HOME): libnpu/tools/run/ascend.txt
	$(Q)install -D -m 644 $< $@

install-npu-run: $(NPU_RUN)
	$(Q)install -D -t "$(DESTDIR)$(PREFIX)/bin" $<
	$(Q)install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/npu-run/npu_run" $(NPU_RUN_PACKAGE)/*.py
	$(Q)install -D -m 644 -t "$(DESTDIR)$(PREFIX)/ascend" $(ASCEND_HOME)
