// SPDX-License-Identifier: MIT
/* Peers of the collective benchmarks. They are commands, as MPI ranks must not fork. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "collectives.h"
#include "frame.h"

static double time_all_reduce(size_t bytes, int calls, int *out_rank)
{
    float *send = bench_alloc(bytes), *receive = bench_alloc(bytes);
    int count = (int)(bytes / sizeof(float));
    double samples[TIMED_STEPS + 1];

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, out_rank);
    for (int i = 0; i < count; i++)
        send[i] = rank_value(*out_rank, i);
    for (int step = 0; step <= TIMED_STEPS; step++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = bench_now();

        for (int i = 0; i < calls; i++)
            MPI_Allreduce(send, receive, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        samples[step] = (bench_now() - start) / calls;
    }
    for (int i = 0; i < count; i++)
        if (receive[i] != rank_value(0, i) + rank_value(1, i))
            bench_fail("element %d is wrong", i);
    MPI_Finalize();
    return bench_median(samples + 1, TIMED_STEPS);
}

static int report(int rank, const char *name, const char *unit, double value)
{
    if (rank == 0)
        printf("[{\"name\": \"%s\", \"unit\": \"%s\", \"value\": %.6g}]\n", name, unit, value);
    return EXIT_SUCCESS;
}

BENCH_COMMAND(allreduce_64m, "an all-reduce of 64 MiB on 2 ranks")
{
    int rank;
    double seconds = time_all_reduce(LARGE_BYTES, 1, &rank);

    (void)argc;
    return report(rank, argv[0], "GB/s", LARGE_BYTES / seconds / 1e9);
}

BENCH_COMMAND(allreduce_1k, "each of 2000 all-reduces of 1 KiB on 2 ranks")
{
    int rank;
    double seconds = time_all_reduce(SMALL_BYTES, SMALL_CALLS, &rank);

    (void)argc;
    return report(rank, argv[0], "us", seconds * 1e6);
}
