// SPDX-License-Identifier: MIT
/* Runs a test program, and reads what tests/harness.c prints under --list and --each. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "conformance.h"

/* Beyond a test's own limit, at which the harness kills it. */
#define GRACE_SECONDS 10

struct child {
    pid_t pid;
    FILE *output;
};

static void *allocated(void *pointer)
{
    if (!pointer)
        tap_bail_out("out of memory");
    return pointer;
}

/* The user's other settings of libnpu and Check would change what the tests find. */
static char **make_environment(const struct test_group *group)
{
    static const char *const kept[] = {
        "PATH=", "TMPDIR=", "LD_LIBRARY_PATH=", "NPU_LOG=", "CK_TIMEOUT_MULTIPLIER="};
    static char *variables[sizeof(kept) / sizeof(kept[0]) + 3] = {"NPU_BACKEND=drm"};
    size_t count = 1;

    for (size_t i = 0; i < sizeof(kept) / sizeof(kept[0]); i++)
        for (char **variable = environ; *variable; variable++)
            if (strncmp(*variable, kept[i], strlen(kept[i])) == 0) {
                variables[count++] = *variable;
                break;
            }
    variables[count] = group->submit;
    return variables;
}

__attribute__((noreturn)) static void execute(const struct test_group *group,
                                              const struct user *user, char *option,
                                              char *const *patterns)
{
    char *folder = allocated(realpath("/proc/self/exe", NULL));
    size_t count = 0;

    while (patterns && patterns[count])
        count++;
    char **arguments = allocated(calloc(count + 3, sizeof(*arguments)));

    *strrchr(folder, '/') = '\0';
    if (asprintf(&arguments[0], "%s/../libexec/npu-conformance-%s", folder, group->program) < 0)
        abort();
    arguments[1] = option;
    for (size_t i = 0; i < count; i++)
        arguments[i + 2] = patterns[i];
    if (!user ||
        !(setgroups(DEVICE_COUNT, user->groups) || setgid(user->gid) || setuid(user->uid))) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        execve(arguments[0], arguments, make_environment(group));
    }
    fprintf(stderr, "user %d cannot run %s: %m\n", user ? user->uid : getuid(), arguments[0]);
    _exit(EXIT_FAILURE);
}

/* Without a user, the program runs as we do. */
static struct child start(const struct test_group *group, const struct user *user, char *option,
                          char *const *patterns)
{
    int ends[2];
    pid_t pid;

    if (pipe2(ends, O_CLOEXEC) || (pid = fork()) < 0)
        tap_bail_out("cannot start the tests: %m");
    if (pid == 0) {
        dup2(ends[1], STDOUT_FILENO);
        if (strcmp(option, "--each") == 0)
            dup2(ends[1], STDERR_FILENO);
        execute(group, user, option, patterns);
    }
    close(ends[1]);
    return (struct child){pid, allocated(fdopen(ends[0], "r"))};
}

static int finish(struct child child)
{
    int status = -1;

    waitpid(child.pid, &status, 0);
    fclose(child.output);
    return status;
}

void group_list(struct test_group *group)
{
    struct child child = start(group, NULL, "--list", group->patterns);
    char line[512];

    while (fgets(line, sizeof(line), child.output)) {
        int length = (int)strcspn(line, " ");
        struct test test = {.seconds = (int)strtol(line + length, NULL, 10)};

        if (asprintf(&test.name, "%s.%.*s", group->name, length, line) < 0)
            abort();
        group->tests = allocated(reallocarray(group->tests, group->count + 1, sizeof(test)));
        group->tests[group->count++] = test;
    }
    if (finish(child) != 0)
        tap_bail_out("cannot list the tests of the group %s", group->name);
}

static char *name_in_program(const struct test *test)
{
    return strchr(test->name, '.') + 1;
}

static unsigned int patience(const struct test *test)
{
    const char *text = getenv("CK_TIMEOUT_MULTIPLIER");
    char *end = NULL;
    double factor = text ? strtod(text, &end) : 1;

    if (text && (*end || !(factor > 0 && factor <= 1000)))
        tap_bail_out("CK_TIMEOUT_MULTIPLIER is '%s', not a number above 0 and up to 1000", text);
    return (unsigned int)(test->seconds * factor) + GRACE_SECONDS;
}

/* Passes the program's output on as comments, up to the test's result. False if none comes. */
static bool relay(const struct test *test, FILE *output)
{
    static const char skip_mark[] = ": skipped: ";
    const char *name = name_in_program(test);
    size_t length = strlen(name);
    char line[4096], reason[256] = "";

    while (fgets(line, sizeof(line), output)) {
        const char *skip = strstr(line, skip_mark);
        char *rest = line;

        if (strncmp(line, name, length) == 0 && line[length] == ':') {
            long passed = strtol(line + length + 1, &rest, 10);

            if (strncmp(rest, " passed, ", strlen(" passed, ")) == 0) {
                bool failed = strtol(rest + strlen(" passed, "), NULL, 10) != 0;

                tap_result(test->name, failed ? FAILED : passed ? PASSED : SKIPPED, reason);
                return true;
            }
        }
        if (skip)
            snprintf(reason, sizeof(reason), "%s", skip + strlen(skip_mark));
        else if (line[0] != '\n')
            tap_comment("%s", line);
    }
    return false;
}

/* It is there to interrupt a read. */
static void on_alarm(int number)
{
    (void)number;
}

void group_run(const struct test_group *group, const struct user *user)
{
    bool is_root = geteuid() == 0;

    if (!group->count || (group->needs_root && !is_root)) {
        for (size_t i = 0; i < group->count; i++)
            tap_result(group->tests[i].name, SKIPPED, "needs root");
        return;
    }
    char **names = allocated(calloc(group->count + 1, sizeof(*names)));

    for (size_t i = 0; i < group->count; i++)
        names[i] = name_in_program(&group->tests[i]);
    struct child child = start(group, is_root && !group->needs_root ? user : NULL, "--each", names);

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    for (const struct test *test = group->tests; test < group->tests + group->count; test++) {
        alarm(patience(test));
        if (relay(test, child.output))
            continue;
        tap_result(test->name, FAILED, NULL);
        if (feof(child.output))
            tap_bail_out("the test program ended during %s", test->name);
        kill(child.pid, SIGKILL);
        tap_bail_out("%s is stuck in the kernel: SIGKILL does not end it", test->name);
    }
    alarm(0);
    finish(child);
    free(names);
}
