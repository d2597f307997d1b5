// SPDX-License-Identifier: MIT
#include "harness.h"

#include <fnmatch.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct entry {
    const TTest *test;
    int count;
    int seconds;
};

static struct entry *entries;
static size_t entry_count;

void harness_add(const TTest *test, int count, int seconds)
{
    struct entry *grown = reallocarray(entries, entry_count + 1, sizeof(*entries));

    if (!grown)
        abort();
    entries = grown;
    entries[entry_count++] = (struct entry){test, count, seconds};
}

static bool selected(const TTest *test, int argc, char **argv)
{
    const char *file = basename(test->file);
    char name[256];

    snprintf(name, sizeof(name), "%.*s.%s", (int)strcspn(file, "."), file, test->name);
    for (int i = 1; i < argc; i++)
        if (fnmatch(argv[i], name, 0) == 0)
            return true;
    return argc == 1;
}

int main(int argc, char **argv)
{
    Suite *suite = suite_create(basename(argv[0]));

    for (size_t i = 0; i < entry_count; i++) {
        const struct entry *entry = &entries[i];

        if (!selected(entry->test, argc, argv))
            continue;
        TCase *tcase = tcase_create(entry->test->name);

        tcase_set_timeout(tcase, entry->seconds);
        tcase_add_loop_test(tcase, entry->test, 0, entry->count);
        suite_add_tcase(suite, tcase);
    }

    SRunner *runner = srunner_create(suite);

    srunner_run_all(runner, CK_ENV);
    int run = srunner_ntests_run(runner);
    int failed = srunner_ntests_failed(runner);

    srunner_free(runner);
    printf("%d passed, %d failed, 0 skipped\n", run - failed, failed);
    return failed || !run ? EXIT_FAILURE : EXIT_SUCCESS;
}
