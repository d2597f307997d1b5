# SPDX-License-Identifier: MIT

# Starts a guest on the debug kernel. kmemleak's scan takes time in proportion to the guest's memory.
DEBUG_GUEST := $(B)/bin/npu-vm --debug-kernel --leak-check --memory 512M --env CK_TIMEOUT_MULTIPLIER=5

include $(filter-out %/rules.mk,$(wildcard tests/conformance/*.mk))
