/* SPDX-License-Identifier: MIT */
/* What operators take: descriptions of strided arrays, and scalars. */
#ifndef NPU_TENSOR_H
#define NPU_TENSOR_H

#include <npu/base.h>

#define NPU_MAX_DIMS 8

/* The most elements in a tensor, and the furthest that any lies from the first. */
#define NPU_MAX_ELEMENTS (INT64_C(1) << 40)

/*
 * data points to one element in ordinary host memory, which is read during the call and stands for
 * every element. For inputs of vector programs and of the operators in elementwise.h.
 */
#define NPU_TENSOR_IMMEDIATE (1U << 0)

/*
 * A view of memory that the stream's device can address. It owns nothing, and an operator reads the
 * description only during the call. Strides count elements and may be zero or negative; entries
 * from ndim on are ignored. data is aligned to the type, and may be NULL if there is no element.
 */
typedef struct npu_tensor {
    void *data; /* the element whose coordinates are all 0 */
    npu_dtype dtype;
    int32_t ndim; /* 0 to NPU_MAX_DIMS */
    int64_t shape[NPU_MAX_DIMS];
    int64_t strides[NPU_MAX_DIMS];
    uint64_t flags; /* NPU_TENSOR_*; usually 0 */
} npu_tensor;

/* A number that the device converts to the type that it is used in. */
typedef struct npu_scalar {
    npu_dtype dtype; /* NPU_F64, NPU_I64, or NPU_U64 with its bits in i64 */
    union {
        double f64;
        int64_t i64;
    } value;
} npu_scalar;

static inline npu_scalar npu_scalar_float(double value)
{
    npu_scalar scalar;

    scalar.dtype = NPU_F64;
    scalar.value.f64 = value;
    return scalar;
}

static inline npu_scalar npu_scalar_int(int64_t value)
{
    npu_scalar scalar;

    scalar.dtype = NPU_I64;
    scalar.value.i64 = value;
    return scalar;
}

/* Bytes in an element, or 0 for an unknown type. */
NPU_API size_t npu_dtype_size(npu_dtype dtype);

/* A short name such as "f32". Never NULL. */
NPU_API const char *npu_dtype_name(npu_dtype dtype);

/* Describes a dense row-major array. A bad argument gives a tensor that every operator refuses. */
NPU_API npu_tensor npu_tensor_dense(void *data, npu_dtype dtype, int ndim, const int64_t *shape);

/* Describes *scalar, which must outlive the description, as a 0-d NPU_TENSOR_IMMEDIATE. */
NPU_API npu_tensor npu_tensor_immediate(const npu_scalar *scalar);

/* The number of elements, or -1 if the description is not valid. */
NPU_API int64_t npu_tensor_count(const npu_tensor *tensor);

#endif
