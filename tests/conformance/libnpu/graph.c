// SPDX-License-Identifier: MIT
#include <npu/ops.h>

#include "common.h"

/* *to = *a op b, on 64-bit integers. */
static void compute(npu_stream *stream, npu_op op, void *to, void *a, int64_t b)
{
    const npu_scalar scalar = npu_scalar_int(b);
    const npu_tensor out = npu_tensor_dense(to, NPU_I64, 0, NULL);
    const npu_tensor first = npu_tensor_dense(a, NPU_I64, 0, NULL),
                     second = npu_tensor_immediate(&scalar);

    OK(npu_binary(stream, op, &out, &first, &second));
}

static npu_graph *end_capture(npu_stream *stream)
{
    npu_graph *graph;

    OK(npu_graph_end_capture(stream, &graph));
    return graph;
}

static void follow(npu_stream *later, npu_stream *earlier)
{
    npu_event *event = new_event(0);

    OK(npu_event_record(event, earlier));
    OK(npu_stream_wait_event(later, event));
    OK(npu_event_destroy(event));
}

static uint64_t capture_id(npu_stream *stream)
{
    uint64_t id;

    OK(npu_graph_get_capture_id(stream, &id));
    return id;
}

static uint64_t reserved(void)
{
    npu_pool_stats stats = NPU_POOL_STATS_INIT;

    OK(npu_pool_get_stats(0, &stats));
    return stats.reserved_bytes[NPU_SIZE_ALL].current;
}

TEST(captured_work_runs_only_when_replayed)
{
    npu_stream *stream = new_stream(0);
    int64_t *word = new_pinned_memory(8);
    const char *name;
    size_t count;

    OK(npu_graph_begin_capture(stream, NULL));
    OK(npu_graph_launch(end_capture(stream), stream));
    OK(npu_graph_begin_capture(stream, NULL));
    for (int i = 0; i < 100; i++)
        compute(stream, NPU_OP_ADD, word, word, 1);
    OK(npu_stream_delay(stream, 1));

    npu_graph *graph = end_capture(stream);

    OK(npu_device_synchronize(0));
    ck_assert_int_eq(*word, 0);
    OK(npu_graph_get_node_count(graph, &count));
    OK(npu_graph_get_node_name(graph, 100, &name));
    ck_assert_uint_eq(count, 101);
    ck_assert_str_eq(name, "npu_stream_delay");
    INVALID("index is 101", npu_graph_get_node_name(graph, 101, &name));
    INVALID("stream on device 1", npu_graph_launch(graph, new_stream(1)));

    stream = new_stream(0);

    struct gate *gate = close_gate(stream);

    for (int i = 0; i < 3; i++)
        OK(npu_graph_launch(graph, stream));
    OK(npu_graph_destroy(graph));
    INVALID("destroyed", npu_graph_launch(graph, stream));
    open_gate(gate);
    OK(npu_stream_synchronize(stream));
    ck_assert_int_eq(*word, 300);
}

TEST(forks_and_joins_are_captured)
{
    npu_stream *trunk = new_stream(0), *branch = new_stream(0), *twig = new_stream(0);
    int64_t *words = new_pinned_memory(32);

    OK(npu_graph_begin_capture(trunk, NULL));
    compute(trunk, NPU_OP_ADD, &words[0], &words[0], 1);
    ck_assert_uint_eq(capture_id(branch), 0);
    follow(branch, trunk);
    ck_assert(capture_id(branch) && capture_id(branch) == capture_id(trunk));
    compute(branch, NPU_OP_MUL, &words[1], &words[0], 10);
    follow(twig, branch);
    compute(twig, NPU_OP_MUL, &words[2], &words[1], 10);
    follow(trunk, twig);
    compute(trunk, NPU_OP_ADD, &words[3], &words[2], 7);

    npu_graph *graph = end_capture(trunk);

    ck_assert_uint_eq(capture_id(twig), 0);
    OK(npu_graph_launch(graph, twig));
    OK(npu_graph_launch(graph, twig));
    OK(npu_stream_synchronize(twig));
    ck_assert_int_eq(words[3], 207);
}

static void triple(npu_status status, void *word)
{
    OK(status);
    *(int64_t *)word *= 3;
}

TEST(graphs_hold_callbacks_and_other_graphs)
{
    npu_stream *stream = new_stream(0);
    int64_t *word = new_pinned_memory(8);

    OK(npu_graph_begin_capture(stream, NULL));

    void *scratch = new_block(stream, 8);

    compute(stream, NPU_OP_ADD, scratch, word, 1);
    OK(npu_copy_async(stream, word, scratch, 8));
    OK(npu_pool_free(scratch));
    OK(npu_stream_add_callback(stream, triple, word));

    npu_graph *inner = end_capture(stream);

    OK(npu_graph_begin_capture(stream, NULL));
    OK(npu_graph_launch(inner, stream));
    OK(npu_graph_launch(inner, stream));

    npu_graph *outer = end_capture(stream);

    OK(npu_graph_destroy(inner));
    OK(npu_pool_trim(0, 0));
    OK(npu_graph_launch(outer, stream));
    OK(npu_graph_launch(outer, stream));
    OK(npu_stream_synchronize(stream));
    ck_assert_int_eq(*word, 120);
    OK(npu_graph_destroy(outer));
    ck_assert_uint_eq(reserved(), 0);
}

TEST(a_long_mixed_graph_replays)
{
    enum {
        PAIRS = 3000
    };
    npu_stream *stream = new_stream(0);
    uint64_t *words = new_pinned_memory(sizeof(uint64_t[PAIRS + 1]));

    OK(npu_graph_begin_capture(stream, NULL));
    for (int i = 0; i < PAIRS; i++) {
        OK(npu_stream_write_value(stream, &words[PAIRS], 8, i + 1));
        OK(npu_copy_async(stream, &words[i], &words[PAIRS], 8));
    }
    OK(npu_graph_launch(end_capture(stream), stream));
    OK(npu_stream_synchronize(stream));
    for (int i = 0; i < PAIRS; i++)
        if (words[i] != (uint64_t)i + 1)
            ck_abort_msg("word %d is wrong", i);
}

TEST(a_graph_keeps_its_memory_to_itself)
{
    npu_stream *stream = new_stream(0);
    npu_pool *pool;

    OK(npu_graph_begin_capture(stream, NULL));

    void *scratch = new_block(stream, 4096);

    OK(npu_fill_async(stream, scratch, 0, 1, 4096));
    OK(npu_pool_free(scratch));

    npu_graph *first = end_capture(stream);
    void *block = new_block(stream, 4096);

    write_device_pattern(block, 4096, 2);
    OK(npu_pool_trim(0, 0));
    OK(npu_graph_launch(first, stream));
    ck_assert(has_device_pattern(block, 4096, 2));

    OK(npu_graph_get_pool(first, &pool));
    INVALID("belongs to a graph", npu_pool_destroy(pool));
    OK(npu_graph_begin_capture(stream, pool));
    ck_assert_ptr_eq(new_block(stream, 4096), scratch);

    npu_graph *second = end_capture(stream);

    OK(npu_graph_destroy(first));
    OK(npu_graph_destroy(second));
    ck_assert_uint_eq(reserved(), 4 * MIB);
    OK(npu_pool_free(scratch));
    OK(npu_pool_free(block));
    OK(npu_pool_trim(0, 0));
    ck_assert_uint_eq(reserved(), 0);
}

static void expect_spoiled(npu_stream *stream, const char *text)
{
    npu_graph *graph;

    FAILS(NPU_ERROR_INVALID_STATE, text, npu_graph_end_capture(stream, &graph));
    ck_assert_uint_eq(capture_id(stream), 0);
    OK(npu_graph_begin_capture(stream, NULL));
}

TEST(mistakes_during_a_capture_are_reported)
{
    npu_stream *stream = new_stream(0), *other = new_stream(0), *foreign = new_stream(1);
    npu_event *outside = new_event(0), *inside = new_event(0);
    uint64_t *word = new_device_memory(0, 8), ordinary = 0;
    npu_graph *graph;

    OK(npu_event_record(outside, other));
    OK(npu_graph_begin_capture(stream, NULL));
    FAILS(NPU_ERROR_INVALID_STATE, "already", npu_graph_begin_capture(stream, NULL));
    FAILS(NPU_ERROR_INVALID_STATE, "no capture", npu_graph_end_capture(other, &graph));
    FAILS(NPU_ERROR_INVALID_STATE, "captured", npu_stream_destroy(stream));
    FAILS(NPU_ERROR_INVALID_STATE, "captured", npu_stream_synchronize(stream));
    expect_spoiled(stream, "npu_stream_synchronize");
    FAILS(NPU_ERROR_INVALID_STATE, "not pinned", npu_copy_async(stream, word, &ordinary, 8));
    expect_spoiled(stream, "not pinned");
    FAILS(NPU_ERROR_INVALID_STATE, "outside", npu_stream_wait_event(stream, outside));
    expect_spoiled(stream, "outside");
    OK(npu_event_record(inside, stream));
    FAILS(NPU_ERROR_INVALID_STATE, "in a capture", npu_event_query(inside));
    FAILS(NPU_ERROR_INVALID_STATE, "another device", npu_stream_wait_event(foreign, inside));
    expect_spoiled(stream, "another device");

    /* The join comes too early to cover the branch's last work. */
    follow(other, stream);
    OK(npu_event_record(inside, other));
    OK(npu_fill_async(other, word, 1, 8, 1));
    OK(npu_stream_wait_event(stream, inside));
    expect_spoiled(stream, "not waited for");
    OK(npu_graph_destroy(end_capture(stream)));
    OK(npu_event_query(inside));
    ck_assert_uint_eq(read_word(word), 0);
}

TEST(a_replay_can_be_moved_to_other_memory)
{
    npu_stream *stream = new_stream(0);
    int64_t *words = new_pinned_memory(128), *in = words, *out = words + 2, *fixed = words + 4;
    const int64_t lookalike = (int64_t)(uintptr_t)in;

    OK(npu_graph_begin_capture(stream, NULL));
    compute(stream, NPU_OP_ADD, fixed, in + 1, lookalike);
    OK(npu_copy_async(stream, out, fixed, 8));

    npu_graph *graph = end_capture(stream);

    OK(npu_graph_set_movable(graph, (npu_graph_buffer[]){{out, 8}, {NULL, 0}, {in, 16}}, 3));
    words[1] = 1;
    words[9] = 20;
    OK(npu_graph_launch_moved(graph, stream, (void *[]){words + 6, NULL, words + 8}, 3));
    OK(npu_stream_synchronize(stream));
    ck_assert_int_eq(words[6], lookalike + 20);
    ck_assert_int_eq(*fixed, lookalike + 20);
    ck_assert_int_eq(*out, 0);

    OK(npu_graph_launch_moved(graph, stream, (void *[]){out, NULL, in}, 3));
    OK(npu_stream_synchronize(stream));
    ck_assert_int_eq(*out, lookalike + 1);
}

TEST(a_move_that_cannot_work_is_refused)
{
    npu_stream *stream = new_stream(0);
    char *memory = new_device_memory(0, 64);
    _Alignas(NPU_GRAPH_MOVE_ALIGNMENT) char ordinary[32];
    const npu_graph_buffer buffers[] = {{memory, 32}, {memory + 31, 1}};

    OK(npu_graph_begin_capture(stream, NULL));
    OK(npu_stream_write_value(stream, memory, 8, 1));
    FAILS(NPU_ERROR_NOT_SUPPORTED, "npu_stream_write_value",
          npu_graph_set_movable(end_capture(stream), buffers, 1));

    OK(npu_graph_begin_capture(stream, NULL));
    compute(stream, NPU_OP_ADD, memory, memory, 1);

    npu_graph *graph = end_capture(stream);
    const npu_status bad = NPU_ERROR_INVALID_ARGUMENT;

    FAILS(bad, "overlap", npu_graph_set_movable(graph, buffers, 2));
    OK(npu_graph_set_movable(graph, buffers, 1));
    FAILS(bad, "already", npu_graph_set_movable(graph, buffers, 1));
    FAILS(bad, "has 1 movable", npu_graph_launch_moved(graph, stream, NULL, 0));
    FAILS(bad, "multiple of 16", npu_graph_launch_moved(graph, stream, (void *[]){memory + 8}, 1));
    FAILS(bad, "past the end", npu_graph_launch_moved(graph, stream, (void *[]){memory + 48}, 1));
    FAILS(bad, "can address", npu_graph_launch_moved(graph, stream, (void *[]){ordinary}, 1));
}
