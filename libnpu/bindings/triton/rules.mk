# SPDX-License-Identifier: MIT
# Triton's back end is plain Python, and travels in the PyTorch binding's package.

LINT += lint-triton-mypy
lint-triton-mypy: $(PYTHON_BASE)
	$(Q)cd libnpu/bindings/triton && $(abspath $(ENV_PYTHON)) -m mypy --no-error-summary \
		--cache-dir $(abspath $(TORCH_B))/mypy triton_npu
