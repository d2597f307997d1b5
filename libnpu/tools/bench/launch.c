// SPDX-License-Identifier: MIT
/* What it costs to launch an operator that has almost nothing to do: by itself, or in a graph. */
#include "bench.h"
#include "workloads.h"

#define GRAPH_OPERATORS 100
#define GRAPH_REPEATS   50

/* A step is some rounds, each of some additions and then a wait. */
struct counter {
    npu_stream *stream;
    npu_graph *graph; /* of a round's additions, or NULL to launch them one by one */
    npu_tensor sum, ones;
    int rounds, additions;
    int launches;
};

static void launch_each(struct counter *c)
{
    for (int i = 0; i < c->additions; i++)
        MUST(npu_binary(c->stream, NPU_OP_ADD, &c->sum, &c->sum, &c->ones));
}

static void step(void *context)
{
    struct counter *c = context;

    for (int i = 0; i < c->rounds; i++) {
        if (c->graph)
            MUST(npu_graph_launch(c->graph, c->stream));
        else
            launch_each(c);
        MUST(npu_stream_synchronize(c->stream));
    }
    c->launches += c->rounds * c->additions;
}

static double microseconds_per_round(int rounds, int additions, bool as_graph)
{
    const int64_t shape[] = {LAUNCH_ELEMENTS};
    float sums[LAUNCH_ELEMENTS];
    struct counter c = {
        .stream = bench_stream(),
        .sum = bench_tensor(NPU_F32, 1, shape),
        .ones = bench_tensor(NPU_F32, 1, shape),
        .rounds = rounds,
        .additions = additions,
    };

    MUST(npu_fill(c.stream, &c.ones, npu_scalar_int(1)));
    if (as_graph) {
        MUST(npu_graph_begin_capture(c.stream, NULL));
        launch_each(&c);
        MUST(npu_graph_end_capture(c.stream, &c.graph));
    }
    double seconds = bench_time(step, &c);

    MUST(npu_copy(sums, c.sum.data, sizeof(sums)));
    for (int i = 0; i < LAUNCH_ELEMENTS; i++)
        if (sums[i] != (float)c.launches)
            bench_fail("%g of %d launches took effect", sums[i], c.launches);
    return seconds / rounds * 1e6;
}

BENCH(launch_sync, "us", "a tiny operator, then a wait for it")
{
    return microseconds_per_round(SYNC_LAUNCHES, 1, false);
}

BENCH(launch_queued, "us", "each of 2000 tiny operators, with one wait at the end")
{
    return microseconds_per_round(1, QUEUED_LAUNCHES, false) / QUEUED_LAUNCHES;
}

BENCH(graph_replay, "us", "100 tiny operators replayed as a graph, to completion")
{
    return microseconds_per_round(GRAPH_REPEATS, GRAPH_OPERATORS, true);
}

BENCH(graph_eager, "us", "the same 100 launched one by one, to completion")
{
    return microseconds_per_round(GRAPH_REPEATS, GRAPH_OPERATORS, false);
}
