/* SPDX-License-Identifier: MIT */
#include "common/extent.h"

bool npu_job_add_array(struct npu_job *job, const uint64_t *address, unsigned int type,
                       unsigned int ndim, const uint64_t *shape, const int64_t *strides, bool write,
                       struct npu_array *out_array)
{
    uint64_t below = 0, above = 0, size;
    bool empty = false;

    NPU_REJECT_IF(job, type >= NPU_HW_TYPE_COUNT, address);
    size = npu_hw_type_size(type);
    NPU_REJECT_IF(job, *address & (size - 1) || *address >= NPU_EXTENT_LIMIT, address);

    for (unsigned int d = 0; d < ndim; d++) {
        uint64_t step = npu_magnitude(strides[d]), reach = 0;

        empty |= !shape[d];
        if (step >= NPU_EXTENT_LIMIT / 8 ||
            (shape[d] && __builtin_mul_overflow(step * size, shape[d] - 1, &reach)) ||
            reach >= NPU_EXTENT_LIMIT)
            return npu_job_reject(job, address);
        if (strides[d] < 0)
            below += reach;
        else
            above += reach;
    }

    out_array->type = type;
    out_array->element_size = size;
    if (empty) {
        out_array->origin = 0;
        out_array->span = npu_job_add_span(job, *address, 0, write);
        return true;
    }
    NPU_REJECT_IF(job, below > *address || *address + above + size > NPU_EXTENT_LIMIT, address);
    out_array->origin = below;
    out_array->span = npu_job_add_span(job, *address - below, below + above + size, write);
    return true;
}
