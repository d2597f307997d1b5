/* SPDX-License-Identifier: MIT */
/*
 * What the operators on complex tensors share. Among themselves they also pass a real tensor in
 * that form, with a last dimension of size 1.
 */
#ifndef NPU_OPS_COMPLEX_PRIVATE_H
#define NPU_OPS_COMPLEX_PRIVATE_H

#include "ops/copy.h"

/* For a tensor that has passed a check of its description. */
npu_status npu_check_complex(const npu_tensor *tensor, const char *name, const char *argument);

static inline int64_t npu_part_count(const npu_tensor *tensor)
{
    return tensor->shape[tensor->ndim - 1];
}

/* The real parts for 0, and the imaginary ones for 1. */
static inline npu_tensor npu_part(const npu_tensor *tensor, int part)
{
    npu_tensor view = *tensor;

    npu_narrow(&view, --view.ndim, part, 1);
    return view;
}

/* count elements along dim, which are step apart and begin at start. */
static inline npu_tensor npu_slice(const npu_tensor *tensor, int dim, int64_t start, int64_t count,
                                   int64_t step)
{
    npu_tensor view = *tensor;

    npu_narrow(&view, dim, start, count);
    view.strides[dim] *= count > 1 ? step : 1;
    return view;
}

/*
 * A complex tensor at data, with the sizes of like but for its last. All its real parts come first,
 * in row-major order, so that the engines read each part where it lies.
 */
npu_tensor npu_planar(void *data, npu_dtype dtype, const npu_tensor *like);

/* Such a tensor in scratch memory, which is freed as npu_tensor_scratch()'s is. */
npu_status npu_planar_scratch(npu_stream *stream, npu_dtype dtype, const npu_tensor *like,
                              npu_tensor *out_tensor);

/* output = a * b, by element and in b's type. a may be real; a real output gets the real part. */
npu_status npu_queue_complex_mul(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                                 const npu_tensor *b, const char *name);

#endif
