/* SPDX-License-Identifier: MIT */
/*
 * Reading and writing at positions that are themselves data. Indices are i32 or i64. One that is
 * out of range is never followed: the device faults, and the next synchronisation names the
 * operator.
 */
#ifndef NPU_OPS_INDEX_H
#define NPU_OPS_INDEX_H

#include <npu/tensor.h>

/* Writes to one element combine in row-major order of the source, so results are repeatable. */
typedef enum npu_scatter_op {
    NPU_SCATTER_SET,
    NPU_SCATTER_ADD,
    NPU_SCATTER_MUL,
    NPU_SCATTER_MIN,
    NPU_SCATTER_MAX,
} npu_scatter_op;

/* One indexed dimension of a table. */
typedef struct npu_index {
    const npu_tensor *indices; /* broadcasts to the shape that is iterated over */
    int64_t extent;            /* indices run from 0 to extent - 1 */
    int64_t stride;            /* the table's, in elements */
    bool wrap;                 /* a negative index counts from the end */
} npu_index;

#define NPU_MAX_INDICES 8

/*
 * The general forms. table is a view with the shape of output or source, and with stride 0 along
 * the dimensions that the indices stand for. At each position p, the table's element is the one at
 * p, moved on by indices[j].indices[p] * indices[j].stride for every j. npu_take() copies that
 * element to output[p], and npu_put() combines source[p] into it.
 */
NPU_API npu_status npu_take(npu_stream *stream, const npu_tensor *output, const npu_tensor *table,
                            const npu_index *indices, int index_count);
NPU_API npu_status npu_put(npu_stream *stream, npu_scatter_op op, const npu_tensor *table,
                           const npu_tensor *source, const npu_index *indices, int index_count);

/* output[i][j] = input[indices[i][j]][j], for dim 0. output is shaped like indices. */
NPU_API npu_status npu_gather(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                              int dim, const npu_tensor *indices);

/* target[indices[i][j]][j] op= source[i][j], for dim 0. source is at least as large as indices. */
NPU_API npu_status npu_scatter(npu_stream *stream, npu_scatter_op op, const npu_tensor *target,
                               const npu_tensor *source, int dim, const npu_tensor *indices);

/* output [..., D] = the rows of weight [V, D] that indices [...] name. */
NPU_API npu_status npu_embedding(npu_stream *stream, const npu_tensor *output,
                                 const npu_tensor *weight, const npu_tensor *indices);

/*
 * Overwrites grad_weight. The row padding_index, unless that is -1, gets no gradient.
 * scale_by_frequency divides each row by the number of times that it is named.
 */
NPU_API npu_status npu_embedding_backward(npu_stream *stream, const npu_tensor *grad_weight,
                                          const npu_tensor *grad_output, const npu_tensor *indices,
                                          int64_t padding_index, bool scale_by_frequency);

/*
 * Compaction, in row-major order. The length of the result is data, so count (one i64) receives
 * it, and output receives as much of the result as fits; the rest of output is left alone. Either
 * may be NULL: call once to count, and again to fill a tensor of the right size.
 *
 * npu_nonzero() gives the coordinates of input's non-zero elements; output is i64 [capacity, ndim].
 * npu_masked_select() gives input's elements where mask, which broadcasts to input, is non-zero.
 */
NPU_API npu_status npu_nonzero(npu_stream *stream, const npu_tensor *output,
                               const npu_tensor *count, const npu_tensor *input);
NPU_API npu_status npu_masked_select(npu_stream *stream, const npu_tensor *output,
                                     const npu_tensor *count, const npu_tensor *input,
                                     const npu_tensor *mask);

#endif
