/* SPDX-License-Identifier: MIT */
/* What libhccl's files share: communicators and failures. call is the public function's name. */
#ifndef HCCL_COMM_H
#define HCCL_COMM_H

#include <hccl/hccl.h>
#include <npu/ccl.h>

#include "internal.h"

/* What an HcclComm is a handle to. */
struct hccl_comm {
    npu_ccl_comm *ccl;
    uint32_t rank, size;
    char name[COMM_NAME_MAX_LENGTH];
};

HcclResult hccl_find(const char *call, HcclComm comm, struct hccl_comm **out_comm);

/* The code for one of libnpu's. A failure's message is libnpu's, after the name of the call. */
HcclResult hccl_status(const char *call, npu_status status);

/* Sets the thread's message, and yields code. */
#define hccl_fail(code, call, format, ...)                                                         \
    (npu_acl_fail(ACL_ERROR_FAILURE, "%s: " format, call, ##__VA_ARGS__), (HcclResult)(code))

#define HCCL_TRY(expression)                                                                       \
    do {                                                                                           \
        HcclResult result_ = (expression);                                                         \
        if (result_)                                                                               \
            return result_;                                                                        \
    } while (0)

#define HCCL_REQUIRE(call, condition, ...)                                                         \
    HCCL_TRY((condition) ? HCCL_SUCCESS : hccl_fail(HCCL_E_PARA, call, __VA_ARGS__))

#define HCCL_REQUIRE_POINTER(call, pointer)                                                        \
    HCCL_TRY((pointer) ? HCCL_SUCCESS : hccl_fail(HCCL_E_PTR, call, #pointer " is NULL"))

#endif
