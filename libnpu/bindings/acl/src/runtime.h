/* SPDX-License-Identifier: MIT */
/* What the files of libascendcl share. call is the public function's name, for messages. */
#ifndef ACL_RUNTIME_H
#define ACL_RUNTIME_H

#include "internal.h"

/* Declares a variable that holds the stream which an argument stands for. */
#define ACL_STREAM(variable, argument)                                                             \
    npu_stream *variable;                                                                          \
    ACL_TRY(npu_acl_stream(__func__, argument, &variable))

aclError acl_current_device(const char *call, int *out_device);

/* Refuses the stream of a context from aclrtCreateContext(), which ends with its context. */
aclError acl_check_own_stream(const char *call, const npu_stream *stream);

/* From milliseconds, where -1 means never. */
aclError acl_timeout(const char *call, int32_t timeout, uint64_t *out_ns);

/* Ends a destroyed stream's subscription, if it has one. Its pending callbacks can still be run. */
void acl_forget_subscriber(npu_stream *stream);

#endif
