// SPDX-License-Identifier: MIT
/* Every wait for another rank can be interrupted. */
#include <glob.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "job.h"

static uint64_t interrupt_at;

static bool is_time(void)
{
    return now_ms() >= interrupt_at;
}

#define INTERRUPTED(call)                                                                          \
    do {                                                                                           \
        interrupt_at = now_ms() + 100;                                                             \
        npu_set_interrupt_handler(is_time);                                                        \
        EXPECT(call, NPU_ERROR_INTERRUPTED, NULL);                                                 \
        npu_set_interrupt_handler(NULL);                                                           \
    } while (0)

static void join_alone(struct rank *rank)
{
    int table = memfd_create("table", 0);
    npu_ccl_root_info other;
    char path[32];

    INTERRUPTED(npu_ccl_comm_create(&rank->info, 2, 0, rank->device, NULL, &rank->comm));

    OK(npu_ccl_root_info_create(NULL, &other));
    OK(npu_ccl_group_start());
    OK(npu_ccl_comm_create(&other, 2, 0, rank->device, NULL, &rank->comm));
    INTERRUPTED(npu_ccl_group_end());

    dprintf(table, "{\"server_list\": [{\"device\": [{\"rank_id\": 0, \"device_id\": 0},"
                   "{\"rank_id\": 1, \"device_id\": 0}]}]}");
    sprintf(path, "/proc/self/fd/%d", table);
    INTERRUPTED(npu_ccl_comm_create_from_table(path, 1, NULL, &rank->comm));
}

TEST(joining)
{
    job_run(&(struct job){1, join_alone, .unjoined = true});
}

static bool root_is_running(void)
{
    bool running = false;
    glob_t threads;

    REQUIRE(!glob("/proc/self/task/*/comm", 0, NULL, &threads), "cannot list the threads");
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "re");
        char name[32];

        running |= file && fgets(name, sizeof(name), file) && strstr(name, "npu-ccl-root");
        if (file)
            fclose(file);
    }
    globfree(&threads);
    return running;
}

static void leave_the_root_alone(struct rank *rank)
{
    npu_ccl_config config = NPU_CCL_CONFIG_INIT;

    REQUIRE(root_is_running(), "there is no root");
    config.timeout_ms = 1500;
    INTERRUPTED(npu_ccl_comm_create(&rank->info, 3, 0, rank->device, &config, &rank->comm));
    while (root_is_running())
        usleep(20000);
}

TEST(a_root_whose_only_rank_has_left_ends_at_the_time_out)
{
    job_run(&(struct job){1, leave_the_root_alone, .unjoined = true});
}

static void wait_for_idle_peer(struct rank *rank)
{
    npu_ccl_comm *comms[3], *made;

    for (int i = 0; i < 3; i++)
        OK(npu_ccl_comm_split(rank->comm, 0, 0, NULL, &comms[i]));
    if (rank->rank == 0) {
        INTERRUPTED(npu_ccl_comm_split(comms[0], 0, 0, NULL, &made));
        EXPECT(npu_ccl_comm_query(comms[0]), NPU_ERROR_ABORTED, "interrupted");
        INTERRUPTED(npu_ccl_comm_shrink(comms[1], NULL, 0, NULL, &made));

        OK(npu_ccl_barrier(rank->stream, comms[2]));
        INTERRUPTED(npu_ccl_synchronize(rank->stream, comms[2]));
        INTERRUPTED(npu_ccl_comm_destroy(comms[2]));
    }
    /* An interrupted wait leaves the call queued, and the communicator whole. */
    job_meet(2);
    if (rank->rank == 1)
        OK(npu_ccl_barrier(rank->stream, comms[2]));
    OK(npu_ccl_synchronize(rank->stream, comms[2]));
    for (int i = 0; i < 3; i++)
        OK(npu_ccl_comm_destroy(comms[i]));
}

TEST(splitting_shrinking_synchronizing_and_destroying)
{
    job_run(&(struct job){2, wait_for_idle_peer});
}
