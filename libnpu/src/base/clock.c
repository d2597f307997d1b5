// SPDX-License-Identifier: MIT
/* The clock of every deadline. No time-out runs out while a debugger has the firmware stopped. */
#include "base/support.h"

static _Atomic bool was_ever_held;

/* The lock keeps the clock from going backwards as it stops or starts. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t held_since; /* or 0 */
static uint64_t lost;

uint64_t npu_monotonic(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * NPU_MS + (uint64_t)now.tv_nsec;
}

uint64_t npu_now(void)
{
    uint64_t now = npu_monotonic();

    if (npu_likely(!was_ever_held))
        return now;
    NPU_GUARD(&lock);
    return (held_since ? held_since : npu_monotonic()) - lost;
}

void npu_clock_hold(bool hold)
{
    NPU_GUARD(&lock);
    was_ever_held = true;

    uint64_t now = npu_monotonic();

    if (held_since)
        lost += now - held_since;
    held_since = hold ? now : 0;
}

uint64_t npu_deadline(uint64_t timeout_ns)
{
    uint64_t deadline;

    if (timeout_ns == NPU_FOREVER || __builtin_add_overflow(npu_now(), timeout_ns, &deadline))
        return NPU_FOREVER;
    return deadline;
}

struct timespec npu_wake_time(uint64_t deadline)
{
    if (npu_likely(!was_ever_held) || deadline == NPU_FOREVER)
        return npu_timespec(deadline);
    NPU_GUARD(&lock);
    return npu_timespec(held_since ? npu_monotonic() + NPU_NAP_NS : deadline + lost);
}
