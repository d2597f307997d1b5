// SPDX-License-Identifier: MIT
/* Which ranks of a rank table make up one job. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"

/* What the two jobs do not have in common. */
enum difference {
    FILES,
    FILES_WITH_ONE_SECRET,
    LAUNCHERS,
    SECRETS,
    DIFFERENCES
};

static int tables[2];

static int make_table(const char *keys, int ranks)
{
    int fd = memfd_create("table", 0);

    dprintf(fd, "{%s \"server_list\": [{\"server_id\": \"node_0\", \"device\": [", keys);
    for (int rank = 0; rank < ranks; rank++)
        dprintf(fd, "%s{\"rank_id\": %d, \"device_id\": %d}", rank ? "," : "", rank, rank);
    dprintf(fd, "]}]}");
    return fd;
}

static npu_status join(struct rank *rank, int table, int as, uint64_t timeout_ms)
{
    npu_ccl_config config = NPU_CCL_CONFIG_INIT;
    char path[32];

    config.timeout_ms = timeout_ms;
    sprintf(path, "/proc/self/fd/%d", table);
    return npu_ccl_comm_create_from_table(path, as, &config, &rank->comm);
}

/* Job 0's rank 0 and job 1's rank 1 come first, and wait side by side. */
static void be_rank(struct rank *rank)
{
    int job = rank->job->variant, value = job ? 100 : 1, *data;

    if (rank->rank != job)
        usleep(300000);
    OK(join(rank, tables[job], rank->rank, 0));
    OK(npu_memory_alloc(rank->device, sizeof(value), (void **)&data));
    OK(npu_copy(data, &value, sizeof(value)));
    OK(npu_ccl_all_reduce(rank->stream, rank->comm, data, data, 1, NPU_I32, NPU_CCL_SUM));
    OK(npu_copy(&value, data, sizeof(value)));
    REQUIRE(value == (job ? 200 : 2), "job %d got the sum %d", job, value);
}

TEST_LOOP(two_jobs_with_equal_tables_stay_apart, DIFFERENCES)
{
    const char *keys =
        _i == FILES_WITH_ONE_SECRET ? "\"secret\": \"the same in both tables\"," : "";
    char secret[32];
    int status;

    unsetenv("NPU_CCL_SECRET");
    tables[0] = make_table(keys, 2);
    tables[1] = _i >= LAUNCHERS ? tables[0] : make_table(keys, 2);
    for (int job = 0; job < 2; job++) {
        if (fork())
            continue;
        sprintf(secret, "%016d", getpid());
        if (_i == SECRETS)
            setenv("NPU_CCL_SECRET", secret, 1);
        job_run(&(struct job){2, be_rank, job, .unjoined = true});
        _exit(EXIT_SUCCESS);
    }
    for (int job = 0; job < 2; job++)
        ck_assert(wait(&status) > 0 && status == 0);
}

/* What the test below starts: this program, as a rank that joins and ends. */
__attribute__((constructor)) static void be_wrapped_rank(void)
{
    const char *table = getenv("CCL_TEST_TABLE"), *number = getenv("CCL_TEST_RANK");
    struct rank rank;

    if (!table || !number)
        return;
    if (join(&rank, (int)strtol(table, NULL, 10), *number - '0', 20000))
        fprintf(stderr, "%s\n", npu_last_error());
    exit(!rank.comm || npu_ccl_comm_destroy(rank.comm));
}

TEST(a_wrapper_round_each_rank_is_not_its_launcher)
{
    char command[512];

    unsetenv("NPU_CCL_SECRET");
    sprintf(command,
            "export CCL_TEST_TABLE=%d; self=/proc/%d/exe;"
            "CCL_TEST_RANK=0 timeout 50 setsid $self & first=$!;"
            "CCL_TEST_RANK=1 $self & wait $! && wait $first",
            make_table("", 2), getpid());
    ck_assert_int_eq(system(command), 0); // NOLINT(cert-env33-c)
}

static void join_with_own_copy(struct rank *rank)
{
    EXPECT(join(rank, tables[rank->rank], rank->rank, 300), NPU_ERROR_TIMEOUT, "NPU_CCL_SECRET");
    MENTIONS("same file");
}

TEST(ranks_with_copies_of_a_table_are_told_what_to_set)
{
    unsetenv("NPU_CCL_SECRET");
    tables[0] = make_table("", 2);
    tables[1] = make_table("", 2);
    job_run(&(struct job){2, join_with_own_copy, .unjoined = true});
}

static void join_in_own_session(struct rank *rank)
{
    REQUIRE(setsid() > 0, "%m");
    OK(join(rank, tables[0], rank->rank, 0));
    check_collective(rank, ALL_REDUCE, 100, false);
}

TEST(a_launcher_may_give_each_rank_a_session)
{
    unsetenv("NPU_CCL_SECRET");
    tables[0] = make_table("", 2);
    job_run(&(struct job){2, join_in_own_session, .unjoined = true});
}

static void join_sixteen(struct rank *rank)
{
    OK(join(rank, tables[0], rank->rank, 0));
    check_collective(rank, ALL_REDUCE, 1001, false);
    check_collective(rank, ALL_REDUCE, 100001, false);
    check_collective(rank, ALL_TO_ALL, 1001, false);
}

TEST(sim_a_server_may_have_sixteen_devices)
{
    unsetenv("NPU_CCL_SECRET");
    tables[0] = make_table("", 16);
    job_run(&(struct job){16, join_sixteen, .unjoined = true});
}
