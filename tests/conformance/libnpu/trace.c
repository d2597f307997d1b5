// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <unistd.h>

#include <npu/ops.h>

#include "common.h"

struct log {
    npu_trace_record records[64];
    char names[64][32];
    size_t count; /* it goes on past the last record */
};

static void keep(const npu_trace_record *record, void *user)
{
    struct log *log = user;
    size_t index = log->count++;

    if (index >= COUNT_OF(log->records))
        return;
    snprintf(log->names[index], sizeof(log->names[index]), "%s", record->name);
    log->records[index] = *record;
    log->records[index].name = log->names[index];
}

static npu_subscriber *subscribe(unsigned int kinds, struct log *log)
{
    npu_subscriber *subscriber;

    OK(npu_trace_subscribe(kinds, keep, log, &subscriber));
    return subscriber;
}

static const npu_trace_record *find(const struct log *log, npu_trace_kind kind, const char *name)
{
    for (size_t i = 0; i < log->count; i++)
        if (log->records[i].kind == kind && strstr(log->records[i].name, name))
            return &log->records[i];
    ck_abort_msg("no record of kind %d is named %s", kind, name);
    return NULL;
}

TEST(a_launch_is_tied_to_its_execution)
{
    npu_stream *stream = new_stream(1);
    npu_tensor x = npu_tensor_dense(new_device_memory(1, 4000), NPU_F32, 1, (int64_t[]){1000});
    static struct log log;
    npu_subscriber *subscriber =
        subscribe(NPU_TRACE_API | NPU_TRACE_DEVICE | NPU_TRACE_COUNTERS, &log);
    uint64_t id;

    OK(npu_stream_delay(stream, 20 * MS));
    npu_trace_set_label("layer");
    npu_trace_set_external_id(77);
    OK(npu_binary(stream, NPU_OP_ADD, &x, &x, &x));
    ck_assert_str_eq(npu_trace_set_label(NULL), "layer");
    OK(npu_stream_synchronize(stream));
    OK(npu_trace_unsubscribe(subscriber));
    OK(npu_stream_get_id(stream, &id));

    const npu_trace_record *delay = find(&log, NPU_TRACE_DEVICE, "npu_stream_delay");
    const npu_trace_record *call = find(&log, NPU_TRACE_API, "add");
    const npu_trace_record *run = find(&log, NPU_TRACE_DEVICE, "add");
    const npu_trace_record *wait = find(&log, NPU_TRACE_API, "npu_stream_synchronize");

    ck_assert(run->correlation == call->correlation && run->correlation > delay->correlation);
    ck_assert(run->device == 1 && run->stream_id == id && run->thread == gettid());
    ck_assert(run->external_id == 77 && !delay->external_id && !delay->label);
    ck_assert_str_eq(run->label, "layer");
    ck_assert_str_eq(run->engine, "vector");
    ck_assert_str_eq(delay->engine, "firmware");
    ck_assert(run->bytes >= 8000 && run->flops >= 1000 && run->tlb_hits + run->tlb_misses > 0);
    ck_assert_uint_ge(delay->end_ns - delay->start_ns, 20 * MS);
    ck_assert(run->start_ns >= call->start_ns && run->start_ns >= delay->end_ns);
    ck_assert(run->end_ns >= run->start_ns && run->end_ns <= wait->end_ns + 20 * MS);

    size_t count = log.count;

    check_device_works(1);
    ck_assert_uint_eq(log.count, count);
}

TEST(no_launch_is_missed_and_graphs_show_their_nodes)
{
    npu_stream *stream = new_stream(0);
    void *memory = new_device_memory(0, 64);
    static struct log log;
    npu_graph *graph;

    subscribe(NPU_TRACE_DEVICE, &log);
    OK(npu_graph_begin_capture(stream, NULL));
    for (int i = 0; i < 100; i++)
        OK(npu_fill_async(stream, memory, 0, 1, 64));
    OK(npu_graph_end_capture(stream, &graph));
    for (int i = 0; i < 25; i++)
        OK(npu_graph_launch(graph, stream));
    OK(npu_stream_synchronize(stream));
    OK(npu_trace_flush());
    ck_assert_uint_eq(log.count, 2500);
    ck_assert_uint_eq(find(&log, NPU_TRACE_DEVICE, "npu_fill_async")->bytes, 64);
}

TEST(ranges_nest_and_overlap)
{
    static struct log log;
    char name[] = "outer";
    uint64_t id;
    int depth;

    subscribe(NPU_TRACE_RANGE, &log);
    OK(npu_trace_range_push(name, &depth));
    name[0] = 'X';
    OK(npu_trace_range_start("free", &id));
    OK(npu_trace_range_push("inner", &depth));
    ck_assert_int_eq(depth, 1);
    OK(npu_trace_mark("mark"));
    OK(npu_trace_range_pop(NULL));
    OK(npu_trace_range_pop(&depth));
    ck_assert_int_eq(depth, 0);
    OK(npu_trace_range_end(id));
    FAILS(NPU_ERROR_INVALID_STATE, "no open range", npu_trace_range_pop(NULL));
    INVALID("no open range", npu_trace_range_end(id));

    const npu_trace_record *outer = find(&log, NPU_TRACE_RANGE, "outer");
    const npu_trace_record *inner = find(&log, NPU_TRACE_RANGE, "inner");
    const npu_trace_record *mark = find(&log, NPU_TRACE_RANGE, "mark");

    ck_assert(outer->start_ns <= inner->start_ns && inner->end_ns <= outer->end_ns);
    ck_assert(mark->start_ns == mark->end_ns && mark->start_ns >= inner->start_ns);
    ck_assert_uint_eq(find(&log, NPU_TRACE_RANGE, "free")->range_id, id);
    ck_assert(log.count == 4 && !npu_device_is_open(0));
}

TEST(pool_activity_is_reported)
{
    npu_stream *stream = new_stream(0);
    static struct log log;

    subscribe(NPU_TRACE_MEMORY, &log);

    void *block = new_block(stream, 1000);

    OK(npu_pool_free(block));
    ck_assert_uint_eq(log.count, 2);
    ck_assert(log.records[0].address == block && log.records[0].size == 1024 &&
              log.records[0].allocated_bytes == 1024 && log.records[0].reserved_bytes == 2 * MIB);
    ck_assert(log.records[1].size == -1024 && log.records[1].allocated_bytes == 0);
}

TEST(subscribers_are_limited)
{
    static struct log log;
    npu_subscriber *last = NULL, *extra;

    for (int i = 0; i < 8; i++)
        last = subscribe(NPU_TRACE_RANGE, &log);
    FAILS(NPU_ERROR_LIMIT, "8 subscribers", npu_trace_subscribe(NPU_TRACE_API, keep, &log, &extra));
    OK(npu_trace_unsubscribe(last));
    INVALID("not subscribed", npu_trace_unsubscribe(last));
    OK(npu_trace_mark("mark"));
    ck_assert_uint_eq(log.count, 7);
}
