# SPDX-License-Identifier: MIT
# The table of environment variables, against the manual and the source.

$(call objects,release,tests/unit/environment.c): PART_CFLAGS += -Itests -Ilibnpu/include -Ilibnpu/src
$(B)/tests/unit-environment: $(call objects,release,tests/unit/environment.c tests/harness.c \
		$(addprefix libnpu/src/base/,clock.c environment.c error.c interrupt.c support.c))
	$(call link,release,$(shell pkg-config --libs check))

SUITES += environment
environment.deps := $(B)/tests/unit-environment
environment.cmd := $(environment.deps)
