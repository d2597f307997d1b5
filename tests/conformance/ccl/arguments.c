// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"

#define REFUSED(call, text) EXPECT(call, NPU_ERROR_INVALID_ARGUMENT, text)

static void refuse_collectives(struct rank *rank, uint32_t *data)
{
    npu_stream *stream = rank->stream, *foreign;
    npu_ccl_comm *comm = rank->comm;
    uint32_t ordinary[4] = {0};

    OK(npu_stream_get_default(!rank->device, &foreign));
    REFUSED(npu_ccl_barrier(stream, NULL), "comm");
    REFUSED(npu_ccl_barrier(NULL, comm), "stream");
    REFUSED(npu_ccl_barrier(foreign, comm), "stream is on device");
    REFUSED(npu_ccl_all_reduce(stream, comm, NULL, data, 1, NPU_I32, NPU_CCL_SUM), "send is NULL");
    REFUSED(npu_ccl_all_reduce(stream, comm, data, ordinary, 1, NPU_I32, NPU_CCL_SUM), "receive");
    REFUSED(npu_ccl_all_reduce(stream, comm, data, data, 1 << 30, NPU_I32, NPU_CCL_SUM), "send");
    REFUSED(npu_ccl_all_reduce(stream, comm, data, (char *)data + 9, 1, NPU_I32, NPU_CCL_SUM),
            "not aligned");
    REFUSED(npu_ccl_all_reduce(stream, comm, data, data, 1, 99, NPU_CCL_SUM), "dtype");
    REFUSED(npu_ccl_all_reduce(stream, comm, data, data, 1, NPU_I32, -1), "op");
    REFUSED(npu_ccl_broadcast(stream, comm, data, data, 1, NPU_I32, 2), "root is 2");
    REFUSED(npu_ccl_send(stream, comm, data, 1, NPU_I32, -1), "peer is -1");
    REFUSED(npu_ccl_send(stream, comm, data, 1, NPU_I32, rank->rank), "one group");
    REFUSED(npu_ccl_all_gather_v(stream, comm, data, data, NULL, NULL, NPU_I32), "counts");
    REFUSED(npu_ccl_batch(stream, comm, NULL, 1), "transfers");
    EXPECT(npu_ccl_all_gather(stream, comm, data, data, SIZE_MAX / 2 + 1, NPU_I32), NPU_ERROR_LIMIT,
           "count");
    EXPECT(npu_ccl_all_gather_v(stream, comm, data, data, (size_t[]){1, 1}, (size_t[]){0, SIZE_MAX},
                                NPU_I32),
           NPU_ERROR_LIMIT, "offset");
}

static void refuse_overlap(struct rank *rank, uint32_t *data)
{
    uint32_t *others_part = data + (rank->rank ? 0 : 10);
    npu_stream *stream = rank->stream;
    npu_ccl_comm *comm = rank->comm;
    size_t counts[] = {10, 10};

    REFUSED(npu_ccl_all_reduce(stream, comm, data, data + 1, 10, NPU_I32, NPU_CCL_SUM), "overlap");
    REFUSED(npu_ccl_all_gather(stream, comm, others_part, data, 10, NPU_I32), "overlap");
    REFUSED(npu_ccl_reduce_scatter(stream, comm, data, others_part, 10, NPU_I32, NPU_CCL_SUM),
            "overlap");
    REFUSED(npu_ccl_all_to_all(stream, comm, data, data + 10, 10, NPU_I32), "overlap");
    REFUSED(npu_ccl_all_gather_v(stream, comm, others_part, data, counts, NULL, NPU_I32),
            "overlap");
    REFUSED(npu_ccl_all_gather_v(stream, comm, data + 50, data, counts, (size_t[]){0, 9}, NPU_I32),
            "overlap");
    REFUSED(npu_ccl_all_to_all_v(stream, comm, data, counts, NULL, data, counts, (size_t[]){10, 0},
                                 NPU_I32),
            "overlap");
}

static void refuse_management(struct rank *rank)
{
    npu_ccl_root_info blank = {0};
    npu_ccl_comm *made;

    REFUSED(npu_ccl_comm_create(&blank, 1, 0, 0, NULL, &made), "info");
    REFUSED(npu_ccl_comm_create(&rank->info, 1, 0, 0, NULL, NULL), "out_comm");
    REFUSED(npu_ccl_comm_create(&rank->info, 1, 0, 0, &(npu_ccl_config){0}, &made), "config");
    REFUSED(npu_ccl_comm_create(&rank->info, 2, 2, 0, NULL, &made), "rank is 2");
    EXPECT(npu_ccl_comm_create(&rank->info, 257, 0, 0, NULL, &made), NPU_ERROR_LIMIT, "256");
    EXPECT(npu_ccl_comm_create(&rank->info, 2, 0, 0, NULL, &made), NPU_ERROR_REMOTE, "been used");
    EXPECT(npu_ccl_comm_create_all(17, NULL, NULL, &made), NPU_ERROR_LIMIT, "count is 17");
    REFUSED(npu_ccl_comm_split(rank->comm, -2, 0, NULL, &made), "color");
    REFUSED(npu_ccl_comm_subset(rank->comm, NULL, 1, NULL, &made), "ranks is NULL");
    REFUSED(npu_ccl_comm_subset(rank->comm, (int[]){0, 0}, 2, NULL, &made), "ranks[1] is 0");
    REFUSED(npu_ccl_comm_subset(rank->comm, (int[]){0}, 0, NULL, &made), "this rank");
    REFUSED(npu_ccl_comm_shrink(rank->comm, &rank->rank, 1, NULL, &made), "excluded[0]");
    REFUSED(npu_ccl_comm_info(rank->comm, NULL), "out_info");
    REFUSED(npu_ccl_root_info_create(NULL, NULL), "out_info");
    EXPECT(npu_ccl_group_end(), NPU_ERROR_INVALID_STATE, "group");
}

static void refuse_everything(struct rank *rank)
{
    uint32_t *data = device_pattern(rank, rank->rank, 100);
    npu_ccl_info info = NPU_CCL_INFO_INIT;

    refuse_collectives(rank, data);
    refuse_overlap(rank, data);
    refuse_management(rank);

    OK(npu_ccl_group_start());
    OK(npu_ccl_barrier(rank->stream, rank->comm));
    REFUSED(npu_ccl_send(rank->stream, rank->comm, data, 1, NPU_I32, 5), "peer is 5");
    REFUSED(npu_ccl_group_end(), "peer is 5");

    OK(npu_ccl_comm_info(rank->comm, &info));
    REQUIRE(info.calls == 0, "a refused call was queued");
    require_pattern(data, rank->rank, 100);
    check_collective(rank, ALL_REDUCE, 100, false);
}

TEST(a_refused_call_names_its_argument_and_changes_nothing)
{
    job_run(&(struct job){2, refuse_everything});
}

static void use_after_fork(struct rank *rank)
{
    int status;

    if (fork() == 0)
        _exit(npu_ccl_barrier(rank->stream, rank->comm));
    wait(&status);
    REQUIRE(WEXITSTATUS(status) == NPU_ERROR_FORKED, "the child ended with %#x", status);
    check_collective(rank, ALL_REDUCE, 100, false);
}

TEST(a_forked_child_is_refused_and_does_no_harm)
{
    job_run(&(struct job){2, use_after_fork});
}

static void create_fenced(struct rank *rank)
{
    EXPECT(npu_ccl_comm_create(&rank->info, 1, 0, 0, NULL, &rank->comm), NPU_ERROR_NOT_SUPPORTED,
           "NPU_SUBMIT=direct");
}

/* Only the driver has a fenced mode. */
TEST(drm_fenced_mode_is_refused)
{
    setenv("NPU_SUBMIT", "fenced", 1);
    job_run(&(struct job){1, create_fenced, .unjoined = true});
}
