/* SPDX-License-Identifier: MIT */
/*
 * The socket behind npu-vm-ctl. npu-vm listens on the host, under the guest's name, and init in the
 * guest, as "guest". A client sends one message, the request's words joined by spaces, and gets one
 * back: "ok", or what went wrong.
 */
#ifndef NPU_VM_CONTROL_H
#define NPU_VM_CONTROL_H

#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define CONTROL_PREFIX      "npu-vm."
#define CONTROL_MESSAGE_MAX 1024

/* The socket is abstract, so that none is left behind. Returns the address's length. */
static inline socklen_t control_address(struct sockaddr_un *out_address, const char *name)
{
    *out_address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(out_address->sun_path + 1, sizeof(out_address->sun_path) - 1, CONTROL_PREFIX "%s",
             name);
    return offsetof(struct sockaddr_un, sun_path) + 1 + strlen(out_address->sun_path + 1);
}

#endif
