// SPDX-License-Identifier: MIT
/* What the pool saves. Its peer is the row without it. */
#include "bench.h"

#define BLOCK_SIZE  (1 << 20)
#define ALLOCATIONS 500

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
