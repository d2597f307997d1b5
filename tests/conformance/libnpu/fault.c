// SPDX-License-Identifier: MIT
/* What a program sees of a fault, and how it recovers. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "common.h"

TEST(the_error_names_the_operation_and_a_reset_recovers)
{
    npu_stream *stream = new_stream(0), *bystander = new_stream(0);
    void *kept = new_block(stream, 5000);
    uint64_t *word = new_pinned_memory(8);
    npu_event *event = new_event(0);
    npu_graph *graph;
    char expected[128];

    OK(npu_graph_begin_capture(stream, NULL));
    OK(npu_fill_async(stream, word, 9, 8, 1));
    OK(npu_graph_end_capture(stream, &graph));
    write_device_pattern(kept, 5000, 1);

    for (int round = 0; round < 2; round++) {
        struct gate *gate = close_gate(stream);

        *word = 0;
        npu_trace_set_label("model.layer");
        snprintf(expected, sizeof(expected),
                 "in npu_stream_write_value (model.layer): address %p is read-only",
                 queue_fault(stream));
        npu_trace_set_label(NULL);
        OK(npu_stream_write_value(stream, word, 8, 1));
        OK(npu_event_record(event, stream));
        open_gate(gate);

        FAILS(NPU_ERROR_DEVICE_FAULT, expected, npu_stream_synchronize(stream));
        FAILS(NPU_ERROR_DEVICE_FAULT, expected, npu_event_query(event));
        FAILS(NPU_ERROR_DEVICE_FAULT, expected, npu_stream_delay(bystander, 1));
        FAILS(NPU_ERROR_DEVICE_FAULT, expected, npu_device_check(0));
        FAILS(NPU_ERROR_DEVICE_FAULT, expected, npu_copy(word, kept, 8));
        OK(npu_memory_free(new_pinned_memory(1)));
        check_device_works(1);

        OK(npu_device_reset(0));
        OK(npu_event_query(event));
        ck_assert_uint_eq(*word, 0);
        ck_assert(has_device_pattern(kept, 5000, 1));
        OK(npu_graph_launch(graph, stream));
        OK(npu_stream_synchronize(stream));
        ck_assert_uint_eq(*word, 9);
    }
}

TEST(a_fault_in_a_graph_names_its_node)
{
    npu_stream *stream = new_stream(0);
    uint8_t *memory = new_device_memory(0, 64), *pinned = new_pinned_memory(64);
    npu_graph *graph;
    char expected[128];

    OK(npu_graph_begin_capture(stream, NULL));
    OK(npu_fill_async(stream, pinned, 0, 1, 64));
    OK(npu_copy_async(stream, pinned, memory, 64));
    OK(npu_graph_end_capture(stream, &graph));
    OK(npu_memory_free(memory));
    OK(npu_graph_launch(graph, stream));
    snprintf(expected, sizeof(expected), "in npu_copy_async: address %p is not mapped", memory);
    FAILS(NPU_ERROR_DEVICE_FAULT, expected, npu_stream_synchronize(stream));
}

static void keep_status(npu_status status, void *to)
{
    *(_Atomic npu_status *)to = status;
}

static atomic_int waiter_id;

/* A waiter that came only after the reset would rightly find the stream idle. */
static void wait_until_waiter_sleeps(void)
{
    for (int naps = 0; naps < 3; usleep(5000)) {
        char path[64], line[256];

        snprintf(path, sizeof(path), "/proc/self/task/%d/stat", waiter_id);

        FILE *file = fopen(path, "r");

        naps += file && fgets(line, sizeof(line), file) && strstr(line, ") S ");
        if (file)
            fclose(file);
    }
}

static void *wait_for_stream(void *stream)
{
    waiter_id = gettid();
    return (void *)(intptr_t)npu_stream_synchronize(stream);
}

/* A fault, and then a reset with no fault. */
TEST_LOOP(every_waiter_and_callback_is_told, 2)
{
    npu_status expected = _i ? NPU_ERROR_ABORTED : NPU_ERROR_DEVICE_FAULT;
    npu_stream *stuck = new_stream(0);
    _Atomic npu_status told = NPU_OK;
    pthread_t waiter;
    void *result;

    OK(npu_stream_delay(stuck, 50 * SECOND));
    OK(npu_stream_add_callback(stuck, keep_status, &told));
    ck_assert_int_eq(pthread_create(&waiter, NULL, wait_for_stream, stuck), 0);
    wait_until_waiter_sleeps();
    if (_i)
        OK(npu_device_reset(0));
    else
        queue_fault(new_stream(0));
    pthread_join(waiter, &result);
    ck_assert_int_eq((intptr_t)result, expected);
    OK(npu_device_reset(0));
    ck_assert_int_eq(told, expected);

    OK(npu_stream_add_callback(stuck, keep_status, &told));
    OK(npu_stream_synchronize(stuck));
    ck_assert_int_eq(told, NPU_OK);
}

/* The work is lost to a fault, or to a reset. */
TEST_LOOP(waiting_for_lost_work_fails_on_another_device_too, 2)
{
    npu_stream *producer = new_stream(0), *consumer = new_stream(1);
    npu_event *event = new_event(0);

    OK(npu_stream_delay(producer, 50 * SECOND));
    OK(npu_event_record(event, producer));
    OK(npu_stream_wait_event(consumer, event));
    if (_i)
        OK(npu_device_reset(0));
    else
        queue_fault(new_stream(0));
    FAILS(NPU_ERROR_DEVICE_FAULT, "waits for work that was lost", npu_stream_synchronize(consumer));
    OK(npu_device_reset(1));
    check_device_works(1);
    OK(npu_device_reset(0));
    check_device_works(0);
}

static void keep_working(struct peer parent)
{
    void *memory = new_device_memory(0, MIB);

    write_device_pattern(memory, MIB, 8);
    meet(parent);
    meet(parent);
    ck_assert(has_device_pattern(memory, MIB, 8));
}

TEST(other_processes_carry_on)
{
    struct peer peer = start_peer(keep_working);
    npu_stream *stream = new_stream(0);

    meet(peer);
    queue_fault(stream);
    FAILS(NPU_ERROR_DEVICE_FAULT, "read-only", npu_device_synchronize(0));
    OK(npu_device_reset(0));
    meet(peer);
    join_peer(peer);
}

static atomic_bool resets_are_over;

static void *copy_through_resets(void *sink)
{
    npu_stream *stream = new_stream(0);
    void *word = new_device_memory(0, 8);

    for (uint64_t value = 1, back; !resets_are_over; value++) {
        npu_status status = npu_copy_async(stream, &back, word, 8);

        if (status != NPU_OK && status != NPU_ERROR_ABORTED)
            OK(status);
        if (status == NPU_OK && back != 0)
            ck_abort_msg("a copy that a reset dropped was reported as done");
        /* Leaves other bytes in the staging buffer. */
        back = value;
        npu_copy_async(stream, sink, &back, 8);
        npu_stream_synchronize(stream);
    }
    return NULL;
}

TEST(resets_race_with_work)
{
    pthread_t threads[2];

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        ck_assert_int_eq(
            pthread_create(&threads[i], NULL, copy_through_resets, new_device_memory(0, 8)), 0);
    for (int i = 0; i < 30; i++) {
        usleep(3000);
        OK(npu_device_reset(0));
    }
    resets_are_over = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    check_device_works(0);
}
