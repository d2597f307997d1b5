// SPDX-License-Identifier: MIT
#include "frame.h"

#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MAX_BENCHES 256
#define MIN_SAMPLES 5
#define MAX_SAMPLES 1001
#define MIN_SECONDS 0.25
#define HUGE_PAGE   ((size_t)2 << 20)

static const struct bench *benches[MAX_BENCHES];
static size_t bench_count;
static const char *running;

void bench_add(const struct bench *bench)
{
    size_t at = bench_count++;

    if (bench_count > MAX_BENCHES)
        abort();
    for (; at && strcmp(benches[at - 1]->name, bench->name) > 0; at--)
        benches[at] = benches[at - 1];
    benches[at] = bench;
}

void bench_fail(const char *format, ...)
{
    va_list args;

    fprintf(stderr, "%s: ", program_invocation_short_name);
    if (running)
        fprintf(stderr, "%s: ", running);
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

double bench_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static int compare(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;

    return (x > y) - (x < y);
}

double bench_median(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), compare);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

double bench_time(void (*step)(void *context), void *context)
{
    double samples[MAX_SAMPLES], total = 0;
    size_t count = 0;

    step(context);
    while (count < MIN_SAMPLES || (total < MIN_SECONDS && count < MAX_SAMPLES)) {
        double start = bench_now();

        step(context);
        samples[count] = bench_now() - start;
        total += samples[count++];
    }
    return bench_median(samples, count);
}

int bench_threads(void)
{
    const char *text = getenv("NPU_THREADS");
    long threads = text ? strtol(text, NULL, 10) : 0;
    cpu_set_t cpus;

    if (threads > 0)
        return (int)threads;
    return sched_getaffinity(0, sizeof(cpus), &cpus) ? 1 : CPU_COUNT(&cpus);
}

void *bench_alloc(size_t size)
{
    char *memory =
        mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        bench_fail("cannot allocate %zu bytes", size);
    memory += -(uintptr_t)memory % HUGE_PAGE;
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

static const struct bench *find(const char *name)
{
    for (size_t i = 0; i < bench_count; i++)
        if (strcasecmp(benches[i]->name, name) == 0)
            return benches[i];
    return NULL;
}

static void print_help(void)
{
    printf("usage: %s [--json] [NAME...]\n\nRuns these benchmarks, or those named:\n",
           program_invocation_short_name);
    for (size_t i = 0; i < bench_count; i++)
        if (benches[i]->measure)
            printf("  %-22s %s\n", benches[i]->name, benches[i]->summary);
    for (size_t i = 0; i < bench_count; i++)
        if (benches[i]->command)
            printf("\n%s %s ...\n  %s\n", program_invocation_short_name, benches[i]->name,
                   benches[i]->summary);
}

/* In a child, so that one benchmark's memory, threads and faults cannot touch the next. */
static bool measure(const struct bench *bench, double *out_value)
{
    int ends[2], status;

    fflush(stdout);
    pid_t pid = pipe(ends) ? -1 : fork();

    if (pid < 0)
        bench_fail("cannot start %s: %m", bench->name);
    if (pid == 0) {
        running = bench->name;
        double value = bench->measure();

        exit(write(ends[1], &value, sizeof(value)) != sizeof(value));
    }
    close(ends[1]);
    bool measured = waitpid(pid, &status, 0) == pid && status == 0 &&
                    read(ends[0], out_value, sizeof(*out_value)) == sizeof(*out_value);

    close(ends[0]);
    if (WIFSIGNALED(status))
        fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, bench->name,
                strsignal(WTERMSIG(status)));
    return measured;
}

static int run(const struct bench **chosen, size_t count, bool json)
{
    size_t printed = 0;

    for (size_t i = 0; i < count; i++) {
        const struct bench *bench = chosen[i];
        double value;

        if (!measure(bench, &value))
            continue;
        if (json)
            printf("%s{\"name\": \"%s\", \"unit\": \"%s\", \"value\": %.6g}", printed ? ", " : "[",
                   bench->name, bench->unit, value);
        else
            printf("%-22s %10.4g %-7s %s\n", bench->name, value, bench->unit, bench->summary);
        printed++;
    }
    if (json)
        puts(printed ? "]" : "[]");
    return printed == count ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    const struct bench *chosen[MAX_BENCHES];
    size_t count = 0;
    bool json = false;

    for (int i = 1; i < argc; i++) {
        const struct bench *bench = find(argv[i]);

        if (strcmp(argv[i], "--json") == 0) {
            json = true;
        } else if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            print_help();
            return EXIT_SUCCESS;
        } else if (!bench) {
            bench_fail("there is no benchmark or option '%s'; see --help", argv[i]);
        } else if (bench->command) {
            if (i > 1)
                bench_fail("'%s' must be the first argument", argv[i]);
            running = bench->name;
            return bench->command(argc - 1, argv + 1);
        } else if (count == MAX_BENCHES) {
            bench_fail("more than %d benchmarks are named", MAX_BENCHES);
        } else {
            chosen[count++] = bench;
        }
    }
    if (!count)
        for (size_t i = 0; i < bench_count; i++)
            if (benches[i]->measure && !benches[i]->disruptive)
                chosen[count++] = benches[i];
    return run(chosen, count, json);
}
