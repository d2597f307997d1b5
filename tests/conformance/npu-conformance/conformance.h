/* SPDX-License-Identifier: MIT */
/* npu-conformance runs the test programs on whatever driver is loaded, and prints TAP 13. */
#ifndef NPU_CONFORMANCE_H
#define NPU_CONFORMANCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/types.h>

enum {
    EXIT_USAGE = 2,
    EXIT_BAILED_OUT = 3,
};

/* tap.c */

enum outcome {
    PASSED,
    FAILED,
    SKIPPED,
};

/* A line of comment. Control characters and a last newline in the text do no harm. */
__attribute__((format(printf, 1, 2))) void tap_comment(const char *format, ...);
/* The reason is for a skip. */
void tap_result(const char *name, enum outcome outcome, const char *reason);
/* Prints the totals, and returns the exit status. */
int tap_finish(void);
__attribute__((noreturn, format(printf, 1, 2))) void tap_bail_out(const char *format, ...);

/* devices.c */

#define DEVICE_COUNT 2

/* Who runs the tests for an ordinary user when root has started us. */
struct user {
    uid_t uid;
    gid_t gid;
    gid_t groups[DEVICE_COUNT];
};

/* Names the devices and their driver in comments. Bails out unless the tests can use them. */
struct user devices_check(void);

/* group.c */

struct test {
    char *name; /* "group.file.test" */
    int seconds;
};

/* Tests of one program that run in one way. */
struct test_group {
    const char *name;
    const char *program;
    char *submit; /* "NPU_SUBMIT=..." */
    bool needs_root;
    bool is_private;
    char *const *patterns; /* which of the program's tests belong here */

    struct test *tests;
    size_t count;
};

/* Asks the program for the group's tests. They last as long as the process. */
void group_list(struct test_group *group);
/* Runs them and prints their results. Bails out if the program dies or gets stuck. */
void group_run(const struct test_group *group, const struct user *user);

#endif
