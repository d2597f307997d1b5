// SPDX-License-Identifier: MIT
#include "signature.h"

#include <inttypes.h>
#include <npu/tensor.h>
#include <stdio.h>

const struct ccl_kind_info ccl_kinds[CCL_KINDS] = {
    [CCL_CREDIT] = {"credit", false, false},
    [CCL_MESSAGE] = {"message", false, false},
    [CCL_PART] = {"part", false, false},
    [CCL_ALL_REDUCE] = {"all_reduce", true, false},
    [CCL_REDUCE] = {"reduce", true, true},
    [CCL_BROADCAST] = {"broadcast", false, true},
    [CCL_BARRIER] = {"barrier", false, false},
    [CCL_ALL_GATHER] = {"all_gather", false, false},
    [CCL_REDUCE_SCATTER] = {"reduce_scatter", true, false},
    [CCL_ALL_TO_ALL] = {"all_to_all", false, false},
    [CCL_GATHER] = {"gather", false, true},
    [CCL_SCATTER] = {"scatter", false, true},
    [CCL_ALL_GATHER_V] = {"all_gather_v", false, false},
    [CCL_REDUCE_SCATTER_V] = {"reduce_scatter_v", true, false},
    [CCL_ALL_TO_ALL_V] = {"all_to_all_v", false, false},
};

const char *ccl_op_name(npu_ccl_op op)
{
    static const char *const names[] = {"sum", "prod", "min", "max", "avg", "band", "bor", "bxor"};

    return (unsigned int)op <= NPU_CCL_BXOR ? names[op] : "?";
}

struct ccl_description ccl_signature_describe(uint64_t signature, int tag)
{
    struct ccl_description description = {"an unknown call"};
    enum ccl_kind kind = ccl_signature_kind(signature);
    npu_dtype dtype = signature >> 52 & 15;
    int root = signature >> 40 & 255;
    uint64_t count = signature & NPU_CCL_MAX_COUNT;
    char *at = description.text;

    if (kind < CCL_CREDIT || kind >= CCL_KINDS || !npu_dtype_size(dtype))
        return description;
    if (kind == CCL_PART) {
        sprintf(at, "counts[%d]=%" PRIu64, root, count);
        return description;
    }
    at += sprintf(at, "%s(", ccl_kinds[kind].name);
    if (kind != CCL_BARRIER)
        at += sprintf(at, "count=%" PRIu64 ", %s", count, npu_dtype_name(dtype));
    if (ccl_kinds[kind].reduces)
        at += sprintf(at, ", %s", ccl_op_name(signature >> 48 & 15));
    if (ccl_kinds[kind].rooted)
        at += sprintf(at, ", root=%d", root);
    if (kind == CCL_MESSAGE)
        at += sprintf(at, ", tag=%d", tag);
    sprintf(at, ")");
    return description;
}
