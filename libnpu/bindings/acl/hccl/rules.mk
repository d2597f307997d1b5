# SPDX-License-Identifier: MIT

$(eval $(call acl_library,hccl,$(wildcard $(ACL_DIR)/hccl/*.c),ascendcl))
