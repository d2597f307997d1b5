// SPDX-License-Identifier: MIT
/* Peers of add_f32 and of the copies: plain code, tuned for this CPU, on the device's threads. */
#include <string.h>

#include "frame.h"
#include "workloads.h"

struct arrays {
    float *a, *b, *result;
    int threads;
};

static struct arrays make_arrays(size_t count)
{
    size_t size = count * sizeof(float);
    struct arrays x = {bench_alloc(size), bench_alloc(size), bench_alloc(size), bench_threads()};

    for (size_t i = 0; i < count; i++) {
        x.a[i] = i % 1000;
        x.b[i] = i % 77;
    }
    return x;
}

static void add_step(void *context)
{
    const struct arrays *x = context;
    const float *restrict a = x->a, *restrict b = x->b;
    float *restrict result = x->result;

#pragma omp parallel for simd num_threads(x->threads)
    for (int i = 0; i < ADD_COUNT; i++)
        result[i] = a[i] + b[i];
}

BENCH(add_f32, "GB/s", "a vectorised loop")
{
    struct arrays x = make_arrays(ADD_COUNT);
    double seconds = bench_time(add_step, &x);

    for (int i = 0; i < ADD_COUNT; i++)
        if (x.result[i] != i % 1000 + i % 77)
            bench_fail("element %d is %g", i, x.result[i]);
    return ADD_GB / seconds;
}

static void copy_step(void *context)
{
    const struct arrays *x = context;

#pragma omp parallel for num_threads(x->threads)
    for (int part = 0; part < x->threads; part++) {
        size_t start = (size_t)COPY_BYTES * part / x->threads;
        size_t end = (size_t)COPY_BYTES * (part + 1) / x->threads;

        memcpy((char *)x->result + start, (char *)x->a + start, end - start);
    }
}

BENCH(copy, "GB/s", "memcpy, with a part for each thread")
{
    struct arrays x = make_arrays(COPY_BYTES / sizeof(float));
    double seconds = bench_time(copy_step, &x);

    if (memcmp((char *)x.result, (char *)x.a, COPY_BYTES) != 0)
        bench_fail("the copy differs");
    return COPY_GB / seconds;
}
