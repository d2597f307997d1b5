# SPDX-License-Identifier: MIT
# The suites that exercise the driver, again on the newest kernel.

# $(call on_latest,SUITE) defines SUITE-latest.
define on_latest
FULL_SUITES += $(1)-latest
$(1)-latest.deps = $$($(1).deps) $$(LATEST_VM)
$(1)-latest.cmd = $$(subst /bin/npu-vm ,/bin/npu-vm --kernel latest ,$$($(1).cmd))
endef

$(foreach name,ioctl faults faults-suspend fuzz-ioctl libnpu-direct libnpu-fenced \
	libnpu-root-direct libnpu-root-fenced,$(eval $(call on_latest,$(name))))
