// SPDX-License-Identifier: MIT
/* Creating, splitting and destroying communicators. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "job.h"

static npu_status join(struct rank *rank, int count, int as, int device, uint64_t timeout_ms)
{
    npu_ccl_config config = NPU_CCL_CONFIG_INIT;

    config.timeout_ms = timeout_ms;
    return npu_ccl_comm_create(&rank->info, count, as, device, &config, &rank->comm);
}

static void join_badly(struct rank *rank)
{
    npu_device_properties properties = NPU_DEVICE_PROPERTIES_INIT;
    int self = rank->rank, device = rank->device;

    /* Opens the device, so that the ranks come together. */
    OK(npu_device_get_properties(device, &properties));
    job_meet(3);
    switch (rank->job->variant) {
    case 0:
        EXPECT(join(rank, 5, self, device, 1500), NPU_ERROR_TIMEOUT,
               "ranks 3, 4 of 5 never joined");
        break;
    case 1:
        EXPECT(join(rank, 3, self ? 1 : 0, device, 0), NPU_ERROR_MISMATCH, "duplicate rank 1");
        break;
    case 2:
        EXPECT(join(rank, self == 2 ? 4 : 3, self, device, 0), NPU_ERROR_MISMATCH, "expects 4");
        MENTIONS("expects 3");
        break;
    default:
        REQUIRE(join(rank, 3, self, self == 1 ? 99 : device, 0) != NPU_OK, "it joined");
        MENTIONS(self == 1 ? "99" : "rank 1 cannot join");
    }
    REQUIRE(!rank->comm, "a communicator was made");
    /* The root is in rank 0's process. */
    job_meet(3);
}

TEST_LOOP(a_bad_join_gives_every_rank_the_cause, 4)
{
    job_run(&(struct job){3, join_badly, _i, .unjoined = true});
}

static void join_with_wrong_secret(struct rank *rank)
{
    /* It follows the magic and the version. */
    enum {
        IN_SECRET = 20
    };

    if (rank->rank == 1) {
        rank->info.bytes[IN_SECRET] ^= 1;
        EXPECT(join(rank, 2, 1, rank->device, 0), NPU_ERROR_REMOTE, "secret");
        rank->info.bytes[IN_SECRET] ^= 1;
    }
    OK(join(rank, 2, rank->rank, rank->device, 0));
    check_collective(rank, ALL_REDUCE, 100, false);
}

TEST(a_wrong_secret_is_turned_away_and_disturbs_nobody)
{
    job_run(&(struct job){2, join_with_wrong_secret, .unjoined = true});
}

static void join_with_the_info_alone(struct rank *rank)
{
    if (rank->rank == 1) {
        unsetenv("NPU_CCL_SECRET");
        EXPECT(join(rank, 2, 1, rank->device, 0), NPU_ERROR_REMOTE, "NPU_CCL_SECRET");
        setenv("NPU_CCL_SECRET", rank->job->text, 1);
    }
    OK(join(rank, 2, rank->rank, rank->device, 0));
}

TEST(with_a_secret_of_the_users_the_root_info_alone_admits_nobody)
{
    static const char secret[] = "this is for a test alone";

    setenv("NPU_CCL_SECRET", secret, 1);
    job_run(&(struct job){2, join_with_the_info_alone, .text = secret, .unjoined = true});
}

static int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;

    REQUIRE(folder, "cannot open %s: %m", path);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static bool file_mentions(const char *path, const char *text)
{
    FILE *file = fopen(path, "re");
    bool found = false;
    char line[512];

    while (file && !found && fgets(line, sizeof(line), file))
        found = strstr(line, text);
    if (file)
        fclose(file);
    return found;
}

/* Each socket's line has its number and a colon. */
static void require_no_tcp(void)
{
    REQUIRE(file_mentions("/proc/self/net/tcp", "local_address"), "cannot list the sockets");
    REQUIRE(!file_mentions("/proc/self/net/tcp", " 0: ") &&
                !file_mentions("/proc/self/net/tcp6", " 0: "),
            "there is a TCP socket");
}

static void stay_off_network(struct rank *rank)
{
    if (rank->rank == 1) {
        usleep(300000);
        require_no_tcp();
    }
    OK(join(rank, 2, rank->rank, rank->device, 0));
    check_collective(rank, ALL_REDUCE, 100, false);
    require_no_tcp();
    REQUIRE(!file_mentions("/proc/self/maps", "libfabric"), "libfabric was loaded");
}

TEST(network_is_untouched_by_a_job_on_one_host)
{
    if (!network_create(0))
        SKIP("cannot create network namespaces");
    job_run(&(struct job){2, stay_off_network, .unjoined = true});
}

static void split_by_parity(struct rank *rank)
{
    npu_ccl_config config = NPU_CCL_CONFIG_INIT;
    npu_ccl_info info = NPU_CCL_INFO_INIT;
    struct rank half = *rank;

    /* Ranks 0 and 2 swap places; 1 and 3 tie; 4 stays out. */
    config.name = "half";
    OK(npu_ccl_comm_split(rank->comm, rank->rank == 4 ? NPU_CCL_NO_COLOR : rank->rank % 2,
                          rank->rank % 2 ? 0 : -rank->rank, &config, &half.comm));
    REQUIRE(!half.comm == (rank->rank == 4), "the wrong ranks have a communicator");
    if (half.comm) {
        half.rank = (int[]){1, 0, 0, 1}[rank->rank];
        half.count = 2;
        OK(npu_ccl_comm_info(half.comm, &info));
        REQUIRE(info.rank == half.rank && info.rank_count == 2 && info.device == rank->device &&
                    info.timeout_ms == rank->job->timeout_ms,
                "it is rank %d of %d", info.rank, info.rank_count);
        check_all_collectives(&half, 1001, false);
        job_meet(4);
        OK(npu_ccl_comm_abort(half.comm));
        REQUIRE(npu_ccl_comm_query(half.comm) != NPU_OK, "it survived");
        MENTIONS("half: ");
        OK(npu_ccl_comm_destroy(half.comm));
    }
    check_collective(rank, ALL_REDUCE, 1001, false);
}

TEST(split_orders_by_key_and_fails_apart_from_its_parent)
{
    job_run(&(struct job){5, split_by_parity, .timeout_ms = 77000});
}

struct usage {
    int descriptors, threads;
    long resident_kib;
};

static struct usage measure_usage(void)
{
    struct usage usage = {count_entries("/proc/self/fd"), count_entries("/proc/self/task"), 0};
    FILE *file = fopen("/proc/self/statm", "re");

    REQUIRE(file && fscanf(file, "%*s %ld", &usage.resident_kib) == 1, "cannot read statm");
    fclose(file);
    usage.resident_kib *= getpagesize() / 1024;
    return usage;
}

static void create_repeatedly(struct rank *rank)
{
    enum {
        WARM_UP = 20,
        ROUNDS = 500
    };
    npu_ccl_root_info *info = job_info();
    uint64_t free_before = 0, free_after = 0, total;
    struct usage before = {0};

    for (int round = 0; round < WARM_UP + ROUNDS; round++) {
        npu_ccl_comm *comm;

        if (rank->rank == 0)
            OK(npu_ccl_root_info_create(NULL, info));
        job_meet(2);
        OK(npu_ccl_comm_create(info, 2, rank->rank, rank->device, NULL, &comm));
        OK(npu_ccl_all_to_all(rank->stream, comm, NULL, NULL, 0, NPU_I32));
        OK(npu_ccl_synchronize(rank->stream, comm));
        OK(npu_ccl_comm_destroy(comm));
        if (round != WARM_UP - 1 && round != WARM_UP + ROUNDS - 1)
            continue;
        job_meet(2);
        usleep(200000);
        OK(npu_device_get_memory(rank->device, round < WARM_UP ? &free_before : &free_after,
                                 &total));
        if (round < WARM_UP)
            before = measure_usage();
        job_meet(2);
    }
    struct usage after = measure_usage();

    REQUIRE(after.descriptors == before.descriptors && after.threads == before.threads,
            "descriptors went from %d to %d, threads from %d to %d", before.descriptors,
            after.descriptors, before.threads, after.threads);
    REQUIRE(after.resident_kib < before.resident_kib + 1024, "memory grew by %ld KiB",
            after.resident_kib - before.resident_kib);
    REQUIRE(free_after >= free_before, "device memory leaked");
}

TEST_FULL(five_hundred_communicators_leave_nothing_behind, 1, 600)
{
    /* The kernel may fill out a huge page at any time, which would look like growth. */
    ck_assert_int_eq(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
    job_run(&(struct job){2, create_repeatedly, .unjoined = true});
}
