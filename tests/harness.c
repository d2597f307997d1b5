// SPDX-License-Identifier: MIT
#include "harness.h"

#include <fnmatch.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../qemu-device/vm/guest/kernel_log.h"

struct entry {
    const TTest *test;
    int count;
    int seconds;
};

static struct entry *entries;
static size_t entry_count;

struct totals {
    int passed;
    int failed;
    int skipped;
};

/* Shared with the tests' processes, which count their own skips. */
static int *skips;

void harness_add(const TTest *test, int count, int seconds)
{
    struct entry *grown = reallocarray(entries, entry_count + 1, sizeof(*entries));

    if (!grown)
        abort();
    entries = grown;
    entries[entry_count++] = (struct entry){test, count, seconds};
}

void harness_skip(const char *test, const char *reason)
{
    printf("%s: skipped: %s\n", test, reason);
    fflush(stdout);
    ++*skips;
}

static bool selected(const char *name, int argc, char **argv)
{
    bool chosen = argc == 1 || argv[1][0] == '-';

    for (int i = 1; i < argc; i++) {
        bool excludes = argv[i][0] == '-';

        if (fnmatch(argv[i] + excludes, name, 0) == 0)
            chosen = !excludes;
    }
    return chosen;
}

/* The kernel's log is read once the test's process is gone, so that its exit is covered too. */
static void run(const struct entry *entry, const char *name, int kernel_log, struct totals *totals)
{
    Suite *suite = suite_create(name);
    TCase *tcase = tcase_create(name);
    const char *verbosity = getenv("CK_VERBOSITY");
    char report[256];

    tcase_set_timeout(tcase, entry->seconds);
    tcase_add_loop_test(tcase, entry->test, 0, entry->count);
    suite_add_tcase(suite, tcase);
    SRunner *runner = srunner_create(suite);

    *skips = 0;
    fflush(stdout);
    srunner_run_all(runner,
                    verbosity && strcmp(verbosity, "verbose") == 0 ? CK_VERBOSE : CK_SILENT);
    int failed = srunner_ntests_failed(runner);
    int passed = srunner_ntests_run(runner) - failed - *skips;

    if (failed)
        srunner_print(runner, CK_NORMAL);
    srunner_free(runner);
    if (kernel_log >= 0 && kernel_log_find_report(kernel_log, report, sizeof(report))) {
        printf("%s:%d:F:%s: the kernel reported: %s\n", entry->test->file, entry->test->line, name,
               report);
        if (!failed) {
            failed = 1;
            passed -= passed > 0;
        }
    }
    totals->passed += passed;
    totals->failed += failed;
    totals->skipped += *skips;
}

int main(int argc, char **argv)
{
    struct totals totals = {0};
    int kernel_log = -1;

    /* Only in npu-vm's guest is the kernel under test. */
    if (getenv("NPU_VM") && (kernel_log = kernel_log_open()) < 0) {
        perror("/dev/kmsg");
        return EXIT_FAILURE;
    }
    skips = mmap(NULL, sizeof(*skips), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (skips == MAP_FAILED)
        abort();

    for (size_t i = 0; i < entry_count; i++) {
        const char *file = basename(entries[i].test->file);
        char name[256];

        snprintf(name, sizeof(name), "%.*s.%s", (int)strcspn(file, "."), file,
                 entries[i].test->name);
        if (selected(name, argc, argv))
            run(&entries[i], name, kernel_log, &totals);
    }
    printf("%d passed, %d failed, %d skipped\n", totals.passed, totals.failed, totals.skipped);
    return totals.failed || !(totals.passed + totals.skipped) ? EXIT_FAILURE : EXIT_SUCCESS;
}
