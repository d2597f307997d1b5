// SPDX-License-Identifier: MIT
/* Ending waits early. */
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common.h"

#define INTERRUPTED(call) FAILS(NPU_ERROR_INTERRUPTED, "interrupted", call)

static bool always(void)
{
    return true;
}

/* Long enough that no test outlasts it. A reset ends it. */
static npu_stream *new_stuck_stream(void)
{
    npu_stream *stream = new_stream(0);

    OK(npu_stream_delay(stream, 600 * SECOND));
    return stream;
}

static npu_status fill_the_ring(npu_stream *stream, void *word, uint64_t *out_count)
{
    npu_status status;

    for (*out_count = 0; !(status = npu_fill_async(stream, word, *out_count + 1, 8, 1));)
        ++*out_count;
    return status;
}

TEST(every_wait_for_a_device_ends)
{
    static uint64_t registered;
    uint64_t *pinned = new_pinned_memory(8), ordinary = 7;
    void *memory = new_device_memory(0, MIB), *bytes = calloc(1, MIB), *block;
    npu_event *event = new_event(0);
    npu_status status = NPU_OK;
    unsigned int flags;

    OK(npu_memory_register(&registered, 8, 0));

    npu_stream *stream = new_stuck_stream();

    OK(npu_event_record(event, stream));
    npu_set_interrupt_handler(always);
    INTERRUPTED(npu_stream_synchronize(stream));
    INTERRUPTED(npu_stream_wait(stream, 500 * SECOND));
    INTERRUPTED(npu_stream_read_overflow(stream, false, &flags));
    INTERRUPTED(npu_event_synchronize(event));
    INTERRUPTED(npu_event_wait(event, 500 * SECOND));
    INTERRUPTED(npu_device_synchronize(0));
    INTERRUPTED(npu_copy(pinned, memory, 8));
    INTERRUPTED(npu_copy_async(stream, &ordinary, memory, 8));
    INTERRUPTED(npu_copy_async(stream, &ordinary, bytes, 8));
    INTERRUPTED(npu_memory_free(memory));
    INTERRUPTED(npu_memory_unregister(&registered));
    INTERRUPTED(npu_pool_trim(0, 0));
    OK(npu_pool_set_limit(0, 0));
    INTERRUPTED(npu_pool_alloc(NULL, stream, 8, &block));
    for (int i = 0; i < 100 && status == NPU_OK; i++)
        status = npu_copy_async(stream, memory, bytes, MIB);
    INTERRUPTED(status);
    NOT_READY(npu_stream_query(stream));
    NOT_READY(npu_event_query(event));

    npu_set_interrupt_handler(NULL);
    OK(npu_device_reset(0));
    ck_assert_uint_eq(ordinary, 7);
    OK(npu_memory_free(memory));
    OK(npu_memory_unregister(&registered));
    free(bytes);
}

TEST(a_wait_for_a_shared_event_ends)
{
    npu_event *event = new_event(NPU_EVENT_IPC), *imported;
    npu_stream *stream = new_stream(0);
    npu_ipc_handle handle;

    OK(npu_event_record(event, new_stuck_stream()));
    OK(npu_event_export(event, &handle));
    OK(npu_event_import(0, &handle, &imported));
    npu_set_interrupt_handler(always);
    INTERRUPTED(npu_event_synchronize(imported));
    close_gate(stream);
    FAILS(is_fenced() ? NPU_ERROR_INTERRUPTED : NPU_OK, NULL, npu_event_record(event, stream));
}

TEST(the_work_goes_on_and_leaves_ordinary_memory_alone)
{
    uint64_t *word = new_pinned_memory(8), ordinary = 7, count;
    npu_stream *stream = new_stream(0);
    struct gate *gate = close_gate(stream);

    npu_set_interrupt_handler(always);
    INTERRUPTED(npu_copy_async(stream, &ordinary, word, 8));
    INTERRUPTED(fill_the_ring(stream, word, &count));
    npu_set_interrupt_handler(NULL);
    open_gate(gate);
    OK(npu_stream_synchronize(stream));
    ck_assert_uint_eq(*word, count);
    ck_assert_uint_eq(ordinary, 7);
}

static npu_stream *full_stream;
static struct gate *its_gate;

static bool use_the_stream_and_go_on(void)
{
    npu_set_interrupt_handler(NULL);
    OK(npu_event_record(new_event(0), full_stream));
    open_gate(its_gate);
    OK(npu_stream_delay(full_stream, 0));
    OK(npu_stream_synchronize(full_stream));
    its_gate = NULL;
    return false;
}

TEST(a_handler_may_use_the_stream_whose_ring_is_full)
{
    uint64_t *word = new_pinned_memory(8), count = 0;

    full_stream = new_stream(0);
    its_gate = close_gate(full_stream);
    npu_set_interrupt_handler(use_the_stream_and_go_on);
    while (its_gate)
        OK(npu_fill_async(full_stream, word, ++count, 8, 1));
    OK(npu_stream_synchronize(full_stream));
    ck_assert_uint_eq(*word, count);
}

static void note_status(npu_status status, void *seen)
{
    *(_Atomic int *)seen = (int)status;
}

TEST(the_librarys_own_threads_are_not_interrupted)
{
    npu_stream *stream = new_stream(0);
    _Atomic int seen = -1;

    npu_set_interrupt_handler(always);
    OK(npu_stream_delay(stream, 150 * MS));
    OK(npu_stream_add_callback(stream, note_status, &seen));
    while (seen < 0)
        usleep(1000);
    ck_assert_int_eq(seen, NPU_OK);
    INTERRUPTED(npu_check_interrupt());
    npu_set_interrupt_handler(NULL);
    OK(npu_check_interrupt());
    OK(npu_stream_synchronize(stream));
}
