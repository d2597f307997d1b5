// SPDX-License-Identifier: MIT
/* Large operators and copies. Inputs are made on the device, and results are checked by sampling.
 */
#include <math.h>
#include <string.h>

#include "bench.h"
#include "workloads.h"

#define SAMPLES 16

struct operands {
    npu_stream *stream;
    npu_tensor a, b, result;
};

static struct operands random_operands(int ndim, const int64_t *shape)
{
    npu_generator generator = {.seed = 1};
    struct operands o = {
        .stream = bench_stream(),
        .a = bench_tensor(NPU_F32, ndim, shape),
        .b = bench_tensor(NPU_F32, ndim, shape),
        .result = bench_tensor(NPU_F32, ndim, shape),
    };

    MUST(npu_random_uniform(o.stream, &o.a, &generator, 0.5, 1));
    MUST(npu_random_uniform(o.stream, &o.b, &generator, 0.5, 1));
    return o;
}

/* Spread evenly from the first element to the last. */
static size_t sample_index(int sample, size_t count)
{
    return sample * (count - 1) / (SAMPLES - 1);
}

static void matmul_step(void *context)
{
    struct operands *o = context;

    MUST(npu_matmul(o->stream, &o->result, &o->a, &o->b, NULL));
    MUST(npu_stream_synchronize(o->stream));
}

BENCH(matmul_f32, "GFLOPS", "a product of two 2048 x 2048 matrices")
{
    const size_t n = MATMUL_SIZE;
    struct operands o = random_operands(2, (int64_t[]){n, n});
    double seconds = bench_time(matmul_step, &o);
    const float *a = bench_download(&o.a), *b = bench_download(&o.b),
                *result = bench_download(&o.result);

    for (int sample = 0; sample < SAMPLES; sample++) {
        size_t at = sample_index(sample, n * n);
        double sum = 0;

        for (size_t k = 0; k < n; k++)
            sum += (double)a[at / n * n + k] * b[k * n + at % n];
        if (!(fabs(result[at] - sum) < 1e-5 * sum))
            bench_fail("element %zu is %g, not %g", at, result[at], sum);
    }
    return MATMUL_GFLOP / seconds;
}

static void add_step(void *context)
{
    struct operands *o = context;

    MUST(npu_binary(o->stream, NPU_OP_ADD, &o->result, &o->a, &o->b));
    MUST(npu_stream_synchronize(o->stream));
}

BENCH(add_f32, "GB/s", "a sum of two arrays of 16M floats")
{
    struct operands o = random_operands(1, (int64_t[]){ADD_COUNT});
    double seconds = bench_time(add_step, &o);
    const float *a = bench_download(&o.a), *b = bench_download(&o.b),
                *result = bench_download(&o.result);

    for (int sample = 0; sample < SAMPLES; sample++) {
        size_t at = sample_index(sample, ADD_COUNT);

        if (result[at] != a[at] + b[at] || result[at] < 1)
            bench_fail("element %zu is %g, not %g", at, result[at], a[at] + b[at]);
    }
    return ADD_GB / seconds;
}

struct transfer {
    npu_stream *stream;
    void *to;
    const void *from;
};

static void copy_step(void *context)
{
    struct transfer *t = context;

    MUST(npu_copy_async(t->stream, t->to, t->from, COPY_BYTES));
    MUST(npu_stream_synchronize(t->stream));
}

/* Sends the data to the device and back, and times one of the two legs. */
static double round_trip(bool time_upload)
{
    const size_t count = COPY_BYTES / sizeof(uint32_t);
    uint32_t *source, *back;
    void *device;

    MUST(npu_memory_alloc_host(COPY_BYTES, 0, (void **)&source));
    MUST(npu_memory_alloc_host(COPY_BYTES, 0, (void **)&back));
    MUST(npu_memory_alloc(0, COPY_BYTES, &device));
    for (size_t i = 0; i < count; i++)
        source[i] = i;

    struct transfer up = {bench_stream(), device, source}, down = {bench_stream(), back, device};

    copy_step(&up);
    double seconds = bench_time(copy_step, time_upload ? &up : &down);

    copy_step(&down);
    if (memcmp(source, back, COPY_BYTES) != 0)
        bench_fail("the data came back changed");
    return COPY_GB / seconds;
}

BENCH(copy_h2d, "GB/s", "64 MiB from pinned memory to the device")
{
    return round_trip(true);
}

BENCH(copy_d2h, "GB/s", "64 MiB from the device to pinned memory")
{
    return round_trip(false);
}
