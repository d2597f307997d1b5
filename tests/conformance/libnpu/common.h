/* SPDX-License-Identifier: MIT */
/* What the tests of libnpu share. Each runs in a process of its own, with two devices. */
#ifndef NPU_TESTS_LIBNPU_COMMON_H
#define NPU_TESTS_LIBNPU_COMMON_H

#include <string.h>

#include <npu/npu.h>

#include "harness.h"

/*
 * The call must give that status, and its message must contain the text. Unlike Check's own
 * assertions these make no system call when they pass, so they may stand in long loops.
 */
#define FAILS(status, text, call) expect_status((call), (status), (text), #call, __FILE__, __LINE__)
#define OK(call)                  FAILS(NPU_OK, NULL, call)
#define INVALID(text, call)       FAILS(NPU_ERROR_INVALID_ARGUMENT, text, call)
#define NOT_READY(call)           FAILS(NPU_NOT_READY, NULL, call)

void expect_status(npu_status actual, npu_status expected, const char *text, const char *call,
                   const char *file, int line);

#define MIB    ((size_t)1 << 20)
#define MS     1000000ULL
#define SECOND (1000 * MS)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* What kind of run this is. They open no device. */
bool on_sim(void);
bool is_fenced(void);
bool under_stress(void);
bool is_sanitized(void);

npu_stream *new_stream(int device);
npu_event *new_event(unsigned int flags);
void *new_device_memory(int device, size_t size);
void *new_pinned_memory(size_t size);
void *new_block(npu_stream *stream, size_t size);

/* The next of a repeatable sequence. */
uint64_t next_random(uint64_t *state);

/* Bytes that depend on their position and on the seed. */
void write_pattern(void *to, size_t size, uint64_t seed);
bool has_pattern(const void *data, size_t size, uint64_t seed);

/* Wait for the device, and go through ordinary memory. */
void write_device_pattern(void *to, size_t size, uint64_t seed);
bool has_device_pattern(const void *data, size_t size, uint64_t seed);
uint64_t read_word(const void *address);

/* Holds a stream's later work back, in any mode, until it is opened. */
struct gate;
struct gate *close_gate(npu_stream *stream);
void open_gate(struct gate *gate);

uint64_t now_ns(void);

/* Whether the stream is still busy after a while. */
bool stays_busy(npu_stream *stream);

/* Queues a write to read-only memory, and returns its address. */
void *queue_fault(npu_stream *stream);

/* Queues a single command for the vector engine that sums so many elements. */
void queue_sum(npu_stream *stream, int64_t elements);
#define ENDLESS_SUM (INT64_C(1) << 39)

/* Runs something on the device, and checks the result. */
void check_device_works(int device);

/* A forked process, and a socket to it. Start it before any device is opened. */
struct peer {
    int pid;
    int socket;
};

/* body gets the other end. The peer ends with the test. */
struct peer start_peer(void (*body)(struct peer parent));
/* The peer must have passed. */
void join_peer(struct peer peer);
void kill_peer(struct peer peer);
void send_bytes(struct peer peer, const void *bytes, size_t size);
void receive_bytes(struct peer peer, void *bytes, size_t size);
/* Returns once both sides have called it. */
void meet(struct peer peer);

int count_descriptors(void);
size_t resident_bytes(void);

#endif
