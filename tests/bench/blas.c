// SPDX-License-Identifier: MIT
/* Peers of matmul_f32. The libraries export the same names, so each is loaded by itself. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "frame.h"
#include "workloads.h"

#define LIBRARIES "/usr/lib/x86_64-linux-gnu/"
#define N         MATMUL_SIZE

/* Fortran's interface, in which matrices are column-major. */
typedef void sgemm_fn(const char *transpose_a, const char *transpose_b, const int *m, const int *n,
                      const int *k, const float *alpha, const float *a, const int *lda,
                      const float *b, const int *ldb, const float *beta, float *c, const int *ldc);

struct product {
    sgemm_fn *sgemm;
    float *a, *b, *c;
};

static void step(void *context)
{
    const struct product *p = context;
    const float one = 1, zero = 0;
    const int n = N;

    p->sgemm("N", "N", &n, &n, &n, &one, p->a, &n, p->b, &n, &zero, p->c, &n);
}

static double gflops(const char *library, const char *threads_variable)
{
    const size_t size = sizeof(float) * N * N;
    struct product p = {.a = bench_alloc(size), .b = bench_alloc(size), .c = bench_alloc(size)};
    char threads[16];

    snprintf(threads, sizeof(threads), "%d", bench_threads());
    setenv(threads_variable, threads, 1);
    void *handle = dlopen(library, RTLD_NOW);

    if (!handle || !(p.sgemm = (sgemm_fn *)dlsym(handle, "sgemm_")))
        bench_fail("%s", dlerror());
    /* Small whole numbers, so that the sums are exact. */
    for (int i = 0; i < N * N; i++) {
        p.a[i] = i % 7;
        p.b[i] = i % 5;
    }
    double seconds = bench_time(step, &p);

    /* The diagonal crosses every block of rows and of columns. */
    for (int i = 0; i < N; i++) {
        float sum = 0;

        for (int k = 0; k < N; k++)
            sum += p.a[k * N + i] * p.b[i * N + k];
        if (p.c[i * N + i] != sum)
            bench_fail("element %d of the diagonal is %g, not %g", i, p.c[i * N + i], sum);
    }
    return MATMUL_GFLOP / seconds;
}

BENCH(openblas, "GFLOPS", "OpenBLAS's sgemm")
{
    /* It takes a CPU that is newer than itself for a very old one, and hosts set this too low. */
    if (__builtin_cpu_supports("avx2"))
        setenv("OPENBLAS_CORETYPE",
               __builtin_cpu_supports("avx512vl") ? "SkylakeX"
               : __builtin_cpu_is("amd")          ? "Zen"
                                                  : "Haswell",
               1);
    return gflops(LIBRARIES "openblas-pthread/libopenblas.so.0", "OPENBLAS_NUM_THREADS");
}

BENCH(blis, "GFLOPS", "BLIS's sgemm")
{
    /* It runs plain C on a CPU that it does not know. 0 is its "skx", and 3 its "haswell". */
    if (__builtin_cpu_supports("avx512vl"))
        setenv("BLIS_ARCH_TYPE", "0", 1);
    else if (__builtin_cpu_supports("avx2") && !__builtin_cpu_is("amd"))
        setenv("BLIS_ARCH_TYPE", "3", 1);
    return gflops(LIBRARIES "blis-openmp/libblis.so.4", "BLIS_NUM_THREADS");
}
