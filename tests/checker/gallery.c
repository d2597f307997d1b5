// SPDX-License-Identifier: MIT
/* Judges each example as a user would: by its exit status and its standard error. */
#include "gallery.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_EXAMPLES 64

static const struct example *examples[MAX_EXAMPLES];
static size_t example_count;
static const struct example *current;

void gallery_add(const struct example *example)
{
    if (example_count == MAX_EXAMPLES)
        abort();
    examples[example_count++] = example;
}

/* So that only the examples about leaks have to clean up. */
static void run_current(bool mended)
{
    if (strcmp(current->kind, "leak") != 0)
        npu_checker_ignore_leaks();
    current->run(mended);
}

static void judge(const struct example *example)
{
    char heading[64], frame[128];

    current = example;
    const struct outcome buggy = run_checked(run_current, false);
    const struct outcome mended = run_checked(run_current, true);

    sprintf(heading, "NPU checker: %s: ", example->kind);
    sprintf(frame, " %s", example->name);
    ck_assert_msg(buggy.status == NPU_CHECKER_EXIT_STATUS && strstr(buggy.errors, heading) &&
                      strstr(buggy.errors, example->says) && strstr(buggy.errors, frame),
                  "%s gave status %d:\n%.3000s", example->name, buggy.status, buggy.errors);
    ck_assert_msg(count_occurrences(buggy.errors, heading) ==
                      count_occurrences(buggy.errors, "To mend it"),
                  "%s has findings of another kind:\n%.3000s", example->name, buggy.errors);
    ck_assert_msg(!mended.status && !*mended.errors, "the twin of %s gave status %d:\n%.3000s",
                  example->name, mended.status, mended.errors);
}

TEST_FULL(each_bug_is_found_and_each_twin_passes, 1, 600)
{
    ck_assert_uint_ge(example_count, 20);
    for (size_t i = 0; i < example_count; i++)
        judge(examples[i]);
}

/* Those that depend on the back end. The rest would only be slow in a guest. */
static const struct {
    const char *name;
    const char *mode;
} through_the_driver[] = {
    {"a_block_is_not_recorded", "direct"},
    {"the_host_reads_a_result_early", "direct"},
    {"two_processes_share_a_buffer", "direct"},
    {"streams_wait_in_a_circle", "direct"},
    {"ranks_both_receive_first", "direct"},
    {"a_consumer_does_not_wait", "fenced"},
    {"the_host_polls_a_fence_that_comes_too_early", "fenced"},
    {"a_callback_hides_no_race", "fenced"},
    {"an_event_is_recorded_too_early", "fenced"},
    {"two_processes_share_a_buffer", "fenced"},
};

TEST_LOOP(drm_gives_the_same_verdicts, COUNT_OF(through_the_driver))
{
    const char *name = through_the_driver[_i].name;
    size_t i = 0;

    while (i < example_count && strcmp(examples[i]->name, name) != 0)
        i++;
    ck_assert_msg(i < example_count, "there is no example %s", name);
    setenv("NPU_BACKEND", "drm", true);
    setenv("NPU_SUBMIT", through_the_driver[_i].mode, true);
    judge(examples[i]);
}
