/* SPDX-License-Identifier: MIT */
/* What the model needs of Linux: a clock, threads, spinning and futexes. */
#ifndef NPU_OS_H
#define NPU_OS_H

#include <linux/futex.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

/* From Linux 5.16. A wheel is built with older headers. */
#ifndef FUTEX_WAITV_MAX
#define SYS_futex_waitv 449
#define FUTEX_WAITV_MAX 128
#define FUTEX_32        2

struct futex_waitv {
    uint64_t val;
    uint64_t uaddr;
    uint32_t flags;
    uint32_t reserved;
};
#endif

#define NPU_NEVER UINT64_MAX

static inline uint64_t npu_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* One round of a spin that has lasted so long. A long spin lets other threads have the CPU. */
void npu_relax(uint64_t spun_ns);

/* Starts a thread that takes no signals and has the default floating-point modes. Returns errno. */
int npu_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

unsigned int npu_cpu_count(void);

/* Memory for engines: page-aligned, on huge pages if it can be. Release it with free(). */
void *npu_alloc_large(size_t size);

/* Futexes are shared ones, since another process may hold the other end. */
void npu_futex_wake(uint32_t *word);

/*
 * Sleeps until one of the words is woken or differs, or until the deadline. On a kernel that can
 * wait for only one word, it waits for the first and returns within a millisecond.
 */
void npu_futex_wait(struct futex_waitv *words, unsigned int count, uint64_t deadline);

#endif
