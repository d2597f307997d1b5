# SPDX-License-Identifier: MIT
"""torch.compile for npu tensors. _patches/compiler.py brings the graphs here.

Dynamo takes seconds to import, so nothing of this package loads before a graph is compiled.
"""
