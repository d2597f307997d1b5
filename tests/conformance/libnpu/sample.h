/* SPDX-License-Identifier: MIT */
/*
 * Tensors for the operators' property tests. Each has random strides, and lies either in device
 * memory or in pinned memory, whose pages a guest scatters.
 */
#ifndef NPU_TESTS_LIBNPU_SAMPLE_H
#define NPU_TESTS_LIBNPU_SAMPLE_H

#include <math.h>

#include <npu/ops.h>

#include "common.h"
#include "reference.h"

struct sample {
    npu_tensor tensor;
    struct ref_layout layout;
    int64_t count;
    double *values; /* row-major; a test puts an output's expected values here */
    uint8_t *image; /* the whole buffer, in pinned memory */
    uint8_t *before;
    uint8_t *buffer; /* where the tensor lies: the image, or a copy of it */
};

/* The stream of all samples. */
npu_stream *sample_stream(void);

/* Ends all samples, and seeds the random numbers. Failures name the seed. */
void sample_case(uint64_t seed);

/* Holds random numbers from low to high. An input may repeat elements; the other kind cannot. */
struct sample *sample_input(npu_dtype dtype, int ndim, const int64_t *shape, double low,
                            double high);
struct sample *sample_distinct(npu_dtype dtype, int ndim, const int64_t *shape, double low,
                               double high);

/* A dense vector of these values. */
struct sample *sample_of(npu_dtype dtype, int64_t count, const double *values);
#define SAMPLE_OF(dtype, ...)                                                                      \
    sample_of(dtype, COUNT_OF(((double[]){__VA_ARGS__})), (double[]){__VA_ARGS__})

/* For a result, whose values start as 0. */
struct sample *sample_output(npu_dtype dtype, int ndim, const int64_t *shape);

static inline struct sample *sample_like(npu_dtype dtype, const struct sample *other)
{
    return sample_output(dtype, other->tensor.ndim, other->tensor.shape);
}

/* The tensor of a sample that may be absent. */
static inline const npu_tensor *tensor_of(const struct sample *sample)
{
    return sample ? &sample->tensor : NULL;
}

/* The position in a sample that broadcasts to this position in a shape. */
int64_t sample_position(const struct sample *sample, int ndim, const int64_t *shape,
                        int64_t position);

static inline double sample_at(const struct sample *sample, const struct sample *whole,
                               int64_t position)
{
    return sample
        ->values[sample_position(sample, whole->tensor.ndim, whole->tensor.shape, position)];
}

/* Stores the values, after a test has changed them. */
void sample_upload(struct sample *sample);

/* Waits for the stream, and replaces the values with what the tensor holds. */
void sample_download(struct sample *sample);

/*
 * Waits for the stream. The tensor must hold the values, to within the tolerance and its type's
 * rounding (with a tolerance of 0, exactly), and its gaps must be untouched. NULL passes.
 */
#define SAMPLE_CHECK(sample, tolerance) sample_check(sample, tolerance, #sample, __FILE__, __LINE__)
void sample_check(struct sample *sample, double tolerance, const char *what, const char *file,
                  int line);

npu_dtype random_dtype(void);
npu_dtype random_float_dtype(void);

/* Enough for a short formula computed as float operators do on this type. */
static inline double tolerance_for(npu_dtype dtype)
{
    return dtype == NPU_F64 ? 1e-11 : 2e-5;
}

/* Waits for the stream, and reads and clears the overflow flags. */
unsigned int take_overflow_flags(void);

#endif
