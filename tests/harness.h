/* SPDX-License-Identifier: MIT */
/*
 * Check, with tests that register themselves. A source file is a suite, and each test runs in a
 * process of its own under a time limit. Arguments to the program select tests: each is a shell
 * pattern for "file.test", and after a "-" it leaves them out. In the guest, a kernel warning fails
 * the test that caused it.
 *
 * npu-conformance puts one of these options first:
 *   --list  runs nothing, and prints "file.test SECONDS" for each test, with its whole time limit
 *   --each  prints "file.test: N passed, N failed, N skipped" as each test ends
 */
#ifndef NPU_TESTS_HARNESS_H
#define NPU_TESTS_HARNESS_H

#include <check.h>

void harness_add(const TTest *test, int count, int seconds);
void harness_skip(const char *test, const char *reason);

/* A test that runs once for each _i in [0, count), with a time limit in seconds. */
#define TEST_FULL(name, count, seconds)                                                            \
    static void name##_body(int _i);                                                               \
    __attribute__((constructor)) static void name##_add(void)                                      \
    {                                                                                              \
        static const TTest test = {#name, name##_body, __FILE__, __LINE__};                        \
        harness_add(&test, count, seconds);                                                        \
    }                                                                                              \
    static void name##_body(int _i __attribute__((unused)))

#define TEST_LOOP(name, count) TEST_FULL(name, count, 60)
#define TEST(name)             TEST_LOOP(name, 1)

/* Leaves a test's body, and counts it as skipped: for what this machine cannot run. */
#define SKIP(reason)                                                                               \
    do {                                                                                           \
        harness_skip(__func__, reason);                                                            \
        return;                                                                                    \
    } while (0)

#endif
