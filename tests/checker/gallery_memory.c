// SPDX-License-Identifier: MIT
/* Blocks' lives and contents, and the host's use of pinned memory. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "gallery.h"

static volatile float sink;

EXAMPLE(a_block_is_not_recorded, "reuse", "call npu_pool_record_stream() for stream 2")
{
    npu_stream *home = new_stream(0), *side = new_stream(0);
    npu_tensor x = zeros(home), y = empty(side);

    follow(side, home);
    NEGATE(side, y, x);
    if (mended)
        OK(npu_pool_record_stream(x.data, side));
    OK(npu_pool_free(x.data));
    usleep(20000);
    zeros(home);
}

/* The block is new to the program, but its own stream may still be using it. */
EXAMPLE(a_new_block_goes_straight_to_another_stream, "reuse", "after the new allocation")
{
    npu_stream *home = new_stream(0), *side = new_stream(0);

    OK(npu_pool_free(zeros(home).data));
    npu_tensor x = empty(home);

    if (mended)
        follow(side, home);
    FILL(side, x);
}

EXAMPLE(a_block_is_used_after_its_free, "use-after-free", "Its free:")
{
    npu_stream *stream = new_stream(0);
    npu_tensor x = zeros(stream), y = empty(stream);

    if (!mended)
        OK(npu_pool_free(x.data));
    NEGATE(stream, y, x);
}

EXAMPLE(a_graph_outlives_its_input, "use-after-free", "the graph's last replay")
{
    npu_stream *stream = new_stream(0);
    npu_tensor x = zeros(stream), y = empty(stream);
    npu_graph *graph;

    OK(npu_graph_begin_capture(stream, NULL));
    NEGATE(stream, y, x);
    OK(npu_graph_end_capture(stream, &graph));
    if (!mended)
        OK(npu_pool_free(x.data));
    OK(npu_graph_launch(graph, stream));
}

EXAMPLE(a_block_is_sized_in_elements, "overrun", "a write reaches 3072 bytes past the end")
{
    npu_stream *stream = new_stream(0);
    npu_tensor x = vector_at(new_block(stream, mended ? BYTES : ELEMENTS));

    zeros(stream);
    FILL(stream, x);
}

EXAMPLE(a_reversed_view_starts_one_too_early, "overrun", "a read reaches 4 bytes before the start")
{
    npu_stream *stream = new_stream(0);
    npu_tensor y = empty(stream);
    float *x = zeros(stream).data;
    const npu_tensor reversed = {x + ELEMENTS - (mended ? 1 : 2), NPU_F32, 1, {ELEMENTS}, {-1}, 0};

    NEGATE(stream, y, reversed);
}

EXAMPLE(a_sum_starts_from_nothing, "uninitialized", "npu_fill_async()")
{
    npu_stream *stream = new_stream(0);
    npu_tensor term = zeros(stream), sum = mended ? zeros(stream) : empty(stream);

    OK(npu_binary(stream, NPU_OP_ADD, &sum, &sum, &term));
}

/* The copy itself is no mistake. */
EXAMPLE(padding_is_copied_and_then_used, "uninitialized", "the memory that was copied")
{
    npu_stream *stream = new_stream(0);
    npu_tensor padded = empty(stream), copy = empty(stream);

    OK(npu_fill_async(stream, padded.data, 0, 4, ELEMENTS - 1));
    OK(npu_copy_async(stream, copy.data, padded.data, BYTES));
    copy.shape[0] -= mended;
    NEGATE(stream, copy, copy);
}

EXAMPLE(the_host_reads_a_result_early, "host-race", "the host reads pinned memory")
{
    npu_stream *stream = new_stream(0);
    float *result = new_pinned_memory(sizeof(*result));

    OK(npu_copy_async(stream, result, zeros(stream).data, sizeof(*result)));
    if (mended)
        OK(npu_stream_synchronize(stream));
    sink = *result;
}

/* It may read what the copy reads, and fill the other half. */
EXAMPLE(the_host_refills_a_source, "host-race", "the host writes pinned memory")
{
    npu_stream *stream = new_stream(0);
    volatile float *halves = new_pinned_memory(2 * BYTES);

    OK(npu_copy_async(stream, empty(stream).data, (void *)halves, BYTES));
    sink = halves[0];
    halves[mended ? ELEMENTS : ELEMENTS - 1] = 1;
}

EXAMPLE(the_host_polls_a_flag_that_comes_too_early, "host-race", "by npu_copy_async")
{
    npu_stream *stream = new_stream(0);
    float *result = new_pinned_memory(BYTES);
    uint64_t *flag = new_pinned_memory(sizeof(*flag));

    OK(npu_stream_write_value(stream, flag, 8, !mended));
    OK(npu_copy_async(stream, result, zeros(stream).data, BYTES));
    if (mended)
        OK(npu_stream_write_value(stream, flag, 8, 1));
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE))
        usleep(1000);
    sink = *result;
}

/* Only fenced mode has sync_files. Elsewhere the event itself is polled. */
EXAMPLE(the_host_polls_a_fence_that_comes_too_early, "host-race", "by npu_copy_async")
{
    npu_stream *stream = new_stream(0);
    float *result = new_pinned_memory(BYTES);
    npu_event *event = new_event(0);
    struct pollfd fence = {.events = POLLIN};

    OK(npu_event_record(event, stream));
    OK(npu_copy_async(stream, result, zeros(stream).data, BYTES));
    if (mended)
        OK(npu_event_record(event, stream));
    if (is_fenced()) {
        OK(npu_event_export_sync_file(event, &fence.fd));
        ck_assert_int_eq(poll(&fence, 1, -1), 1);
    }
    while (!is_fenced() && npu_event_query(event) == NPU_NOT_READY)
        usleep(1000);
    sink = *result;
}

EXAMPLE(the_host_announces_an_early_read, "host-race", "by column_sum on the host")
{
    npu_stream *stream = new_stream(0);
    npu_host_access access = NPU_HOST_ACCESS_INIT;
    float *matrix = calloc(1, BYTES);
    const npu_tensor first_column = {matrix, NPU_F32, 1, {ELEMENTS / 2}, {2}, 0};

    OK(npu_memory_register(matrix, BYTES, 0));
    FILL(stream, first_column);
    access.name = "column_sum";
    access.data = matrix + mended;
    access.element_size = sizeof(float);
    access.ndim = 1;
    access.shape = first_column.shape;
    access.strides = first_column.strides;
    OK(npu_checker_note_host_access(&access));
}

EXAMPLE(each_step_leaks_a_block, "leak", "12288 bytes in 3 allocations")
{
    npu_stream *stream = new_stream(0);

    for (int step = 0; step < 3; step++) {
        void *block = new_block(stream, BYTES);

        if (mended)
            OK(npu_pool_free(block));
    }
}

static void *kept;

static void free_kept(void)
{
    OK(npu_memory_free(kept));
}

EXAMPLE(pinned_memory_is_never_freed, "leak", "call npu_memory_free()")
{
    if (mended)
        atexit(free_kept);
    kept = new_pinned_memory(100);
}
