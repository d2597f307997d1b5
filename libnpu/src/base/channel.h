/* SPDX-License-Identifier: MIT */
/* One question and one answer between two processes of a user, over a Unix socket. */
#ifndef NPU_CHANNEL_H
#define NPU_CHANNEL_H

#include "base/support.h"

/*
 * A name that begins with '@' is in the abstract namespace. The calls that give a descriptor
 * return -1 with errno set, and refuse a peer of another effective user. Root is no exception.
 */
int npu_channel_listen(const char *name);
int npu_channel_accept(int listener);
int npu_channel_connect(const char *name);

/* Both give up after some seconds. fd may be -1, and out_fd NULL; *out_fd is -1 if none came. */
bool npu_channel_send(int channel, const void *message, size_t size, int fd);
bool npu_channel_receive(int channel, void *message, size_t size, int *out_fd);

#endif
