// SPDX-License-Identifier: MIT
/*
 * A program to stop the firmware under. Its only DELAY packet marks the place, and lies between
 * fills that need an engine. It prints how long that took by the device's clock and by its own,
 * and ends with its input.
 */
#include <inttypes.h>
#include <npu/npu.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define WORDS       (1 << 20)
#define DELAY_NS    12345
#define PATIENCE_NS 4000000000

static void must(npu_status status)
{
    if (status != NPU_OK) {
        fprintf(stderr, "%s\n", npu_last_error());
        exit(1);
    }
}

static int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(void)
{
    npu_stream *stream, *beside;
    npu_event *start, *end;
    void *words, *other;
    uint64_t last;
    int64_t device_ns;

    must(npu_stream_create(0, 0, &stream));
    must(npu_stream_create(0, 0, &beside));
    must(npu_event_create(NPU_EVENT_TIMING, &start));
    must(npu_event_create(NPU_EVENT_TIMING, &end));
    must(npu_memory_alloc(0, WORDS * sizeof(last), &words));
    must(npu_memory_alloc(0, WORDS * sizeof(last), &other));

    int64_t start_ms = now_ms();

    must(npu_event_record(start, stream));
    must(npu_fill_async(beside, other, 1, sizeof(last), WORDS));
    must(npu_stream_delay(stream, DELAY_NS));
    must(npu_fill_async(stream, words, 42, sizeof(last), WORDS));
    must(npu_event_record(end, stream));
    must(npu_stream_wait(stream, PATIENCE_NS));
    must(npu_stream_wait(beside, PATIENCE_NS));

    int64_t host_ms = now_ms() - start_ms;

    must(npu_event_elapsed(start, end, &device_ns));
    must(npu_copy(&last, (uint64_t *)words + WORDS - 1, sizeof(last)));
    printf("result %" PRIu64 " device %" PRId64 " host %" PRId64 "\n", last, device_ns / 1000000,
           host_ms);
    fflush(stdout);
    getchar();
    return 0;
}
