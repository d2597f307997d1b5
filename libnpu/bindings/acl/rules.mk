# SPDX-License-Identifier: MIT
# The toolkit folder for programs that are written for AscendCL. A program depends on $(TOOLKIT),
# compiles with -I$(TOOLKIT_DIR)/include and links with $(TOOLKIT_LINK) and the libraries' names.

ACL_DIR := libnpu/bindings/acl
TOOLKIT_DIR := $(B)/ascend
TOOLKIT_LINK := -L$(TOOLKIT_DIR)/lib64 -Wl,-rpath,'$$ORIGIN/../ascend/lib64'
TOOLKIT_HEADERS := $(patsubst $(ACL_DIR)/%,$(TOOLKIT_DIR)/%,$(wildcard $(ACL_DIR)/include/*/*.h))
TOOLKIT := $(TOOLKIT_HEADERS) $(TOOLKIT_DIR)/set_env.sh
ACL_CFLAGS := -Ilibnpu/include -I$(ACL_DIR)/include -I$(ACL_DIR)/src -fno-semantic-interposition

$(TOOLKIT): $(TOOLKIT_DIR)/%: $(ACL_DIR)/%
	$(Q)install -D -m 644 $< $@

# $(call acl_library,NAME,SOURCES,THE TOOLKIT'S LIBRARIES THAT IT CALLS) makes lib64/libNAME.so.
ACL_LDFLAGS := -shared -Wl,-z,defs,-z,nodelete,-Bsymbolic-functions -L$(TOOLKIT_DIR)/lib64 \
	-L$(B)/lib -Wl,-rpath,'$$ORIGIN:$$ORIGIN/../../lib'
define acl_library
TOOLKIT += $(TOOLKIT_DIR)/lib64/lib$(1).so
$(call objects,$(VARIANTS),$(2)): PART_CFLAGS += $(ACL_CFLAGS)
$(TOOLKIT_DIR)/lib64/lib$(1).so: $(call objects,release,$(2)) $(3:%=$(TOOLKIT_DIR)/lib64/lib%.so) \
		| $(LIBNPU)
	$$(call link,release,$$(ACL_LDFLAGS) -Xlinker -soname=lib$(1).so $(3:%=-l%) -lnpu -lm)
endef

$(eval $(call acl_library,ascendcl,$(wildcard $(ACL_DIR)/src/*.c)))
$(call objects,$(VARIANTS),$(ACL_DIR)/src/init.c): PART_CFLAGS += $(ASCEND_CHIP_CFLAGS)

# Programs link this one whether they call it or not. None of its functions is implemented.
$(eval $(call acl_library,acl_op_compiler))

include $(wildcard $(ACL_DIR)/*/rules.mk)

ALL += $(TOOLKIT)
INSTALL += install-toolkit
install-toolkit: $(TOOLKIT) install-libnpu
	$(Q)install -D -m 644 -t '$(DESTDIR)$(PREFIX)/ascend' $(TOOLKIT_DIR)/set_env.sh
	$(Q)for folder in $(TOOLKIT_DIR)/include/* $(TOOLKIT_DIR)/lib64; do \
		install -D -m 644 -t '$(DESTDIR)$(PREFIX)'/$${folder#$(B)/} $$folder/* || exit; done
