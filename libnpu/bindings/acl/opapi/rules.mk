# SPDX-License-Identifier: MIT
# The operators. generate.py writes their headers and their functions from operators.txt.

OPAPI_DIR := $(ACL_DIR)/opapi
OPAPI_GENERATED := $(B)/generated/opapi.c
OPAPI_SOURCES := $(wildcard $(OPAPI_DIR)/*.c) $(OPAPI_GENERATED)

$(OPAPI_GENERATED): $(OPAPI_DIR)/generate.py $(OPAPI_DIR)/operators.txt $(TOOLKIT_HEADERS)
	$(call say,GEN)
	$(Q)$< $(OPAPI_DIR)/operators.txt $(TOOLKIT_DIR)/include/aclnnop $@

$(call objects,$(VARIANTS),$(OPAPI_SOURCES)): PART_CFLAGS += -I$(ACL_DIR)/nnopbase -I$(OPAPI_DIR)
$(call objects,$(VARIANTS),$(OPAPI_GENERATED)): PART_CFLAGS += -idirafter $(TOOLKIT_DIR)/include
$(eval $(call acl_library,opapi,$(OPAPI_SOURCES),ascendcl))
