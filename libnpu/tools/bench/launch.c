// SPDX-License-Identifier: MIT
/* What it costs to launch an operator that has almost nothing to do. */
#include "bench.h"
#include "workloads.h"

struct counter {
    npu_stream *stream;
    npu_tensor sum, ones;
    int per_step;
    bool wait_for_each;
    int launches;
};

static void step(void *context)
{
    struct counter *c = context;

    for (int i = 0; i < c->per_step; i++) {
        MUST(npu_binary(c->stream, NPU_OP_ADD, &c->sum, &c->sum, &c->ones));
        if (c->wait_for_each)
            MUST(npu_stream_synchronize(c->stream));
    }
    MUST(npu_stream_synchronize(c->stream));
    c->launches += c->per_step;
}

static double microseconds_per_launch(int per_step, bool wait_for_each)
{
    const int64_t shape[] = {LAUNCH_ELEMENTS};
    float sums[LAUNCH_ELEMENTS];
    struct counter c = {
        .stream = bench_stream(),
        .sum = bench_tensor(NPU_F32, 1, shape),
        .ones = bench_tensor(NPU_F32, 1, shape),
        .per_step = per_step,
        .wait_for_each = wait_for_each,
    };

    MUST(npu_fill(c.stream, &c.ones, npu_scalar_int(1)));
    double seconds = bench_time(step, &c);

    MUST(npu_copy(sums, c.sum.data, sizeof(sums)));
    for (int i = 0; i < LAUNCH_ELEMENTS; i++)
        if (sums[i] != (float)c.launches)
            bench_fail("%g of %d launches took effect", sums[i], c.launches);
    return seconds / per_step * 1e6;
}

BENCH(launch_sync, "us", "a tiny operator, then a wait for it")
{
    return microseconds_per_launch(SYNC_LAUNCHES, true);
}

BENCH(launch_queued, "us", "each of 2000 tiny operators, with one wait at the end")
{
    return microseconds_per_launch(QUEUED_LAUNCHES, false);
}
