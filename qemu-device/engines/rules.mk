# SPDX-License-Identifier: MIT
# The engines are sources for the model. An engine's own rules go in NAME.mk beside this file.

PACKAGES += libsleef-dev
ENGINE_LIBS += -lsleef -lm

# A file NAME.simd.c is compiled once for each variant, through a generated file that includes it.
SIMD_VARIANTS := baseline avx2 avx512
baseline.simd :=
avx2.simd := -mavx2 -mfma -mf16c -mbmi2
avx512.simd := $(avx2.simd) -mavx512f -mavx512bw -mavx512dq -mavx512vl

ENGINE_FILES := $(wildcard qemu-device/engines/*.c qemu-device/engines/*/*.c)
ENGINE_SIMD_FILES := $(filter %.simd.c,$(ENGINE_FILES))
simd_sources = $(foreach s,$(1),$(patsubst %.simd.c,$(B)/gen/%.$(s).c,$(2)))
ENGINE_SIMD_SOURCES := $(call simd_sources,$(SIMD_VARIANTS),$(ENGINE_SIMD_FILES))
ENGINE_SOURCES := $(filter-out %.simd.c,$(ENGINE_FILES)) $(ENGINE_SIMD_SOURCES)

define simd_rule
$(B)/gen/%.$(1).c: | %.simd.c
	@mkdir -p $$(@D)
	@printf '#define NPU_SIMD_VARIANT $(1)\n#include "%s"\n' \
		'$$(*:qemu-device/engines/%=%).simd.c' >$$@
$$(call objects,$$(VARIANTS),$$(call simd_sources,$(1),$$(ENGINE_SIMD_FILES))): \
	PART_CFLAGS += $$($(1).simd)
endef
$(foreach s,$(SIMD_VARIANTS),$(eval $(call simd_rule,$(s))))

# Engines read one buffer as several types, and round exactly where the source says so. GCC 14
# would compute fmod() on the x87, whose flags they do not read.
$(call objects,$(VARIANTS),$(ENGINE_SOURCES)): PART_CFLAGS += -Iqemu-device/engines \
	-fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-builtin-fmod -fno-builtin-fmodf

# Kernels are plain loops for the vectoriser, which the sanitisers' checks would defeat anyway.
$(call objects,$(VARIANTS),$(ENGINE_SIMD_SOURCES)): PART_CFLAGS += -fno-trapping-math -g1 -Wno-psabi
$(call objects,release,$(ENGINE_SIMD_SOURCES) qemu-device/engines/cube/table.c): PART_CFLAGS += -O3
$(call objects,$(filter-out release,$(VARIANTS)),$(ENGINE_SIMD_SOURCES)): PART_CFLAGS += -O1

include $(filter-out %/rules.mk,$(wildcard qemu-device/engines/*.mk))
