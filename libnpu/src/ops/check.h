/* SPDX-License-Identifier: MIT */
/*
 * Checks and helpers on tensor descriptions, for all operators. name is the public function's, and
 * argument the parameter's; both go into the message. Failures are NPU_ERROR_INVALID_ARGUMENT.
 */
#ifndef NPU_OPS_CHECK_H
#define NPU_OPS_CHECK_H

#include <npu/tensor.h>

#include "npu_packet.h"
#include "runtime/runtime.h"

#define NPU_DTYPE_COUNT (NPU_F8E5M2 + 1)

/* npu_dtype and enum npu_hw_type have the same values. */
static inline bool npu_dtype_is_float(npu_dtype dtype)
{
    return npu_hw_type_is_float(dtype);
}

/* The number of elements of a tensor that has passed a check. */
static inline int64_t npu_count(const npu_tensor *tensor)
{
    int64_t count = 1;

    for (int d = 0; d < tensor->ndim; d++)
        count *= tensor->shape[d];
    return count;
}

/* The description alone: not NULL, with a known type and flags, and within the limits. */
npu_status npu_check_layout(const npu_tensor *tensor, const char *name, const char *argument);

/* The description, and that the stream's device can address every element. No immediates. */
npu_status npu_check_input(const npu_stream *stream, const npu_tensor *tensor, const char *name,
                           const char *argument);

/* The same, and that no dimension repeats an element with a stride of 0. */
npu_status npu_check_output(const npu_stream *stream, const npu_tensor *tensor, const char *name,
                            const char *argument);

/* The checks below are for tensors that have passed one of those above. */
npu_status npu_check_ndim(const npu_tensor *tensor, int lowest, int highest, const char *name,
                          const char *argument);
npu_status npu_check_shape(const npu_tensor *tensor, int ndim, const int64_t *shape,
                           const char *name, const char *argument);
npu_status npu_check_dtype(const npu_tensor *tensor, npu_dtype dtype, const char *name,
                           const char *argument);
npu_status npu_check_float(const npu_tensor *tensor, const char *name, const char *argument);

/* value is the entry index of the array that is called argument. */
npu_status npu_check_setting(int64_t value, int64_t lowest, int64_t highest, const char *name,
                             const char *argument, int index);

/* Makes *dim, which may count from the end, non-negative. A 0-d tensor takes 0 and -1. */
npu_status npu_check_dim(const npu_tensor *tensor, int *dim, const char *name);

/* A view of tensor with this shape, by NumPy's rules. Repeated dimensions get a stride of 0. */
npu_status npu_broadcast(const npu_tensor *tensor, int ndim, const int64_t *shape, const char *name,
                         const char *argument, npu_tensor *out_view);

npu_status npu_check_scalar(const npu_scalar *scalar, const char *name, const char *argument);

/* Refuses an input that starts where the output does, for operators that cannot work in place. */
static inline npu_status npu_check_apart(const npu_tensor *output, const npu_tensor *input,
                                         const char *name, const char *argument)
{
    if (npu_unlikely(output->data == input->data) && npu_count(output) && npu_count(input))
        return npu_invalid("%s: %s overlaps the output", name, argument);
    return NPU_OK;
}

/* An extensible struct, which so far has had only this size. */
static inline npu_status npu_check_options(const void *options, size_t size, const char *name,
                                           const char *argument)
{
    if (npu_unlikely(!options))
        return npu_invalid("%s: %s is NULL", name, argument);
    if (npu_unlikely(*(const size_t *)options != size))
        return npu_invalid("%s: %s has the struct_size %zu, not %zu", name, argument,
                           *(const size_t *)options, size);
    return NPU_OK;
}

/* Whether the elements are consecutive in row-major order. */
bool npu_tensor_is_dense(const npu_tensor *tensor);

static inline void npu_free_scratch_(const npu_tensor *tensor)
{
    npu_scratch_free(tensor->data);
}

/* Declares a tensor whose scratch memory, if it gets any, is freed at the end of the scope. */
#define NPU_SCRATCH(variable) __attribute__((cleanup(npu_free_scratch_))) npu_tensor variable = {0}

/* A dense tensor in scratch memory. Pass its data to npu_scratch_free(), even if it is NULL. */
npu_status npu_tensor_scratch(npu_stream *stream, npu_dtype dtype, int ndim, const int64_t *shape,
                              npu_tensor *out_tensor);

/* A shape as "[2, 3]", for a message: npu_shape_text(ndim, shape).text. */
struct npu_shape_text {
    char text[NPU_MAX_DIMS * 22 + 3];
};

struct npu_shape_text npu_shape_text(int ndim, const int64_t *shape);

#endif
