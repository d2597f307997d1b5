// SPDX-License-Identifier: MIT
/* What becomes of a finding: its text, its JSON, suppressions, and the end of the process. */
#include <jansson.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checked.h"

#define LABEL "my \"op\"\n\x1b[2J\xff"

static void race_in_a_loop(void)
{
    npu_stream *first = new_stream(0), *second = new_stream(0);
    npu_tensor x = empty(first);

    for (int step = 0; step < 100; step++) {
        FILL(first, x);
        FILL(second, x);
    }
}

static void race_and_misread(bool labelled)
{
    npu_checker_ignore_leaks();
    npu_trace_set_label(labelled ? LABEL : NULL);
    race_in_a_loop();
    fputs("went on\n", stderr);

    npu_stream *stream = new_stream(0);
    npu_tensor x = empty(stream);

    NEGATE(stream, x, x);
}

/* Names a file with those bytes in the variable. */
static const char *set_file(const char *variable, const char *bytes, size_t size)
{
    static char path[64];
    int fd = memfd_create(variable, 0);

    ck_assert_int_eq(write(fd, bytes, size), size);
    sprintf(path, "/proc/self/fd/%d", fd);
    setenv(variable, path, true);
    return path;
}

TEST(each_finding_appears_once_and_the_program_goes_on)
{
    const struct outcome outcome = run_checked(race_and_misread, false);

    ck_assert_int_eq(outcome.status, 66);
    ck_assert_uint_eq(count_occurrences(outcome.errors, "NPU checker: race: "), 1);
    ck_assert_uint_eq(count_occurrences(outcome.errors, "NPU checker: uninitialized: "), 1);
    /* Both accesses, and the allocation. */
    ck_assert_uint_eq(count_occurrences(outcome.errors, " race_in_a_loop /"), 3);
    ck_assert_ptr_nonnull(strstr(outcome.errors, "tests/checker/reports.c:"));
    ck_assert_ptr_nonnull(strstr(outcome.errors, "NPU checker: 2 findings in process"));
}

TEST(stop_ends_the_process_at_the_first)
{
    setenv("NPU_CHECK", "Stop", true);
    const struct outcome outcome = run_checked(race_and_misread, false);

    ck_assert_int_eq(outcome.status, 66);
    ck_assert_uint_eq(count_occurrences(outcome.errors, "To mend it"), 1);
    ck_assert_ptr_null(strstr(outcome.errors, "went on"));
}

TEST(it_is_silent_when_off)
{
    setenv("NPU_CHECK", "off", true);
    const struct outcome outcome = run_checked(race_and_misread, false);

    ck_assert_int_eq(outcome.status, 0);
    ck_assert_str_eq(outcome.errors, "went on\n");
    ck_assert(!npu_checker_is_on());
    ck_assert_uint_eq(npu_checker_count(), 0);
}

TEST(json_has_a_line_for_each_and_names_stay_text)
{
    FILE *file = fopen(set_file("NPU_CHECK_JSON", "", 0), "re");
    const struct outcome outcome = run_checked(race_and_misread, true);
    json_t *race = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);
    json_t *other = json_loadf(file, 0, NULL);
    const char *kind, *roles[3], *name, *function;
    int version, streams[2], size, line;

    ck_assert_int_eq(json_unpack(race, "{si ss s[{ss ss si si s[{ss si}]} {ss si} {ss}!]}",
                                 "version", &version, "kind", &kind, "parts", "role", &roles[0],
                                 "operator", &name, "stream", &streams[0], "size", &size, "stack",
                                 "function", &function, "line", &line, "role", &roles[1], "stream",
                                 &streams[1], "role", &roles[2]),
                     0);
    ck_assert(version == 1 && streams[0] == 2 && streams[1] == 1 && size == BYTES && line > 0);
    ck_assert_str_eq(kind, "race");
    ck_assert_str_eq(roles[1], "write");
    ck_assert_str_eq(roles[2], "allocation");
    ck_assert_str_eq(name, "my \"op\"\n\x1b[2J\xef\xbf\xbd");
    ck_assert_str_eq(function, "race_in_a_loop");
    ck_assert_str_eq(json_string_value(json_object_get(other, "kind")), "uninitialized");
    ck_assert_ptr_nonnull(strstr(outcome.errors, "by my \"op\"??[2J"));
}

static const struct {
    const char *file;
    size_t findings;
} suppressions[] = {
    {"race:race_in_a_loop", 1},
    {"\xef\xbb\xbf# known\r\n\r\n  RACE : checker/rep*.c  # why\r\nUninitialized:neg", 0},
    {"overrun:*\rrace:npu_fill\r", 1},
    {"*:race_and_misread\n", 0},
    {"race:no_such_function\nleak:race_in_a_loop\nrace:loop*race_in\n", 2},
};

TEST_LOOP(suppressions_match_kinds_functions_files_and_operators, COUNT_OF(suppressions))
{
    set_file("NPU_CHECK_SUPPRESSIONS", suppressions[_i].file, strlen(suppressions[_i].file));
    const struct outcome outcome = run_checked(race_and_misread, false);

    ck_assert_uint_eq(count_occurrences(outcome.errors, "To mend it"), suppressions[_i].findings);
    ck_assert_int_eq(outcome.status, suppressions[_i].findings ? 66 : 0);
}

static npu_tensor their_block(npu_stream *stream)
{
    return empty(stream);
}

/* One line reads all three. */
static void misread_theirs_and_mine(bool mine_first)
{
    npu_stream *stream = new_stream(0);
    npu_tensor blocks[3];

    npu_checker_ignore_leaks();
    blocks[mine_first] = their_block(stream);
    blocks[!mine_first] = empty(stream);
    blocks[2] = empty(stream);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        NEGATE(stream, blocks[i], blocks[i]);
}

TEST_LOOP(a_suppressed_finding_hides_no_other, 2)
{
    static const char file[] = "uninitialized:their_block";

    set_file("NPU_CHECK_SUPPRESSIONS", file, strlen(file));
    const struct outcome outcome = run_checked(misread_theirs_and_mine, _i);

    ck_assert_uint_eq(count_occurrences(outcome.errors, "To mend it"), 1);
    ck_assert_ptr_null(strstr(outcome.errors, "their_block"));
}

TEST(bad_settings_are_refused_with_their_cause)
{
    npu_stream *stream;

    setenv("NPU_CHECK", "yes please", true);
    INVALID("NPU_CHECK is \"yes please\"", npu_stream_create(0, 0, &stream));
    setenv("NPU_CHECK", "1", true);
    set_file("NPU_CHECK_SUPPRESSIONS", "\r\nraces:x", 9);
    INVALID("line 2: the kind is \"races\", not one of: *, race,",
            npu_stream_create(0, 0, &stream));
    set_file("NPU_CHECK_SUPPRESSIONS", "race:", 5);
    INVALID("line 1: it is not KIND:PATTERN", npu_stream_create(0, 0, &stream));
    set_file("NPU_CHECK_SUPPRESSIONS", "\xff\xfer\0a\0", 6);
    INVALID("UTF-16", npu_stream_create(0, 0, &stream));
    setenv("NPU_CHECK_SUPPRESSIONS", "/nonexistent", true);
    FAILS(NPU_ERROR_SYSTEM, "\"/nonexistent\": cannot open it", npu_stream_create(0, 0, &stream));
    unsetenv("NPU_CHECK_SUPPRESSIONS");
    setenv("NPU_CHECK_JSON", "/nonexistent/x", true);
    FAILS(NPU_ERROR_SYSTEM, "NPU_CHECK_JSON is", npu_stream_create(0, 0, &stream));
}

TEST(findings_can_be_fetched_and_cleared)
{
    npu_finding finding = NPU_FINDING_INIT;
    int status;

    check_quietly();
    ck_assert(npu_checker_is_on());
    for (int round = 0; round < 2; round++) {
        race_in_a_loop();
        ck_assert_uint_eq(npu_checker_count(), 1);
        OK(npu_checker_get_finding(0, &finding));
        ck_assert_str_eq(finding.kind, "race");
        ck_assert(strstr(finding.text, "Earlier write") && strstr(finding.json, "\"parts\""));
        INVALID("there are 1 findings", npu_checker_get_finding(1, &finding));

        /* They are not a forked child's. */
        if (!fork())
            exit(0);
        ck_assert(wait(&status) > 0 && !status);
        npu_checker_clear();
        ck_assert_uint_eq(npu_checker_count(), 0);
    }
}

static void on_crash(int number)
{
    _exit(number);
}

static void crash_beside_a_trap(bool has_handler)
{
    npu_stream *stream = new_stream(0);

    signal(SIGSEGV, has_handler ? on_crash : SIG_DFL);
    OK(npu_fill_async(stream, new_pinned_memory(BYTES), 0, 1, BYTES));
    *(volatile char *)new_block(stream, 1) = 0;
}

TEST(a_real_crash_goes_where_it_would_have)
{
    ck_assert_int_eq(run_checked(crash_beside_a_trap, false).status, 128 + SIGSEGV);
    ck_assert_int_eq(run_checked(crash_beside_a_trap, true).status, SIGSEGV);
}

/* Its depth is beyond any stack. */
static size_t recurse(size_t depth) /* NOLINT(misc-no-recursion) */
{
    volatile char frame[1024] = {1};

    return depth ? recurse(depth - 1) + frame[0] : 0;
}

static void overflow_after_a_trap(bool springs)
{
    /* A report would run over its end, into a page that has no rights. */
    const size_t page = getpagesize(), size = sysconf(_SC_MINSIGSTKSZ) + 2 * page;
    char *memory = mmap(NULL, page + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const struct sigaction handler = {.sa_handler = on_crash, .sa_flags = SA_ONSTACK};
    npu_stream *stream = new_stream(0);
    volatile char *buffer = new_pinned_memory(BYTES);

    ck_assert_int_eq(mprotect(memory + page, size, PROT_READ | PROT_WRITE), 0);
    ck_assert_int_eq(sigaltstack(&(stack_t){.ss_sp = memory + page, .ss_size = size}, NULL), 0);
    ck_assert_int_eq(sigaction(SIGSEGV, &handler, NULL), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_STACK, &(struct rlimit){MIB, MIB}), 0);
    OK(npu_fill_async(stream, (void *)buffer, 0, 1, BYTES));
    if (springs)
        buffer[0] = 1;
    recurse(SIZE_MAX);
}

TEST_LOOP(a_stack_overflow_reaches_the_programs_handler, 2)
{
    const struct outcome outcome = run_checked(overflow_after_a_trap, _i);

    ck_assert_int_eq(outcome.status, SIGSEGV);
    ck_assert_uint_eq(count_occurrences(outcome.errors, "NPU checker: host-race: "), _i);
}

TEST(a_system_call_may_fill_what_the_copy_leaves_alone)
{
    int file = memfd_create("data", 0);

    check_quietly();
    npu_stream *stream = new_stream(0);
    char *buffer = new_pinned_memory(3 * BYTES);

    ck_assert_int_eq(ftruncate(file, BYTES), 0);
    OK(npu_fill_async(stream, buffer, 0, 1, BYTES + 100));
    ck_assert_int_eq(read(file, buffer + BYTES + 100, BYTES), BYTES);
    OK(npu_stream_synchronize(stream));
    ck_assert_int_eq(write(file, buffer, BYTES), BYTES);
    ck_assert_uint_eq(npu_checker_count(), 0);
}

/* The host never waits, and so never lets the checker drop anything for that reason. */
TEST_FULL(its_memory_stays_flat_over_ten_thousand_steps, 1, 300)
{
    size_t peaks[4] = {0};
    uint64_t seed = 1;

    check_quietly();
    npu_stream *streams[] = {new_stream(0), new_stream(0)};
    float *log = new_device_memory(0, 20000 * sizeof(*log));

    for (int step = 0; step < 10000; step++) {
        int64_t count = 1 + next_random(&seed) % 2000;
        npu_tensor x = npu_tensor_dense(new_block(streams[0], 4 * count), NPU_F32, 1, &count);

        FILL(streams[0], x);
        for (int turn = 1; turn <= 6; turn++) {
            follow(streams[turn % 2], streams[!(turn % 2)]);
            NEGATE(streams[turn % 2], x, x);
        }
        OK(npu_copy_async(streams[0], log + 2 * step, x.data, sizeof(*log)));
        OK(npu_pool_free(x.data));

        size_t used = step % 20 ? 0 : mallinfo2().uordblks;

        if (used > peaks[step / 2500])
            peaks[step / 2500] = used;
    }
    ck_assert_uint_eq(npu_checker_count(), 0);
    ck_assert_uint_lt(peaks[3], peaks[0] + peaks[0] / 10);
}
