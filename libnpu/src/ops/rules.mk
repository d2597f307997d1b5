# SPDX-License-Identifier: MIT
# Recorded problems and their tilings are JSON.

PACKAGES += libjansson-dev
LIBNPU_LIBS += -ljansson
