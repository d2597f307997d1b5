// SPDX-License-Identifier: MIT
/*
 * Eight processes on two devices compute through libnpu and check every result, while they are
 * killed and faults are injected at random. NPU_SOAK_SECONDS and NPU_SOAK_SEED steer it.
 */
#include "admin.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <npu/npu.h>
#include <npu/ops.h>

#define WORKERS  8
#define DEVICES  2
#define MAX_SIDE 160

/* A worker that gets nothing right for this long is stuck. */
#define STUCK (4 * PATIENCE)

/* Shared with the supervisor, and kept when the worker's process is replaced. */
struct worker {
    int index;
    pid_t pid;
    uint64_t seed;
    volatile uint64_t correct;
    volatile uint64_t refused;
    volatile int64_t last_correct;
};

#define TRY(call)                                                                                  \
    do {                                                                                           \
        npu_status tried = (call);                                                                 \
        if (tried != NPU_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

struct problem {
    int64_t n;
    int64_t shift;
    int32_t factor;
    void *memory;
    int32_t a[MAX_SIDE * MAX_SIDE];
    int32_t b[MAX_SIDE * MAX_SIDE];
    int32_t result[MAX_SIDE * MAX_SIDE];
};

/* b rotates and scales a's columns, so a x b + a can be checked without a product. */
static void pose(struct problem *p, uint64_t *random)
{
    p->n = 8 + (int64_t)(random_next(random) % (MAX_SIDE - 7));
    p->shift = (int64_t)(random_next(random) % p->n);
    p->factor = 1 + (int32_t)(random_next(random) % 100);
    memset(p->b, 0, p->n * p->n * sizeof(int32_t));
    for (int64_t i = 0; i < p->n * p->n; i++)
        p->a[i] = (int32_t)(random_next(random) % 100000);
    for (int64_t column = 0; column < p->n; column++)
        p->b[(column + p->shift) % p->n * p->n + column] = p->factor;
}

static npu_status solve(struct problem *p, int device)
{
    size_t size = p->n * p->n * sizeof(int32_t);
    npu_tensor tensors[3];
    npu_stream *stream;

    TRY(npu_stream_get_default(device, &stream));
    TRY(npu_memory_alloc(device, COUNT(tensors) * size, &p->memory));
    for (size_t i = 0; i < COUNT(tensors); i++)
        tensors[i] =
            npu_tensor_dense((char *)p->memory + i * size, NPU_I32, 2, (int64_t[]){p->n, p->n});
    TRY(npu_copy_async(stream, tensors[0].data, p->a, size));
    TRY(npu_copy_async(stream, tensors[1].data, p->b, size));
    TRY(npu_matmul(stream, &tensors[2], &tensors[0], &tensors[1], NULL));
    TRY(npu_binary(stream, NPU_OP_ADD, &tensors[2], &tensors[2], &tensors[0]));
    TRY(npu_copy_async(stream, p->result, tensors[2].data, size));
    return npu_stream_synchronize(stream);
}

static void check(const struct problem *p)
{
    for (int64_t row = 0; row < p->n; row++) {
        const int32_t *a = p->a + row * p->n;

        for (int64_t column = 0; column < p->n; column++)
            if (p->result[row * p->n + column] !=
                p->factor * a[(column + p->shift) % p->n] + a[column])
                ck_abort_msg("a wrong result was reported as a success");
    }
}

static void expect_told(npu_status status)
{
    ck_assert_msg(status == NPU_ERROR_DEVICE_FAULT || status == NPU_ERROR_DEVICE_RESET, "%s: %s",
                  npu_status_name(status), npu_last_error());
}

static void work(void *argument)
{
    static struct problem problem;
    struct worker *worker = argument;
    int device = worker->index % DEVICES;
    uint64_t random = worker->seed;

    setenv("NPU_SUBMIT", worker->index / DEVICES % 2 ? "fenced" : "direct", 1);
    for (;;) {
        pose(&problem, &random);
        npu_status status = solve(&problem, device);

        if (status == NPU_OK) {
            check(&problem);
            worker->correct++;
            worker->last_correct = now();
        }
        for (; status != NPU_OK; status = npu_device_reset(device)) {
            expect_told(status);
            worker->refused++;
        }
        ck_assert_msg(npu_memory_free(problem.memory) == NPU_OK, "%s", npu_last_error());
        problem.memory = NULL;
    }
}

static void start(struct worker *worker, uint64_t *random)
{
    worker->seed = random_next(random);
    worker->pid = child_start(work, worker);
}

static void disturb(struct worker *workers, uint64_t *random)
{
    static const char *const faults[] = {
        "engine-hang after=%d",    "memory-error after=%d", "memory-error after=%d",
        "firmware-crash after=%d", "slow arg=%d00",         "lost-interrupt arg=%d",
        "clear after=%d",          "clear after=%d",        "firmware-crash requests=%d",
    };
    struct worker *worker = &workers[random_next(random) % WORKERS];
    int device = worker->index % DEVICES;
    uint64_t choice = random_next(random) % 64;
    int number = (int)(random_next(random) % 20);

    if (choice < 20) {
        child_kill(worker->pid);
        start(worker, random);
    } else if (choice < 21) {
        OK(write_text(debugfs(device, "inject"), "firmware-lockup"));
    } else if (choice < 23) {
        OK(write_text(sysfs(device, "reset"), "1"));
    } else {
        OK(write_text(debugfs(device, "inject"), text(faults[choice % COUNT(faults)], number)));
    }
}

static void expect_alive(const struct worker *workers)
{
    for (int i = 0; i < WORKERS; i++) {
        if (waitpid(workers[i].pid, NULL, WNOHANG))
            ck_abort_msg("worker %d ended by itself", i);
        if (now() - workers[i].last_correct > STUCK)
            ck_abort_msg("worker %d is stuck", i);
    }
}

static bool any_refused(const struct worker *workers)
{
    for (int i = 0; i < WORKERS; i++)
        if (workers[i].refused)
            return true;
    return false;
}

TEST_FULL(no_wrong_result_no_hang_no_leak, 1, 86400)
{
    int64_t seconds = (int64_t)setting("NPU_SOAK_SECONDS", 600);
    uint64_t random = setting("NPU_SOAK_SEED", 1);
    struct worker *workers =
        mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct counters before[DEVICES];
    uint64_t disturbances = 0;
    uint64_t correct = 0;
    uint64_t refused = 0;

    /* The time limit, which depends on the setting. */
    signal(SIGALRM, SIG_DFL);
    alarm(seconds + 300 * slowness());
    for (int i = 0; i < DEVICES; i++)
        before[i] = counters_read(i);
    for (int i = 0; i < WORKERS; i++) {
        workers[i] = (struct worker){.index = i, .last_correct = now()};
        start(&workers[i], &random);
    }

    for (int64_t end = now() + seconds * 1000 * MS; now() < end || !any_refused(workers);
         disturbances++) {
        nap((int64_t)(random_next(&random) % (400 * MS)));
        expect_alive(workers);
        disturb(workers, &random);
    }

    /* Left in peace, every worker gets going again. */
    for (int i = 0; i < DEVICES; i++)
        OK(write_text(debugfs(i, "inject"), "clear"));
    int64_t peace = now();

    for (int i = 0; i < WORKERS; i++) {
        for (; workers[i].last_correct < peace; nap(20 * MS))
            expect_alive(workers);
        correct += workers[i].correct;
        refused += workers[i].refused;
    }
    for (int i = 0; i < WORKERS; i++)
        child_kill(workers[i].pid);
    for (int i = 0; i < DEVICES; i++)
        counters_expect(i, &before[i]);

    printf("%lu correct results, %lu errors reported, %lu disturbances, %lu device resets\n",
           correct, refused, disturbances,
           read_number(sysfs(0, "reset_count")) + read_number(sysfs(1, "reset_count")));
    fflush(stdout);
}
