// SPDX-License-Identifier: MIT
/* Every function of the runtime refuses NULL and a wrong device, and names the argument. */
#include "common.h"

static void ignore_status(npu_status status, void *user)
{
    (void)status, (void)user;
}

static void ignore_process(const npu_process_info *process, void *user)
{
    (void)process, (void)user;
}

static void ignore_block(const npu_block_info *block, void *user)
{
    (void)block, (void)user;
}

static void ignore_record(const npu_trace_record *record, void *user)
{
    (void)record, (void)user;
}

/* Somewhere valid for any result. */
static struct {
    npu_stream *stream;
    npu_event *event;
    npu_graph *graph;
    npu_pool *pool;
    npu_subscriber *subscriber;
    npu_ipc_handle handle;
    void *pointer;
    const char *name;
    uint64_t word;
    int64_t ns;
    size_t size;
    unsigned int flags;
    int number;
    bool truth;
} out;

#define REFUSES(argument, call) INVALID(": " argument " is NULL", call)

TEST(null_is_refused)
{
    npu_stream *stream = new_stream(0);
    npu_event *event = new_event(NPU_EVENT_IPC);
    void *memory = new_block(stream, 8);
    npu_copy_shape shape = NPU_COPY_SHAPE_INIT;
    npu_injection injection = NPU_INJECTION_INIT;
    npu_graph *graph;

    OK(npu_graph_begin_capture(stream, NULL));
    REFUSES("out_graph", npu_graph_end_capture(stream, NULL));
    OK(npu_graph_end_capture(stream, &graph));

    REFUSES("out_count", npu_device_count(NULL));
    REFUSES("out_properties", npu_device_get_properties(0, NULL));
    REFUSES("out_free", npu_device_get_memory(0, NULL, &out.word));
    REFUSES("out_total", npu_device_get_memory(0, &out.word, NULL));
    REFUSES("out_busy_ns", npu_device_get_busy_time(0, NULL, &out.word));
    REFUSES("out_now_ns", npu_device_get_busy_time(0, &out.word, NULL));
    REFUSES("out_percent", npu_device_get_utilization(0, NULL));
    REFUSES("visit", npu_device_list_processes(0, NULL, NULL));
    REFUSES("out_can", npu_device_can_access_peer(0, 1, NULL));

    REFUSES("out_pointer", npu_memory_alloc(0, 1, NULL));
    REFUSES("out_pointer", npu_memory_alloc_host(1, 0, NULL));
    REFUSES("pointer", npu_memory_register(NULL, 1, 0));
    INVALID("pointer (nil)", npu_memory_unregister(NULL));
    REFUSES("out_info", npu_memory_query(memory, NULL));
    INVALID("pointer (nil)", npu_memory_export(NULL, &out.handle));
    REFUSES("out_handle", npu_memory_export(memory, NULL));
    REFUSES("handle", npu_memory_import(0, NULL, &out.pointer));
    REFUSES("out_pointer", npu_memory_import(0, &out.handle, NULL));
    REFUSES("out_fd", npu_memory_export_fd(memory, NULL, &out.size));
    REFUSES("out_offset", npu_memory_export_fd(memory, &out.number, NULL));
    REFUSES("out_pointer", npu_memory_import_fd(0, 0, 0, NULL, &out.size));
    REFUSES("out_size", npu_memory_import_fd(0, 0, 0, &out.pointer, NULL));

    REFUSES("stream", npu_pool_alloc(NULL, NULL, 1, &out.pointer));
    REFUSES("out_pointer", npu_pool_alloc(NULL, stream, 1, NULL));
    REFUSES("stream", npu_pool_record_stream(memory, NULL));
    INVALID("pointer (nil)", npu_pool_record_stream(NULL, stream));
    REFUSES("out_pool", npu_pool_get_default(0, NULL));
    REFUSES("out_pool", npu_pool_create(0, NULL));
    REFUSES("pool", npu_pool_destroy(NULL));
    REFUSES("pool", npu_pool_set_flags(NULL, 0));
    REFUSES("out_stats", npu_pool_get_stats(0, NULL));
    REFUSES("visit", npu_pool_snapshot(0, NULL, NULL));

    REFUSES("stream", npu_copy_async(NULL, memory, &out.word, 8));
    REFUSES("stream", npu_copy_strided_async(NULL, memory, &out.word, &shape));
    REFUSES("shape", npu_copy_strided_async(stream, memory, &out.word, NULL));
    REFUSES("stream", npu_fill_async(NULL, memory, 0, 1, 1));
    REFUSES("to", npu_fill_async(stream, NULL, 0, 1, 1));

    REFUSES("out_stream", npu_stream_create(0, 0, NULL));
    REFUSES("out_stream", npu_stream_get_default(0, NULL));
    REFUSES("stream", npu_stream_destroy(NULL));
    REFUSES("stream", npu_stream_get_device(NULL, &out.number));
    REFUSES("out_device", npu_stream_get_device(stream, NULL));
    REFUSES("stream", npu_stream_get_priority(NULL, &out.number));
    REFUSES("out_priority", npu_stream_get_priority(stream, NULL));
    REFUSES("stream", npu_stream_get_id(NULL, &out.word));
    REFUSES("out_id", npu_stream_get_id(stream, NULL));
    REFUSES("stream", npu_stream_query(NULL));
    REFUSES("stream", npu_stream_synchronize(NULL));
    REFUSES("stream", npu_stream_wait(NULL, 0));
    REFUSES("stream", npu_stream_wait_event(NULL, event));
    REFUSES("event", npu_stream_wait_event(stream, NULL));
    REFUSES("stream", npu_stream_add_callback(NULL, ignore_status, NULL));
    REFUSES("function", npu_stream_add_callback(stream, NULL, NULL));
    REFUSES("stream", npu_stream_write_value(NULL, memory, 8, 0));
    REFUSES("address", npu_stream_write_value(stream, NULL, 8, 0));
    REFUSES("stream", npu_stream_wait_value(NULL, memory, 8, NPU_UNTIL_EQUAL, 0));
    REFUSES("stream", npu_stream_delay(NULL, 0));
    REFUSES("stream", npu_stream_read_overflow(NULL, false, &out.flags));
    REFUSES("out_flags", npu_stream_read_overflow(stream, false, NULL));
    REFUSES("stream", npu_stream_clear_overflow(NULL));

    REFUSES("out_event", npu_event_create(0, NULL));
    REFUSES("event", npu_event_destroy(NULL));
    REFUSES("event", npu_event_record(NULL, stream));
    REFUSES("stream", npu_event_record(event, NULL));
    REFUSES("event", npu_event_query(NULL));
    REFUSES("event", npu_event_synchronize(NULL));
    REFUSES("event", npu_event_wait(NULL, 0));
    REFUSES("start", npu_event_elapsed(NULL, event, &out.ns));
    REFUSES("end", npu_event_elapsed(event, NULL, &out.ns));
    REFUSES("out_ns", npu_event_elapsed(event, event, NULL));
    REFUSES("event", npu_event_export(NULL, &out.handle));
    REFUSES("out_handle", npu_event_export(event, NULL));
    REFUSES("handle", npu_event_import(0, NULL, &out.event));
    REFUSES("out_event", npu_event_import(0, &out.handle, NULL));
    REFUSES("event", npu_event_export_sync_file(NULL, &out.number));
    REFUSES("out_fd", npu_event_export_sync_file(event, NULL));
    REFUSES("out_event", npu_event_import_sync_file(0, 0, NULL));

    REFUSES("stream", npu_graph_begin_capture(NULL, NULL));
    REFUSES("stream", npu_graph_end_capture(NULL, &out.graph));
    REFUSES("stream", npu_graph_get_capture_id(NULL, &out.word));
    REFUSES("out_id", npu_graph_get_capture_id(stream, NULL));
    REFUSES("graph", npu_graph_launch(NULL, stream));
    REFUSES("stream", npu_graph_launch(graph, NULL));
    REFUSES("graph", npu_graph_set_movable(NULL, NULL, 0));
    REFUSES("buffers", npu_graph_set_movable(graph, NULL, 1));
    REFUSES("graph", npu_graph_launch_moved(NULL, stream, NULL, 0));
    REFUSES("stream", npu_graph_launch_moved(graph, NULL, NULL, 0));
    REFUSES("graph", npu_graph_destroy(NULL));
    REFUSES("graph", npu_graph_get_pool(NULL, &out.pool));
    REFUSES("out_pool", npu_graph_get_pool(graph, NULL));
    REFUSES("graph", npu_graph_get_node_count(NULL, &out.size));
    REFUSES("out_count", npu_graph_get_node_count(graph, NULL));
    REFUSES("graph", npu_graph_get_node_name(NULL, 0, &out.name));
    REFUSES("out_name", npu_graph_get_node_name(graph, 0, NULL));

    REFUSES("function", npu_trace_subscribe(NPU_TRACE_API, NULL, NULL, &out.subscriber));
    REFUSES("out_subscriber", npu_trace_subscribe(NPU_TRACE_API, ignore_record, NULL, NULL));
    REFUSES("subscriber", npu_trace_unsubscribe(NULL));
    REFUSES("name", npu_trace_range_push(NULL, NULL));
    REFUSES("name", npu_trace_range_start(NULL, &out.word));
    REFUSES("out_id", npu_trace_range_start("range", NULL));
    REFUSES("name", npu_trace_mark(NULL));

    REFUSES("text", npu_inject_parse(NULL, &injection));
    REFUSES("out_injection", npu_inject_parse("slow", NULL));
    REFUSES("injection", npu_inject(0, NULL));
    check_device_works(0);
}

#define NO_DEVICE(argument, call) FAILS(NPU_ERROR_NO_DEVICE, ": " argument " is", call)

TEST(a_wrong_device_is_refused)
{
    static const int wrong[] = {-1, 2, NPU_MAX_DEVICES, INT32_MIN};
    npu_device_properties properties = NPU_DEVICE_PROPERTIES_INIT;
    npu_pool_stats stats = NPU_POOL_STATS_INIT;
    npu_injection injection = NPU_INJECTION_INIT;

    check_device_works(0);
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        int device = wrong[i];

        ck_assert(!npu_device_is_open(device));
        NO_DEVICE("device", npu_device_get_properties(device, &properties));
        NO_DEVICE("device", npu_device_get_memory(device, &out.word, &out.word));
        NO_DEVICE("device", npu_device_get_busy_time(device, &out.word, &out.word));
        NO_DEVICE("device", npu_device_get_utilization(device, &out.flags));
        NO_DEVICE("device", npu_device_list_processes(device, ignore_process, NULL));
        NO_DEVICE("device", npu_device_synchronize(device));
        NO_DEVICE("device", npu_device_check(device));
        NO_DEVICE("device", npu_device_reset(device));
        NO_DEVICE("peer", npu_device_can_access_peer(0, device, &out.truth));
        NO_DEVICE("peer", npu_device_enable_peer(0, device));
        NO_DEVICE("device", npu_device_disable_peer(device, 0));
        NO_DEVICE("device", npu_memory_alloc(device, 1, &out.pointer));
        NO_DEVICE("device", npu_memory_import(device, &out.handle, &out.pointer));
        NO_DEVICE("device", npu_memory_import_fd(device, 0, 0, &out.pointer, &out.size));
        NO_DEVICE("device", npu_pool_get_default(device, &out.pool));
        NO_DEVICE("device", npu_pool_create(device, &out.pool));
        NO_DEVICE("device", npu_pool_trim(device, 0));
        NO_DEVICE("device", npu_pool_set_limit(device, 0));
        NO_DEVICE("device", npu_pool_get_stats(device, &stats));
        NO_DEVICE("device", npu_pool_reset_peaks(device));
        NO_DEVICE("device", npu_pool_reset_totals(device));
        NO_DEVICE("device", npu_pool_snapshot(device, ignore_block, NULL));
        NO_DEVICE("device", npu_stream_create(device, 0, &out.stream));
        NO_DEVICE("device", npu_stream_get_default(device, &out.stream));
        NO_DEVICE("device", npu_event_import(device, &out.handle, &out.event));
        NO_DEVICE("device", npu_event_import_sync_file(device, 0, &out.event));
        NO_DEVICE("device", npu_inject(device, &injection));
    }
}

TEST(values_out_of_range_are_refused)
{
    npu_stream *stream;

    OK(npu_stream_get_default(0, &stream));
    INVALID("default stream", npu_stream_destroy(stream));
    INVALID("priority is 2", npu_stream_create(0, 2, &out.stream));
    INVALID("more than an hour", npu_stream_delay(stream, UINT64_MAX));
    INVALID("flags", npu_event_create(4, &out.event));
    INVALID("both", npu_event_create(NPU_EVENT_TIMING | NPU_EVENT_IPC, &out.event));
    INVALID("flags", npu_memory_alloc_host(1, 2, &out.pointer));
    INVALID("kinds", npu_trace_subscribe(0, ignore_record, NULL, &out.subscriber));
    INVALID("kinds", npu_trace_subscribe(1U << 20, ignore_record, NULL, &out.subscriber));
    INVALID("event is not valid", npu_event_query((npu_event *)stream));
    OK(npu_pool_get_default(0, &out.pool));
    INVALID("default pool", npu_graph_begin_capture(stream, out.pool));
    ck_assert_str_eq(npu_status_name(NPU_ERROR_ABORTED), "NPU_ERROR_ABORTED");
    ck_assert_str_eq(npu_status_name((npu_status)-1), "NPU_ERROR_UNKNOWN");
}
