# SPDX-License-Identifier: MIT

include $(filter-out %/rules.mk,$(wildcard tests/fuzz/*.mk))
