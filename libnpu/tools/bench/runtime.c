// SPDX-License-Identifier: MIT
/* What graphs and the pool save. Each has a row without it, which is its peer. */
#include "bench.h"

#define OPERATORS   100
#define ELEMENTS    16
#define REPEATS     50
#define BLOCK_SIZE  (1 << 20)
#define ALLOCATIONS 500

struct sequence {
    npu_stream *stream;
    npu_graph *graph; /* or NULL to launch one by one */
    npu_tensor sum, ones;
    int runs;
};

static void launch_each(struct sequence *s)
{
    for (int i = 0; i < OPERATORS; i++)
        MUST(npu_binary(s->stream, NPU_OP_ADD, &s->sum, &s->sum, &s->ones));
}

static void run_sequences(void *context)
{
    struct sequence *s = context;

    for (int i = 0; i < REPEATS; i++, s->runs++) {
        if (s->graph)
            MUST(npu_graph_launch(s->graph, s->stream));
        else
            launch_each(s);
        MUST(npu_stream_synchronize(s->stream));
    }
}

static double microseconds_per_sequence(bool as_graph)
{
    const int64_t shape[] = {ELEMENTS};
    struct sequence s = {.stream = bench_stream(),
                         .sum = bench_tensor(NPU_I32, 1, shape),
                         .ones = bench_tensor(NPU_I32, 1, shape)};
    int32_t sums[ELEMENTS];

    MUST(npu_fill(s.stream, &s.ones, npu_scalar_int(1)));
    if (as_graph) {
        MUST(npu_graph_begin_capture(s.stream, NULL));
        launch_each(&s);
        MUST(npu_graph_end_capture(s.stream, &s.graph));
    }

    double seconds = bench_time(run_sequences, &s);

    MUST(npu_copy(sums, s.sum.data, sizeof(sums)));
    for (int i = 0; i < ELEMENTS; i++)
        if (sums[i] != s.runs * OPERATORS)
            bench_fail("%d of %d launches took effect", sums[i], s.runs * OPERATORS);
    return seconds / REPEATS * 1e6;
}

BENCH(graph_replay, "us", "100 tiny operators replayed as a graph, to completion")
{
    return microseconds_per_sequence(true);
}

BENCH(graph_eager, "us", "the same 100 launched one by one, to completion")
{
    return microseconds_per_sequence(false);
}

static void allocate_from_pool(void *stream)
{
    for (int i = 0; i < ALLOCATIONS; i++) {
        void *block;

        MUST(npu_pool_alloc(NULL, stream, BLOCK_SIZE, &block));
        MUST(npu_pool_free(block));
    }
}

static void allocate_from_back_end(void *unused)
{
    (void)unused;
    for (int i = 0; i < ALLOCATIONS; i++) {
        void *memory;

        MUST(npu_memory_alloc(0, BLOCK_SIZE, &memory));
        MUST(npu_memory_free(memory));
    }
}

BENCH(pool_alloc, "ns", "allocating and freeing 1 MiB in the pool")
{
    double seconds = bench_time(allocate_from_pool, bench_stream());
    npu_pool_stats stats = NPU_POOL_STATS_INIT;

    MUST(npu_pool_get_stats(0, &stats));
    if (stats.allocations[NPU_SIZE_ALL].removed < ALLOCATIONS ||
        stats.allocations[NPU_SIZE_ALL].current)
        bench_fail("the pool did not see the allocations");
    return seconds / ALLOCATIONS * 1e9;
}

BENCH(memory_alloc, "ns", "allocating and freeing 1 MiB in the back end, uncached")
{
    return bench_time(allocate_from_back_end, NULL) / ALLOCATIONS * 1e9;
}
