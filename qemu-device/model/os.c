// SPDX-License-Identifier: MIT
#include "os.h"

#include <errno.h>
#include <fenv.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "npu_pagetable.h"

#define YIELD_AFTER_NS 8000

void npu_relax(uint64_t spun_ns)
{
    if (spun_ns > YIELD_AFTER_NS)
        sched_yield();
#ifdef __x86_64__
    else
        __builtin_ia32_pause();
#endif
}

int npu_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t blocked, old_signals;
    fenv_t old_modes;

    /* A thread inherits both from its creator. */
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &old_signals);
    fegetenv(&old_modes);
    fesetenv(FE_DFL_ENV);

    int error = pthread_create(thread, NULL, run, argument);

    fesetenv(&old_modes);
    pthread_sigmask(SIG_SETMASK, &old_signals, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return error;
}

unsigned int npu_cpu_count(void)
{
    cpu_set_t cpus;

    if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0)
        return CPU_COUNT(&cpus);
    return sysconf(_SC_NPROCESSORS_ONLN);
}

void *npu_alloc_large(size_t size)
{
    void *memory;

    if (posix_memalign(&memory, size < NPU_HUGE_SIZE ? NPU_PAGE_SIZE : NPU_HUGE_SIZE, size))
        return NULL;
    if (size >= NPU_HUGE_SIZE)
        madvise(memory, size & ~(NPU_HUGE_SIZE - 1), MADV_HUGEPAGE);
    return memory;
}

void npu_futex_wake(uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static struct timespec *to_timespec(uint64_t time, struct timespec *out)
{
    *out = (struct timespec){(time_t)(time / 1000000000), (long)(time % 1000000000)};
    return time == NPU_NEVER ? NULL : out;
}

void npu_futex_wait(struct futex_waitv *words, unsigned int count, uint64_t deadline)
{
    struct timespec time;

    if (count > 1) {
        long woken = syscall(SYS_futex_waitv, words, count, 0, to_timespec(deadline, &time),
                             CLOCK_MONOTONIC);

        if (woken >= 0 || errno == EAGAIN || errno == ETIMEDOUT || errno == EINTR)
            return;

        uint64_t soon = npu_now() + 1000000;

        deadline = soon < deadline ? soon : deadline;
    }
    syscall(SYS_futex, words[0].uaddr, FUTEX_WAIT_BITSET, (uint32_t)words[0].val,
            to_timespec(deadline, &time), NULL, FUTEX_BITSET_MATCH_ANY);
}
