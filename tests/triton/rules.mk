# SPDX-License-Identifier: MIT
# Triton's back end. Triton is pinned as the ecosystem's projects are, and has environments of its
# own, so that the other suites run without it.

TRITON_B := $(B)/ecosystem/triton
TRITON_ENV := $(TRITON_B)/stamp
TRITON_PYTEST := $(TRITON_B)/npu/bin/python -m pytest

.PHONY: triton-env
triton-env: $(TRITON_ENV) ## give build/python/bin/python Triton
	$(Q)site=$$($(ENV_PYTHON) -c 'import sysconfig; print(sysconfig.get_path("purelib"))') && \
		echo '$(abspath $(TRITON_B))/packages/site-packages' >"$$site/triton.pth"

SUITES += triton
triton.deps = $(TRITON_ENV) $(NPU_RUN)
triton.cmd = NPU_BACKEND=sim $(TRITON_PYTEST) tests/triton -m 'not full' $(if $(TESTS),-k '$(TESTS)')
triton.seconds = 50

FULL_SUITES += triton-full triton-guest
triton-full.deps = $(triton.deps)
triton-full.cmd = NPU_BACKEND=sim $(TRITON_PYTEST) tests/triton -m full
triton-full.seconds = 100

triton-guest.deps = $(TRITON_ENV) $(VM)
triton-guest.cmd = $(B)/bin/npu-vm -- $(TRITON_PYTEST) tests/triton -m guest
triton-guest.seconds = 300
