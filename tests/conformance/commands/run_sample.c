// SPDX-License-Identifier: MIT
/* A program for npu-run's tests. Each argument is a step, as in `run-sample fill=3 fork fill=1`. */
#include <npu/npu.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int device;

static void must(npu_status status)
{
    if (status != NPU_OK) {
        fprintf(stderr, "%s\n", npu_last_error());
        exit(1);
    }
}

/* With replays, the fills are captured first. */
static void fill(int count, int replays)
{
    npu_stream *stream;
    npu_graph *graph;
    void *memory;

    must(npu_stream_create(device, 0, &stream));
    must(npu_memory_alloc(device, 64, &memory));
    if (replays)
        must(npu_graph_begin_capture(stream, NULL));
    for (int i = 0; i < count; i++)
        must(npu_fill_async(stream, memory, 0, 1, 64));
    if (replays)
        must(npu_graph_end_capture(stream, &graph));
    for (int i = 0; i < replays; i++)
        must(npu_graph_launch(graph, stream));
    must(npu_stream_synchronize(stream));
}

/* Prints BACKEND:INDEX:MEBIBYTES for each device. */
static void describe(void)
{
    int count;

    must(npu_device_count(&count));
    for (int i = 0; i < count; i++) {
        npu_device_properties it = NPU_DEVICE_PROPERTIES_INIT;

        must(npu_device_get_properties(i, &it));
        printf("%s:%u:%u\n", it.backend, it.index, (unsigned int)(it.memory_size >> 20));
    }
}

/* Prints whether a launch has ended by the time that its call returns. */
static void show_blocking(void)
{
    npu_stream *stream;
    void *memory;

    must(npu_stream_create(device, 0, &stream));
    must(npu_memory_alloc(device, 64, &memory));
    must(npu_stream_delay(stream, 300000000));
    must(npu_fill_async(stream, memory, 0, 1, 64));
    puts(npu_stream_query(stream) == NPU_OK ? "ended" : "pending");
}

int main(int count, char **steps)
{
    for (int i = 1; i < count; i++) {
        char *value = steps[i];
        const char *step = strsep(&value, "=");
        int number = value ? (int)strtol(value, NULL, 10) : 0;

        if (strcmp(step, "device") == 0)
            device = number;
        else if (strcmp(step, "fill") == 0)
            fill(number, 0);
        else if (strcmp(step, "replay") == 0)
            fill(3, number);
        else if (strcmp(step, "fallback") == 0)
            must(npu_trace_count_fallback(value));
        else if (strcmp(step, "print") == 0)
            printf("%d\n", number);
        else if (strcmp(step, "describe") == 0)
            describe();
        else if (strcmp(step, "blocking") == 0)
            show_blocking();
        else if (strcmp(step, "fork") == 0) /* the child does the rest, and then the parent */
            fork() ? wait(NULL) : 0;
        else if (strcmp(step, "_exit") == 0)
            _exit(number);
        else if (strcmp(step, "kill") == 0)
            raise(SIGKILL);
        else
            return 2;
    }
    return 0;
}
