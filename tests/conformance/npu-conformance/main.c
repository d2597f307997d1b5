// SPDX-License-Identifier: MIT
/* Which tests there are, and the command line. */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "conformance.h"
#include "selection.h"

#define PATTERNS(...) ((char *const[]){__VA_ARGS__, NULL})
/* The driver has no part in what a kernel computes within its tiles. */
#define RUNTIME PATTERNS("-module_maps.*", "-module_text.*", "-module_tiles.*", "-sharing.root_*")
/* The tests that follow need the device. */
#define RUNTIME_AS_ROOT PATTERNS("inject.*", "sharing.root_*", "-*.a_device_that_is_gone_*")
/* The tests in tests/faults that use nothing but the uAPI. Any other there counts as private. */
#define UAPI_FAULTS(sign) sign "fairness.*", sign "foreign.*", sign "limits.every_hardware_context"

#define DIRECT .program = "libnpu", .submit = "NPU_SUBMIT=direct"
#define FENCED .program = "libnpu", .submit = "NPU_SUBMIT=fenced"

static struct test_group groups[] = {
    {"ioctl", .program = "ioctl"},
    {"direct", DIRECT, .patterns = RUNTIME},
    {"fenced", FENCED, .patterns = RUNTIME},
    {"root", .program = "faults", .needs_root = true, .patterns = PATTERNS(UAPI_FAULTS(""))},
    {"root-direct", DIRECT, .needs_root = true, .patterns = RUNTIME_AS_ROOT},
    {"root-fenced", FENCED, .needs_root = true, .patterns = RUNTIME_AS_ROOT},
    {"private", .program = "faults", .needs_root = true, .is_private = true,
     .patterns = PATTERNS(UAPI_FAULTS("-"))},
};
static struct test_group *const end = groups + sizeof(groups) / sizeof(groups[0]);

static const char usage[] =
    "usage: npu-conformance [--private] [--list] [PATTERN...]\n"
    "\n"
    "Tests whichever driver is loaded for the NPUs, and prints TAP. It needs two devices:\n"
    "  npu-vm --npus 2 --root [--driver MODULE] -- npu-conformance\n"
    "\n"
    "  PATTERN    a shell pattern for GROUP.FILE.TEST; after a '-', those to leave out\n"
    "  --list     print the tests' names, and run none\n"
    "  --private  add the tests that need the sysfs and debugfs files of our own driver\n"
    "\n"
    "The exit status is 1 if a test failed, 2 for bad arguments, and 3 after \"Bail out!\".\n";

/* Saves starting the programs of groups that the patterns name no test of. */
static bool may_be_chosen(const struct test_group *group, char *const *patterns)
{
    for (char *const *pattern = patterns; *pattern; pattern++) {
        const char *text = *pattern + (**pattern == '-');
        size_t literal = strcspn(text, "*?[\\.");

        if (strncmp(text, group->name, literal) == 0 &&
            (text[literal] != '.' || !group->name[literal]))
            return true;
    }
    return !patterns[0] || patterns[0][0] == '-';
}

static bool matches_a_test(const char *pattern)
{
    for (struct test_group *group = groups; group < end; group++)
        for (size_t i = 0; i < group->count; i++)
            if (pattern_matches(pattern, group->tests[i].name))
                return true;
    return false;
}

/* Leaves the chosen tests in each group, and returns how many they are. */
static size_t choose(char *const *patterns, bool with_private)
{
    size_t total = 0;

    for (struct test_group *group = groups; group < end; group++)
        if ((with_private || !group->is_private) && may_be_chosen(group, patterns))
            group_list(group);
    for (char *const *pattern = patterns; *pattern; pattern++)
        if (!matches_a_test(*pattern))
            errx(EXIT_USAGE, "no test matches '%s'; see --list%s", *pattern,
                 with_private ? "" : " and --private");
    for (struct test_group *group = groups; group < end; group++) {
        size_t kept = 0;

        for (size_t i = 0; i < group->count; i++)
            if (selected(group->tests[i].name, patterns))
                group->tests[kept++] = group->tests[i];
        group->count = kept;
        total += kept;
    }
    if (!total)
        errx(EXIT_USAGE, "the patterns leave out every test");
    return total;
}

int main(int argc, char **argv)
{
    bool list = false, with_private = false;
    char **patterns = argv + 1;
    int count = 0;

    setlinebuf(stdout);
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--list") == 0)
            list = true;
        else if (strcmp(argv[i], "--private") == 0)
            with_private = true;
        else if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return fputs(usage, stdout) < 0;
        else if (strncmp(argv[i], "--", 2) == 0)
            errx(EXIT_USAGE, "there is no option '%s'; see --help", argv[i]);
        else
            patterns[count++] = argv[i];
    }
    patterns[count] = NULL;

    size_t total = choose(patterns, with_private);

    if (list) {
        for (struct test_group *group = groups; group < end; group++)
            for (size_t i = 0; i < group->count; i++)
                puts(group->tests[i].name);
        return EXIT_SUCCESS;
    }
    puts("TAP version 13");
    struct user user = devices_check();

    printf("1..%zu\n", total);
    for (struct test_group *group = groups; group < end; group++)
        group_run(group, &user);
    return tap_finish();
}
