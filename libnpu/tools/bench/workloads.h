/* SPDX-License-Identifier: MIT */
/* The sizes of the basic benchmarks, which their peers share. */
#ifndef NPU_BENCH_WORKLOADS_H
#define NPU_BENCH_WORKLOADS_H

#define MATMUL_SIZE  2048
#define MATMUL_GFLOP (2e-9 * MATMUL_SIZE * MATMUL_SIZE * MATMUL_SIZE)

/* An addition reads two arrays and writes one. */
#define ADD_COUNT (16 << 20)
#define ADD_GB    (3e-9 * sizeof(float) * ADD_COUNT)

#define COPY_BYTES (64 << 20)
#define COPY_GB    (1e-9 * COPY_BYTES)

/* A launch adds one array of this many floats to another. */
#define LAUNCH_ELEMENTS 16
#define SYNC_LAUNCHES   200
#define QUEUED_LAUNCHES 2000

#endif
