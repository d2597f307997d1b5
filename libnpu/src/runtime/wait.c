// SPDX-License-Identifier: MIT
/* The host's side of semaphores, and so of every wait for a device. */
#include <inttypes.h>

#include "runtime/checked.h"
#include "runtime/region.h"
#include "runtime/stream.h"
#include "runtime/worker.h"

#define SPINS_PER_CLOCK 32
#define FULL_SPIN_EVERY 8

static bool has_reached(const struct npu_semaphore *semaphore, uint64_t value)
{
    return __atomic_load_n(&semaphore->value, __ATOMIC_SEQ_CST) >= value;
}

/*
 * The engines want every core, so this lasts only about as long as a sleep would cost. When it
 * keeps failing, the work is long or the device's thread needs this very core, and most spins are
 * cut short.
 */
static void spin(struct npu_device *device, const struct npu_semaphore *semaphore, uint64_t value,
                 uint64_t deadline)
{
    unsigned int misses = atomic_load_explicit(&device->spin_misses, memory_order_relaxed);
    bool hopeful = misses < 2 || misses % FULL_SPIN_EVERY == 0;

    for (uint64_t until = 0, now = 0; !until || now < until;) {
        for (int i = 0; i < SPINS_PER_CLOCK; i++) {
            npu_cpu_relax();
            if (has_reached(semaphore, value)) {
                atomic_store_explicit(&device->spin_misses, 0, memory_order_relaxed);
                return;
            }
        }
        now = npu_monotonic();
        if (!until)
            until = npu_min(deadline, now + device->kmd->spin_ns / (hopeful ? 1 : 8));
    }
    atomic_store_explicit(&device->spin_misses, misses + 1, memory_order_relaxed);
}

static npu_status nap(struct npu_device *device, struct npu_semaphore *semaphore, uint64_t value,
                      uint64_t deadline)
{
    uint32_t epoch = __atomic_load_n(&semaphore->epoch, __ATOMIC_SEQ_CST);
    uint64_t sleepers = __atomic_load_n(&semaphore->sleepers, __ATOMIC_SEQ_CST);

    while (!__atomic_compare_exchange_n(&semaphore->sleepers, &sleepers,
                                        npu_sleepers_join(sleepers, value, NPU_SLEEPER_HOST), false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        ;
    if (has_reached(semaphore, value) || device->failure)
        return NPU_OK;
    return npu_settings.ops->sleep(device->kmd, semaphore, value, epoch, deadline);
}

npu_status npu_await(struct npu_device *device, struct npu_semaphore *semaphore, uint64_t value,
                     uint64_t deadline)
{
    unsigned int generation = device->generation;

    if (deadline && !has_reached(semaphore, value))
        spin(device, semaphore, value, deadline);
    for (;;) {
        /* In this order: a reset moves the heads too, and must not pass for success. */
        bool reached = has_reached(semaphore, value);

        NPU_TRY(npu_device_health(device));
        NPU_TRY(npu_device_check_generation(device, generation));
        if (reached)
            return NPU_OK;

        uint64_t now = npu_now();

        if (now >= deadline)
            return NPU_ERROR_TIMEOUT;
        /* Naps are short, also for a lost interrupt or a failure on a device that is awaited. */
        NPU_TRY(npu_check_interrupt());
        NPU_TRY(nap(device, semaphore, value, npu_min(deadline, now + NPU_NAP_NS)));
    }
}

npu_status npu_point_wait(struct npu_point point, uint64_t deadline)
{
    npu_stream *stream = point.stream;

    if (!stream)
        return NPU_OK;
    if (npu_unlikely(stream->tasks) && npu_worker_stream() == stream && !npu_point_reached(point))
        return npu_fail(NPU_ERROR_INVALID_STATE, "a callback may not wait for its own stream");
    if (npu_unlikely(checker_on) && deadline == NPU_FOREVER && !npu_interrupts_held)
        return npu_checked_point_wait(point);
    return npu_await(stream->device, &stream->control->queue.head, point.position, deadline);
}

npu_status npu_point_synchronize(struct npu_point point)
{
    NPU_TRY(npu_point_wait(point, NPU_FOREVER));
    return npu_point_conclude(point, NPU_TELL_PROGRAM);
}

npu_status npu_device_drain(struct npu_device *device, uint64_t deadline)
{
    unsigned int generation = device->generation;

    npu_for_each_stream (stream, device) {
        struct npu_point end = npu_stream_end(stream);

        if (!npu_point_reached(end))
            NPU_TRY(npu_point_wait(end, deadline));
        npu_point_observe(end);
    }
    NPU_TRY(npu_device_health(device));
    return npu_device_check_generation(device, generation);
}

static void wake_sleepers(struct npu_device *device, struct npu_semaphore *semaphore)
{
    uint64_t sleepers = __atomic_exchange_n(&semaphore->sleepers, 0, __ATOMIC_SEQ_CST);

    __atomic_fetch_add(&semaphore->epoch, 1, __ATOMIC_SEQ_CST);
    if (sleepers & NPU_SLEEPER_BITS)
        npu_settings.ops->wake(device->kmd, semaphore, (unsigned int)(sleepers & NPU_SLEEPER_BITS));
}

void npu_streams_wake(struct npu_device *device)
{
    npu_for_each_stream (stream, device)
        wake_sleepers(device, &stream->control->queue.head);
}

void npu_semaphore_signal(int device, struct npu_semaphore *semaphore, enum npu_signal_mode mode,
                          uint64_t value)
{
    uint64_t before = __atomic_load_n(&semaphore->value, __ATOMIC_RELAXED), after;

    do {
        after = mode == NPU_SIGNAL_ADD                     ? before + value
                : mode == NPU_SIGNAL_MAX && before > value ? before
                                                           : value;
    } while (!__atomic_compare_exchange_n(&semaphore->value, &before, after, false,
                                          __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
    if (npu_sleepers_due(__atomic_load_n(&semaphore->sleepers, __ATOMIC_SEQ_CST), after))
        wake_sleepers(npu_devices[device], semaphore);
}

npu_status npu_semaphore_wait(int device, struct npu_semaphore *semaphore, uint64_t value,
                              uint64_t deadline)
{
    struct npu_region *region = npu_region_find(semaphore);

    NPU_UNINTERRUPTIBLE();
    NPU_REQUIRE(region && region->device < 0, "semaphore is not in pinned memory");
    NPU_TRY(npu_region_bind(region, npu_devices[device]));

    npu_status status = npu_await(npu_devices[device], semaphore, value, deadline);

    if (status == NPU_ERROR_TIMEOUT && !npu_devices[device]->failure)
        npu_set_error("a semaphore did not reach %" PRIu64 " in time", value);
    return status;
}
