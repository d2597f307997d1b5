/* SPDX-License-Identifier: MIT */
/* Operators that move elements: copies, casts, fills, padding, unfolding and blocked formats. */
#ifndef NPU_OPS_COPY_H
#define NPU_OPS_COPY_H

#include <npu/tensor.h>

/* Copies input, broadcast to output's shape and converted to its type. They must not overlap. */
NPU_API npu_status npu_copy_tensor(npu_stream *stream, const npu_tensor *output,
                                   const npu_tensor *input);

/* Sets every element to value, converted to output's type. */
NPU_API npu_status npu_fill(npu_stream *stream, const npu_tensor *output, npu_scalar value);

/* Element i, in row-major order, becomes start + i * step: in i64 if both are, or else in f64. */
NPU_API npu_status npu_arange(npu_stream *stream, const npu_tensor *output, npu_scalar start,
                              npu_scalar step);

typedef enum npu_pad_mode {
    NPU_PAD_CONSTANT,
    NPU_PAD_REFLECT,
    NPU_PAD_REPLICATE,
    NPU_PAD_CIRCULAR,
} npu_pad_mode;

/*
 * Places input in output, which has its type and rank, before[d] elements in along each dimension,
 * and fills the rest. A negative amount crops. value is for NPU_PAD_CONSTANT.
 */
NPU_API npu_status npu_pad(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                           const int64_t *before, npu_pad_mode mode, npu_scalar value);

/*
 * Copies sliding windows (im2col). input is [N, C, spatial...] with 1 to 3 spatial dimensions, and
 * output is [N, C, kernel..., positions...]. Each array has an entry for each spatial dimension.
 */
NPU_API npu_status npu_unfold(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                              const int64_t *stride, const int64_t *padding,
                              const int64_t *dilation);

/* With C1 = ceil(C / 16), and c = 32 for one-byte types and 16 for the others: */
typedef enum npu_format {
    NPU_FORMAT_NCHW = 0, /* these three keep the logical shape */
    NPU_FORMAT_NHWC = 1,
    NPU_FORMAT_ND = 2,
    NPU_FORMAT_NC1HWC0 = 3,     /* [N, C, H, W] as [N, C1, H, W, 16] */
    NPU_FORMAT_FRACTAL_Z = 4,   /* [N, C, H, W] as [C1 * H * W, ceil(N / 16), 16 of N, 16 of C] */
    NPU_FORMAT_FRACTAL_NZ = 29, /* [..., M, K] as [..., ceil(K / c), ceil(M / 16), 16, c] */
} npu_format;

/* Describes the dense storage that holds plain in a format. Its data is NULL. Queues nothing. */
NPU_API npu_status npu_format_describe(npu_format format, const npu_tensor *plain,
                                       npu_tensor *out_blocked);

/*
 * Copies plain into blocked, and pads with zeros. blocked has the shape and type that
 * npu_format_describe() gives.
 */
NPU_API npu_status npu_format_pack(npu_stream *stream, npu_format format, const npu_tensor *blocked,
                                   const npu_tensor *plain);

/* The reverse copy. */
NPU_API npu_status npu_format_unpack(npu_stream *stream, npu_format format, const npu_tensor *plain,
                                     const npu_tensor *blocked);

#endif
