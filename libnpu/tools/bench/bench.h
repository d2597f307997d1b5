/* SPDX-License-Identifier: MIT */
/* What npu-bench's own benchmarks share. */
#ifndef NPU_BENCH_H
#define NPU_BENCH_H

#include <npu/npu.h>
#include <npu/ops.h>

#include "frame.h"

#define MUST(call)                                                                                 \
    do {                                                                                           \
        if ((call) != NPU_OK)                                                                      \
            bench_fail("%s", npu_last_error());                                                    \
    } while (0)

/* Device 0's default stream. */
static inline npu_stream *bench_stream(void)
{
    npu_stream *stream;

    MUST(npu_stream_get_default(0, &stream));
    return stream;
}

/* A dense tensor of zeros on device 0, which lasts until the process ends. */
static inline npu_tensor bench_tensor(npu_dtype dtype, int ndim, const int64_t *shape)
{
    npu_tensor tensor = npu_tensor_dense(NULL, dtype, ndim, shape);

    MUST(npu_memory_alloc(0, npu_tensor_count(&tensor) * npu_dtype_size(dtype), &tensor.data));
    return tensor;
}

/* A copy of a dense tensor of floats. */
static inline float *bench_download(const npu_tensor *tensor)
{
    size_t size = npu_tensor_count(tensor) * sizeof(float);
    void *copy;

    MUST(npu_memory_alloc_host(size, 0, &copy));
    MUST(npu_copy(copy, tensor->data, size));
    return copy;
}

#endif
