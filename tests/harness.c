// SPDX-License-Identifier: MIT
#include "harness.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../qemu-device/vm/guest/kernel_log.h"
#include "selection.h"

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

static void print_totals(const struct totals *totals)
{
    printf("%d passed, %d failed, %d skipped\n", totals->passed, totals->failed, totals->skipped);
    fflush(stdout);
}

/* The kernel's log is read once the test's process is gone, so that its exit is covered too. */
static struct totals run(const struct entry *entry, const char *name, int kernel_log)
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
    return (struct totals){passed, failed, *skips};
}

int main(int argc, char **argv)
{
    struct totals totals = {0};
    bool list = argc > 1 && strcmp(argv[1], "--list") == 0;
    bool each = argc > 1 && strcmp(argv[1], "--each") == 0;
    int kernel_log = -1;

    /* Only for npu-conformance and in npu-vm's guest is the kernel under test. */
    if ((each || getenv("NPU_VM")) && (kernel_log = kernel_log_open()) < 0) {
        perror("the kernel's warnings cannot be read: /dev/kmsg");
        if (!each)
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
        if (!selected(name, argv + 1 + (list || each)))
            continue;
        if (list) {
            printf("%s %d\n", name, entries[i].count * entries[i].seconds);
            continue;
        }
        struct totals result = run(&entries[i], name, kernel_log);

        totals.passed += result.passed;
        totals.failed += result.failed;
        totals.skipped += result.skipped;
        if (each) {
            printf("\n%s: ", name);
            print_totals(&result);
        }
    }
    if (list)
        return EXIT_SUCCESS;
    print_totals(&totals);
    return totals.failed || !(totals.passed + totals.skipped) ? EXIT_FAILURE : EXIT_SUCCESS;
}
