# SPDX-License-Identifier: MIT

$(B)/obj/torch/$(TORCH_DIR)/csrc/profiler/Kineto.o: private PART_CXXFLAGS += @$(TORCH_B)/kinetoflags
$(B)/obj/torch/$(TORCH_DIR)/csrc/profiler/Kineto.o: $(TORCH_B)/kinetoflags

# Kineto's headers include each other by their bare names.
$(TORCH_B)/kinetoflags: $(TORCH_B)/cxxflags
	$(Q)xargs -n 1 <$< | sed -n "s|^-isystem.*/torch/include$$|'&/kineto'|p" >$@
