/* SPDX-License-Identifier: MIT */
/* Copies and fills for other operators, whose name the launch takes. Nothing is checked. */
#ifndef NPU_OPS_COPY_PRIVATE_H
#define NPU_OPS_COPY_PRIVATE_H

#include "ops/check.h"

/* The two have one shape. from may be an immediate. */
npu_status npu_queue_copy(npu_stream *stream, const npu_tensor *to, const npu_tensor *from,
                          const char *name);

npu_status npu_queue_fill(npu_stream *stream, const npu_tensor *to, npu_scalar value,
                          const char *name);

/* Keeps count elements of a view along dim, from start on. */
static inline void npu_narrow(npu_tensor *view, int dim, int64_t start, int64_t count)
{
    view->data = (void *)((uintptr_t)view->data +
                          (uintptr_t)start * view->strides[dim] * npu_hw_type_size(view->dtype));
    view->shape[dim] = count;
}

#endif
