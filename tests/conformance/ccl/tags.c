// SPDX-License-Identifier: MIT
/* Messages with tags. */
#include <limits.h>
#include <unistd.h>

#include "job.h"

static const int tags[] = {1, 0, -1, 1 << 16, INT_MAX, INT_MIN};

static void exchange(struct rank *rank)
{
    for (size_t i = 0; i < ARRAY_SIZE(tags); i++) {
        size_t count = (size_t[]){4, 200001, 0}[i % 3];
        uint32_t *data = device_pattern(rank, rank->rank ? 7 : (int)i, count + 1);

        if (rank->rank == 0)
            OK(npu_ccl_send_tagged(rank->stream, rank->comm, data, count, NPU_I32, 1, tags[i]));
        else
            OK(npu_ccl_receive_tagged(rank->stream, rank->comm, data, count, NPU_I32, 0, tags[i]));
        OK(npu_ccl_synchronize(rank->stream, rank->comm));
        if (count)
            require_pattern(data, (int)i, count);
    }
}

/* Rank 0 sends with the first tag and then the second. Rank 1 receives them the other way round. */
static void cross(struct rank *rank, int first, int second, const char *sent, const char *wanted)
{
    uint32_t *data = device_pattern(rank, rank->rank, 4);
    npu_ccl_comm *comm;

    OK(npu_ccl_comm_split(rank->comm, 0, 0, NULL, &comm));
    for (int i = 0; i < 2; i++) {
        if (rank->rank == 0)
            npu_ccl_send_tagged(rank->stream, comm, data, 4, NPU_I32, 1, i ? second : first);
        else
            npu_ccl_receive_tagged(rank->stream, comm, data, 4, NPU_I32, 0, i ? first : second);
    }
    /* Between hosts both messages are buffered, so the sender hears of it in its next call. */
    if (rank->job->hosts)
        npu_ccl_barrier(rank->stream, comm);
    EXPECT(npu_ccl_synchronize(rank->stream, comm), NPU_ERROR_MISMATCH, sent);
    MENTIONS(wanted);
    OK(npu_ccl_comm_destroy(comm));
    require_pattern(data, rank->rank, 4);
}

static void exchange_and_cross(struct rank *rank)
{
    exchange(rank);
    cross(rank, 1, 2, "rank 0 has message(count=4, i32, tag=1)", "tag=2");
    cross(rank, 0, -5, "rank 0 has message(count=4, i32, tag=0)", "tag=-5");
    if (!rank->job->hosts) {
        cross(rank, 5, 0, "rank 0 has message(count=4, i32, tag=5)", "tag=0");
        cross(rank, 1, 1 + (1 << 30), "tag=1)", "tag=1073741825");
    }
}

TEST(equal_tags_match_and_crossed_ones_fail_on_both_ranks)
{
    job_run(&(struct job){2, exchange_and_cross});
}

TEST(network_equal_tags_match_and_crossed_ones_fail_on_both_ranks)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    job_run(&(struct job){2, exchange_and_cross, .hosts = "01"});
}

static void probe_by_tag(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, rank->rank, 4);
    int peer;

    if (rank->rank) {
        OK(npu_ccl_send_tagged(rank->stream, rank->comm, data, 4, NPU_I32, 0, 10 * rank->rank));
        OK(npu_ccl_synchronize(rank->stream, rank->comm));
    }
    job_meet(3);
    for (int sender = 2; rank->rank == 0 && sender > 0; sender--) {
        EXPECT(npu_ccl_probe(rank->comm, &peer), NPU_NOT_READY, "next message has tag");
        OK(npu_ccl_probe_tagged(rank->comm, 10 * sender, &peer));
        OK(npu_ccl_receive_tagged(rank->stream, rank->comm, data, 4, NPU_I32, peer, 10 * sender));
        OK(npu_ccl_synchronize(rank->stream, rank->comm));
        require_pattern(data, sender, 4);
    }
}

TEST(probe_finds_the_sender_of_a_tag)
{
    job_run(&(struct job){3, probe_by_tag});
}

static void send_to_self(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, 0, 8);

    OK(npu_ccl_group_start());
    OK(npu_ccl_send_tagged(rank->stream, rank->comm, data, 4, NPU_I32, 0, 3));
    OK(npu_ccl_receive_tagged(rank->stream, rank->comm, data + 4, 4, NPU_I32, 0, 4));
    EXPECT(npu_ccl_group_end(), NPU_ERROR_MISMATCH, "tag=3");
    MENTIONS("tag=4");
}

TEST(a_message_to_oneself_needs_equal_tags_too)
{
    job_run(&(struct job){1, send_to_self});
}
