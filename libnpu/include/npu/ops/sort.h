/* SPDX-License-Identifier: MIT */
/* Operators that run along one dimension: scans, sorting and searching. */
#ifndef NPU_OPS_SORT_H
#define NPU_OPS_SORT_H

#include <npu/tensor.h>

typedef enum npu_scan_op {
    NPU_SCAN_SUM,
    NPU_SCAN_PRODUCT,
    NPU_SCAN_MIN,
    NPU_SCAN_MAX,
    NPU_SCAN_LOGSUMEXP,
} npu_scan_op;

/*
 * An inclusive scan, kept in f64 or i64 as output is floating-point or not. output may be input,
 * and may differ from it in type, except that floating-point input needs floating-point output.
 * indices is NULL or, for MIN and MAX, i64: where the running extreme was last seen.
 */
NPU_API npu_status npu_scan(npu_stream *stream, npu_scan_op op, const npu_tensor *output,
                            const npu_tensor *indices, const npu_tensor *input, int dim);

/* A stable sort in which NaN is the greatest value. Either output may be NULL; indices are i64. */
NPU_API npu_status npu_sort(npu_stream *stream, const npu_tensor *output, const npu_tensor *indices,
                            const npu_tensor *input, int dim, bool descending);

/* The first k elements of that sort, where k is the outputs' size along dim. */
NPU_API npu_status npu_topk(npu_stream *stream, const npu_tensor *output, const npu_tensor *indices,
                            const npu_tensor *input, int dim, bool largest);

/*
 * For each of values, how many elements of sorted are less, or with right, not greater. sorted is
 * [S] for values of any shape, or [..., S] for values [..., V]. The two have one type. output is
 * i32 or i64, shaped like values.
 */
NPU_API npu_status npu_searchsorted(npu_stream *stream, const npu_tensor *output,
                                    const npu_tensor *sorted, const npu_tensor *values, bool right);

#endif
