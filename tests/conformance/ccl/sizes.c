// SPDX-License-Identifier: MIT
/* Every collective on every number of ranks. The tests named full_* are left to the long suite. */
#include "job.h"

static const int rank_counts[] = {1, 2, 3, 4, 8};

static void quick_sizes(struct rank *rank)
{
    /* The last takes several rounds. */
    static const size_t totals[] = {0, 1, 1001, 16385, 600011};

    for (size_t i = 0; i < ARRAY_SIZE(totals); i++) {
        check_all_collectives(rank, totals[i], i % 2);
        if (rank->count <= 3)
            check_all_collectives(rank, totals[i], !(i % 2));
    }
}

TEST_FULL(processes, ARRAY_SIZE(rank_counts), 240)
{
    job_run(&(struct job){rank_counts[_i], quick_sizes});
}

static void two_sizes(struct rank *rank)
{
    check_all_collectives(rank, 77, false);
    check_all_collectives(rank, 300007, true);
}

static void larger_than_the_cache(struct rank *rank)
{
    check_all_collectives(rank, 2100001, rank->count == 2);
}

TEST_FULL(results_that_bypass_the_cache, 2, 240)
{
    job_run(&(struct job){2 + _i, larger_than_the_cache});
}

TEST(threads)
{
    job_run(&(struct job){4, two_sizes, .threads = true});
}

TEST_LOOP(graph, 3)
{
    job_run(&(struct job){_i + 1, check_graph});
}

static void full_sizes(struct rank *rank)
{
    size_t limit = ((size_t)rank->job->variant << 20) / sizeof(uint32_t);

    for (size_t total = 1; total <= limit; total *= 4) {
        check_all_collectives(rank, total - 1, false);
        check_all_collectives(rank, total, true);
        if (total < limit / 16)
            check_all_collectives(rank, total * 2 + 1, true);
    }
}

TEST_FULL(full_to_16_mib, ARRAY_SIZE(rank_counts), 900)
{
    job_run(&(struct job){rank_counts[_i], full_sizes, .variant = 16});
}

TEST_FULL(full_to_256_mib, ARRAY_SIZE(rank_counts), 900)
{
    job_run(&(struct job){rank_counts[_i], full_sizes, .variant = 256});
}
