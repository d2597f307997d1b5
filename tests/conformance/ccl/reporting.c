// SPDX-License-Identifier: MIT
/* Whatever tells the host that a failed call is done reports the failure instead. */
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "job.h"

#define COUNT 1000
#define CAUSE "rank 1 died"

static _Atomic int callback_status = NPU_NOT_READY;

static void note_status(npu_status status, void *unused)
{
    (void)unused;
    callback_status = status;
}

static npu_event *record(npu_stream *stream)
{
    npu_event *event;

    OK(npu_event_create(0, &event));
    OK(npu_event_record(event, stream));
    return event;
}

static void all_reduce(struct rank *rank, uint32_t *data)
{
    OK(npu_ccl_all_reduce(rank->stream, rank->comm, data, data, COUNT, NPU_I32, NPU_CCL_SUM));
}

enum way {
    PLAIN,
    REPLAYED,
    GROUPED,
    WAYS
};

static void queue_doomed_call(struct rank *rank, uint32_t *data)
{
    npu_graph *graph;

    if (rank->job->variant == PLAIN) {
        all_reduce(rank, data);
    } else if (rank->job->variant == REPLAYED) {
        OK(npu_graph_begin_capture(rank->stream, NULL));
        all_reduce(rank, data);
        OK(npu_graph_end_capture(rank->stream, &graph));
        OK(npu_graph_launch(graph, rank->stream));
        OK(npu_graph_destroy(graph));
    } else {
        npu_ccl_transfer transfers[] = {{data, 1, NPU_I32, 1, true}, {data + 1, 1, NPU_I32, 1}};

        OK(npu_ccl_batch(rank->stream, rank->comm, transfers, 2));
    }
}

static void ask_in_every_way(struct rank *rank)
{
    uint32_t *good = device_pattern(rank, rank->rank, COUNT), value;
    uint32_t *data = device_pattern(rank, rank->rank, COUNT);
    npu_stream *follower, *bystander;
    npu_status status;

    all_reduce(rank, good);
    OK(npu_stream_synchronize(rank->stream));
    if (rank->rank == 1) {
        job_meet(2);
        raise(SIGKILL);
    }
    OK(npu_stream_create(rank->device, NPU_PRIORITY_NORMAL, &follower));
    OK(npu_stream_create(rank->device, NPU_PRIORITY_NORMAL, &bystander));
    npu_event *before = record(rank->stream);

    queue_doomed_call(rank, data);
    npu_event *after = record(rank->stream);

    OK(npu_stream_wait_event(follower, after));
    OK(npu_stream_add_callback(follower, note_status, NULL));
    job_meet(2);

    while ((status = npu_event_query(after)) == NPU_NOT_READY)
        usleep(100);
    EXPECT(status, NPU_ERROR_REMOTE, CAUSE);
    EXPECT(npu_event_synchronize(after), NPU_ERROR_REMOTE, CAUSE);
    EXPECT(npu_stream_synchronize(rank->stream), NPU_ERROR_REMOTE, CAUSE);
    EXPECT(npu_stream_query(rank->stream), NPU_ERROR_REMOTE, CAUSE);
    EXPECT(npu_stream_synchronize(follower), NPU_ERROR_REMOTE, CAUSE);
    EXPECT(npu_device_synchronize(rank->device), NPU_ERROR_REMOTE, CAUSE);
    EXPECT(npu_copy(&value, data, sizeof(value)), NPU_ERROR_REMOTE, CAUSE);
    REQUIRE(callback_status == NPU_ERROR_REMOTE, "the callback got %d", callback_status);
    OK(npu_event_query(before));
    OK(npu_stream_synchronize(bystander));

    /* Once the program has been told, new work is good. What failed stays failed. */
    EXPECT(npu_ccl_comm_query(rank->comm), NPU_ERROR_REMOTE, CAUSE);
    OK(npu_copy_async(rank->stream, data, good, COUNT * sizeof(*data)));
    OK(npu_stream_synchronize(rank->stream));
    require_sum(data, 2, COUNT);
    EXPECT(npu_event_query(after), NPU_ERROR_REMOTE, CAUSE);
    OK(npu_event_destroy(before));
    OK(npu_event_destroy(after));
}

TEST_LOOP(every_query_wait_copy_and_callback_reports_a_death, WAYS)
{
    job_run(&(struct job){2, ask_in_every_way, _i, .killed = 1 << 1});
}

static void destroy_without_asking(struct rank *rank)
{
    if (rank->rank == 0)
        all_reduce(rank, device_pattern(rank, 0, COUNT));
    job_meet(2);
    if (rank->rank == 1)
        raise(SIGKILL);
    EXPECT(npu_ccl_comm_destroy(rank->comm), NPU_ERROR_REMOTE, CAUSE);
    rank->comm = NULL;
}

TEST(destroy_reports_a_failure_that_nobody_has_heard_of)
{
    job_run(&(struct job){2, destroy_without_asking, .killed = 1 << 1});
}

static void abort_before_reading(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, rank->rank, COUNT), value;
    npu_stream *follower;

    if (rank->rank == 0) {
        OK(npu_stream_create(rank->device, NPU_PRIORITY_NORMAL, &follower));
        all_reduce(rank, data);
        npu_event *after = record(rank->stream);

        OK(npu_ccl_comm_abort(rank->comm));
        EXPECT(npu_copy(&value, data, sizeof(value)), NPU_ERROR_ABORTED, "aborted");

        /* Now it has been told. Only an event from before that carries the failure on. */
        EXPECT(npu_ccl_comm_query(rank->comm), NPU_ERROR_ABORTED, "aborted");
        npu_event *later = record(rank->stream);

        OK(npu_stream_wait_event(follower, later));
        OK(npu_stream_synchronize(follower));
        OK(npu_stream_wait_event(follower, after));
        EXPECT(npu_stream_synchronize(follower), NPU_ERROR_ABORTED, "aborted");
        OK(npu_event_destroy(after));
        OK(npu_event_destroy(later));
    }
    job_meet(2);
}

TEST(an_abort_hides_nothing_from_a_later_reader)
{
    job_run(&(struct job){2, abort_before_reading});
}

static void destroy_under_a_graph(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, rank->rank, COUNT);
    npu_graph *graph;

    OK(npu_graph_begin_capture(rank->stream, NULL));
    all_reduce(rank, data);
    OK(npu_graph_end_capture(rank->stream, &graph));
    job_meet(2);
    if (rank->rank == 1)
        usleep(100000);
    OK(npu_graph_launch(graph, rank->stream));
    OK(npu_ccl_comm_destroy(rank->comm));
    rank->comm = NULL;
    OK(npu_stream_query(rank->stream));
    require_sum(data, 2, COUNT);
    job_meet(2);
    OK(npu_graph_launch(graph, rank->stream));
    EXPECT(npu_stream_synchronize(rank->stream), NPU_ERROR_ABORTED, "destroyed");
    OK(npu_graph_destroy(graph));
}

TEST(destroy_waits_for_a_replay_and_fails_later_ones)
{
    job_run(&(struct job){2, destroy_under_a_graph});
}

static void look_after_the_death(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, rank->rank, COUNT);
    volatile uint32_t *done;
    int lost[MAX_RANKS], count = 0;

    /* A word tells the rank that its call has ended, without the runtime's knowing. */
    OK(npu_memory_alloc_host(sizeof(*done), 0, (void **)&done));
    all_reduce(rank, data);
    OK(npu_stream_write_value(rank->stream, (void *)done, sizeof(*done), 1));
    while (!*done)
        usleep(1000);
    job_meet(2);
    if (rank->rank == 1)
        raise(SIGKILL);
    for (; !count; usleep(1000))
        OK(npu_ccl_comm_lost_ranks(rank->comm, lost, &count));
    OK(npu_stream_query(rank->stream));
    require_sum(data, 2, COUNT);
}

TEST(a_call_that_ended_before_a_death_stays_good)
{
    job_run(&(struct job){2, look_after_the_death, .killed = 1 << 1});
}
