/* SPDX-License-Identifier: MIT */
/* What lies behind the handles that libnnopbase makes and libopapi reads. Each is one malloc(). */
#ifndef ACL_OBJECTS_H
#define ACL_OBJECTS_H

#include <aclnn/aclnn_base.h>

#include "internal.h"

/* An aclTensor or an aclScalar. */
struct operand {
    npu_tensor view; /* for ACL_INT4, the shape and the strides count halves of bytes */
    uintptr_t start,
        end; /* the bytes from its lowest element to its highest; none if it is empty */
    npu_scalar number;
    bool is_number;
    aclDataType type;
    aclFormat format;

    /* These are set in an executor's copy. */
    const char *name;
    bool is_output;
    bool is_overwritten; /* an input that must be copied before the outputs are written */
};

struct tensor_list {
    size_t count;
    const aclTensor *tensors[];
};

struct int_array {
    size_t count;
    int64_t values[];
};

/* The start of an executor. */
struct executor_head {
    bool repeatable;
};

#endif
