# SPDX-License-Identifier: MIT
# The tools. Each folder is one program, npu-FOLDER, on libnpu's public interface.

TOOLS := $(B)/bin/npu-bench $(B)/bin/npu-smi
TOOL_SOURCES := $(wildcard libnpu/tools/*/*.c)
ALL += $(TOOLS)
INSTALL += install-tools

$(call objects,release,$(TOOL_SOURCES)): PART_CFLAGS += -Ilibnpu/include
$(call objects,release,libnpu/tools/smi/dump.c): PART_CFLAGS += -Idriver/include/uapi \
	$(patsubst -I%,-isystem%,$(shell pkg-config --cflags libdrm 2>/dev/null))
$(call objects,release,libnpu/tools/smi/report.c): PART_CFLAGS += -Ilibnpu/src
$(B)/bin/npu-smi: $(call objects,release,libnpu/src/base/json_string.c)

$(TOOLS): $(B)/bin/npu-%: $$(call objects,release,$$(wildcard libnpu/tools/$$*/*.c)) $$(LIBNPU) \
		| $$(MODEL_LIB) $$(FIRMWARE)
	$(call link,release,$(LIBNPU_LINK) $($*.libs) -lm)

install-tools: $(TOOLS)
	$(Q)install -D -t "$(DESTDIR)$(PREFIX)/bin" $^
