# SPDX-License-Identifier: MIT
# The build writes the module itself.
TORCH: str
PYTHON: str
