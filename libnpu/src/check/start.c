// SPDX-License-Identifier: MIT
/* The checker's settings, and its start and end in a process. */
#include <execinfo.h>

#include "base/environment.h"
#include "check/state.h"

/* NPU_CHECK's choices are pairs of off and on, and then this one. */
#define CHOICE_STOP 6

bool checker_on;
/* A handler of SIGSEGV must be able to tell that its own thread holds it. */
pthread_mutex_t checker_lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
uint64_t checker_process;

npu_checker_language checker_language = {
    .wait_stream = "npu_event_record() and npu_stream_wait_event()",
    .wait_collective = "npu_event_record() and npu_stream_wait_event()",
    .record_stream = "npu_pool_record_stream()",
    .synchronize = "npu_stream_synchronize() or npu_event_synchronize()",
    .fill = "npu_fill_async()",
};

static _Atomic bool started;

void *checker_require(void *allocated)
{
    if (npu_likely(allocated))
        return allocated;
    npu_log(NPU_LOG_ERROR, "the checker has run out of memory%s", npu_address_space_advice());
    abort();
}

static bool is_on(int choice)
{
    return choice == CHOICE_STOP || choice % 2 == 1;
}

bool npu_checker_is_on(void)
{
    return started ? checker_on : is_on(npu_env_find_choice(NPU_ENV_CHECK));
}

/* The child can use no device, and the findings are its parent's. */
static void in_child(void)
{
    checker_on = false;
    checker_lift_traps_in_child();
}

npu_status checker_start(void)
{
    int choice = 0;
    void *frame;

    if (checker_on)
        return NPU_OK;
    NPU_TRY(npu_env_choice(NPU_ENV_CHECK, &choice));
    if (is_on(choice)) {
        const char *suppressions = npu_env(NPU_ENV_CHECK_SUPPRESSIONS);

        if (suppressions)
            NPU_TRY_AS(checker_load_suppressions(suppressions), "NPU_CHECK_SUPPRESSIONS is \"%s\"",
                       suppressions);
        NPU_TRY(npu_random(&checker_process, sizeof(checker_process)));
        NPU_TRY(checker_reports_start(choice == CHOICE_STOP));
        /* The first call loads a library, which must not happen under a lock or in a handler. */
        backtrace(&frame, 1);
        pthread_atfork(NULL, NULL, in_child);
        checker_on = true;
    }
    started = true;
    return NPU_OK;
}

void checker_set_language(const npu_checker_language *language)
{
#define TAKE(field)                                                                                \
    checker_language.field = language->field ? language->field : checker_language.field
    TAKE(describe_stack);
    TAKE(identify_stack);
    TAKE(count_threads);
    TAKE(wait_stream);
    TAKE(wait_collective);
    TAKE(record_stream);
    TAKE(synchronize);
    TAKE(fill);
#undef TAKE
}

/* The lowest priority runs last: after the program's own destructors, and the rest of libnpu's. */
__attribute__((destructor(101))) static void finish(void)
{
    if (!checker_on)
        return;
    CHECKER_ENTER();
    checker_report_leaks();
    checker_reports_finish();
}
