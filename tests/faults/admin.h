/* SPDX-License-Identifier: MIT */
/* What root does to a device in the fault tests, and a workload for it to happen to. */
#ifndef NPU_TESTS_ADMIN_H
#define NPU_TESTS_ADMIN_H

#include <pthread.h>

#include "client.h"

#define PARAMETERS "/sys/module/npu/parameters/"

/* Each result lasts until a few more of these calls have been made. */
__attribute__((format(printf, 1, 2))) const char *text(const char *format, ...);
const char *sysfs(int device, const char *name);
const char *debugfs(int device, const char *name);
/* Without its last newline; empty if it cannot be read. */
const char *read_text(const char *path);

uint64_t read_number(const char *path);
int write_text(const char *path, const char *contents);
/* Runs a program, and returns its exit status. The arguments end with NULL. */
__attribute__((sentinel)) int run(const char *program, ...);

/* How many lines that contain the text the kernel has logged since the descriptor was opened. */
int kernel_log_count(int log, const char *wanted);

int driver_bind(int device);
void driver_unbind(int device);
void device_await(int device);
bool device_is_asleep(int device);

/* All that the driver counts for a device, as text that can be compared. */
struct counters {
    char text[256];
};

struct counters counters_read(int device);
void counters_expect(int device, const struct counters *expected);

/* The client is of that device, whose setting is put back afterwards. */
struct queue queue_with_timeout(struct client *client, int device, const char *milliseconds);

/* A client with memory mapped, a queue that computes, and a thread that waits for another. */
struct workload {
    struct client client;
    struct buffer device;
    struct buffer host;
    struct buffer scratch;
    struct queue busy;
    struct queue blocked;
    int fence; /* in fenced mode, the blocked queue's */
    pthread_t waiter;
    int result;
};

void workload_start(struct workload *workload, int device, uint32_t mode);
/* Returns what the waiter was told. */
int workload_join(struct workload *workload);
/* Unmaps and closes everything, in whatever state the device is. */
void workload_close(struct workload *workload);

#endif
