# SPDX-License-Identifier: MIT

$(eval $(call acl_library,nnopbase,$(wildcard $(ACL_DIR)/nnopbase/*.c),ascendcl))
