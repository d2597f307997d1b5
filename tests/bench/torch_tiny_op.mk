# SPDX-License-Identifier: MIT
# The cost of a call from Python, against PyTorch's CPU back end.

$(call torch_row,sim.torch_tiny_op,$(call cpu_peers,tiny_op,torch_tiny_op.py cpu),torch_tiny_op.py npu)
