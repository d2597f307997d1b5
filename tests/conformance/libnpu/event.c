// SPDX-License-Identifier: MIT
#include "common.h"

TEST(an_event_without_a_record_is_complete)
{
    npu_stream *stream = new_stream(0);

    for (unsigned int flags = 0; flags <= NPU_EVENT_IPC; flags++) {
        npu_event *event = new_event(flags);

        OK(npu_event_query(event));
        OK(npu_event_synchronize(event));
        OK(npu_stream_wait_event(stream, event));
        OK(npu_stream_synchronize(stream));
        OK(npu_event_destroy(event));
        INVALID("destroyed", npu_event_destroy(event));
        INVALID("destroyed", npu_event_record(event, stream));
    }
}

/* The waiter is on the same device or another, and the producer is held by the host or the device.
 */
TEST_LOOP(a_stream_waits_for_another, 4)
{
    npu_stream *producer = new_stream(0), *consumer = new_stream(_i % 2);
    uint64_t *words = new_pinned_memory(16);
    npu_event *event = new_event(0);
    struct gate *gate = _i < 2 ? close_gate(producer) : NULL;

    OK(npu_stream_delay(producer, 50 * MS));
    OK(npu_stream_write_value(producer, &words[0], 8, 6));
    OK(npu_event_record(event, producer));
    OK(npu_stream_wait_event(consumer, event));
    if (gate) {
        NOT_READY(npu_event_query(event));
        FAILS(NPU_ERROR_TIMEOUT, "not complete", npu_event_wait(event, MS));
        ck_assert(stays_busy(consumer));
        open_gate(gate);
    }
    OK(npu_event_destroy(event));
    OK(npu_copy_async(consumer, &words[1], &words[0], 8));
    OK(npu_stream_synchronize(consumer));
    ck_assert_uint_eq(words[1], 6);
}

TEST(an_event_outlives_its_stream)
{
    npu_event *start = new_event(NPU_EVENT_TIMING), *end = new_event(NPU_EVENT_TIMING);
    npu_stream *stream = new_stream(0);
    struct gate *gate = close_gate(stream);
    int64_t ns;

    OK(npu_event_record(start, stream));
    OK(npu_stream_delay(stream, 5 * MS));
    OK(npu_event_record(end, stream));
    OK(npu_stream_destroy(stream));
    NOT_READY(npu_event_query(end));
    open_gate(gate);
    OK(npu_event_synchronize(end));
    OK(npu_device_synchronize(0));

    /* Whoever takes the stream's place does not bring the record back to life. */
    gate = close_gate(new_stream(0));
    stream = new_stream(0);
    OK(npu_event_query(end));
    OK(npu_stream_wait_event(stream, end));
    OK(npu_stream_synchronize(stream));
    OK(npu_event_elapsed(start, end, &ns));
    ck_assert_int_ge(ns, 5 * MS);
    open_gate(gate);
}

TEST(a_wait_binds_to_the_record_of_its_time)
{
    npu_stream *first = new_stream(0), *second = new_stream(0);
    npu_stream *waiters[] = {new_stream(0), new_stream(0)};
    struct gate *gates[] = {close_gate(first), close_gate(second)};
    npu_event *event = new_event(0);

    OK(npu_event_record(event, first));
    OK(npu_stream_wait_event(waiters[0], event));
    OK(npu_event_record(event, second));
    OK(npu_stream_wait_event(waiters[1], event));
    OK(npu_event_record(event, new_stream(0)));
    OK(npu_event_query(event));
    ck_assert(stays_busy(waiters[0]));
    open_gate(gates[0]);
    OK(npu_stream_synchronize(waiters[0]));
    ck_assert(stays_busy(waiters[1]));
    open_gate(gates[1]);
    OK(npu_stream_synchronize(waiters[1]));
}

TEST(destroying_an_event_waits_for_no_stream)
{
    npu_stream *blocked = new_stream(0), *stream = new_stream(0);
    struct gate *gate = close_gate(blocked);

    for (unsigned int flags = 0; flags <= NPU_EVENT_IPC; flags++) {
        npu_event *event = new_event(flags);

        OK(npu_event_record(event, stream));
        OK(npu_event_synchronize(event));
        OK(npu_stream_wait_event(blocked, event));
        OK(npu_event_destroy(event));
    }
    NOT_READY(npu_stream_query(blocked));
    open_gate(gate);
    OK(npu_device_synchronize(0));
}

TEST(times_are_the_devices_own)
{
    npu_event *start = new_event(NPU_EVENT_TIMING), *end = new_event(NPU_EVENT_TIMING);
    npu_stream *stream = new_stream(0), *late = new_stream(0);
    struct gate *gate = close_gate(late);
    uint64_t before = now_ns();
    int64_t ns, again;

    FAILS(NPU_ERROR_INVALID_STATE, "start has not been", npu_event_elapsed(start, end, &ns));
    OK(npu_event_record(end, late));
    OK(npu_event_record(start, stream));
    OK(npu_event_synchronize(start));
    NOT_READY(npu_event_elapsed(start, end, &ns));
    OK(npu_stream_delay(stream, 25 * MS));
    OK(npu_event_record(end, stream));
    OK(npu_event_synchronize(end));
    OK(npu_event_elapsed(start, end, &ns));
    ck_assert_int_ge(ns, 25 * MS);
    ck_assert_int_le(ns, now_ns() - before);

    /* The record that was replaced finishes last, and changes nothing. */
    open_gate(gate);
    OK(npu_device_synchronize(0));
    OK(npu_event_elapsed(end, start, &again));
    ck_assert_int_eq(again, -ns);

    INVALID("end was created without", npu_event_elapsed(start, new_event(0), &ns));
    OK(npu_event_record(end, new_stream(1)));
    OK(npu_event_synchronize(end));
    INVALID("end on device 1", npu_event_elapsed(start, end, &ns));
}
