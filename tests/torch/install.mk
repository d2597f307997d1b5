# SPDX-License-Identifier: MIT
FULL_SUITES += torch-install torch-wheel
FULL_TEST_PACKAGES += bubblewrap debootstrap

# pip's routes. With the checkout's own WERROR, their builds find the binding's objects in ccache.
torch-install.deps = $(PYTHON_ENV)
torch-install.cmd = CC='ccache $(CC)' CCACHE_NOHASHDIR=1 WERROR=$(WERROR) NPU_BACKEND=sim \
	$(PYTEST) --timeout 3000 tests/torch/install/test_pip.py
torch-install.timeout = 3600

torch-wheel.deps = $(PYTHON_ENV) $(VM) $(B)/examples/custom_kernel
torch-wheel.cmd = $(PYTEST) --timeout 3000 tests/torch/install/test_wheel.py
torch-wheel.timeout = 3600
