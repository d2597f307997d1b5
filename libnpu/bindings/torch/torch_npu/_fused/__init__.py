# SPDX-License-Identifier: MIT
"""Ascend's fused operators, other than attention. Importing a module defines its operators."""
