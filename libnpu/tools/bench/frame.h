/* SPDX-License-Identifier: MIT */
/*
 * The frame of npu-bench. It uses nothing of libnpu, so the peers in tests/bench are built on it
 * too, and both sides of a comparison are timed in the same way. Benchmarks register themselves.
 */
#ifndef NPU_BENCH_FRAME_H
#define NPU_BENCH_FRAME_H

#include <stdbool.h>
#include <stddef.h>

struct bench {
    const char *name;
    const char *unit;
    const char *summary;
    bool disruptive; /* runs only when it is named */
    double (*measure)(void);
    int (*command)(int argc, char **argv);
};

void bench_add(const struct bench *bench);

#define BENCH_REGISTER(id, ...)                                                                    \
    __attribute__((constructor)) static void add_##id(void)                                        \
    {                                                                                              \
        static const struct bench bench = {.name = #id, __VA_ARGS__};                              \
        bench_add(&bench);                                                                         \
    }

/*
 * A benchmark. Its body checks the result of the work, and returns the figure. It runs in a process
 * of its own, which has opened no device yet. The unit is ns, us, ms or s, or else a rate.
 */
#define BENCH(id, unit_text, summary_text)                                                         \
    static double measure_##id(void);                                                              \
    BENCH_REGISTER(id, .unit = unit_text, .summary = summary_text, .measure = measure_##id)        \
    static double measure_##id(void)

/* A subcommand with arguments and output of its own. argv[0] is its name. */
#define BENCH_COMMAND(id, summary_text)                                                            \
    static int command_##id(int argc, char **argv);                                                \
    BENCH_REGISTER(id, .summary = summary_text, .command = command_##id)                           \
    static int command_##id(int argc, char **argv)

/* A monotonic clock, in seconds. */
double bench_now(void);

/* The median seconds of step(), which must wait for its work. It is run once first to warm up. */
double bench_time(void (*step)(void *context), void *context);

/* Sorts the values. */
double bench_median(double *values, size_t count);

/* NPU_THREADS, or else the number of CPUs: what the device uses, and so what a peer gets. */
int bench_threads(void);

/* Zeroed and aligned, in huge pages where the host has them. Lasts until the process ends. */
void *bench_alloc(size_t size);

__attribute__((noreturn, format(printf, 1, 2))) void bench_fail(const char *format, ...);

#endif
