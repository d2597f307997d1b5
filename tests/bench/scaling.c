// SPDX-License-Identifier: MIT
/* The time and the memory that one unit of work takes, at the usual size and at ten times that. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "workloads.h"

#define BUFFERS         1000
#define BUFFER_ELEMENTS 4096
#define BLOCKS          10000
#define BLOCK_ELEMENTS  256
#define STREAMS         100

static void expect_last(const npu_tensor *tensor, int32_t expected)
{
    int32_t value;

    MUST(npu_copy(&value, (int32_t *)tensor->data + npu_tensor_count(tensor) - 1, sizeof(value)));
    if (value != expected)
        bench_fail("the last element is %d, not %d", value, expected);
}

static npu_tensor filled(int64_t count, int value)
{
    npu_tensor tensor = bench_tensor(NPU_I32, 1, &count);

    MUST(npu_fill(bench_stream(), &tensor, npu_scalar_int(value)));
    return tensor;
}

static void *array_of(int64_t count, size_t size)
{
    void *array = calloc(count, size);

    if (!array)
        bench_fail("out of memory");
    return array;
}

/* Allocates two arrays, fills them, adds them and frees them. */
static void use_elements(void *count)
{
    npu_tensor a = filled(*(int64_t *)count, 1), b = filled(*(int64_t *)count, 2);

    MUST(npu_binary(bench_stream(), NPU_OP_ADD, &a, &a, &b));
    MUST(npu_stream_synchronize(bench_stream()));
    expect_last(&a, 3);
    MUST(npu_memory_free(a.data));
    MUST(npu_memory_free(b.data));
}

/* Every buffer is written while all are allocated. Every other one is freed first. */
static void use_memory(int64_t count, int64_t elements, bool pooled)
{
    npu_stream *stream = bench_stream();
    npu_tensor tensor = npu_tensor_dense(NULL, NPU_I32, 1, &elements);
    size_t size = elements * sizeof(int32_t);
    void **buffers = array_of(count, sizeof(*buffers));

    for (int64_t i = 0; i < count; i++) {
        MUST(pooled ? npu_pool_alloc(NULL, stream, size, &buffers[i])
                    : npu_memory_alloc(0, size, &buffers[i]));
    }
    for (int64_t i = 0; i < count; i++) {
        tensor.data = buffers[i];
        MUST(npu_fill(stream, &tensor, npu_scalar_int(i)));
    }
    MUST(npu_stream_synchronize(stream));
    expect_last(&tensor, (int32_t)count - 1);
    for (int first = 0; first < 2; first++) {
        for (int64_t i = first; i < count; i += 2)
            MUST(pooled ? npu_pool_free(buffers[i]) : npu_memory_free(buffers[i]));
    }
    free(buffers);
}

static void use_buffers(void *count)
{
    use_memory(*(int64_t *)count, BUFFER_ELEMENTS, false);
}

static void use_blocks(void *count)
{
    use_memory(*(int64_t *)count, BLOCK_ELEMENTS, true);
}

/* Each stream waits for the one before it, and then adds to a counter. */
static void use_streams(void *context)
{
    int64_t count = *(int64_t *)context;
    npu_stream **streams = array_of(count, sizeof(npu_stream *));
    npu_tensor total = filled(1, 0), one = filled(1, 1);
    npu_event *event;

    MUST(npu_event_create(0, &event));
    MUST(npu_event_record(event, bench_stream()));
    for (int64_t i = 0; i < count; i++) {
        MUST(npu_stream_create(0, 0, &streams[i]));
        MUST(npu_stream_wait_event(streams[i], event));
        MUST(npu_binary(streams[i], NPU_OP_ADD, &total, &total, &one));
        MUST(npu_event_record(event, streams[i]));
    }
    MUST(npu_event_synchronize(event));
    expect_last(&total, (int32_t)count);
    for (int64_t i = 0; i < count; i++)
        MUST(npu_stream_destroy(streams[i]));
    MUST(npu_event_destroy(event));
    MUST(npu_memory_free(total.data));
    MUST(npu_memory_free(one.data));
    free(streams);
}

static double nanoseconds_each(void (*use)(void *), int64_t count)
{
    return bench_time(use, &count) / (double)count * 1e9;
}

static double peak_resident_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];

    while (status && fgets(line, sizeof(line), status)) {
        if (strncmp(line, "VmHWM:", 6) == 0) {
            fclose(status);
            return strtod(line + 6, NULL) * 1024;
        }
    }
    bench_fail("/proc/self/status has no VmHWM");
}

/* On sim, the process's memory includes the device's. A first, small use starts the device. */
static double bytes_each(void (*use)(void *), int64_t count)
{
    use(&(int64_t){1});

    double before = peak_resident_bytes();

    use(&count);
    return (peak_resident_bytes() - before) / (double)count;
}

#define AT_SIZE(what, size, count)                                                                 \
    BENCH(what##_time_##size, "ns", "the time for each of the " #what)                             \
    {                                                                                              \
        return nanoseconds_each(use_##what, count);                                                \
    }                                                                                              \
    BENCH(what##_memory_##size, "bytes", "the memory for each of the " #what)                      \
    {                                                                                              \
        return bytes_each(use_##what, count);                                                      \
    }
#define SCALED(what, count) AT_SIZE(what, 1x, count) AT_SIZE(what, 10x, 10L * (count))

SCALED(elements, ADD_COUNT)
SCALED(buffers, BUFFERS)
SCALED(blocks, BLOCKS)
SCALED(streams, STREAMS)
