# SPDX-License-Identifier: MIT

SUITES += torch-rpc
torch-rpc.deps = $(PYTHON_ENV)
torch-rpc.cmd = NPU_BACKEND=sim $(PYTEST) tests/torch/rpc

# PyTorch's own suites: those with tensors on the host, and those with tensors on the device.
define upstream_rpc_suite
FULL_SUITES += torch-rpc-upstream-$(1)
torch-rpc-upstream-$(1).deps = $$(PYTHON_ENV)
torch-rpc-upstream-$(1).cmd = NPU_BACKEND=sim $$(ENV_PYTHON) tests/torch/rpc/upstream.py $(1)
torch-rpc-upstream-$(1).timeout = 5400
endef
$(foreach kind,host device,$(eval $(call upstream_rpc_suite,$(kind))))
