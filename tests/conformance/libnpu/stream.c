// SPDX-License-Identifier: MIT
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include <npu/ops.h>

#include "common.h"

static npu_tensor floats(void *data, int64_t count)
{
    return npu_tensor_dense(data, NPU_F32, 1, &count);
}

TEST(work_runs_in_order_round_the_ring)
{
    /* Packets of two sizes, so that some straddle the ring's end. */
    const int count = is_fenced() || under_stress() ? 4000 : 30000;
    npu_stream *stream = new_stream(0);
    uint64_t *words = new_pinned_memory(8 * (size_t)(count + 1));
    npu_copy_shape shape = {sizeof(shape), 4, 2, 1, 4, 0, 4, 0};

    OK(npu_stream_write_value(stream, words, 8, 0x1122334455667788));
    for (int i = 0; i < count; i++)
        OK(i % 3 ? npu_copy_strided_async(stream, &words[i + 1], &words[i], &shape)
                 : npu_copy_async(stream, &words[i + 1], &words[i], 8));
    OK(npu_stream_synchronize(stream));
    ck_assert_uint_eq(words[count], 0x1122334455667788);
}

TEST(queries_and_time_outs_leave_the_work_alone)
{
    npu_stream *stream = new_stream(0), *other = new_stream(0);
    uint64_t *word = new_pinned_memory(8);

    OK(npu_stream_query(stream));

    struct gate *gate = close_gate(stream);
    uint64_t start = now_ns();

    OK(npu_stream_write_value(stream, word, 8, 1));
    NOT_READY(npu_stream_query(stream));
    FAILS(NPU_ERROR_TIMEOUT, "still busy", npu_stream_wait(stream, 0));
    FAILS(NPU_ERROR_TIMEOUT, "still busy", npu_stream_wait(stream, 20 * MS));
    ck_assert_uint_ge(now_ns() - start, 20 * MS);
    OK(npu_stream_delay(other, 1));
    OK(npu_stream_synchronize(other));
    ck_assert_uint_eq(*word, 0);
    open_gate(gate);
    OK(npu_stream_wait(stream, NPU_FOREVER - 1));
    ck_assert_uint_eq(*word, 1);
}

struct relay {
    npu_stream *stream;
    uint64_t *word;
    atomic_int calls;
};

static void double_word(npu_status status, void *user)
{
    struct relay *relay = user;

    OK(status);
    FAILS(NPU_ERROR_INVALID_STATE, "callback", npu_device_synchronize(0));
    FAILS(NPU_ERROR_INVALID_STATE, "callback", npu_device_reset(0));
    relay->word[0] = 2 * relay->word[1];
    relay->calls++;
}

TEST(callbacks_run_between_the_work_round_them)
{
    struct relay relay = {new_stream(0), new_pinned_memory(16), 0};
    struct gate *gate = close_gate(relay.stream);

    OK(npu_stream_write_value(relay.stream, &relay.word[1], 8, 1));
    for (int i = 0; i < 40; i++) {
        OK(npu_stream_add_callback(relay.stream, double_word, &relay));
        OK(npu_copy_async(relay.stream, &relay.word[1], &relay.word[0], 8));
    }
    open_gate(gate);
    OK(npu_stream_synchronize(relay.stream));
    ck_assert_int_eq(relay.calls, 40);
    ck_assert_uint_eq(relay.word[1], 1ULL << 40);
}

TEST(a_destroyed_stream_finishes_first)
{
    struct relay relay = {new_stream(0), new_pinned_memory(16), 0};
    struct gate *gate = close_gate(relay.stream);

    OK(npu_stream_write_value(relay.stream, &relay.word[1], 8, 21));
    OK(npu_stream_add_callback(relay.stream, double_word, &relay));
    OK(npu_copy_async(relay.stream, &relay.word[1], &relay.word[0], 8));
    OK(npu_stream_destroy(relay.stream));
    INVALID("destroyed", npu_stream_destroy(relay.stream));
    INVALID("destroyed", npu_stream_delay(relay.stream, 1));
    check_device_works(0);
    open_gate(gate);
    OK(npu_device_synchronize(0));
    ck_assert_uint_eq(relay.word[1], 42);
}

TEST(destroyed_streams_are_cleaned_up)
{
    size_t before = 0;

    /* More than the limit on the host. */
    for (int i = 0; i < (on_sim() ? 2100 : 120); i++) {
        npu_stream *stream = new_stream(0);

        OK(npu_stream_delay(stream, 1000));
        OK(npu_stream_destroy(stream));
        if (i % 8 == 0)
            OK(npu_device_synchronize(0));
        if (i == 24)
            before = resident_bytes();
    }
    OK(npu_device_synchronize(0));
    if (!is_sanitized())
        ck_assert_uint_lt(resident_bytes(), before + 3 * MIB);
}

TEST_FULL(a_thousand_streams_work_and_the_limit_is_clean, 1, 180)
{
    enum {
        USED = 1024
    };
    static npu_stream *streams[NPU_MAX_STREAMS];
    uint64_t *words = new_pinned_memory(sizeof(uint64_t[USED + 1]));
    npu_event *event = new_event(0);
    npu_stream *extra;

    for (int i = 0; i < NPU_MAX_STREAMS; i++)
        streams[i] = new_stream(0);
    FAILS(NPU_ERROR_LIMIT, "2000 streams", npu_stream_create(0, 0, &extra));
    OK(npu_stream_get_default(0, &extra));

    /*
     * A chain against the order of creation. In fenced mode each stream behind a gate takes a
     * thread, which is slow in a guest, so there the gate stands near the end.
     */
    struct gate *gate = NULL;

    words[USED] = 99;
    for (int i = USED - 1; i >= 0; i--) {
        if (i == (is_fenced() ? 32 : USED - 1))
            gate = close_gate(streams[i]);
        OK(npu_stream_wait_event(streams[i], event));
        OK(npu_copy_async(streams[i], &words[i], &words[i + 1], 8));
        OK(npu_event_record(event, streams[i]));
    }
    open_gate(gate);
    OK(npu_event_synchronize(event));
    ck_assert_uint_eq(words[0], 99);

    gate = close_gate(streams[1]);
    OK(npu_stream_destroy(streams[1]));
    FAILS(NPU_ERROR_LIMIT, "still have work", npu_stream_create(0, 0, &extra));
    open_gate(gate);

    /* An event can complete just before the packet that records it has retired. */
    OK(npu_stream_synchronize(streams[0]));
    OK(npu_stream_destroy(streams[0]));
    check_device_works(0);
}

TEST(streams_wait_on_words_in_memory)
{
    static const struct {
        npu_wait_condition condition;
        uint64_t value, blocks, passes;
    } cases[] = {{NPU_UNTIL_EQUAL, 5, 6, 5},
                 {NPU_UNTIL_NOT_EQUAL, 5, 5, 4},
                 {NPU_UNTIL_AT_LEAST, 5, 4, 0x80000000},
                 {NPU_UNTIL_ANY_BIT, 6, 9, 2}};
    npu_stream *waiter = new_stream(0), *writer = new_stream(1);
    uint64_t *word = new_pinned_memory(8);

    if (is_fenced()) {
        FAILS(NPU_ERROR_NOT_SUPPORTED, "fenced", npu_stream_wait_value(waiter, word, 8, 0, 0));
        return;
    }
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        size_t width = i % 2 ? 4 : 8;

        *word = cases[i / 2].blocks | (width == 4 ? 0xffULL << 32 : 0);
        OK(npu_stream_wait_value(waiter, word, width, cases[i / 2].condition, cases[i / 2].value));
        ck_assert(stays_busy(waiter));
        if (i % 4 < 2)
            OK(npu_stream_write_value(writer, word, width, cases[i / 2].passes));
        else
            __atomic_store_n((uint32_t *)word, cases[i / 2].passes, __ATOMIC_RELEASE);
        OK(npu_stream_synchronize(waiter));
        OK(npu_stream_synchronize(writer));
    }
    INVALID("width is 2", npu_stream_write_value(writer, word, 2, 0));
    INVALID("aligned", npu_stream_write_value(writer, (uint8_t *)word + 2, 4, 0));
    INVALID("wider", npu_stream_write_value(writer, word, 4, 1ULL << 32));
    INVALID("past the end", npu_stream_write_value(writer, word + 1, 4, 0));
    INVALID("condition", npu_stream_wait_value(waiter, word, 4, 9, 0));
}

TEST_LOOP(a_higher_priority_takes_the_engine, 2)
{
    /* In fenced mode, high needs a privilege. */
    int higher = _i || is_fenced() ? NPU_PRIORITY_NORMAL : NPU_PRIORITY_HIGH, priority;
    npu_stream *low, *high, *late;

    OK(npu_stream_create(0, higher + 1, &low));
    OK(npu_stream_create(0, higher, &high));
    OK(npu_stream_get_priority(high, &priority));
    ck_assert_int_eq(priority, higher);
    queue_sum(low, ENDLESS_SUM);
    ck_assert(stays_busy(low));
    queue_sum(high, 1 << 22);
    OK(npu_stream_synchronize(high));
    NOT_READY(npu_stream_query(low));

    /* And the other way round, the engine is not given up. */
    OK(npu_device_reset(0));
    OK(npu_stream_create(0, higher + 1, &late));
    queue_sum(high, ENDLESS_SUM);
    ck_assert_int_eq(npu_stream_wait(high, 300 * MS), NPU_ERROR_TIMEOUT);
    queue_sum(late, 1 << 22);
    FAILS(NPU_ERROR_TIMEOUT, NULL, npu_stream_wait(late, 250 * MS));
}

TEST(copies_overlap_compute)
{
    npu_stream *compute = new_stream(0), *copy = new_stream(0);
    void *pinned = new_pinned_memory(4 * MIB), *memory = new_device_memory(0, 4 * MIB);

    write_device_pattern(memory, 4 * MIB, 1);
    queue_sum(compute, ENDLESS_SUM);
    ck_assert(stays_busy(compute));
    OK(npu_copy_async(copy, pinned, memory, 4 * MIB));
    OK(npu_stream_synchronize(copy));
    ck_assert(has_pattern(pinned, 4 * MIB, 1));
    NOT_READY(npu_stream_query(compute));
}

TEST(the_overflow_flag_is_sticky_and_in_stream_order)
{
    npu_stream *stream = new_stream(0);
    float *data = new_pinned_memory(sizeof(float[4]));
    npu_tensor out = floats(data, 1), huge = floats(data + 1, 1), zero = floats(data + 2, 1);
    unsigned int flags;

    data[1] = 3e38F;
    data[3] = INFINITY;
    OK(npu_copy_async(stream, data, data + 3, sizeof(float)));
    OK(npu_stream_read_overflow(stream, false, &flags));
    ck_assert_uint_eq(flags, 0);
    OK(npu_stream_delay(stream, 10 * MS));
    OK(npu_binary(stream, NPU_OP_ADD, &out, &huge, &huge));
    OK(npu_binary(stream, NPU_OP_ADD, &out, &zero, &zero));
    OK(npu_stream_read_overflow(stream, false, &flags));
    ck_assert_uint_eq(flags, NPU_FLOAT_OVERFLOW);
    OK(npu_stream_read_overflow(new_stream(1), false, &flags));
    ck_assert_uint_eq(flags, 0);
    OK(npu_stream_clear_overflow(stream));
    OK(npu_binary(stream, NPU_OP_DIV, &out, &huge, &zero));
    OK(npu_stream_read_overflow(stream, true, &flags));
    ck_assert_uint_eq(flags, NPU_FLOAT_DIVIDE);
    OK(npu_stream_read_overflow(stream, false, &flags));
    ck_assert_uint_eq(flags, 0);
}

TEST(blocking_launches_return_when_they_are_done)
{
    setenv("NPU_LAUNCH_BLOCKING", "1", 1);

    npu_stream *stream = new_stream(0);
    uint64_t *word = new_pinned_memory(8);

    OK(npu_inject(0, &(npu_injection){sizeof(npu_injection), NPU_INJECT_SLOW, .argument = 20000}));
    OK(npu_fill_async(stream, word, 4, 8, 1));
    ck_assert_uint_eq(*word, 4);
    OK(npu_inject(0, &(npu_injection){sizeof(npu_injection), .kind = NPU_INJECT_MEMORY_ERROR}));
    FAILS(NPU_ERROR_DEVICE_FAULT, "npu_fill_async", npu_fill_async(stream, word, 5, 8, 1));
}

static uint64_t cpu_ns(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec;
}

TEST(a_waiting_thread_sleeps)
{
    npu_stream *stream = new_stream(0);

    OK(npu_stream_delay(stream, 500 * MS));

    uint64_t before = cpu_ns();

    OK(npu_stream_synchronize(stream));
    ck_assert_uint_lt(cpu_ns() - before, 100 * MS);
}

TEST_FULL(memory_stays_flat_over_a_million_launches, 1, 300)
{
    /* Where each launch is a system call, a delay or much slower, fewer have to do. */
    const int count = is_fenced() || under_stress() || is_sanitized() ? 10000
                      : on_sim()                                      ? 1000000
                                                                      : 100000;
    npu_stream *stream = new_stream(0);
    npu_event *event = new_event(NPU_EVENT_TIMING);
    int32_t *sum = new_pinned_memory(4);
    const npu_scalar one = npu_scalar_int(1);
    npu_tensor total = npu_tensor_dense(sum, NPU_I32, 0, NULL), step = npu_tensor_immediate(&one);
    size_t before = 0;

    for (int i = 0; i < count; i++) {
        OK(npu_binary(stream, NPU_OP_ADD, &total, &total, &step));
        if (i % 16 == 0) {
            void *block = new_block(stream, 64);

            OK(npu_copy_async(stream, block, &i, sizeof(i)));
            OK(npu_event_record(event, stream));
            OK(npu_pool_free(block));
        }
        if (i == count / 2)
            before = resident_bytes();
    }
    OK(npu_stream_synchronize(stream));
    ck_assert_int_eq(*sum, count);
    if (!is_sanitized())
        ck_assert_uint_lt(resident_bytes(), before + MIB / 2);
}

struct crowd {
    npu_stream *shared;
    npu_tensor total;
    atomic_int arrivals;
};

enum {
    THREADS = 4,
    TURNS = 40
};

static void count_call(npu_status status, void *calls)
{
    OK(status);
    ++*(atomic_int *)calls;
}

static void *use_everything(void *user)
{
    struct crowd *crowd = user;
    int self = crowd->arrivals++;
    const npu_scalar one = npu_scalar_int(1);
    const npu_tensor step = npu_tensor_immediate(&one);
    uint64_t state = (uint64_t)self;
    atomic_int calls = 0;

    for (int turn = 0; turn < TURNS; turn++) {
        npu_stream *stream = new_stream(self % 2);
        npu_event *event = new_event(turn % 2 ? NPU_EVENT_TIMING : 0);
        uint64_t value = next_random(&state), back = 0;
        void *block = new_block(stream, 8 + value % (2 * MIB));
        npu_graph *graph;

        OK(npu_graph_begin_capture(stream, NULL));
        OK(npu_fill_async(stream, block, value, 8, 1));
        OK(npu_graph_end_capture(stream, &graph));
        OK(npu_graph_launch(graph, stream));
        OK(npu_graph_destroy(graph));
        OK(npu_stream_add_callback(stream, count_call, &calls));
        OK(npu_event_record(event, stream));
        OK(npu_stream_destroy(stream));
        OK(npu_stream_wait_event(crowd->shared, event));
        OK(npu_binary(crowd->shared, NPU_OP_ADD, &crowd->total, &crowd->total, &step));
        OK(npu_copy_async(crowd->shared, &back, block, 8));
        if (back != value || calls != turn + 1)
            ck_abort_msg("thread %d went wrong in turn %d", self, turn);
        OK(npu_event_destroy(event));
        OK(npu_pool_free(block));
        if (value % 8 == 0)
            OK(npu_pool_trim(self % 2, 0));
    }
    return NULL;
}

TEST(threads_share_everything)
{
    struct crowd crowd = {new_stream(0),
                          npu_tensor_dense(new_device_memory(0, 8), NPU_I64, 0, NULL), 0};
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, use_everything, &crowd), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    ck_assert_uint_eq(read_word(crowd.total.data), (uint64_t)THREADS * TURNS);
}
