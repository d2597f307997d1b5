// SPDX-License-Identifier: MIT
/* The one part of init that runs on the host. Under TCG, the guest's TSC is the host's. */
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#include "init.h"

struct sample {
    uint64_t ticks;
    uint64_t ns;
};

/* The best of several tries, since any one may be interrupted. */
static struct sample take_sample(void)
{
    uint64_t shortest = UINT64_MAX;
    struct sample best = {0};

    for (int try = 0; try < 16; try++) {
        uint64_t before = __rdtsc();
        struct timespec now;

        clock_gettime(CLOCK_MONOTONIC, &now);
        uint64_t took = __rdtsc() - before;

        if (took < shortest) {
            shortest = took;
            best = (struct sample){before + took / 2, now.tv_sec * 1000000000ULL + now.tv_nsec};
        }
    }
    return best;
}

unsigned long tsc_measure_khz(void)
{
    struct sample first = take_sample();

    usleep(10000);
    struct sample last = take_sample();

    return (unsigned long)(1e6 * (double)(last.ticks - first.ticks) / (double)(last.ns - first.ns));
}
