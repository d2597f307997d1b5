// SPDX-License-Identifier: MIT
#include "runtime/countdown.h"

#include <signal.h>
#include <stdio.h>

#include "runtime/trace.h"

/* How long a fault waits for earlier work, which may itself be waiting for this thread. */
#define SETTLE_NS (2000 * NPU_MS)

_Atomic size_t npu_countdowns;

/* Taken after a stream's lock. Nothing else is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct waiting {
    struct npu_countdown countdown;
    const struct npu_device *device;
    bool due;
} * list;
static size_t capacity;

npu_status npu_countdown_start(const struct npu_device *device, struct npu_countdown countdown)
{
    NPU_GUARD(&lock);
    NPU_TRY_GROW(list, capacity, npu_countdowns);
    list[npu_countdowns++] = (struct waiting){countdown, device, false};
    return NPU_OK;
}

static void remove_at(size_t index)
{
    npu_countdowns--;
    memmove(&list[index], &list[index + 1], (npu_countdowns - index) * sizeof(*list));
}

void npu_countdown_clear(const struct npu_device *device)
{
    NPU_GUARD(&lock);
    for (size_t i = npu_countdowns; i--;)
        if (list[i].device == device)
            remove_at(i);
}

static void count(const struct npu_device *device, enum npu_step step)
{
    NPU_GUARD(&lock);
    for (size_t i = 0; i < npu_countdowns; i++)
        if (list[i].device == device && list[i].countdown.step == step && !list[i].due)
            list[i].due = list[i].countdown.steps-- == 0;
}

/* A bit flip stays due until a launch has a result, so it is not taken here. */
static bool take(const struct npu_device *device, enum npu_step step,
                 struct npu_countdown *out_countdown)
{
    NPU_GUARD(&lock);
    for (size_t i = 0; i < npu_countdowns; i++) {
        *out_countdown = list[i].countdown;
        if (list[i].device == device && list[i].due && out_countdown->step == step &&
            out_countdown->injection.kind != NPU_INJECT_BIT_FLIP) {
            remove_at(i);
            return true;
        }
    }
    return false;
}

/* False if another process of the job has had the fault. */
static bool claim(const struct npu_device *device, const struct npu_countdown *countdown,
                  const char *place, const char *name)
{
    char text[NPU_MESSAGE_SIZE];

    snprintf(text, sizeof(text), "%s %s %s on device %d",
             npu_inject_name(countdown->injection.kind), place, name, device->ordinal);
    if (!npu_tally_claim_fault(countdown->key, text))
        return false;
    npu_log(NPU_LOG_INFO, "injecting %s", text);
    return true;
}

/* Otherwise the fault would hit whichever of the earlier launches happened to be unfinished. */
static void settle(const struct npu_device *device)
{
    uint64_t deadline = npu_deadline(SETTLE_NS);

    NPU_UNINTERRUPTIBLE();
    npu_for_each_stream (stream, device)
        npu_point_wait(npu_stream_end(stream), deadline);
}

static npu_status strike(struct npu_device *device, enum npu_step step, const char *name)
{
    struct npu_countdown due;

    count(device, step);
    while (take(device, step, &due)) {
        if (!claim(device, &due, "at", name))
            continue;
        settle(device);
        if (due.injection.kind == NPU_INJECT_KILL) {
            kill(getpid(), SIGKILL);
            /* The first process of a container cannot signal itself. */
            _exit(128 + SIGKILL);
        }

        npu_status status = npu_inject_into_device(device, due.injection);

        if (status != NPU_OK) {
            npu_tally_withdraw_fault(due.key);
            return status;
        }
    }
    return NPU_OK;
}

npu_status npu_countdown_launch(struct npu_device *device, const char *name)
{
    const char *label = npu_thread_marks.label;

    return strike(device, NPU_STEP_LAUNCH, label ? label : name);
}

npu_status npu_countdown_collective(struct npu_device *device, const char *name)
{
    return strike(device, NPU_STEP_COLLECTIVE, name);
}

bool npu_countdown_allocation(const struct npu_device *device, size_t size)
{
    struct npu_countdown due;
    char amount[32];

    snprintf(amount, sizeof(amount), "%zu bytes", size);
    count(device, NPU_STEP_ALLOCATION);
    while (take(device, NPU_STEP_ALLOCATION, &due))
        if (claim(device, &due, "at an allocation of", amount))
            return true;
    return false;
}

static bool take_flip(const npu_stream *stream, size_t size, struct npu_countdown *out_countdown,
                      struct npu_flip *out_flip, char out_place[NPU_FLIP_TEXT_SIZE])
{
    NPU_GUARD(&lock);
    for (size_t i = 0; i < npu_countdowns; i++) {
        *out_countdown = list[i].countdown;
        if (list[i].device == stream->device && list[i].due &&
            out_countdown->injection.kind == NPU_INJECT_BIT_FLIP &&
            npu_flip_aim(stream->launch.space, size, out_countdown->injection.argument, out_flip,
                         out_place)) {
            remove_at(i);
            return true;
        }
    }
    return false;
}

bool npu_countdown_result(const npu_stream *stream, size_t size, struct npu_flip *out_flip)
{
    const char *label = npu_thread_marks.label;
    struct npu_countdown due;
    char place[NPU_FLIP_TEXT_SIZE];

    while (take_flip(stream, size, &due, out_flip, place))
        if (claim(stream->device, &due, place, label ? label : stream->launch.name))
            return true;
    return false;
}
