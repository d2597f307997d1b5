# SPDX-License-Identifier: MIT
# libfabric is loaded at run time, and only by a job on several hosts.

PACKAGES += libfabric-dev libsodium-dev
LIBNPU_LIBS += -lsodium
