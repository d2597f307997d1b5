// SPDX-License-Identifier: MIT
/* Asynchrony, streams, groups and messages. */
#include <sys/resource.h>
#include <unistd.h>

#include "job.h"

#define LARGE 1000003 /* more than a pipe holds */

static uint64_t cpu_ms(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000;
}

static void queue_ahead_of_peer(struct rank *rank)
{
    enum {
        COUNT = 8 << 20
    };
    uint32_t *data = device_pattern(rank, rank->rank, COUNT);

    if (rank->rank == 1)
        job_meet(2);
    OK(npu_ccl_all_reduce(rank->stream, rank->comm, data, data, COUNT, NPU_I32, NPU_CCL_SUM));
    if (rank->rank == 0) {
        usleep(200000);
        uint64_t before = cpu_ms();

        EXPECT(npu_stream_wait(rank->stream, 1000000000), NPU_ERROR_TIMEOUT, NULL);
        REQUIRE(cpu_ms() - before < 250, "waiting for 1 s took %d ms of CPU",
                (int)(cpu_ms() - before));
        job_meet(2);
    }
    OK(npu_ccl_synchronize(rank->stream, rank->comm));
    require_sum(data, 2, COUNT);
}

TEST(a_call_returns_before_the_peer_comes_and_waiting_is_free)
{
    job_run(&(struct job){2, queue_ahead_of_peer});
}

static void alternate_streams(struct rank *rank)
{
    enum {
        CALLS = 8,
        COUNT = 20000
    };
    npu_stream *streams[2] = {rank->stream};
    uint32_t *data[CALLS];

    OK(npu_stream_create(rank->device, NPU_PRIORITY_NORMAL, &streams[1]));
    for (int i = 0; i < CALLS; i++)
        data[i] = device_pattern(rank, rank->rank, COUNT + i);
    OK(npu_stream_delay(streams[rank->rank % 2], 50000000));
    for (int i = 0; i < CALLS; i++)
        OK(npu_ccl_all_reduce(streams[i % 2], rank->comm, data[i], data[i], COUNT + i, NPU_I32,
                              NPU_CCL_SUM));
    OK(npu_ccl_synchronize(streams[(CALLS - 1) % 2], rank->comm));
    for (int i = 0; i < CALLS; i++)
        require_sum(data[i], rank->count, COUNT + i);
}

TEST(calls_keep_their_order_across_streams)
{
    job_run(&(struct job){3, alternate_streams});
}

static void hold_at_barrier(struct rank *rank)
{
    if (rank->rank == 2) {
        usleep(200000);
        *job_word() = 1;
    }
    OK(npu_ccl_barrier(rank->stream, rank->comm));
    OK(npu_ccl_synchronize(rank->stream, rank->comm));
    REQUIRE(*job_word() == 1, "passed the barrier before rank 2 came");
}

TEST(a_barrier_waits_for_the_last_rank)
{
    job_run(&(struct job){3, hold_at_barrier});
}

static void send_empty_messages(struct rank *rank)
{
    static const size_t counts[] = {0, 5, 0, 0, LARGE, 0, 1};
    uint32_t *data[ARRAY_SIZE(counts)];

    for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
        data[i] = counts[i] ? device_pattern(rank, rank->rank ? 7 : (int)i, counts[i]) : NULL;
    /* An empty receive is a real one: it waits for its send. */
    if (rank->rank == 0)
        job_meet(2);
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        if (rank->rank == 0) {
            OK(npu_ccl_send(rank->stream, rank->comm, data[i], counts[i], NPU_I32, 1));
            continue;
        }
        OK(npu_ccl_receive(rank->stream, rank->comm, data[i], counts[i], NPU_I32, 0));
        if (i == 0) {
            EXPECT(npu_stream_wait(rank->stream, 50000000), NPU_ERROR_TIMEOUT, NULL);
            job_meet(2);
        }
    }
    OK(npu_ccl_synchronize(rank->stream, rank->comm));
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
        if (counts[i])
            require_pattern(data[i], (int)i, counts[i]);
}

TEST(empty_messages_keep_their_place)
{
    job_run(&(struct job){2, send_empty_messages});
}

static void receive_from_anyone(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, rank->rank, 10);
    int peer = -1;

    EXPECT(npu_ccl_probe(rank->comm, &peer), NPU_NOT_READY, NULL);
    job_meet(3);
    if (rank->rank == 2)
        OK(npu_ccl_send(rank->stream, rank->comm, data, 10, NPU_I32, 0));
    if (rank->rank != 0)
        return;
    while (npu_ccl_probe(rank->comm, &peer) == NPU_NOT_READY)
        usleep(1000);
    OK(npu_ccl_receive(rank->stream, rank->comm, data, 10, NPU_I32, peer));
    EXPECT(npu_ccl_probe(rank->comm, &peer), NPU_NOT_READY, NULL);
    OK(npu_ccl_synchronize(rank->stream, rank->comm));
    require_pattern(data, 2, 10);
}

TEST(probe_finds_the_sender)
{
    job_run(&(struct job){3, receive_from_anyone});
}

static void send_across_collective(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, rank->rank, LARGE);
    npu_stream *side;

    OK(npu_stream_create(rank->device, NPU_PRIORITY_NORMAL, &side));
    if (rank->rank == 0)
        OK(npu_ccl_send(side, rank->comm, data, LARGE, NPU_I32, 1));
    check_collective(rank, ALL_TO_ALL, 1000, false);
    if (rank->rank == 1)
        OK(npu_ccl_receive(side, rank->comm, data, LARGE, NPU_I32, 0));
    OK(npu_ccl_synchronize(side, rank->comm));
    require_pattern(data, 0, LARGE);
}

TEST(a_message_stays_pending_across_a_collective)
{
    job_run(&(struct job){2, send_across_collective});
}

/* Rank 2 takes rank 0's message only after rank 1 has got all of its own and passed it on. */
static void group_against_plain_calls(struct rank *rank)
{
    uint32_t *first = device_pattern(rank, rank->rank, LARGE);
    uint32_t *second = device_pattern(rank, rank->rank + 3, LARGE);

    if (rank->rank == 0) {
        OK(npu_ccl_group_start());
        OK(npu_ccl_send(rank->stream, rank->comm, second, LARGE, NPU_I32, 2));
        OK(npu_ccl_send(rank->stream, rank->comm, first, LARGE, NPU_I32, 1));
        OK(npu_ccl_group_end());
    } else {
        OK(npu_ccl_receive(rank->stream, rank->comm, first, LARGE, NPU_I32, rank->rank - 1));
        if (rank->rank == 1)
            OK(npu_ccl_send(rank->stream, rank->comm, first, LARGE, NPU_I32, 2));
        else
            OK(npu_ccl_receive(rank->stream, rank->comm, second, LARGE, NPU_I32, 0));
    }
    OK(npu_ccl_synchronize(rank->stream, rank->comm));
    require_pattern(first, 0, LARGE);
    require_pattern(second, rank->rank == 1 ? 4 : 3, LARGE);
}

TEST(the_messages_of_a_group_do_not_wait_for_each_other)
{
    job_run(&(struct job){3, group_against_plain_calls});
}

/* More calls than a ring holds, one device after the other, in nested groups. */
static void drive_two_devices(struct rank *first)
{
    enum {
        CALLS = 3000,
        COUNT = 10
    };
    struct rank ranks[2] = {*first, {.rank = 1, .device = 1}};
    npu_ccl_comm *comms[2], *halves[2];
    uint32_t *send[2], *sums[2], *swapped[2];

    OK(npu_stream_create(1, NPU_PRIORITY_NORMAL, &ranks[1].stream));
    OK(npu_ccl_comm_create_all(2, NULL, NULL, comms));
    OK(npu_ccl_group_start());
    for (int i = 0; i < 2; i++)
        OK(npu_ccl_comm_split(comms[i], 0, i, NULL, &halves[i]));
    OK(npu_ccl_group_end());

    OK(npu_ccl_group_start());
    for (int i = 0; i < 2; i++) {
        send[i] = device_pattern(&ranks[i], i, LARGE);
        sums[i] = device_pattern(&ranks[i], 7, COUNT);
        swapped[i] = device_pattern(&ranks[i], 7, LARGE);
        OK(npu_ccl_group_start());
        for (int call = 0; call < CALLS; call++)
            OK(npu_ccl_all_reduce(ranks[i].stream, halves[i], send[i], sums[i], COUNT, NPU_I32,
                                  NPU_CCL_SUM));
        OK(npu_ccl_send(ranks[i].stream, comms[i], send[i], LARGE, NPU_I32, !i));
        OK(npu_ccl_receive(ranks[i].stream, comms[i], swapped[i], LARGE, NPU_I32, !i));
        OK(npu_ccl_group_end());
        OK(npu_stream_query(ranks[i].stream));
    }
    OK(npu_ccl_group_end());
    for (int i = 0; i < 2; i++) {
        OK(npu_ccl_synchronize(ranks[i].stream, halves[i]));
        require_sum(sums[i], 2, COUNT);
        require_pattern(swapped[i], !i, LARGE);
        OK(npu_ccl_comm_destroy(halves[i]));
        OK(npu_ccl_comm_destroy(comms[i]));
    }
}

TEST(one_thread_drives_two_devices)
{
    job_run(&(struct job){1, drive_two_devices, .unjoined = true});
}
