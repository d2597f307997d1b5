// SPDX-License-Identifier: MIT
/*
 * Hands a launch's printed lines and its race to the program, from a callback that follows it.
 *
 * A callback holds its stream up, so the launches that one thread makes on one stream can share a
 * log, however many are queued. A captured launch may be replayed anywhere, and has its own.
 */
#include <inttypes.h>
#include <stdio.h>

#include "module/module.h"
#include "runtime/worker.h"

#define PRINT_SIZE (4U << 20)
#define NOTE_SIZE  80 /* after the text, to say what was dropped */

struct log {
    LIST_ENTRY(log) link;
    struct npu_region *region;
    const npu_stream *stream; /* NULL for a graph's */
    pthread_t thread;
    size_t users;
};

struct npu_delivery {
    struct log *log;
    npu_launch_options options;
    const struct checker_stack *launched_at; /* NULL unless the checker is on */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, log) logs; /* of each size, at most one has no users */

static struct log *find_log(const npu_stream *stream, size_t size)
{
    struct log *log;

    LIST_FOREACH (log, &logs, link) {
        if (log->region->size == size &&
            (!log->users ||
             (stream && log->stream == stream && pthread_equal(log->thread, pthread_self()))))
            break;
    }
    return log;
}

static npu_status take_log(npu_stream *stream, size_t size, struct log **out_log)
{
    const npu_stream *owner = npu_stream_is_captured(stream) ? NULL : stream;

    NPU_GUARD(&lock);
    struct log *log = find_log(owner, size);

    if (!log) {
        NPU_AUTO_FREE struct log *fresh = calloc(1, sizeof(*fresh));

        NPU_TRY_ALLOC(fresh);
        NPU_TRY(npu_region_create(npu_devices[npu_stream_device(stream)], NPU_KMD_HOST,
                                  NPU_REGION_INTERNAL, size, &fresh->region));
        log = NPU_STEAL(fresh);
        LIST_INSERT_HEAD(&logs, log, link);
    }
    NPU_TRY(npu_region_bind(log->region, npu_devices[npu_stream_device(stream)]));
    log->stream = owner;
    log->thread = pthread_self();
    log->users++;
    *out_log = log;
    return NPU_OK;
}

void npu_delivery_release(void *user)
{
    NPU_AUTO_FREE struct npu_delivery *delivery = user;
    struct log *log = delivery->log;

    NPU_GUARD(&lock);
    bool has_spare = find_log(NULL, log->region->size);

    if (--log->users || !has_spare)
        return;
    LIST_REMOVE(log, link);
    npu_region_destroy(log->region);
    free(log);
}

/* What a launch has printed before it faulted is the most wanted of all. */
static void deliver(npu_status status, void *user)
{
    const struct npu_delivery *delivery = user;
    const npu_launch_options *options = &delivery->options;
    const struct npu_region *region = delivery->log->region;
    struct npu_module_log *log = (void *)region->base;
    size_t length = npu_min(log->length, region->size - sizeof(*log) - NOTE_SIZE);
    char *text = (char *)(log + 1);

    (void)status;
    text[length] = log->race[sizeof(log->race) - 1] = 0;
    if (log->dropped)
        snprintf(text + length, NOTE_SIZE, "[%" PRIu64 " more lines were dropped]\n", log->dropped);
    if (*text && options->on_print) {
        options->on_print(text, options->user);
    } else if (*text) {
        fputs(text, stdout);
        fflush(stdout);
    }
    if (*log->race && options->on_race)
        options->on_race(log->race, options->user);
    else if (*log->race)
        checker_kernel_race(log->race, delivery->launched_at);
    /* The next launch may never start. */
    memset(log, 0, sizeof(*log));
}

static void deliver_once(npu_status status, void *user)
{
    deliver(status, user);
    npu_delivery_release(user);
}

npu_status npu_delivery_create(npu_stream *stream, const npu_launch_options *options, bool prints,
                               struct npu_packet_module *packet, struct npu_delivery **out_delivery)
{
    NPU_AUTO_FREE struct npu_delivery *delivery = malloc(sizeof(*delivery));

    NPU_TRY_ALLOC(delivery);
    packet->log_size = sizeof(struct npu_module_log) + (prints ? PRINT_SIZE : 0) + 1;
    NPU_TRY(take_log(stream, packet->log_size + NOTE_SIZE, &delivery->log));
    packet->log = (uintptr_t)delivery->log->region->base;
    delivery->options = *options;
    delivery->launched_at = checker_on ? checker_stack_here() : NULL;
    *out_delivery = NPU_STEAL(delivery);
    return NPU_OK;
}

npu_status npu_delivery_queue(struct npu_delivery *delivery, npu_stream *stream)
{
    bool is_captured = npu_stream_is_captured(stream);
    bool is_programs = delivery->options.on_print || delivery->options.on_race;

    NPU_UNINTERRUPTIBLE();

    npu_status status =
        is_captured ? npu_capture_on_release(stream, npu_delivery_release, delivery)
                    : npu_stream_queue_callback(stream, deliver_once, delivery, is_programs);

    if (status == NPU_OK)
        return is_captured ? npu_stream_queue_callback(stream, deliver, delivery, is_programs)
                           : NPU_OK;

    /* The launch has most likely faulted already. Its lines come after those of earlier ones. */
    char message[NPU_MESSAGE_SIZE];

    snprintf(message, sizeof(message), "%s", npu_last_error());
    if (!is_captured && npu_worker_stream() != stream) {
        npu_point_wait(npu_stream_end(stream), NPU_FOREVER);
        npu_worker_drain(stream);
    }
    deliver_once(status, delivery);
    return npu_fail(status, "%s", message);
}
