/* SPDX-License-Identifier: MIT */
/*
 * The fast Fourier transform of lines whose length has only small prime factors.
 *
 * The length is split into radices, and each radix is a stage of Stockham's method, which needs no
 * reordering at the end. Before a stage a line is [done][radix][rest], where done is the product of
 * the earlier radices; after it, [radix][done][rest]. The stage is one product with the radix's
 * Fourier matrix on the cube engine, whose strides do that exchange, and then one pass of twiddle
 * factors on the vector engine. The tables are worked out on the device in each call, in f64.
 *
 * Tensors are those of ops/complex.h, and may be real.
 */
#ifndef NPU_OPS_FFT_PLAN_H
#define NPU_OPS_FFT_PLAN_H

#include "ops/complex.h"

#define FFT_MAX_PRIME  61
#define FFT_MAX_STAGES 32

struct fft_plan {
    npu_stream *stream;
    const char *name;
    npu_dtype dtype;
    int dim; /* along which the lines run */
    int64_t length;
    int stages;
    int radices[FFT_MAX_STAGES];
    void *matrices[FFT_MAX_STAGES], *twiddles[FFT_MAX_STAGES]; /* in tables */
    npu_tensor tables;                                         /* scratch; the caller frees it */
};

/* Whether a length has no prime factor above largest. */
bool fft_is_smooth(int64_t length, int largest);

/* Completes a plan whose fields up to length are set, and queues its tables. sign is 1 or -1. */
npu_status fft_plan_prepare(struct fft_plan *plan, int sign);

/* Two complex tensors of the lines' shape, which the stages write by turns. */
struct fft_work {
    npu_tensor buffers[2];
    int free;             /* the one to be written next */
    int64_t outer, inner; /* each is outer groups, one after another, of inner adjacent lines */
};

static inline const npu_tensor *fft_work_take(struct fft_work *work)
{
    work->free ^= 1;
    return &work->buffers[!work->free];
}

/*
 * Transforms *lines, which must not be in the free buffer, and multiplies by scale. The result goes
 * to output, or with NULL to one of the buffers, and *lines then describes it. An output may be
 * shorter than the lines, to get only the first frequencies, and may be the very same view.
 */
npu_status fft_plan_run(const struct fft_plan *plan, struct fft_work *work, npu_tensor *lines,
                        const npu_tensor *output, double scale);

#endif
