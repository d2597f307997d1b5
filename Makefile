# SPDX-License-Identifier: MIT
# The entry point. Each part keeps its own rules in a rules.mk in its folder.

VERSION := 0.2.0
PREFIX ?= /usr/local
B := build

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:
# The first word of MAKEFLAGS holds the one-letter options, but only until we add to it.
DRY_RUN := $(findstring n,$(firstword -$(MAKEFLAGS)))
MAKEFLAGS += --no-builtin-rules --no-print-directory

ifeq ($(origin CC),default)
CC := gcc
endif
CFLAGS ?= -O2 -g
WERROR ?= -Werror
WARNINGS := -Wall -Wextra $(WERROR) -Wshadow -Wstrict-prototypes -Wmissing-prototypes
BASE_CFLAGS := -std=gnu11 -D_GNU_SOURCE -pthread -fPIC -fvisibility=hidden $(WARNINGS) \
	-Ifirmware/include

# $(call say,TAG) prints a short line for the target; V=1 prints the commands instead.
Q := $(if $(V),,@)
say = @mkdir -p $(@D) $(if $(V),,&& printf '  %-7s %s\n' '$(1)' '$@')

# A target is remade when its command changes. List $$(call if_changed,COMMAND) among its
# prerequisites, and end its recipe with $(call remember,COMMAND), which writes TARGET.command.
differ = $(if $(and $(findstring <$(1)>,<$(2)>),$(findstring <$(2)>,<$(1)>)),,yes)
if_changed = $(if $(call differ,$(strip $(1)),$(strip $(file <$@.command))),FORCE)
remember = @printf '%s\n' '$(subst ','\'',$(strip $(1)))' >$@.command

# Host code is built in variants. A part adds flags to its own files with a line such as
#   $(call objects,$(VARIANTS),$(SOURCES)): PART_CFLAGS += -Ifolder
VARIANTS := release asan tsan fuzz
release.cc = $(CC)
asan.cc = $(CC) -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
tsan.cc = $(CC) -fsanitize=thread
# Warnings are the other variants' business.
fuzz.cc = clang -w -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
objects = $(foreach v,$(1),$(patsubst %.c,$(B)/obj/$(v)/%.o,$(2)))

# The flags are kept beside each object, for clang-tidy.
ALL_CFLAGS = $(BASE_CFLAGS) $(CPPFLAGS) $(CFLAGS) $(PART_CFLAGS)
# LDFLAGS counts as well, so that what is linked from the object follows it.
c_command = $($(1).cc) $(ALL_CFLAGS) $(LDFLAGS)
define compile_rule
$(B)/obj/$(1)/%.o: %.c $$$$(call if_changed,$$$$(call c_command,$(1)))
	$$(call say,CC)
	@printf '%s\n' $$(ALL_CFLAGS) >$$(@:.o=.flags)
	$$(Q)$$($(1).cc) $$(ALL_CFLAGS) -MMD -MP -c -o $$@ $$<
	$$(call remember,$$(call c_command,$(1)))
endef
$(foreach v,$(VARIANTS),$(eval $(call compile_rule,$(v))))

# $(call link,VARIANT,LIBRARIES) links the target from its prerequisites' objects.
define link
$(call say,LD)
$(Q)$($(1).cc) -pthread $(LDFLAGS) -o $@ $(filter %.o %.a,$^) $(2)
endef

# $(call cached,NAME,SCRIPT,INPUTS): SCRIPT prints a folder of the cache, and build/vm/NAME links to
# it. Depend on build/vm/NAME.stamp, which is also remade when the cache has been deleted.
define cached
$(B)/vm/$(1).stamp: $(2) $(3) $(if $(wildcard $(B)/vm/$(1)/.),,FORCE)
	$$(call say,CACHE)
	$$(Q)entry=$$$$($(2)) && ln -sfn "$$$$entry" $(B)/vm/$(1) && touch $$@
endef

# In a recipe, $(MAKE) $(PARALLEL) uses every CPU, unless the user has chosen a number of jobs.
PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# What the parts add to:
#   ALL       files that `make` builds        PACKAGES  Debian packages that the set-up installs
#   INSTALL   targets of `make install`       LINT      targets of `make lint`
#   TEST_PACKAGES, FULL_TEST_PACKAGES, LINT_PACKAGES, BENCH_PACKAGES    those that only some goals need
#   SUITES, FULL_SUITES, BENCHES              names with NAME.deps and NAME.cmd; see tests/rules.mk
#                                             and tests/bench/rules.mk
PACKAGES := gcc libc6-dev pkg-config python3
# make has a LINT of its own, "lint", which would make that target call itself.
LINT :=
PARTS := firmware qemu-device qemu-device/* driver libnpu libnpu/src/* libnpu/tools \
	libnpu/examples libnpu/bindings/* tests/* tests
include $(wildcard $(addsuffix /rules.mk,$(PARTS)))
include .ci/dist.mk .ci/lint.mk .ci/setup.mk
-include $(shell find $(B)/obj -name '*.d' 2>/dev/null)

.PHONY: FORCE all host install clean help $(INSTALL)
all: $(ALL) ## build everything but the PyTorch binding
host: $(filter-out vm $(DRIVER),$(ALL)) ## build only what runs without a guest
install: $(INSTALL) ## install under PREFIX (and DESTDIR)

clean: ## remove build/
	rm -rf $(B)

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(filter-out %.d,$(MAKEFILE_LIST)) | sort | expand -t 14
