/* SPDX-License-Identifier: MIT */
/* The collective benchmarks' workloads, which their peers share. */
#ifndef NPU_BENCH_COLLECTIVES_H
#define NPU_BENCH_COLLECTIVES_H

#include <stddef.h>

#define LARGE_BYTES (64 << 20)
#define SMALL_BYTES 1024
#define SMALL_CALLS 2000
/* Every rank must make the same calls, so the number of timed steps is fixed. */
#define TIMED_STEPS 21

#define PATTERN_PERIOD 251

/* Whole numbers, so that sums are exact. */
static inline float rank_value(int rank, size_t index)
{
    return (float)((index + 7 * (size_t)rank) % PATTERN_PERIOD);
}

#endif
