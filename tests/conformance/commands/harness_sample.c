// SPDX-License-Identifier: MIT
/* One test with each outcome, for the tests of the harness. */
#include <signal.h>
#include <stdio.h>

#include "../../harness.h"

TEST_LOOP(passes, 2)
{
    ck_assert_int_lt(_i, 2);
}

TEST(fails)
{
    ck_abort_msg("on purpose");
}

TEST(dies)
{
    raise(SIGKILL);
}

TEST(skips)
{
    SKIP("on purpose");
}

/* Needs root in a guest. */
TEST(warns)
{
    FILE *log = fopen("/dev/kmsg", "w");

    ck_assert_ptr_nonnull(log);
    fputs("<4>WARNING: on purpose\n", log);
    fclose(log);
}

TEST(passes_afterwards)
{
    ck_assert_int_eq(_i, 0);
}
