# SPDX-License-Identifier: MIT
# libFuzzer targets for everything that a guest can feed the model.

TEST_PACKAGES += clang libclang-rt-dev

FUZZ_TARGETS := engines vector ring registers firmware
FUZZERS := $(FUZZ_TARGETS:%=$(B)/fuzz/%)
FUZZ_SECONDS ?= 600

$(call objects,$(VARIANTS),$(FUZZ_TARGETS:%=tests/fuzz/%.c) tests/fuzz/job.c): \
	PART_CFLAGS += $(RIG_CFLAGS)

$(FUZZERS): $(B)/fuzz/%: $$(call objects,fuzz,tests/fuzz/$$*.c tests/fuzz/job.c \
		tests/unit/model/rig.c $$(MODEL_SOURCES))
	$(call link,fuzz,-fsanitize=fuzzer $(MODEL_LIBS))

# These two also need libnpu's assembler. The interpreter's sets the engine's clock.
MODULE_FUZZ_TARGETS := verifier interpreter
MODULE_FUZZ_SOURCES := tests/fuzz/module.c $(patsubst %,libnpu/src/%.c,\
	$(addprefix base/,clock environment error interrupt support) \
	$(addprefix module/,assemble builder disassemble image layout token))
interpreter.fuzz-sources = $(ENGINE_SOURCES)
interpreter.fuzz-libs = $(ENGINE_LIBS) -Wl,--wrap=clock_gettime

$(call objects,$(VARIANTS),$(MODULE_FUZZ_TARGETS:%=tests/fuzz/%.c) tests/fuzz/module.c): \
	PART_CFLAGS += -Ilibnpu/include -Iqemu-device/engines

$(MODULE_FUZZ_TARGETS:%=$(B)/fuzz/%): $(B)/fuzz/%: \
		$$(call objects,fuzz,tests/fuzz/$$*.c $(MODULE_FUZZ_SOURCES) $$($$*.fuzz-sources))
	$(call link,fuzz,-fsanitize=fuzzer $($*.fuzz-libs) -lm)

FUZZ_TARGETS += $(MODULE_FUZZ_TARGETS)

# The engines' unit tests supply good packets to start from.
$(B)/fuzz/seeds.stamp: $(B)/tests/unit-engines-release
	$(call say,SEEDS)
	$(Q)rm -rf $(B)/fuzz/seeds && mkdir $(B)/fuzz/seeds
	$(Q)NPU_TEST_SEEDS=$(B)/fuzz/seeds $< >$(@:.stamp=.log) || { cat $(@:.stamp=.log); false; }
	$(Q)touch $@

SUITES += fuzz-model
fuzz-model.deps = $(FUZZ_TARGETS:%=$(B)/fuzz/%) $(B)/fuzz/seeds.stamp $(FIRMWARE)
fuzz-model.cmd = tests/fuzz/run.sh $(B)/fuzz 4 $(FUZZ_TARGETS)

FULL_SUITES += fuzz-model-long
fuzz-model-long.deps = $(fuzz-model.deps)
fuzz-model-long.cmd = tests/fuzz/run.sh $(B)/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)
fuzz-model-long.timeout = $(shell echo $$(($(FUZZ_SECONDS) * $(words $(FUZZ_TARGETS)) + 600)))
