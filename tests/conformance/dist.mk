# SPDX-License-Identifier: MIT
# The archive of `make dist`, on systems that have none of our packages.

FULL_TEST_PACKAGES += bubblewrap debootstrap
FULL_SUITES += dist
dist.deps = $(ALL) $(CONFORMANCE)
dist.cmd := /usr/bin/python3 -B tests/conformance/commands/run.py dist
dist.cores := all
dist.seconds := 600
dist.timeout := 3600
