// SPDX-License-Identifier: MIT
#include "common.h"

#include <semaphore.h>
#include <stdlib.h>
#include <time.h>

void expect_status(npu_status actual, npu_status expected, const char *text, const char *call,
                   const char *file, int line)
{
    if (actual != expected)
        ck_abort_msg("%s:%d: %s gave %s, not %s: %s", file, line, call, npu_status_name(actual),
                     npu_status_name(expected), actual > NPU_NOT_READY ? npu_last_error() : "");
    if (text && !strstr(npu_last_error(), text))
        ck_abort_msg("%s:%d: %s said \"%s\", without \"%s\"", file, line, call, npu_last_error(),
                     text);
}

static bool setting_is(const char *name, const char *value)
{
    const char *actual = getenv(name);

    return actual && strcmp(actual, value) == 0;
}

bool on_sim(void)
{
    return !setting_is("NPU_BACKEND", "drm");
}

bool is_fenced(void)
{
    return setting_is("NPU_SUBMIT", "fenced");
}

bool under_stress(void)
{
    return getenv("NPU_STRESS") != NULL;
}

npu_stream *new_stream(int device)
{
    npu_stream *stream;

    OK(npu_stream_create(device, NPU_PRIORITY_NORMAL, &stream));
    return stream;
}

npu_event *new_event(unsigned int flags)
{
    npu_event *event;

    OK(npu_event_create(flags, &event));
    return event;
}

void *new_device_memory(int device, size_t size)
{
    void *pointer;

    OK(npu_memory_alloc(device, size, &pointer));
    return pointer;
}

void *new_pinned_memory(size_t size)
{
    void *pointer;

    OK(npu_memory_alloc_host(size, 0, &pointer));
    return pointer;
}

void *new_block(npu_stream *stream, size_t size)
{
    void *pointer;

    OK(npu_pool_alloc(NULL, stream, size, &pointer));
    return pointer;
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (*state ^ *state >> 29) * 0xbf58476d1ce4e5b9ULL >> 16;
}

static uint64_t pattern_word(size_t offset, uint64_t seed)
{
    return (offset + (seed << 40) + seed + 1) * 0x9e3779b97f4a7c15ULL;
}

void write_pattern(void *to, size_t size, uint64_t seed)
{
    for (size_t offset = 0; offset < size; offset += 8) {
        uint64_t word = pattern_word(offset, seed);

        if (size - offset >= 8)
            memcpy((uint8_t *)to + offset, &word, 8);
        else
            memcpy((uint8_t *)to + offset, &word, size - offset);
    }
}

bool has_pattern(const void *data, size_t size, uint64_t seed)
{
    size_t offset = 0;
    uint64_t word;

    for (; size - offset >= 8; offset += 8) {
        memcpy(&word, (const uint8_t *)data + offset, 8);
        if (word != pattern_word(offset, seed))
            return false;
    }
    word = pattern_word(offset, seed);
    return memcmp((const uint8_t *)data + offset, &word, size - offset) == 0;
}

void write_device_pattern(void *to, size_t size, uint64_t seed)
{
    void *bytes = malloc(size);

    write_pattern(bytes, size, seed);
    OK(npu_copy(to, bytes, size));
    free(bytes);
}

bool has_device_pattern(const void *data, size_t size, uint64_t seed)
{
    void *bytes = malloc(size);

    OK(npu_copy(bytes, data, size));

    bool has = has_pattern(bytes, size, seed);

    free(bytes);
    return has;
}

uint64_t read_word(const void *address)
{
    uint64_t word;

    OK(npu_copy(&word, address, sizeof(word)));
    return word;
}

struct gate {
    sem_t opened;
};

static void wait_at_gate(npu_status status, void *user)
{
    struct gate *gate = user;

    while (status == NPU_OK && sem_wait(&gate->opened))
        ;
}

struct gate *close_gate(npu_stream *stream)
{
    static struct gate gates[64];
    static _Atomic size_t used;
    struct gate *gate = &gates[used++ % COUNT_OF(gates)];

    sem_init(&gate->opened, 0, 0);
    OK(npu_stream_add_callback(stream, wait_at_gate, gate));
    return gate;
}

void open_gate(struct gate *gate)
{
    sem_post(&gate->opened);
}

uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}
