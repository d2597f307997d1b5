# SPDX-License-Identifier: MIT
# Today's build against what each release left here. tests/torch/test_released.py has PyTorch's part.

TEST_PACKAGES += abigail-tools
SUITES += released
released.deps = $(VM) $(TOOLS) $(B)/examples/custom_kernel
released.cmd = /usr/bin/python3 -B tests/conformance/commands/run.py released
