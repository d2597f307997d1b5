/* SPDX-License-Identifier: MIT */
/* Turns checked tensors into the parts of the index engine's packets. */
#ifndef NPU_OPS_INDEX_PACKET_H
#define NPU_OPS_INDEX_PACKET_H

#include <npu/ops/index.h>

#include "npu_packet_index.h"
#include "ops/check.h"

/* A packet needs a dimension, so a 0-d tensor gets one of size 1. */
static inline struct npu_index_shape index_shape(const npu_tensor *tensor)
{
    struct npu_index_shape shape = {.size = {1}, .ndim = tensor->ndim ? tensor->ndim : 1};

    for (int d = 0; d < tensor->ndim; d++)
        shape.size[d] = tensor->shape[d];
    return shape;
}

/* NULL gives an operand that is left out. */
static inline struct npu_index_operand index_operand(const npu_tensor *tensor)
{
    struct npu_index_operand operand = {0};

    if (!tensor)
        return operand;
    operand.address = (uintptr_t)tensor->data;
    operand.type = tensor->dtype;
    for (int d = 0; d < tensor->ndim; d++)
        operand.stride[d] = tensor->strides[d];
    return operand;
}

/* Moves entry dim of an array with one for each of ndim dimensions to the end. */
static inline void index_move_last(void *entries, unsigned int ndim, unsigned int dim)
{
    int64_t *array = entries, moved = array[dim];

    for (; dim + 1 < ndim; dim++)
        array[dim] = array[dim + 1];
    array[dim] = moved;
}

/* Checks an output that may be NULL. */
static inline npu_status index_check_result(const npu_stream *stream, const char *name,
                                            const char *argument, const npu_tensor *result,
                                            npu_dtype dtype, const npu_tensor *like)
{
    if (!result)
        return NPU_OK;
    NPU_TRY(npu_check_output(stream, result, name, argument));
    NPU_TRY(npu_check_dtype(result, dtype, name, argument));
    return npu_check_shape(result, like->ndim, like->shape, name, argument);
}

static inline npu_status index_check_type(const npu_tensor *indices, const char *name,
                                          const char *argument)
{
    if (indices->dtype == NPU_I32 || indices->dtype == NPU_I64)
        return NPU_OK;
    return npu_invalid("%s: %s is %s, not i32 or i64", name, argument,
                       npu_dtype_name(indices->dtype));
}

/* moved is a tensor that the packet reads and writes about once, for the trace's count of bytes. */
static inline npu_status index_launch(npu_stream *stream, const char *name,
                                      struct npu_packet_header *header, uint8_t type, size_t size,
                                      const npu_tensor *moved)
{
    struct npu_cost cost = {0};

    if (npu_tracing())
        cost.bytes = 2 * npu_count(moved) * npu_hw_type_size(moved->dtype);
    *header = (struct npu_packet_header){.type = type, .size = size};
    return npu_launch(stream, name, header, size, &cost);
}

/* npu_take() if op is negative, or else npu_put(), under another operator's name. */
npu_status index_move(npu_stream *stream, const char *name, int op, const npu_tensor *dense,
                      const npu_tensor *table, const npu_index *indices, int index_count);

#define INDEX_TAKE (-1)

#endif
