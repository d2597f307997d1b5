/* SPDX-License-Identifier: MIT */
/* Making tensor descriptions. */
#include "ops/check.h"

size_t npu_dtype_size(npu_dtype dtype)
{
    return (unsigned int)dtype < NPU_DTYPE_COUNT ? npu_hw_type_size(dtype) : 0;
}

const char *npu_dtype_name(npu_dtype dtype)
{
    static const char *const names[NPU_DTYPE_COUNT] = {"bool", "u8",  "i8",   "i16",    "i32",
                                                       "i64",  "f16", "bf16", "f32",    "f64",
                                                       "u16",  "u32", "u64",  "f8e4m3", "f8e5m2"};

    return (unsigned int)dtype < NPU_DTYPE_COUNT ? names[dtype] : "unknown";
}

npu_tensor npu_tensor_dense(void *data, npu_dtype dtype, int ndim, const int64_t *shape)
{
    npu_tensor tensor = {.data = data, .dtype = dtype, .ndim = ndim && !shape ? -1 : ndim};
    int64_t stride = 1;

    if (!shape || ndim < 0 || ndim > NPU_MAX_DIMS)
        return tensor;
    for (int d = ndim; d--;) {
        tensor.shape[d] = shape[d];
        tensor.strides[d] = stride;
        /* A shape that overflows is refused later for its count. */
        if (shape[d] > 1 && __builtin_mul_overflow(stride, shape[d], &stride))
            stride = 1;
    }
    return tensor;
}

npu_tensor npu_tensor_immediate(const npu_scalar *scalar)
{
    return (npu_tensor){.data = scalar ? (void *)&scalar->value : NULL,
                        .dtype = scalar ? scalar->dtype : NPU_F64,
                        .flags = NPU_TENSOR_IMMEDIATE};
}

bool npu_tensor_is_dense(const npu_tensor *tensor)
{
    int64_t stride = 1;

    for (int d = tensor->ndim; d--;) {
        if (tensor->shape[d] != 1 && tensor->strides[d] != stride)
            return !npu_count(tensor);
        stride *= tensor->shape[d];
    }
    return true;
}

npu_status npu_tensor_scratch(npu_stream *stream, npu_dtype dtype, int ndim, const int64_t *shape,
                              npu_tensor *out_tensor)
{
    int64_t count;

    *out_tensor = npu_tensor_dense(NULL, dtype, ndim, shape);
    NPU_TRY(npu_check_layout(out_tensor, "npu_tensor_scratch", "a temporary tensor"));
    count = npu_count(out_tensor);
    return npu_scratch_alloc(stream, (count ? count : 1) * npu_dtype_size(dtype),
                             &out_tensor->data);
}
