// SPDX-License-Identifier: MIT
/* Races between the streams of one process. */
#include <pthread.h>
#include <unistd.h>

#include "gallery.h"

EXAMPLE(a_consumer_does_not_wait, "race", "make stream 2 of device 0 wait for stream 1 of device 0")
{
    npu_stream *producer = new_stream(0), *consumer = new_stream(0);
    npu_tensor x = zeros(producer), y = empty(consumer);

    /* However long ago the write has finished. */
    usleep(20000);
    if (mended)
        follow(consumer, producer);
    NEGATE(consumer, y, x);
}

EXAMPLE(a_producer_overwrites_what_is_being_read, "race", "nothing orders a read and a write")
{
    npu_stream *producer = new_stream(0), *consumer = new_stream(0);
    npu_tensor x = empty(producer), y = empty(consumer);

    for (int step = 0; step < 3; step++) {
        FILL(producer, x);
        follow(consumer, producer);
        NEGATE(consumer, y, x);
        if (mended)
            follow(producer, consumer);
    }
}

/* The event is one that other processes could share, which in fenced mode is a syncobj. */
EXAMPLE(an_event_is_recorded_too_early, "race", "Earlier write of 4096 bytes")
{
    npu_stream *producer = new_stream(0), *consumer = new_stream(0);
    npu_tensor x = empty(producer), y = empty(consumer);
    npu_event *ready = new_event(NPU_EVENT_IPC);

    OK(npu_event_record(ready, producer));
    FILL(producer, x);
    if (mended)
        OK(npu_event_record(ready, producer));
    OK(npu_stream_wait_event(consumer, ready));
    NEGATE(consumer, y, x);
}

EXAMPLE(one_of_two_producers_is_forgotten, "race", "wait for stream 2 of device 0")
{
    npu_stream *first = new_stream(0), *second = new_stream(0), *consumer = new_stream(0);
    npu_tensor a = zeros(first), b = zeros(second), sum = empty(consumer);

    if (mended)
        follow(first, second);
    follow(consumer, first);
    OK(npu_binary(consumer, NPU_OP_ADD, &sum, &a, &b));
}

/* Each stream has two of every four columns, or else the second's start one too early. */
EXAMPLE(interleaved_views_overlap, "race", "Write of 2048 bytes")
{
    npu_stream *left = new_stream(0), *right = new_stream(0);
    float *matrix = new_block(left, BYTES);
    const npu_tensor first = {matrix, NPU_F32, 2, {ELEMENTS / 4, 2}, {4, 1}, 0};
    const npu_tensor second = {matrix + (mended ? 2 : 1), NPU_F32, 2, {ELEMENTS / 4, 2}, {4, 1}, 0};

    FILL(left, first);
    FILL(right, second);
}

EXAMPLE(a_copy_between_devices_does_not_wait, "race", "on stream 2 of device 1")
{
    npu_stream *here = new_stream(0), *there = new_stream(1);
    npu_tensor x = zeros(here), y = empty(there);

    if (mended)
        follow(there, here);
    OK(npu_copy_async(there, y.data, x.data, BYTES));
}

EXAMPLE(a_table_is_updated_during_a_lookup, "race", "by npu_embedding")
{
    npu_stream *model = new_stream(0), *optimizer = new_stream(0);
    npu_tensor table = npu_tensor_dense(zeros(model).data, NPU_F32, 2, (int64_t[]){64, 16});
    npu_tensor ids = npu_tensor_dense(zeros(model).data, NPU_I64, 1, (int64_t[]){4});
    npu_tensor rows = npu_tensor_dense(empty(model).data, NPU_F32, 2, (int64_t[]){4, 16});

    follow(optimizer, model);
    OK(npu_embedding(model, &rows, &table, &ids));
    if (mended)
        follow(optimizer, model);
    FILL(optimizer, table);
}

EXAMPLE(a_replay_does_not_wait_for_its_input, "race", "It replays a graph")
{
    npu_stream *loader = new_stream(0), *compute = new_stream(0);
    npu_tensor x = empty(loader), y = empty(compute);
    npu_graph *graph;

    OK(npu_graph_begin_capture(compute, NULL));
    npu_tensor temporary = empty(compute);

    NEGATE(compute, temporary, x);
    NEGATE(compute, y, temporary);
    OK(npu_pool_free(temporary.data));
    OK(npu_graph_end_capture(compute, &graph));
    FILL(loader, x);
    if (mended)
        follow(compute, loader);
    OK(npu_graph_launch(graph, compute));
}

/* A replay here runs the branches in turn, but hardware need not. */
EXAMPLE(the_branches_of_a_graph_race, "race", "nothing orders a write and a read")
{
    npu_stream *trunk = new_stream(0), *branch = new_stream(0);
    npu_tensor x = empty(trunk), y = empty(trunk);
    npu_graph *graph;

    OK(npu_graph_begin_capture(trunk, NULL));
    follow(branch, trunk);
    FILL(trunk, x);
    if (mended)
        follow(branch, trunk);
    NEGATE(branch, y, x);
    follow(trunk, branch);
    OK(npu_graph_end_capture(trunk, &graph));
    OK(npu_graph_launch(graph, trunk));
}

/* The consumer is queued first, so only later calls show what it has waited for. */
EXAMPLE(a_count_is_raised_too_early, "race", "by npu_fill")
{
    npu_stream *producer = new_stream(0), *consumer = new_stream(0);
    npu_tensor x = zeros(producer), y = empty(consumer);
    uint64_t *count = new_device_memory(0, sizeof(*count));

    OK(npu_stream_wait_value(consumer, count, 8, NPU_UNTIL_AT_LEAST, mended ? 2 : 1));
    NEGATE(consumer, y, x);
    OK(npu_stream_write_value(producer, count, 8, 1));
    FILL(producer, x);
    OK(npu_stream_write_value(producer, count, 8, 2));
    OK(npu_stream_synchronize(consumer));
}

EXAMPLE(a_callback_hides_no_race, "race", "nothing orders a")
{
    npu_stream *first = new_stream(0), *second = new_stream(0);
    npu_tensor x = empty(first);
    struct gate *gate = close_gate(first);

    FILL(first, x);
    FILL(second, x);
    if (mended)
        OK(npu_stream_synchronize(second));
    open_gate(gate);
    OK(npu_stream_synchronize(first));
}

static void *wait_for(void *stream)
{
    OK(npu_stream_synchronize(stream));
    return NULL;
}

EXAMPLE(a_thread_waits_for_the_wrong_stream, "race", "Read of 4096 bytes")
{
    npu_stream *producer = new_stream(0), *consumer = new_stream(0);
    npu_tensor x = zeros(producer), y = empty(consumer);
    pthread_t thread;

    pthread_create(&thread, NULL, wait_for, mended ? producer : consumer);
    pthread_join(thread, NULL);
    NEGATE(consumer, y, x);
}

EXAMPLE(streams_wait_in_a_circle, "deadlock", "Work that is held up by npu_stream_write_value")
{
    npu_stream *ping = new_stream(0), *pong = new_stream(0);
    uint64_t *words = new_device_memory(0, 2 * sizeof(*words));

    OK(npu_stream_wait_value(ping, &words[0], 8, NPU_UNTIL_EQUAL, 1));
    OK(npu_stream_write_value(ping, &words[1], 8, 1));
    if (mended) {
        /* A slow stream is no deadlock. */
        OK(npu_stream_delay(pong, 300 * MS));
        OK(npu_stream_write_value(pong, &words[0], 8, 1));
    }
    OK(npu_stream_wait_value(pong, &words[1], 8, NPU_UNTIL_EQUAL, 1));
    OK(npu_stream_write_value(pong, &words[0], 8, 1));
    FAILS(mended ? NPU_OK : NPU_ERROR_DEVICE_FAULT, mended ? NULL : "deadlock",
          npu_device_synchronize(0));
}

static void *release_later(void *word)
{
    usleep(400000);
    __atomic_store_n((uint64_t *)word, 1, __ATOMIC_RELEASE);
    return NULL;
}

EXAMPLE(the_host_waits_before_it_releases_a_stream, "deadlock", "Wait on the host")
{
    npu_stream *stream = new_stream(0);
    uint64_t *word = new_pinned_memory(sizeof(*word));
    pthread_t thread;

    OK(npu_stream_wait_value(stream, word, 8, NPU_UNTIL_EQUAL, 1));
    if (mended)
        pthread_create(&thread, NULL, release_later, word);
    FAILS(mended ? NPU_OK : NPU_ERROR_DEVICE_FAULT, mended ? NULL : "deadlock",
          npu_stream_synchronize(stream));
}
