// SPDX-License-Identifier: MIT
/* Going on after several ranks have been lost. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "job.h"

#define RANKS  5
#define FIRST  1
#define SECOND 3

/* When and how the second victim follows the first. */
enum end {
    DIES_SOON,
    FAULTS_SOON,
    DIES_ONCE_LISTED, /* as alive, by every survivor */
    EXITS_ONCE_LISTED,
    DIES_IN_THE_SHRINK,
    DIES_BETWEEN_LISTS, /* so that only rank 0 excludes it */
    ENDS
};

static void await_survivors(void)
{
    while (*job_word() < RANKS - 2)
        usleep(1000);
}

static void be_second_victim(struct rank *rank, enum end end)
{
    uint32_t *data = device_pattern(rank, 0, 1);
    npu_injection fault = NPU_INJECTION_INIT;
    npu_ccl_comm *smaller;

    job_meet(RANKS);
    while (!npu_ccl_comm_query(rank->comm))
        usleep(1000);
    usleep(10000);
    if (end == FAULTS_SOON) {
        OK(npu_inject_parse("memory-error", &fault));
        OK(npu_inject(rank->device, &fault));
        npu_fill_async(rank->stream, data, 0, 1, 4);
    }
    if (end != DIES_SOON)
        await_survivors();
    if (end == DIES_IN_THE_SHRINK) {
        /* The survivors will get its proposal, and then find nobody there. */
        npu_ccl_config config = NPU_CCL_CONFIG_INIT;

        config.timeout_ms = 1;
        EXPECT(npu_ccl_comm_shrink(rank->comm, (int[]){FIRST}, 1, &config, &smaller),
               NPU_ERROR_TIMEOUT, NULL);
    }
    if (end == EXITS_ONCE_LISTED)
        exit(EXIT_SUCCESS);
    raise(SIGKILL);
}

static void survive(struct rank *rank, enum end end)
{
    npu_ccl_comm *old = rank->comm;
    int lost[RANKS], count;

    job_meet(RANKS);
    npu_ccl_barrier(rank->stream, old);
    EXPECT(npu_ccl_synchronize(rank->stream, old), NPU_ERROR_REMOTE, "rank 1 died");
    OK(npu_ccl_comm_lost_ranks(old, lost, &count));
    ++*job_word();
    if (end >= DIES_ONCE_LISTED) {
        REQUIRE(count == 1 && lost[0] == FIRST, "%d ranks are lost", count);
        for (; end >= DIES_IN_THE_SHRINK && count == 1; usleep(1000))
            OK(npu_ccl_comm_lost_ranks(old, lost, &count));
        EXPECT(npu_ccl_comm_shrink(old, lost, 1 + (end == DIES_BETWEEN_LISTS && !rank->rank), NULL,
                                   &rank->comm),
               NPU_ERROR_REMOTE, "rank 3 is lost");
        OK(npu_ccl_comm_lost_ranks(old, lost, &count));
    }
    REQUIRE(count == 2 && lost[0] == FIRST && lost[1] == SECOND, "%d ranks are lost", count);
    OK(npu_ccl_comm_shrink(old, lost, count, NULL, &rank->comm));
    OK(npu_ccl_comm_destroy(old));
    rank->rank /= 2;
    rank->count -= 2;
    check_collective(rank, ALL_REDUCE, 1001, false);
}

static void lose_two_ranks(struct rank *rank)
{
    if (rank->rank == FIRST) {
        job_meet(RANKS);
        raise(SIGKILL);
    }
    if (rank->rank == SECOND)
        be_second_victim(rank, rank->job->variant);
    survive(rank, rank->job->variant);
}

static void run(enum end end, const char *hosts)
{
    job_run(&(struct job){RANKS, lose_two_ranks, end, .hosts = hosts,
                          .killed = 1 << FIRST | (end != EXITS_ONCE_LISTED) << SECOND});
}

TEST_LOOP(the_survivors_agree_on_two_lost_ranks, ENDS)
{
    run(_i, NULL);
}

TEST(network_the_survivors_agree_on_two_lost_ranks)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    run(DIES_SOON, "00011");
}

static void exclude_differently(struct rank *rank)
{
    npu_ccl_comm *smaller;

    if (rank->rank != 2)
        EXPECT(npu_ccl_comm_shrink(rank->comm, (int[]){2, 3}, rank->rank ? 1 : 2, NULL, &smaller),
               NPU_ERROR_MISMATCH, "only one of them excludes 3");
    check_collective(rank, ALL_REDUCE, 100, false);
}

TEST(lists_that_differ_about_a_live_rank_are_a_mismatch)
{
    job_run(&(struct job){4, exclude_differently});
}

static void *kill_later(void *microseconds)
{
    usleep((uintptr_t)microseconds);
    raise(SIGKILL);
    return NULL;
}

/* The manual's loop. members holds each rank's first number, and loses those that are left out. */
static void recover(struct rank *rank, int *members)
{
    npu_ccl_comm *old = rank->comm;
    int lost[RANKS], count, attempts = 0;
    npu_status status;
    pthread_t killer;

    do {
        OK(npu_ccl_comm_lost_ranks(old, lost, &count));
        if (members[rank->rank] == SECOND && !attempts)
            pthread_create(&killer, NULL, kill_later, (void *)(uintptr_t)rank->job->variant);
        status = npu_ccl_comm_shrink(old, lost, count, NULL, &rank->comm);
    } while (status == NPU_ERROR_REMOTE && ++attempts < RANKS);
    OK(status);
    OK(npu_ccl_comm_destroy(old));
    while (count--) {
        int *member = &members[lost[count]];

        REQUIRE(*member == FIRST || *member == SECOND, "rank %d was named as lost", *member);
        memmove(member, member + 1, (--rank->count - lost[count]) * sizeof(*member));
        rank->rank -= rank->rank > lost[count];
    }
}

static void lose_one_while_shrinking(struct rank *rank)
{
    int members[RANKS] = {0, 1, 2, 3, 4};

    job_meet(RANKS);
    if (rank->rank == FIRST)
        raise(SIGKILL);
    while (rank->count > RANKS - 2) {
        while (!npu_ccl_comm_query(rank->comm))
            usleep(1000);
        recover(rank, members);
    }
    check_collective(rank, ALL_REDUCE, 1001, false);
}

/* The second death comes from 50 microseconds to 160 ms into the shrink. */
TEST_FULL(full_a_rank_may_die_at_any_point_of_a_shrink, 36, 60)
{
    job_run(&(struct job){RANKS, lose_one_while_shrinking, (3 + _i % 3) * (16 << _i / 3),
                          .killed = 1 << FIRST | 1 << SECOND});
}
