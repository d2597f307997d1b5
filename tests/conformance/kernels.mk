# SPDX-License-Identifier: MIT
# npu-vm --kernel. The debug kernel's build tree stands in for a user's own.

SUITES += vm-kernel-config
FULL_SUITES += vm-kernels vm-files-latest vm-files-own

RUN_COMMAND_TESTS := /usr/bin/python3 -B tests/conformance/commands/run.py

vm-kernel-config.deps = $(VM)
vm-kernel-config.cmd = $(RUN_COMMAND_TESTS) vm_kernel_config

vm-kernels.deps = $(LATEST_VM) $(DEBUG_KERNEL)
vm-kernels.cmd = $(RUN_COMMAND_TESTS) vm_kernels
vm-kernels.seconds = 120

vm-files-latest.deps = $(LATEST_VM)
vm-files-latest.cmd = GUEST_KERNEL=latest $(RUN_COMMAND_TESTS) vm_files
vm-files-latest.seconds = 60

# Here KASAN and lockdep watch coherent9p. The endings need SysRq, which this kernel lacks.
vm-files-own.deps = $(VM) $(DEBUG_KERNEL)
vm-files-own.cmd = GUEST_KERNEL=$(DEBUG_KERNEL_HEADERS) $(RUN_COMMAND_TESTS) vm_files .User. .Root.
vm-files-own.seconds = 120
