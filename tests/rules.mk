# SPDX-License-Identifier: MIT
# A suite is a name in SUITES (or FULL_SUITES) with NAME.deps, what to build, and NAME.cmd, a shell
# command whose last line of output is "N passed, N failed, N skipped". `make suite-NAME` runs one.

PACKAGES += check

suite-%: $$($$*.deps)
	@$($*.cmd)
