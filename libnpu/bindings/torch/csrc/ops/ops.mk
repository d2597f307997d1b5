# SPDX-License-Identifier: MIT
# The operators' generated wrappers.

OPS_DIR := $(TORCH_DIR)/csrc/ops
OPS_B := $(TORCH_B)/ops
OPS_GENERATED := $(patsubst %,$(OPS_B)/shared_%.cpp,$(shell sed -n 's/ = """$$//p' $(OPS_DIR)/shared.toml))
TORCH_GENERATED_SOURCES += $(OPS_GENERATED)

$(OPS_B)/generated: $(OPS_DIR)/generate.py $(OPS_DIR)/shared.toml $(TORCH_B)/cxxflags
	$(call say,GEN)
	$(Q)TORCH_DEVICE_BACKEND_AUTOLOAD=0 $(TORCH_PYTHON) $< $(OPS_DIR)/shared.toml $(@D)
	$(Q)touch $@
$(OPS_GENERATED): $(OPS_B)/generated ;
$(OPS_B)/structured/%.h: $(OPS_B)/generated ;

ops_objects = $(patsubst %.cpp,$(B)/obj/torch/%.o,$(1))
$(call ops_objects,$(wildcard $(OPS_DIR)/*.cpp)): private PART_CXXFLAGS += -I$(OPS_B)
$(call ops_objects,$(wildcard $(OPS_DIR)/*.cpp)): | $(OPS_B)/generated
