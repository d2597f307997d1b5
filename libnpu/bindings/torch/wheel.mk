# SPDX-License-Identifier: MIT
# The wheel. make-wheel.sh sets the toolchain up and runs pip, and setup.py then makes wheel-contents.

WHEEL_PACKAGES := ccache gcc-riscv64-unknown-elf pkg-config python3

.PHONY: wheel wheel-contents
wheel: ## build a manylinux wheel for TORCH_VERSION and PYTHON_VERSION, in build/wheelhouse
	$(Q)$(TORCH_DIR)/scripts/make-wheel.sh $(B)/wheelhouse \
		'$(call from_command_line,TORCH_VERSION)' '$(call from_command_line,PYTHON_VERSION)'

wheel-contents: torch-package $(TORCH_PACKAGE)/bin/npu-smi

$(TORCH_PACKAGE)/bin/npu-smi: $(B)/bin/npu-smi
	$(Q)install -D $< $@

# The extension module derives from PyTorch's Python classes, which only works with a pybind11 like
# PyTorch's. conda-forge has another one than PyPI: CONDA_PYBIND11 names its headers.
ifdef CONDA_PYBIND11
wheel-contents: $(TORCH_PACKAGE)/_C.conda.so

$(B)/obj/torch-conda/%.o: private PART_CXXFLAGS += -I$(CONDA_PYBIND11)
$(B)/obj/torch-conda/%.o: %.cpp $(TORCH_PCH).gch $$(call if_changed,$$(TORCH_COMMAND))
	$(torch_compile)

$(TORCH_PACKAGE)/_C.conda.so: $(TORCH_MODULE_SOURCES:%.cpp=$(B)/obj/torch-conda/%.o) \
		libnpu/libnpu.map | $(TORCH_LIB)
	$(torch_link_module)
endif
