/* SPDX-License-Identifier: MIT */
/*
 * Discrete Fourier transforms of any length, in O(n log n) time. The rules of npu/ops.h hold, and
 * complex tensors are those of npu/ops/complex.h.
 *
 * The tensors of a call are both f32 or both f64. Bit d of dims is set to transform along dimension
 * d, and at least one is. A transform's length is at least 1; one above NPU_FFT_MAX_LENGTH gives
 * NPU_ERROR_LIMIT. The result is multiplied by scale, and by nothing else.
 */
#ifndef NPU_OPS_FFT_H
#define NPU_OPS_FFT_H

#include <npu/tensor.h>

#define NPU_FFT_MAX_LENGTH (INT64_C(1) << 30)

/* The sign s in: output[k] = the sum over j of input[j] * exp(s * 2 pi i * j * k / n). */
typedef enum npu_fft_direction {
    NPU_FFT_FORWARD = -1,
    NPU_FFT_INVERSE = 1,
} npu_fft_direction;

/* Both tensors are complex, and have one shape. output may be the very same view as input. */
NPU_API npu_status npu_fft(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                           uint32_t dims, npu_fft_direction direction, double scale);

/*
 * The forward transform of a real input. halved is one of dims. Where input has n elements along
 * it, output has the first n / 2 + 1 frequencies, or else all n. The two must not overlap.
 */
NPU_API npu_status npu_fft_from_real(npu_stream *stream, const npu_tensor *output,
                                     const npu_tensor *input, uint32_t dims, int halved,
                                     double scale);

/*
 * The inverse transform, to a real output. Where that has n elements along halved, input has the
 * first n / 2 + 1 frequencies. The imaginary parts at the frequencies 0 and n / 2 are ignored. The
 * two must not overlap.
 */
NPU_API npu_status npu_fft_to_real(npu_stream *stream, const npu_tensor *output,
                                   const npu_tensor *input, uint32_t dims, int halved,
                                   double scale);

#endif
