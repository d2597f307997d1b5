// SPDX-License-Identifier: MIT
/* Whatever is created and destroyed again and again leaves nothing behind. */
#include <malloc.h>

#include "common.h"

enum {
    WARM_UP = 80, /* dead objects rest for a while before they are used again */
    CYCLES = 50,
    ROUNDS = 20,
};

static void do_nothing(npu_status status, void *user)
{
    (void)status, (void)user;
}

static void cycle_graph(npu_stream *stream)
{
    npu_graph *graph;

    OK(npu_graph_begin_capture(stream, NULL));

    void *block = new_block(stream, 64);

    OK(npu_fill_async(stream, block, 1, 1, 64));
    OK(npu_stream_add_callback(stream, do_nothing, NULL));
    OK(npu_graph_end_capture(stream, &graph));
    OK(npu_graph_set_movable(graph, &(npu_graph_buffer){block, 64}, 1));
    OK(npu_graph_launch(graph, stream));
    OK(npu_pool_free(block));
    OK(npu_graph_destroy(graph));
}

static void cycle_pool(npu_stream *stream)
{
    npu_pool *pool;
    void *block;

    OK(npu_pool_create(0, &pool));
    OK(npu_pool_alloc(pool, stream, 64, &block));
    OK(npu_pool_destroy(pool));
    OK(npu_pool_free(block));
}

static void cycle_stream_and_event(npu_stream *stream)
{
    npu_event *event = new_event(NPU_EVENT_TIMING);
    npu_stream *other = new_stream(0);

    OK(npu_event_record(event, other));
    OK(npu_stream_wait_event(stream, event));
    OK(npu_stream_destroy(other));
    OK(npu_event_destroy(event));
}

static void cycle_shared_event(npu_stream *stream)
{
    npu_event *event = new_event(NPU_EVENT_IPC), *imported;
    npu_stream *other = new_stream(0);
    npu_ipc_handle handle;

    OK(npu_event_export(event, &handle));
    OK(npu_event_import(0, &handle, &imported));
    OK(npu_stream_delay(other, MS / 4));
    OK(npu_event_record(event, other));
    OK(npu_stream_wait_event(stream, imported));
    OK(npu_event_destroy(imported));
    OK(npu_event_destroy(event));
    OK(npu_stream_destroy(other));
}

static void cycle_memory(npu_stream *stream)
{
    static uint8_t registered[100];
    void *memory = new_device_memory(0, 64), *imported;
    npu_ipc_handle handle;

    (void)stream;
    OK(npu_memory_export(memory, &handle));
    OK(npu_memory_import(0, &handle, &imported));
    OK(npu_memory_free(imported));
    OK(npu_memory_free(memory));
    OK(npu_memory_free(new_pinned_memory(64)));
    OK(npu_memory_register(registered, sizeof(registered), 0));
    OK(npu_memory_unregister(registered));
}

static void (*const cycles[])(npu_stream *stream) = {
    cycle_graph, cycle_pool, cycle_stream_and_event, cycle_shared_event, cycle_memory,
};

static uint64_t reserved_bytes(void)
{
    npu_pool_stats stats = NPU_POOL_STATS_INIT;

    OK(npu_pool_get_stats(0, &stats));
    return stats.reserved_bytes[NPU_SIZE_ALL].current;
}

static void repeat(void (*cycle)(npu_stream *stream), npu_stream *stream, int count)
{
    for (int i = 0; i < count; i++) {
        cycle(stream);
        OK(npu_stream_synchronize(stream));
    }
}

TEST_LOOP(cycles_leave_nothing_behind, COUNT_OF(cycles))
{
    npu_stream *stream = new_stream(0);

    repeat(cycles[_i], stream, WARM_UP);

    /* Caches follow the peak demand, which varies with timing. Only a leak grows in every round. */
    for (int round = 0;; round++) {
        size_t heap = mallinfo2().uordblks;
        int descriptors = count_descriptors();

        repeat(cycles[_i], stream, CYCLES);
        if (mallinfo2().uordblks < heap + (size_t)CYCLES * 16 && count_descriptors() <= descriptors)
            break;
        ck_assert_msg(round < ROUNDS, "it grows by %zu bytes a cycle",
                      (mallinfo2().uordblks - heap) / CYCLES);
    }
    ck_assert_uint_le(reserved_bytes(), 8 * MIB);
}

/* A server's device is never idle. */
TEST_LOOP(dropped_pools_go_back_on_a_busy_device, 2)
{
    npu_stream *stream = new_stream(0), *busy = new_stream(0);
    struct gate *gate = close_gate(busy);
    npu_event *passed = new_event(0);

    for (int i = 0; i < 30; i++) {
        repeat(cycles[_i], stream, 1);
        OK(npu_event_record(passed, busy));

        struct gate *next = close_gate(busy);

        open_gate(gate);
        gate = next;
        OK(npu_event_synchronize(passed));
    }
    ck_assert_uint_le(reserved_bytes(), 8 * MIB);
    open_gate(gate);
}
