/* SPDX-License-Identifier: MIT */
/*
 * The sockets behind npu-vm-ctl. A client sends one message, the request's words joined by spaces,
 * with "node K" before them if it names a node. It gets one back: "ok" followed by any text to
 * print, or what went wrong.
 */
#ifndef NPU_VM_CONTROL_H
#define NPU_VM_CONTROL_H

/* init's, in the guest. */
#define CONTROL_GUEST_PATH "/run/npu-vm.socket"
/* npu-vm's is abstract, so that none is left behind. Its user's id goes here, then its name. */
#define CONTROL_HOST_PREFIX "npu-vm.%u."

#define CONTROL_REQUEST_MAX 1024
#define CONTROL_REPLY_MAX   65536

#endif
