# SPDX-License-Identifier: MIT
"""The kinds of attention beside scaled_dot_product_attention, which is all in C++."""
