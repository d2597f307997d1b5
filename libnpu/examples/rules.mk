# SPDX-License-Identifier: MIT
# The examples. Each NAME.c with no NAME.h is a program, build/examples/NAME.

PACKAGES += dataset-fashion-mnist zlib1g-dev

EXAMPLE_SOURCES := $(wildcard libnpu/examples/*.c)
EXAMPLES := $(patsubst libnpu/%.c,$(B)/%,\
	$(filter-out $(patsubst %.h,%.c,$(wildcard libnpu/examples/*.h)),$(EXAMPLE_SOURCES)))
ALL += $(EXAMPLES)

$(call objects,release,$(EXAMPLE_SOURCES)): PART_CFLAGS += -Ilibnpu/include

fashion_mnist.libs := -lz
$(B)/examples/fashion_mnist: $(call objects,release,libnpu/examples/idx.c)

$(EXAMPLES): $(B)/examples/%: $(call objects,release,libnpu/examples/%.c) $$(LIBNPU) \
		| $$(MODEL_LIB) $$(FIRMWARE)
	$(call link,release,$(LIBNPU_LINK) $($*.libs) -lm)

.PHONY: run
run: ## boot a guest, and train a classifier on its NPU
	@$(MAKE) $(PARALLEL) vm $(TOOLS) $(B)/examples/fashion_mnist
	$(B)/bin/npu-vm -- $(B)/examples/fashion_mnist
