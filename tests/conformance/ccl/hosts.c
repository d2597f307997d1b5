// SPDX-License-Identifier: MIT
/* Jobs on several hosts. */
#include <dlfcn.h>
#include <inttypes.h>
#include <rdma/fabric.h>
#include <stdlib.h>
#include <unistd.h>

#include "job.h"

static void run_everything(struct rank *rank)
{
    check_all_collectives(rank, 0, false);
    check_all_collectives(rank, 1001, true);
    /* More than a host's partial result has room for. */
    check_all_collectives(rank, rank->job->variant ? 1100003 : 150001, false);
    check_collective(rank, REDUCE, 1100003, true);
    check_arithmetic(rank);
    check_graph(rank);
}

TEST_FULL(network_every_collective, 3, 300)
{
    /* Ranks out of host order, and hosts of unequal sizes. */
    const char *hosts = (const char *[]){"01", "0101", "10212"}[_i];

    if (!network_create(3))
        SKIP("cannot create network namespaces");
    job_run(&(struct job){(int)strlen(hosts), run_everything, _i == 0, .hosts = hosts});
}

static void count_bytes(struct rank *rank)
{
    const uint64_t size = 8 << 20;
    npu_ccl_info info = NPU_CCL_INFO_INIT;
    uint64_t before = network_bytes_sent();

    job_meet(rank->count);
    check_collective(rank, ALL_REDUCE, size / sizeof(uint32_t), false);
    job_meet(rank->count);

    /* Reduced within each host first, the data crosses once in each direction, not once per rank.
     */
    uint64_t crossed = network_bytes_sent() - before;

    REQUIRE(crossed >= size && crossed < size * 5 / 4, "%" PRIu64 " bytes left the host", crossed);
    OK(npu_ccl_comm_info(rank->comm, &info));
    REQUIRE(info.host_count == 2 && info.local_rank_count == 2, "%d hosts", info.host_count);
    REQUIRE(info.network_bytes_received == size / 2, "%" PRIu64 " bytes were counted",
            info.network_bytes_received);
}

TEST(network_carries_each_hosts_sum_once)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    job_run(&(struct job){4, count_bytes, .hosts = "0011"});
}

static void send_and_leave(struct rank *rank)
{
    enum {
        COUNT = 100000
    };
    uint32_t *data = device_pattern(rank, rank->rank, COUNT);

    if (rank->rank == 0) {
        OK(npu_ccl_send(rank->stream, rank->comm, data, COUNT, NPU_I32, 1));
        OK(npu_ccl_synchronize(rank->stream, rank->comm));
        job_meet(2);
        if (rank->job->variant)
            exit(EXIT_SUCCESS);
        return;
    }
    job_meet(2);
    OK(npu_ccl_receive(rank->stream, rank->comm, data, COUNT, NPU_I32, 0));
    OK(npu_ccl_synchronize(rank->stream, rank->comm));
    require_pattern(data, 0, COUNT);
}

TEST_LOOP(network_delivers_what_was_sent_before_a_destroy_or_an_exit, 2)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    job_run(&(struct job){2, send_and_leave, _i, .hosts = "01"});
}

/* The suite says which libfabric it means to test. */
static void require_chosen_libfabric(void)
{
    const char *major = getenv("FABRIC_MAJOR");
    void *library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);

    REQUIRE(library, "libfabric was not loaded");
    uint32_t version = ((typeof(fi_version) *)dlsym(library, "fi_version"))();

    REQUIRE(!major || FI_MAJOR(version) == strtoul(major, NULL, 10), "it is version %#x", version);
}

/* One large message or many small ones wait for their receives, while collectives pass. */
static void send_ahead(struct rank *rank)
{
    size_t messages = rank->job->variant ? 100 : 1, count = rank->job->variant ? 1000 : 8 << 20;
    uint32_t *data = device_pattern(rank, rank->rank, messages * count);
    npu_ccl_info info = NPU_CCL_INFO_INIT;
    npu_stream *side;

    require_chosen_libfabric();
    OK(npu_stream_create(rank->device, NPU_PRIORITY_NORMAL, &side));
    for (size_t i = 0; rank->rank == 0 && i < messages; i++)
        OK(npu_ccl_send(side, rank->comm, data + i * count, count, NPU_I32, 1));
    job_meet(2);
    usleep(300000);
    OK(npu_ccl_comm_info(rank->comm, &info));
    REQUIRE(info.network_bytes_sent <= 512 << 10, "%" PRIu64 " bytes went without a grant",
            info.network_bytes_sent);
    check_collective(rank, ALL_REDUCE, 200001, false);
    for (size_t i = 0; rank->rank == 1 && i < messages; i++)
        OK(npu_ccl_receive(side, rank->comm, data + i * count, count, NPU_I32, 0));
    OK(npu_ccl_synchronize(side, rank->comm));
    require_pattern(data, 0, messages * count);
}

TEST_LOOP(network_sends_only_what_the_receiver_has_granted, 2)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    job_run(&(struct job){2, send_ahead, _i, .hosts = "01"});
}

static void join_from_afar(struct rank *rank)
{
    if (rank->rank == 0)
        OK(npu_ccl_root_info_create(NULL, job_info()));
    job_meet(2);
    if (rank->rank == 1)
        EXPECT(npu_ccl_comm_create(job_info(), 2, 1, rank->device, NULL, &rank->comm),
               NPU_ERROR_INVALID_ARGUMENT, "NPU_CCL_ADDRESS");
}

TEST(network_needs_a_root_info_with_an_address)
{
    if (!network_create(2))
        SKIP("cannot create network namespaces");
    job_run(&(struct job){2, join_from_afar, .unjoined = true, .hosts = "01"});
}
