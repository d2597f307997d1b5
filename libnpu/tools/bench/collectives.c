// SPDX-License-Identifier: MIT
/* Collectives on f32, out of place, with a process for each rank. */
#include "collectives.h"

#include <getopt.h>
#include <npu/ccl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

#define SUM       (-1)
#define MAX_BYTES (1UL << 30)
#define USAGE                                                                                      \
    "[--ranks N] [--min SIZE] [--max SIZE] [all_reduce|reduce|broadcast|all_gather|"               \
    "reduce_scatter|all_to_all|send_receive]"

enum kind {
    ALL_REDUCE,
    REDUCE,
    BROADCAST,
    ALL_GATHER,
    REDUCE_SCATTER,
    ALL_TO_ALL,
    RING,
    KINDS
};

static const char *const kind_names[KINDS] = {
    "all_reduce",     "reduce",     "broadcast",    "all_gather",
    "reduce_scatter", "all_to_all", "send_receive",
};

struct job {
    enum kind kind;
    int ranks;
    size_t min_bytes, max_bytes;
    int calls; /* in a step; 0 to choose by size and print a table */

    npu_ccl_root_info info;
    atomic_bool info_ready;
    atomic_size_t wrong;
    double seconds; /* of one call, at the last size */
};

struct rank {
    struct job *job;
    int rank;
    npu_stream *stream;
    npu_ccl_comm *comm;
    float *send, *receive, *host;
    size_t part; /* in elements */
    int parts;   /* in the larger buffer */
};

static npu_status call(const struct rank *r)
{
    int ranks = r->job->ranks;
    npu_ccl_transfer ring[] = {
        {r->send, r->part, NPU_F32, (r->rank + 1) % ranks, true},
        {r->receive, r->part, NPU_F32, (r->rank + ranks - 1) % ranks, false}};

    switch (r->job->kind) {
    case ALL_REDUCE:
        return npu_ccl_all_reduce(r->stream, r->comm, r->send, r->receive, r->part, NPU_F32,
                                  NPU_CCL_SUM);
    case REDUCE:
        return npu_ccl_reduce(r->stream, r->comm, r->send, r->receive, r->part, NPU_F32,
                              NPU_CCL_SUM, 0);
    case BROADCAST:
        return npu_ccl_broadcast(r->stream, r->comm, r->send, r->receive, r->part, NPU_F32, 0);
    case ALL_GATHER:
        return npu_ccl_all_gather(r->stream, r->comm, r->send, r->receive, r->part, NPU_F32);
    case REDUCE_SCATTER:
        return npu_ccl_reduce_scatter(r->stream, r->comm, r->send, r->receive, r->part, NPU_F32,
                                      NPU_CCL_SUM);
    case ALL_TO_ALL:
        return npu_ccl_all_to_all(r->stream, r->comm, r->send, r->receive, r->part, NPU_F32);
    default:
        return npu_ccl_batch(r->stream, r->comm, ring, 2);
    }
}

/* One period of a rank's values, or of their SUM, as bits: a guest's floating point is slow. */
static void fill_period(uint32_t *bits, int source, size_t from, int ranks)
{
    for (size_t i = 0; i < PATTERN_PERIOD; i++) {
        float value = 0;

        for (int rank = 0; rank < ranks; rank++)
            if (source == SUM || source == rank)
                value += rank_value(rank, from + i);
        memcpy(&bits[i], &value, sizeof(value));
    }
}

static size_t count_wrong(const struct rank *r)
{
    enum kind kind = r->job->kind;
    int ranks = r->job->ranks, parts = kind == REDUCE_SCATTER ? 1 : r->parts;
    size_t from = kind == REDUCE_SCATTER || kind == ALL_TO_ALL ? r->rank * r->part : 0, wrong = 0;
    uint32_t period[PATTERN_PERIOD];

    if (kind == REDUCE && r->rank)
        return 0;
    MUST(npu_copy(r->host, r->receive, parts * r->part * sizeof(float)));
    for (int part = 0; part < parts; part++) {
        const uint32_t *found = (const uint32_t *)r->host + part * r->part;
        int source = kind == RING ? (r->rank + ranks - 1) % ranks : part;

        fill_period(period, kind <= REDUCE || kind == REDUCE_SCATTER ? SUM : source, from, ranks);
        for (size_t i = 0, phase = 0; i < r->part; i++) {
            wrong += found[i] != period[phase];
            phase = phase + 1 == PATTERN_PERIOD ? 0 : phase + 1;
        }
    }
    return wrong;
}

static void meet(const struct rank *r)
{
    MUST(npu_ccl_barrier(r->stream, r->comm));
    MUST(npu_ccl_synchronize(r->stream, r->comm));
}

static double time_calls(const struct rank *r, int calls, int steps)
{
    double samples[TIMED_STEPS + 1];

    MUST(npu_fill_async(r->stream, r->receive, 0xff, 1, r->parts * r->part * sizeof(float)));
    for (int step = 0; step <= steps; step++) {
        meet(r);
        double start = bench_now();

        for (int i = 0; i < calls; i++)
            MUST(call(r));
        MUST(npu_ccl_synchronize(r->stream, r->comm));
        samples[step] = (bench_now() - start) / calls;
    }
    return bench_median(samples + 1, steps);
}

/* Bus bandwidth is what each rank's link carries, so it can be compared across numbers of ranks. */
static void print_row(const struct job *job, size_t bytes, size_t wrong)
{
    double share = (job->ranks - 1.0) / job->ranks, rate = (double)bytes / job->seconds / 1e9;
    bool parted = job->kind >= ALL_GATHER && job->kind != RING;

    printf("%12zu %12zu %12.1f %9.3f %9.3f %8zu\n", bytes, bytes / sizeof(float),
           job->seconds * 1e6, rate,
           rate * (job->kind == ALL_REDUCE ? 2 * share
                   : parted                ? share
                                           : 1),
           wrong);
    fflush(stdout);
}

static void set_up(struct rank *r)
{
    struct job *job = r->job;
    size_t size = roundup(job->max_bytes, PATTERN_PERIOD * sizeof(float)) + 64;
    int devices;

    MUST(npu_device_count(&devices));
    int device = r->rank % MAX(devices, 1);

    MUST(npu_stream_get_default(device, &r->stream));
    MUST(npu_memory_alloc(device, size, (void **)&r->send));
    MUST(npu_memory_alloc(device, size, (void **)&r->receive));
    MUST(npu_memory_alloc_host(size, 0, (void **)&r->host));
    fill_period((uint32_t *)r->host, r->rank, 0, job->ranks);
    for (size_t i = PATTERN_PERIOD; i < job->max_bytes / sizeof(float); i += PATTERN_PERIOD)
        memcpy(r->host + i, r->host, PATTERN_PERIOD * sizeof(float));
    MUST(npu_copy(r->send, r->host, size));
    if (r->rank == 0) {
        MUST(npu_ccl_root_info_create("", &job->info));
        job->info_ready = true;
    }
    while (!job->info_ready)
        usleep(1000);
    MUST(npu_ccl_comm_create(&job->info, job->ranks, r->rank, device, NULL, &r->comm));
}

static void rank_main(struct job *job, int rank)
{
    struct rank r = {.job = job, .rank = rank};
    size_t wrong_before = 0;

    r.parts = job->kind >= ALL_GATHER && job->kind != RING ? job->ranks : 1;
    set_up(&r);
    for (size_t bytes = job->min_bytes; bytes <= job->max_bytes; bytes *= 4) {
        int calls = job->calls ? job->calls : (int)MAX(MIN((16UL << 20) / bytes, 200), 1);

        r.part = bytes / sizeof(float) / r.parts;
        double seconds = time_calls(&r, calls, job->calls ? TIMED_STEPS : 5);

        job->wrong += count_wrong(&r);
        meet(&r);
        if (rank)
            continue;
        job->seconds = seconds;
        if (!job->calls)
            print_row(job, r.parts * r.part * sizeof(float), job->wrong - wrong_before);
        wrong_before = job->wrong;
    }
    MUST(npu_ccl_comm_destroy(r.comm));
}

static double run_job(const struct job *wanted)
{
    struct job *job =
        mmap(NULL, sizeof(*job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    char ranks[16];
    int status;

    if (job == MAP_FAILED)
        bench_fail("cannot share memory with the ranks: %m");
    memcpy(job, wanted, sizeof(*job));
    /* The in-process devices divide the cores by it. */
    sprintf(ranks, "%d", job->ranks);
    setenv("LOCAL_WORLD_SIZE", ranks, 1);
    fflush(stdout);
    for (int rank = 0; rank < job->ranks; rank++) {
        pid_t pid = fork();

        if (pid < 0)
            bench_fail("cannot start rank %d: %m", rank);
        if (pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            rank_main(job, rank);
            exit(EXIT_SUCCESS);
        }
    }
    while (wait(&status) > 0)
        if (status)
            bench_fail("a rank failed");
    if (job->wrong)
        bench_fail("%zu elements were wrong", job->wrong);
    return job->seconds;
}

static double time_all_reduce(size_t bytes, int calls)
{
    return run_job(&(struct job){
        .kind = ALL_REDUCE, .ranks = 2, .min_bytes = bytes, .max_bytes = bytes, .calls = calls});
}

BENCH(allreduce_64m, "GB/s", "an all-reduce of 64 MiB on 2 ranks")
{
    return LARGE_BYTES / time_all_reduce(LARGE_BYTES, 1) / 1e9;
}

BENCH(allreduce_1k, "us", "each of 2000 all-reduces of 1 KiB on 2 ranks, with one wait at the end")
{
    return time_all_reduce(SMALL_BYTES, SMALL_CALLS) * 1e6;
}

static size_t parse_size(const char *option, const char *text, size_t low, size_t high)
{
    static const char suffixes[] = "KkMmGg";
    char *end;
    size_t value = strtoul(text, &end, 10);
    const char *suffix = *end && !end[1] ? strchr(suffixes, *end) : NULL;

    if (suffix && value <= high)
        value <<= 10 * ((suffix - suffixes) / 2 + 1);
    if (end == text || (*end && !suffix) || value < low || value > high)
        bench_fail("--%s takes %zu to %zu, not '%s'", option, low, high, text);
    return value;
}

BENCH_COMMAND(ccl, "a collective's time and bandwidth by size: " USAGE)
{
    static const struct option options[] = {{"ranks", required_argument, NULL, 'r'},
                                            {"min", required_argument, NULL, 'b'},
                                            {"max", required_argument, NULL, 'e'},
                                            {0}};
    struct job job = {.ranks = 2, .min_bytes = 64, .max_bytes = LARGE_BYTES};

    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'r')
            job.ranks = (int)parse_size("ranks", optarg, 1, NPU_CCL_MAX_LOCAL_RANKS);
        else if (option == 'b')
            job.min_bytes = parse_size("min", optarg, sizeof(float), MAX_BYTES);
        else if (option == 'e')
            job.max_bytes = parse_size("max", optarg, sizeof(float), MAX_BYTES);
        else
            bench_fail("the arguments are " USAGE);
    }
    while (optind < argc && job.kind < KINDS && strcasecmp(argv[optind], kind_names[job.kind]) != 0)
        job.kind++;
    if (job.kind == KINDS || optind + 1 < argc)
        bench_fail("the arguments are " USAGE);
    if (job.min_bytes > job.max_bytes)
        bench_fail("--min is above --max");
    printf("%s of f32 on %d ranks; bandwidths in GB/s\n%12s %12s %12s %9s %9s %8s\n",
           kind_names[job.kind], job.ranks, "size (B)", "count", "time (us)", "algbw", "busbw",
           "wrong");
    run_job(&job);
    return EXIT_SUCCESS;
}
