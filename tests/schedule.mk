# SPDX-License-Identifier: MIT
# Which suites may run side by side; see rules.mk.

# $(call declare,PROPERTY,VALUE,SUITES)
declare = $(foreach name,$(3),$(eval $(name).$(1) := $(2)))

# These measure how the device shares its time out, or how soon it preempts.
$(call declare,cores,all,faults-fairness faults-no-iommu faults-debug)
# These rebuild the tree for pip.
$(call declare,cores,all,torch-install torch-wheel)
# A guest's CPUs spin while they wait for each other, so one that keeps both busy needs two cores.
$(call declare,cores,2,ccl-guest ccl-guest-full soak soak-debug fuzz-ioctl-debug)
$(call declare,cores,2,ccl-sim-full torch-rpc-upstream-host torch-rpc-upstream-device)

# Rough times, which only set the order.
$(call declare,seconds,3000,fuzz-model-long torch-sweep-full)
$(call declare,seconds,600,torch-full torch-wheel ioctl-debug libnpu-direct-debug libnpu-fenced-debug)
$(call declare,seconds,200,torch-guest)
$(call declare,seconds,150,torch)
$(call declare,seconds,60,faults torch-distributed torch-ops torch-sweep libnpu-direct libnpu-fenced)
$(call declare,seconds,40,vm vm-files ccl-sim unit-engines torch-rpc)
$(call declare,seconds,25,pcie fuzz-model ioctl libnpu-tsan torch-migration example)
