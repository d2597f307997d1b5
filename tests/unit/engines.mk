# SPDX-License-Identifier: MIT
# The engines' tests run under the sanitisers, and again on the optimised code that ships.

ENGINE_TEST_FILES := $(wildcard tests/unit/engines/*.c)
ENGINE_TEST_SOURCES := $(ENGINE_TEST_FILES) tests/harness.c tests/reference.c $(ENGINE_SOURCES)
ENGINE_TEST_LIBS = $(ENGINE_LIBS) $(shell pkg-config --libs check)

$(call objects,$(VARIANTS),$(ENGINE_TEST_FILES)): PART_CFLAGS += -Itests -Iqemu-device/engines \
	-fno-strict-aliasing

$(B)/tests/unit-engines: $(call objects,asan,$(ENGINE_TEST_SOURCES))
	$(call link,asan,$(ENGINE_TEST_LIBS))

$(B)/tests/unit-engines-release: $(call objects,release,$(ENGINE_TEST_SOURCES))
	$(call link,release,$(ENGINE_TEST_LIBS))

SUITES += unit-engines unit-engines-release
unit-engines.deps := $(B)/tests/unit-engines
unit-engines.cmd := $(B)/tests/unit-engines
unit-engines-release.deps := $(B)/tests/unit-engines-release
unit-engines-release.cmd := $(B)/tests/unit-engines-release
