// SPDX-License-Identifier: MIT
/* Whatever goes wrong on one rank, every rank hears the cause and none hangs. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "job.h"

#define COUNT  1000003
#define VICTIM 1

enum fate {
    KILLED,
    KILLED_WITH_CHILD,
    ABORTS,
    EXITS,
    FAULTS,
    RESETS,
    FATES
};

static const char *const causes[FATES] = {
    [KILLED] = "rank 1 died",
    [KILLED_WITH_CHILD] = "rank 1 died",
    [ABORTS] = "rank 1 aborted",
    [EXITS] = "rank 1 exited",
    [FAULTS] = "rank 1's device failed",
    [RESETS] = "rank 1's device failed: npu_device_reset",
};

static npu_status all_reduce(struct rank *rank, void *data, size_t count)
{
    return npu_ccl_all_reduce(rank->stream, rank->comm, data, data, count, NPU_I32, NPU_CCL_SUM);
}

static void meet_fate(struct rank *rank, enum fate fate, void *data)
{
    /* The child outlives the test's limit for the report. */
    if (fate == KILLED_WITH_CHILD && fork() == 0) {
        sleep(4);
        _exit(0);
    }
    *job_word() = now_ms();
    if (fate <= KILLED_WITH_CHILD)
        raise(SIGKILL);
    if (fate == EXITS)
        exit(EXIT_SUCCESS);
    if (fate == ABORTS) {
        OK(npu_ccl_comm_abort(rank->comm));
        EXPECT(npu_ccl_synchronize(rank->stream, rank->comm), NPU_ERROR_ABORTED, causes[fate]);
    } else if (fate == RESETS) {
        OK(npu_device_reset(rank->device));
    } else {
        all_reduce(rank, data, COUNT);
        EXPECT(npu_ccl_synchronize(rank->stream, rank->comm), NPU_ERROR_DEVICE_FAULT, causes[fate]);
    }
    job_meet(rank->count);
}

/* The others are in mid-collective, with more queued behind it. Then they go on without the victim.
 */
static void lose_a_rank(struct rank *rank)
{
    enum fate fate = rank->job->variant;
    uint32_t *data = device_pattern(rank, rank->rank, COUNT);
    int lost[MAX_RANKS], lost_count;
    npu_ccl_comm *old = rank->comm;

    OK(all_reduce(rank, data, COUNT));
    OK(npu_ccl_synchronize(rank->stream, rank->comm));
    for (int i = 0; i < 5 && rank->rank != VICTIM; i++)
        OK(all_reduce(rank, data, COUNT));
    job_meet(rank->count);
    if (rank->rank == VICTIM) {
        meet_fate(rank, fate, data);
        return;
    }
    EXPECT(npu_ccl_synchronize(rank->stream, old), NPU_ERROR_REMOTE, causes[fate]);
    if (fate <= KILLED_WITH_CHILD)
        REQUIRE(now_ms() - *job_word() < 2000, "it took %d ms", (int)(now_ms() - *job_word()));
    EXPECT(all_reduce(rank, data, 1), NPU_ERROR_REMOTE, causes[fate]);

    OK(npu_ccl_comm_lost_ranks(old, lost, &lost_count));
    REQUIRE(fate == ABORTS ? !lost_count : lost_count == 1 && lost[0] == VICTIM,
            "%d ranks are lost", lost_count);
    OK(npu_ccl_comm_shrink(old, (int[]){VICTIM}, 1, NULL, &rank->comm));
    OK(npu_ccl_comm_destroy(old));
    rank->rank -= rank->rank > VICTIM;
    rank->count--;
    check_collective(rank, ALL_REDUCE, 20001, false);
    if (fate == ABORTS || fate > EXITS)
        job_meet(rank->count + 1);
}

static void run_fate(enum fate fate, const char *hosts)
{
    if (fate == FAULTS)
        setenv("NPU_INJECT", "memory-error,rank=1,collective=1", 1);
    job_run(&(struct job){3, lose_a_rank, fate, .hosts = hosts,
                          .killed = fate <= KILLED_WITH_CHILD ? 1 << VICTIM : 0});
}

TEST_LOOP(the_others_name_a_lost_rank_and_shrink, FATES)
{
    run_fate(_i, NULL);
}

TEST_LOOP(network_the_others_name_a_lost_rank_and_shrink, 3)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    run_fate((enum fate[]){KILLED, ABORTS, FAULTS}[_i], "001");
}

/* The peer is stopped, so nothing here can count on it. */
static void abort_two(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, rank->rank, COUNT);
    npu_ccl_comm *comms[2] = {rank->comm};
    int first = rank->job->variant % 2;

    OK(npu_ccl_comm_split(rank->comm, 0, 0, NULL, &comms[1]));
    job_meet(2);
    if (rank->rank == VICTIM) {
        *job_word() = getpid();
        raise(SIGSTOP);
    }
    while (!*job_word())
        usleep(1000);
    for (int i = 0; i < 2; i++) {
        rank->comm = comms[i];
        OK(all_reduce(rank, data, COUNT));
        OK(npu_ccl_receive(rank->stream, rank->comm, data, COUNT, NPU_I32, VICTIM));
    }
    if (rank->job->variant >= 2)
        kill((pid_t)*job_word(), SIGKILL);
    OK(npu_ccl_comm_abort(comms[first]));
    OK(npu_ccl_comm_abort(comms[!first]));
    OK(npu_ccl_comm_abort(comms[!first]));
    REQUIRE(npu_stream_synchronize(rank->stream) != NPU_OK, "aborted calls passed for done");
    OK(npu_ccl_comm_destroy(comms[first]));
    rank->comm = comms[!first];
    require_pattern(data, 0, COUNT);
    if (rank->job->variant < 2)
        kill((pid_t)*job_word(), SIGKILL);
}

TEST_LOOP(abort_is_local_in_either_order_and_after_a_death, 4)
{
    job_run(&(struct job){2, abort_two, _i, .killed = 1 << VICTIM});
}

static const char *const disagreements[][2] = {
    {"all_reduce(count=100, i32, sum)", "all_reduce(count=900001, i32, sum)"},
    {"all_reduce(count=100, i32, sum)", "all_reduce(count=0, i32, sum)"},
    {"all_reduce(count=100, i32, sum)", "all_reduce(count=100, f32, sum)"},
    {"all_reduce(count=100, i32, sum)", "all_reduce(count=100, i32, max)"},
    {"all_reduce(count=100, i32, sum)", "barrier()"},
    {"broadcast(count=100, i32, root=0)", "broadcast(count=100, i32, root=1)"},
    {"counts[2]=30", "counts[2]=31"},
    {"all_to_all_v(count=10, i32)", "all_to_all_v(count=11, i32)"},
    {"message(count=100, i32, tag=0)", "message(count=101, i32, tag=0)"},
    {"all_reduce(count=100, i32, sum)", "all_reduce(count=101, i32, sum)"},
};

static void replay_all_reduce(struct rank *rank, uint32_t *data, size_t count)
{
    npu_graph *graph;

    OK(npu_graph_begin_capture(rank->stream, NULL));
    OK(all_reduce(rank, data, count));
    OK(npu_graph_end_capture(rank->stream, &graph));
    job_meet(rank->count);
    OK(npu_graph_launch(graph, rank->stream));
    OK(npu_graph_destroy(graph));
}

static void call_differently(struct rank *rank, int variant, uint32_t *data, bool odd)
{
    npu_stream *stream = rank->stream;
    npu_ccl_comm *comm = rank->comm;

    if (variant <= 4 && !odd)
        all_reduce(rank, data, 100);
    else if (variant <= 1)
        all_reduce(rank, data, variant ? 0 : 900001);
    else if (variant <= 3)
        npu_ccl_all_reduce(stream, comm, data, data, 100, variant == 2 ? NPU_F32 : NPU_I32,
                           variant == 3 ? NPU_CCL_MAX : NPU_CCL_SUM);
    else if (variant == 4)
        npu_ccl_barrier(stream, comm);
    else if (variant == 5)
        npu_ccl_broadcast(stream, comm, data, data, 100, NPU_I32, odd);
    else if (variant == 6)
        npu_ccl_all_gather_v(stream, comm, data + 100, data, (size_t[]){10, 20, 30 + odd}, NULL,
                             NPU_I32);
    else if (variant == 7)
        npu_ccl_all_to_all_v(stream, comm, data, (size_t[]){10 + odd, 10, 10}, NULL, data + COUNT,
                             (size_t[]){10, 10, 10}, NULL, NPU_I32);
    else if (variant == 9)
        replay_all_reduce(rank, data, 100 + odd);
    else if (rank->rank == 0)
        npu_ccl_send(stream, comm, data, 100, NPU_I32, VICTIM);
    else if (odd)
        npu_ccl_receive(stream, comm, data, 101, NPU_I32, 0);
}

static void disagree(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, rank->rank, COUNT + 100);
    npu_ccl_comm *parent = rank->comm;

    for (int variant = 0; variant < (int)ARRAY_SIZE(disagreements); variant++) {
        OK(npu_ccl_comm_split(parent, 0, 0, NULL, &rank->comm));
        call_differently(rank, variant, data, rank->rank == VICTIM);
        /* Where only two ranks disagree, the third hears of it in its next call. */
        if (variant == 7 || variant == 8)
            npu_ccl_barrier(rank->stream, rank->comm);
        EXPECT(npu_ccl_synchronize(rank->stream, rank->comm), NPU_ERROR_MISMATCH, "rank 1");
        MENTIONS(disagreements[variant][0]);
        MENTIONS(disagreements[variant][1]);
        require_pattern(data, rank->rank, COUNT);
        OK(npu_ccl_comm_destroy(rank->comm));
    }
    rank->comm = parent;
    check_collective(rank, ALL_REDUCE, 100, false);
}

TEST(ranks_that_disagree_all_fail_with_both_values)
{
    job_run(&(struct job){3, disagree});
}

TEST_FULL(network_ranks_that_disagree_all_fail_with_both_values, 1, 240)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    job_run(&(struct job){3, disagree, .hosts = "010"});
}

static void be_late(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, rank->rank, 100);
    int log = memfd_create("log", 0);
    char text[4096] = "";

    dup2(log, STDERR_FILENO);
    OK(npu_ccl_broadcast(rank->stream, rank->comm, data, data, 7, NPU_I32, 2));
    OK(npu_ccl_synchronize(rank->stream, rank->comm));
    job_meet(rank->count);
    OK(npu_ccl_comm_set_timeout(rank->comm, 400));
    /* Idle time does not count. */
    usleep(700000);
    OK(npu_ccl_comm_query(rank->comm));
    job_meet(rank->count);

    uint64_t start = now_ms();

    if (rank->rank != VICTIM)
        all_reduce(rank, data, 100);
    while (npu_ccl_synchronize(rank->stream, rank->comm) == NPU_OK && rank->rank == VICTIM)
        usleep(10000);
    EXPECT(npu_ccl_comm_query(rank->comm), NPU_ERROR_TIMEOUT, "400 ms for rank ");
    REQUIRE(rank->rank == VICTIM || now_ms() - start >= 300, "it timed out early");
    REQUIRE(pread(log, text, sizeof(text) - 1, 0) > 0, "nothing was logged");
    REQUIRE(
        strstr(text, "call 0: broadcast(count=7, i32, root=2)") &&
            strstr(text, rank->rank == VICTIM ? "queued 1 coll" : "call 1: all_reduce(count=100"),
        "the log is: %s", text);
}

TEST(a_time_out_makes_every_rank_log_its_calls)
{
    job_run(&(struct job){3, be_late});
}

static void finish_and_exit(struct rank *rank)
{
    check_collective(rank, ALL_REDUCE, 100, false);
    if (rank->rank == VICTIM)
        exit(EXIT_SUCCESS);
    usleep(700000);
    OK(npu_ccl_comm_query(rank->comm));
}

TEST(a_rank_that_has_finished_may_exit_without_destroying)
{
    job_run(&(struct job){2, finish_and_exit});
}
