// SPDX-License-Identifier: MIT
#include "job.h"

#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static struct shared {
    npu_ccl_root_info info;
    npu_ccl_root_info spare_info;
    atomic_bool info_ready;
    atomic_int arrivals;
    _Atomic uint64_t word;
    atomic_flag failed;
    char failure[1024];
} * shared;

static _Thread_local int current_rank = -1;

void rank_fail(const char *file, int line, const char *format, ...)
{
    char text[800];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (current_rank < 0)
        ck_abort_msg("%s:%d: %s", file, line, text);
    if (!atomic_flag_test_and_set(&shared->failed))
        sprintf(shared->failure, "%.100s:%d: rank %d: %s", file, line, current_rank, text);
    _exit(EXIT_FAILURE);
}

void rank_expect(const char *file, int line, npu_status status, npu_status wanted, const char *text)
{
    if (status != wanted || (text && !strstr(npu_last_error(), text)))
        rank_fail(file, line, "wanted %s \"%s\", got %s \"%s\"", npu_status_name(wanted),
                  text ? text : "", npu_status_name(status), status ? npu_last_error() : "");
}

uint64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

void job_meet(int count)
{
    int goal = (shared->arrivals++ / count + 1) * count;

    while (shared->arrivals < goal)
        usleep(2000);
}

_Atomic uint64_t *job_word(void)
{
    return &shared->word;
}

npu_ccl_root_info *job_info(void)
{
    return &shared->spare_info;
}

static void *rank_main(void *data)
{
    struct rank *rank = data;
    const struct job *job = rank->job;
    npu_ccl_config config = NPU_CCL_CONFIG_INIT;
    int devices;

    current_rank = rank->rank;
    OK(npu_device_count(&devices));
    rank->device = rank->rank % devices;
    OK(npu_stream_create(rank->device, NPU_PRIORITY_NORMAL, &rank->stream));
    if (rank->rank == 0) {
        OK(npu_ccl_root_info_create(job->hosts ? "auto" : NULL, &shared->info));
        shared->info_ready = true;
    }
    while (!shared->info_ready)
        usleep(1000);
    rank->info = shared->info;
    if (!job->unjoined) {
        OK(npu_ccl_comm_create(&rank->info, rank->count, rank->rank, rank->device, &config,
                               &rank->comm));
        OK(npu_ccl_comm_set_timeout(rank->comm, job->timeout_ms));
    }
    job->run(rank);
    OK(npu_ccl_comm_destroy(rank->comm));
    return NULL;
}

static void process_main(const struct job *job, int index)
{
    struct rank ranks[MAX_RANKS];
    pthread_t threads[MAX_RANKS];

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGTERM, SIG_DFL);
    for (int i = 0; i < job->ranks; i++)
        ranks[i] = (struct rank){.job = job, .rank = i, .count = job->ranks};
    if (job->hosts)
        network_enter(job->hosts[index] - '0');
    if (!job->threads)
        rank_main(&ranks[index]);
    for (int i = 0; job->threads && i < job->ranks; i++)
        if (pthread_create(&threads[i], NULL, rank_main, &ranks[i]))
            abort();
    for (int i = 0; job->threads && i < job->ranks; i++)
        pthread_join(threads[i], NULL);
    exit(EXIT_SUCCESS);
}

void job_run(const struct job *job)
{
    int processes = job->threads ? 1 : job->ranks;
    pid_t pids[MAX_RANKS];

    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(shared, MAP_FAILED);
    setenv("NPU_SIM_DEVICES", "16", 1);
    unsetenv("NPU_CCL_ADDRESS");
    fflush(NULL);
    for (int i = 0; i < processes; i++) {
        pids[i] = fork();
        if (pids[i] == 0)
            process_main(job, i);
        ck_assert_int_gt(pids[i], 0);
    }
    for (int left = processes; left; left--) {
        int status, i = 0;
        pid_t pid = wait(&status);

        while (i < processes - 1 && pids[i] != pid)
            i++;
        ck_assert_msg(status == (job->killed >> i & 1 ? SIGKILL : 0), "rank %d ended with %#x. %s",
                      i, status, shared->failure);
    }
    munmap(shared, sizeof(*shared));
}
