# SPDX-License-Identifier: MIT
# The PyTorch binding: libtorch_npu.so, which needs no Python, the extension module on top of it,
# and the torch_npu package that carries both. Every csrc/*/*.cpp is part of the library, but for
# csrc/python. A csrc/*/*.mk may add generated sources to TORCH_GENERATED_SOURCES.

PYTHON_PACKAGES := g++ ccache python3-dev python3-venv
TEST_PACKAGES += cmake

TORCH_DIR := libnpu/bindings/torch
TORCH_B := $(B)/torch
TORCH_SITE := $(TORCH_B)/site
TORCH_PACKAGE := $(TORCH_SITE)/torch_npu
TORCH_LIB := $(TORCH_PACKAGE)/lib/libtorch_npu.so

# Depend on PYTHON_BASE for PyTorch and the tools alone, or on PYTHON_ENV for the binding too.
ENV_PYTHON := $(B)/python/bin/python
PYTHON_BASE := $(B)/python/base.stamp
PYTHON_ENV := $(B)/python/binding.stamp

# The interpreter to build for. setup.py names its own, which is ready as it is.
TORCH_PYTHON := $(ENV_PYTHON)
TORCH_PYTHON_READY := $(if $(filter $(ENV_PYTHON),$(TORCH_PYTHON)),$(PYTHON_BASE))

# PYTHON or TORCH_VERSION counts only on the command line: others export these names for their own ends.
from_command_line = $(if $(filter command,$(origin $(1))),$($(1)))
TORCH_CHOICE := $(or $(call from_command_line,PYTHON),$(call from_command_line,TORCH_VERSION))

.PHONY: python-env torch-package
python-env: $(PYTHON_ENV) ## make build/python/bin/python, with PyTorch and the binding
ifneq ($(call from_command_line,PYTHON),)
	$(Q)$(PYTHON) -m pip install -q 'setuptools>=77' pyyaml numpy
	$(Q)WERROR='$(WERROR)' $(PYTHON) -m pip install -q --no-build-isolation --no-deps \
		--force-reinstall ./$(TORCH_DIR)
endif

# The last choice. It is rewritten only when it changes, or when the cache has been deleted.
$(TORCH_B)/choice: FORCE
	@mkdir -p $(@D) && { [ -e $@ ] && [ -x $(ENV_PYTHON) ] || touch $@; }
	@[ -z '$(TORCH_CHOICE)' ] || [ "$$(cat $@)" = '$(TORCH_CHOICE)' ] || echo '$(TORCH_CHOICE)' >$@

$(PYTHON_BASE): $(addprefix $(TORCH_DIR)/,scripts/make-env.sh scripts/versions.sh requirements-dev.txt) \
		$(TORCH_B)/choice
	$(call say,PYTHON)
	$(Q)$< $(@D) "$$(cat $(TORCH_B)/choice)"
	$(Q)touch $@

$(TORCH_B)/configured: $(TORCH_DIR)/scripts/configure.py $(TORCH_PYTHON_READY)
	$(call say,CONFIG)
	$(Q)$(TORCH_PYTHON) $< $(@D)
	$(Q)touch $@
$(TORCH_B)/cxxflags $(TORCH_B)/ldflags $(TORCH_B)/_built_for.py: $(TORCH_B)/configured ;

TORCH_GENERATED_SOURCES :=
include $(wildcard $(TORCH_DIR)/csrc/*/*.mk)

torch_objects = $(patsubst %.cpp,$(B)/obj/torch/%.o,$(1))
TORCH_MODULE_SOURCES := $(wildcard $(TORCH_DIR)/csrc/python/*.cpp)
TORCH_LIB_SOURCES := $(filter-out $(TORCH_MODULE_SOURCES),$(wildcard $(TORCH_DIR)/csrc/*/*.cpp)) \
	$(TORCH_GENERATED_SOURCES)

# Compile time decides these flags: PyTorch's headers are huge, and a kernel only fills in a launch.
# A file on the path of every launch sets TORCH_OPTIMIZE to -O2 for its object, and then does
# without the precompiled header: GCC 12 crashes on one that was made at another level.
TORCH_OPTIMIZE := -O1
# GCC 14 takes the std::optional in PyTorch's device guards for uninitialised.
TORCH_WARNINGS = -Wall -Wextra $(WERROR) -Wno-unused-parameter \
	$(if $(findstring clang,$(CXX)),,-Wno-maybe-uninitialized)
TORCH_CXXFLAGS = -std=c++20 -pthread -fPIC -fvisibility=hidden -fvisibility-inlines-hidden -DNDEBUG \
	$(TORCH_WARNINGS) -DAT_PER_OPERATOR_HEADERS @$(TORCH_B)/cxxflags \
	-Ilibnpu/include -I$(TORCH_DIR)/include -I$(TORCH_DIR)/csrc $(TORCH_OPTIMIZE) $(CXXFLAGS)
TORCH_HOT := $(patsubst %,$(TORCH_DIR)/csrc/%.cpp,core/Device core/Stream core/Allocator aten/Empty \
	ops/direct)
$(call torch_objects,$(TORCH_HOT)): private TORCH_OPTIMIZE := -O2

# ccache reads the small .sum file in place of the precompiled header, and neither that nor the
# flags name the checkout, so checkouts share their objects. When two want the same one at once, the
# lock makes the second wait for the first one's result.
TORCH_CCACHE := $(shell ccache --get-config cache_dir 2>/dev/null)
TORCH_SLOPPINESS := pch_defines,time_macros,include_file_mtime,include_file_ctime
TORCH_CXX = $(if $(TORCH_CCACHE),mkdir -p '$(TORCH_CCACHE)/locks' && \
	CCACHE_DEPEND=1 CCACHE_PCH_EXTSUM=1 CCACHE_SLOPPINESS=$(TORCH_SLOPPINESS) \
	flock '$(TORCH_CCACHE)/locks/$(@F)' ccache) $(CXX)
TORCH_PCH := $(TORCH_B)/pch/pch.h
TORCH_COMMAND = $(CXX) $(TORCH_CXXFLAGS) $(PART_CXXFLAGS) $(LDFLAGS)

$(TORCH_PCH).gch: $(TORCH_DIR)/csrc/pch.h $(TORCH_B)/cxxflags $$(call if_changed,$$(TORCH_COMMAND))
	$(call say,CXX)
	$(Q)cp $< $(TORCH_PCH)
	$(Q)cat $(filter-out FORCE,$^) | sha256sum >$@.sum
	$(Q)$(TORCH_CXX) $(TORCH_CXXFLAGS) -x c++-header -MMD -c -o $@ $(TORCH_PCH)
	$(call remember,$(TORCH_COMMAND))

define torch_compile
$(call say,CXX)
$(Q)$(TORCH_CXX) $(TORCH_CXXFLAGS) $(PART_CXXFLAGS) -MMD -MP -c -o $@ $< \
	$(if $(filter -O1,$(TORCH_OPTIMIZE)),-include $(TORCH_PCH) -Winvalid-pch)
$(call remember,$(TORCH_COMMAND))
endef

$(B)/obj/torch/%.o: %.cpp $(TORCH_PCH).gch $$(call if_changed,$$(TORCH_COMMAND))
	$(torch_compile)

# PyTorch's libraries are loaded before ours, by Python or by the program, so they need no run path.
torch_link = $(CXX) -shared -pthread $(LDFLAGS) -o $@ $(filter %.o,$^) @$(TORCH_B)/ldflags \
	-L$(B)/lib -L$(dir $(TORCH_LIB)) -lnpu -ltorch_cpu -lc10

$(TORCH_LIB): $(call torch_objects,$(TORCH_LIB_SOURCES)) $(TORCH_B)/ldflags libnpu/libnpu.map \
		| $(LIBNPU)
	$(call say,LD)
	$(Q)$(torch_link) -Wl,-z,defs,-soname,$(@F),-rpath,'$$ORIGIN'

define torch_link_module
$(call say,LD)
$(Q)$(torch_link) -ltorch_npu -ltorch_python -Wl,-rpath,'$$ORIGIN/lib'
endef

$(TORCH_PACKAGE)/_C.so: $(call torch_objects,$(TORCH_MODULE_SOURCES)) libnpu/libnpu.map | $(TORCH_LIB)
	$(torch_link_module)

# The rest of the package is links, so that a change to a Python file needs no build.
TRITON_PACKAGE := libnpu/bindings/triton/triton_npu
TORCH_SOURCE_TREES := $(wildcard $(TORCH_DIR)/torch_*) $(TORCH_DIR)/pytest_npu $(TRITON_PACKAGE)
TORCH_LINKED := $(shell find $(TORCH_SOURCE_TREES) $(addprefix $(TORCH_DIR)/,include cmake) -type d \
	-not -name __pycache__ 2>/dev/null) libnpu/include/npu libnpu/include/npu/ops $(NPU_RUN_PACKAGE)
torch_link_tree = cp -rsf $(abspath $(1)) $(2)

$(TORCH_B)/links.stamp: $(TORCH_LINKED) $(TORCH_B)/_built_for.py | $(LIBNPU) $(NPU_RUN)
	$(call say,LINK)
	$(Q)mkdir -p $(addprefix $(TORCH_PACKAGE)/,ascend include lib/firmware/npu share/cmake/TorchNPU)
	$(Q)find $(TORCH_SITE) -type l -delete
	$(Q)$(call torch_link_tree,$(TORCH_SOURCE_TREES),$(TORCH_SITE))
	$(Q)$(call torch_link_tree,$(NPU_RUN_PACKAGE) $(TORCH_B)/torch_npu.egg-info,$(TORCH_SITE))
	$(Q)$(call torch_link_tree,$(ASCEND_HOME),$(TORCH_PACKAGE)/ascend)
	$(Q)$(call torch_link_tree,$(TORCH_B)/_built_for.py $(TORCH_DIR)/include,$(TORCH_PACKAGE))
	$(Q)$(call torch_link_tree,libnpu/include/npu,$(TORCH_PACKAGE)/include)
	$(Q)$(call torch_link_tree,$(TORCH_DIR)/cmake/*,$(TORCH_PACKAGE)/share/cmake/TorchNPU)
	$(Q)$(call torch_link_tree,$(LIBNPU) $(B)/lib/$(LIBNPU_SONAME) $(MODEL_LIB),$(TORCH_PACKAGE)/lib)
	$(Q)$(call torch_link_tree,$(FIRMWARE),$(TORCH_PACKAGE)/lib/firmware/npu)
	$(Q)touch $@

torch-package: $(TORCH_LIB) $(TORCH_PACKAGE)/_C.so $(TORCH_B)/links.stamp

$(PYTHON_ENV): $(TORCH_DIR)/scripts/link_package.py $(TORCH_DIR)/pyproject.toml $(PYTHON_BASE) \
		| torch-package
	$(call say,INSTALL)
	$(Q)$(ENV_PYTHON) $< $(TORCH_SITE) $(VERSION)
	$(Q)$(ENV_PYTHON) -m compileall -q $(TORCH_SITE)
	$(Q)touch $@

include $(TORCH_DIR)/wheel.mk

LINT += lint-ruff lint-mypy
lint-ruff: $(PYTHON_BASE)
	$(Q)$(ENV_PYTHON) -m ruff check --quiet .
	$(Q)$(ENV_PYTHON) -m ruff format --quiet --diff .

lint-mypy: $(PYTHON_BASE)
	$(Q)cd $(TORCH_DIR) && $(abspath $(ENV_PYTHON)) -m mypy --no-error-summary \
		--cache-dir $(abspath $(TORCH_B))/mypy --explicit-package-bases .
