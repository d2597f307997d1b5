# SPDX-License-Identifier: MIT

PACKAGES += zlib1g-dev

MODEL_LIB := $(B)/lib/libnpu-model.so.1
MODEL_OWN_SOURCES := $(wildcard qemu-device/model/*.c)
MODEL_SOURCES = $(MODEL_OWN_SOURCES) $(ENGINE_SOURCES)
MODEL_LIBS = $(ENGINE_LIBS) -lz -lm
MODEL_CFLAGS := -Iqemu-device/model/include -Iqemu-device/model -Iqemu-device/engines
MODEL_LDFLAGS := -shared -Wl,-soname,$(notdir $(MODEL_LIB)) -Wl,-z,defs \
	-Wl,--version-script=qemu-device/model/exports.map

$(call objects,$(VARIANTS),$(MODEL_OWN_SOURCES)): PART_CFLAGS += $(MODEL_CFLAGS)

$(MODEL_LIB): $$(call objects,release,$$(MODEL_SOURCES)) qemu-device/model/exports.map
	$(call link,release,$(MODEL_LDFLAGS) $(MODEL_LIBS))

ALL += $(MODEL_LIB)
INSTALL += install-model
install-model: $(MODEL_LIB)
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/lib' $<
