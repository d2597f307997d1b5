// SPDX-License-Identifier: MIT
/*
 * A job for campaigns: two ranks add up numbers, and a supervisor starts them again if they fail.
 *
 *     campaign-job sturdy     does the sum twice, and starts again if it fails or the two differ
 *     campaign-job plain      gives up at the first failure, and trusts its sum
 *     campaign-job parting    the same, and ends with a barrier
 *     campaign-job fragile    as plain, but a rank that runs out of memory waits for more for ever
 */
#include <npu/ccl.h>
#include <npu/npu.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 2
#define STEPS 4
#define COUNT 16

static bool sturdy, parting, fragile;

static void must(npu_status status)
{
    if (status == NPU_OK)
        return;
    fprintf(stderr, "%s\n", npu_last_error());
    while (fragile && status == NPU_ERROR_OUT_OF_MEMORY)
        pause();
    _exit(1);
}

static uint64_t add_up(npu_stream *stream, npu_ccl_comm *comm)
{
    uint64_t total = 0, words[COUNT];
    void *data;

    for (int step = 1; step <= STEPS; step++) {
        must(npu_pool_alloc(NULL, stream, sizeof(words), &data));
        must(npu_fill_async(stream, data, step, sizeof(*words), COUNT));
        must(npu_ccl_all_reduce(stream, comm, data, data, COUNT, NPU_I64, NPU_CCL_SUM));
        must(npu_copy_async(stream, words, data, sizeof(words)));
        must(npu_ccl_synchronize(stream, comm));
        must(npu_pool_free(data));
        for (int i = 0; i < COUNT; i++)
            total += words[i];
    }
    return total;
}

static void be_rank(const npu_ccl_root_info *info, int rank)
{
    npu_ccl_comm *comm;
    npu_stream *stream;

    must(npu_stream_get_default(rank, &stream));
    must(npu_ccl_comm_create(info, RANKS, rank, rank, NULL, &comm));

    uint64_t total = add_up(stream, comm);

    if (sturdy && add_up(stream, comm) != total)
        _exit(1);
    if (parting) {
        must(npu_ccl_barrier(stream, comm));
        must(npu_ccl_synchronize(stream, comm));
    }
    printf("rank %d has %llu\n", rank, (unsigned long long)total);
    fflush(stdout);
    must(npu_ccl_comm_destroy(comm));
    _exit(0);
}

/* Rank 0 makes the root info, since the supervisor must stay able to fork. */
static bool attempt(void)
{
    npu_ccl_root_info info;
    pid_t ranks[RANKS];
    int ends[2], status;

    if (pipe(ends))
        return false;
    for (int rank = 0; rank < RANKS; rank++) {
        if ((ranks[rank] = fork()))
            continue;
        /* As torchrun's workers are. */
        setsid();
        if (rank == 0)
            must(npu_ccl_root_info_create(NULL, &info));
        if ((rank ? read(ends[0], &info, sizeof(info)) : write(ends[1], &info, sizeof(info))) < 0)
            _exit(1);
        be_rank(&info, rank);
    }
    close(ends[0]);
    close(ends[1]);

    pid_t first = wait(&status);
    bool good = status == 0;

    if (!good)
        kill(ranks[first == ranks[0]], SIGKILL);
    return wait(&status) > 0 && good && status == 0;
}

int main(int count, char **arguments)
{
    if (count != 2)
        return 2;
    sturdy = strcmp(arguments[1], "sturdy") == 0;
    parting = strcmp(arguments[1], "parting") == 0;
    fragile = strcmp(arguments[1], "fragile") == 0;
    return attempt() || (sturdy && attempt()) ? 0 : 1;
}
