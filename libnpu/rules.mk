# SPDX-License-Identifier: MIT
# A folder under src/ may add to LIBNPU_LIBS in its own rules.mk. A program depends on $(LIBNPU),
# compiles with -Ilibnpu/include and links with $(LIBNPU_LINK).

PACKAGES += libdrm-dev libjansson-dev libudev-dev

LIBNPU := $(B)/lib/libnpu.so
LIBNPU_SONAME := libnpu.so.0
LIBNPU_FILE := libnpu.so.$(VERSION)
LIBNPU_SOURCES := $(wildcard libnpu/src/*/*.c)
LIBNPU_HEADERS := $(wildcard libnpu/include/npu/*.h libnpu/include/npu/*/*.h)
LIBNPU_LIBS += -ldrm -ljansson -ldl -lm
LIBNPU_LINK := -L$(B)/lib -lnpu -Wl,-rpath,'$$ORIGIN/../lib'
# Its threads and open devices last as long as the process, so it must never be unloaded.
LIBNPU_LDFLAGS := -shared -Wl,-soname,$(LIBNPU_SONAME),-z,defs,-z,nodelete,-Bsymbolic-functions \
	-Wl,--version-script=libnpu/libnpu.map

$(call objects,$(VARIANTS),$(LIBNPU_SOURCES)): PART_CFLAGS += -Ilibnpu/include -Ilibnpu/src \
	-fno-semantic-interposition
$(call objects,$(VARIANTS),libnpu/src/base/error.c): PART_CFLAGS += -DNPU_VERSION='"$(VERSION)"'
$(call objects,$(VARIANTS),$(wildcard libnpu/src/kmd/*.c)): PART_CFLAGS += \
	-Iqemu-device/model/include -Idriver/include/uapi \
	$(patsubst -I%,-isystem%,$(shell pkg-config --cflags libdrm 2>/dev/null))

# $(call libnpu_in,VARIANT,FOLDER). The in-process back end finds the model and the firmware
# beside the library.
define libnpu_in
$(2)/$(LIBNPU_FILE): $(call objects,$(1),$(LIBNPU_SOURCES)) libnpu/libnpu.map
	$$(call link,$(1),$$(LIBNPU_LDFLAGS) $$(LIBNPU_LIBS))

$(2)/libnpu.so: $(2)/$(LIBNPU_FILE) | $(2)/$(notdir $(MODEL_LIB)) $(2)/$(FIRMWARE:$(B)/lib/%=%)
	$(Q)ln -sf $(LIBNPU_FILE) $(2)/$(LIBNPU_SONAME)
	$(Q)ln -sf $(LIBNPU_SONAME) $$@
endef
$(eval $(call libnpu_in,release,$(B)/lib))

# build/asan/lib and build/tsan/lib hold the library and the model, built with that sanitizer.
define libnpu_sanitized
$(call libnpu_in,$(1),$(B)/$(1)/lib)

$(B)/$(1)/lib/$(notdir $(MODEL_LIB)): $(call objects,$(1),$(MODEL_SOURCES))
	$$(call link,$(1),$$(MODEL_LDFLAGS) $$(MODEL_LIBS))

$(B)/$(1)/lib/$(FIRMWARE:$(B)/lib/%=%): $(FIRMWARE)
	$(Q)install -D -m 644 $$< $$@
endef
$(foreach variant,asan tsan,$(eval $(call libnpu_sanitized,$(variant))))

ALL += $(LIBNPU)
INSTALL += install-libnpu
install-libnpu: $(LIBNPU) install-model install-firmware
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/lib' $(B)/lib/$(LIBNPU_FILE)
	ln -sf $(LIBNPU_FILE) '$(DESTDIR)$(PREFIX)/lib/$(LIBNPU_SONAME)'
	ln -sf $(LIBNPU_SONAME) '$(DESTDIR)$(PREFIX)/lib/libnpu.so'
	for header in $(LIBNPU_HEADERS:libnpu/%=%); do \
		install -D -m 644 libnpu/$$header '$(DESTDIR)$(PREFIX)'/$$header || exit; done
	sed 's/@VERSION@/$(VERSION)/' libnpu/libnpu.pc.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(PREFIX)/lib/pkgconfig/libnpu.pc'
