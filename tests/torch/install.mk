# SPDX-License-Identifier: MIT
# pip's routes. With the checkout's own WERROR, their builds find its objects in ccache.
FULL_SUITES += torch-install
torch-install.deps = $(PYTHON_ENV)
torch-install.cmd = WERROR=$(WERROR) NPU_BACKEND=sim $(PYTEST) --timeout 3000 tests/torch/install
torch-install.timeout = 3600
