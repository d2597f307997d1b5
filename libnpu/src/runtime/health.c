// SPDX-License-Identifier: MIT
/* Noticing that a device's work has stopped, saying why, and starting afresh. */
#include <inttypes.h>
#include <stdio.h>

#include "npu_packet_module.h"
#include "runtime/region.h"
#include "runtime/stream.h"
#include "runtime/tally.h"
#include "runtime/worker.h"

#define NAME_BITS  13
#define NAME_SLOTS (1U << NAME_BITS)
#define NAME_TRIES 32

/* The names of launches, hashed by address. A tag holds two indices, each plus one. */
static const char *_Atomic names[NAME_SLOTS];

static uint32_t number_name(const char *name)
{
    uint32_t slot = (uint32_t)((uintptr_t)name * 0x9e3779b97f4a7c15ULL >> (64 - NAME_BITS));

    for (int i = 0; i < NAME_TRIES; i++, slot = (slot + 1) % NAME_SLOTS) {
        const char *held = atomic_load_explicit(&names[slot], memory_order_relaxed);

        if (held == name ||
            (!held && (atomic_compare_exchange_strong(&names[slot], &held, name) || held == name)))
            return slot + 1;
    }
    return 0;
}

static const char *name_of(uint32_t number)
{
    return number && number <= NAME_SLOTS ? names[number - 1] : NULL;
}

uint32_t npu_tag(const char *name, const char *label)
{
    return number_name(name) | (label ? number_name(label) << 16 : 0);
}

/* The text that a module's kernel has left in the module's region, or NULL. */
static const char *find_report(const struct npu_kmd_failure *failure)
{
    const struct npu_region *region = npu_region_find((const void *)(uintptr_t)failure->address);

    if (failure->reason != NPU_FAULT_PROGRAM || !region || region->device >= 0 ||
        failure->address - (uintptr_t)region->base + NPU_MODULE_REPORT_SIZE > region->size)
        return NULL;
    return (const char *)(uintptr_t)failure->address;
}

static void describe_fault(const struct npu_kmd_failure *failure, char *text, size_t size)
{
    enum {
        NOTHING,
        ADDRESS,
        NUMBER
    };
    static const struct {
        const char *before;
        int detail;
        const char *after;
    } reasons[NPU_FAULT_REASON_COUNT] = {
        [NPU_FAULT_UNMAPPED] = {"address ", ADDRESS, " is not mapped"},
        [NPU_FAULT_READ_ONLY] = {"address ", ADDRESS, " is read-only"},
        [NPU_FAULT_BUS] = {"address ", ADDRESS, " is not memory"},
        [NPU_FAULT_BAD_RING] = {"its ring is corrupt, with the tail at ", NUMBER, ""},
        [NPU_FAULT_BAD_PACKET] = {"its packet has a bad field at offset ", NUMBER, ""},
        [NPU_FAULT_FORBIDDEN] = {"a fenced queue may not wait on memory", NOTHING, ""},
        [NPU_FAULT_INDEX] = {"index ", NUMBER, " is out of range"},
        [NPU_FAULT_NO_WORKSPACE] = {"no memory for a workspace of ", NUMBER, " bytes"},
        [NPU_FAULT_MEMORY_ERROR] = {"uncorrectable memory error at address ", ADDRESS, ""},
        [NPU_FAULT_ENGINE_HANG] = {"its engine hung, and was reset", NOTHING, ""},
        [NPU_FAULT_PROGRAM] = {"its kernel failed", NOTHING, ""},
    };
    unsigned int reason = failure->reason;
    const char *report = find_report(failure);
    char detail[24] = "";

    if (report) {
        snprintf(text, size, "%.*s", NPU_MODULE_REPORT_SIZE - 1, report);
        return;
    }
    if (reason >= NPU_FAULT_REASON_COUNT || !reasons[reason].before) {
        snprintf(text, size, "reason %u", reason);
        return;
    }
    if (reasons[reason].detail == ADDRESS)
        snprintf(detail, sizeof(detail), "0x%" PRIx64, failure->address);
    else if (reasons[reason].detail == NUMBER)
        snprintf(detail, sizeof(detail), "%" PRId64, (int64_t)failure->address);
    snprintf(text, size, "%s%s%s", reasons[reason].before, detail, reasons[reason].after);
}

static void describe(struct npu_device *device, const struct npu_kmd_failure *failure)
{
    const char *name = name_of(failure->tag & 0xffff), *label = name_of(failure->tag >> 16);
    char culprit[512] = "";

    if (failure->status != NPU_ERROR_DEVICE_FAULT) {
        snprintf(device->message, sizeof(device->message), "device %d %s: %s", device->ordinal,
                 failure->status == NPU_ERROR_DEVICE_GONE ? "is gone" : "was reset",
                 failure->cause);
        return;
    }
    if (name && label)
        snprintf(culprit, sizeof(culprit), " in %s (%s)", name, label);
    else if (name)
        snprintf(culprit, sizeof(culprit), " in %s", name);
    snprintf(device->message, sizeof(device->message), "device %d faulted%s: %s", device->ordinal,
             culprit, failure->cause ? failure->cause : "");

    size_t length = strlen(device->message);

    if (!failure->cause)
        describe_fault(failure, device->message + length, sizeof(device->message) - length);
}

/* npu-run learns from this that a fault which was armed has also struck. */
static void tally_failure(const struct npu_kmd_failure *failure)
{
    if (npu_tally &&
        (failure->status != NPU_ERROR_DEVICE_FAULT || failure->cause ||
         failure->reason == NPU_FAULT_MEMORY_ERROR || failure->reason == NPU_FAULT_ENGINE_HANG))
        npu_tally->device_failures++;
}

/* Whether the device has failed by itself, after asking the back end for news. */
static bool has_failed(struct npu_device *device)
{
    if (!device->failure && *device->kmd->trouble) {
        NPU_GUARD(&device->failure_lock);
        struct npu_kmd_failure failure;

        npu_settings.ops->get_failure(device->kmd, &failure);
        if (!device->failure && failure.status) {
            describe(device, &failure);
            tally_failure(&failure);
            device->failure = failure.status;
            npu_log(NPU_LOG_INFO, "%s", device->message);
        }
    }
    return device->failure != NPU_OK;
}

static npu_status report(struct npu_device *device)
{
    if (checker_on && device->failure)
        checker_abandon(device->ordinal);
    NPU_GUARD(&device->failure_lock);
    if (device->failure)
        npu_set_error("%s", device->message);
    return device->failure;
}

npu_status npu_device_diagnose(struct npu_device *device)
{
    /* Work that waits for what a failed device will never finish must not hang, or go ahead. */
    for (uint32_t others = device->awaits; !has_failed(device) && others; others &= others - 1) {
        struct npu_device *other = npu_devices[__builtin_ctz(others)];

        if (has_failed(other) && npu_streams_are_awaited(other, device) && report(other)) {
            npu_set_error("device %d stopped, because it waits for work that was lost: %s",
                          device->ordinal, npu_last_error());
            npu_device_fail(device->ordinal, NPU_ERROR_DEVICE_FAULT, npu_last_error());
        }
    }
    return device->failure ? report(device) : NPU_OK;
}

npu_status npu_device_explain(struct npu_device *device, npu_status status)
{
    npu_status failure = status == NPU_OK ? NPU_OK : npu_device_health(device);

    return failure == NPU_OK ? status : failure;
}

void npu_device_fail(int ordinal, npu_status status, const char *message)
{
    struct npu_device *device = npu_devices[ordinal];

    pthread_mutex_lock(&device->failure_lock);
    if (!device->failure || status == NPU_ERROR_DEVICE_GONE) {
        snprintf(device->message, sizeof(device->message), "%s", message);
        device->failure = status;
    }
    pthread_mutex_unlock(&device->failure_lock);
    npu_streams_wake(device);
}

unsigned int npu_device_generation(int device)
{
    return npu_device_is_open(device) ? npu_devices[device]->generation : 0;
}

npu_status npu_device_check(int device)
{
    if (npu_forked)
        return npu_fail_forked(__func__);
    NPU_DEVICE(self, device);
    return npu_device_health(self);
}

/* The caller holds the reset lock. */
static void drop_work(struct npu_device *device, const char *cause)
{
    char message[96];

    /* The failure turns away new work and ends every wait, so the streams fall quiet. */
    snprintf(message, sizeof(message), "%s dropped the work of device %d", cause, device->ordinal);
    has_failed(device);
    npu_device_fail(device->ordinal, NPU_ERROR_ABORTED, message);
    npu_streams_stop(device);
    npu_for_each_device (other)
        npu_device_health(other);
}

npu_status npu_device_stop(int device)
{
    NPU_API_ENTER();
    NPU_DEVICE(self, device);
    if (npu_worker_stream())
        return npu_fail(NPU_ERROR_INVALID_STATE, "%s: a callback may not stop a device", __func__);
    NPU_GUARD(&self->reset_lock);
    /* Programs for Ascend look for the first two words. */
    drop_work(self, "FORCE STOP: npu_device_stop()");
    return NPU_OK;
}

npu_status npu_device_reset(int device)
{
    NPU_API_ENTER();
    NPU_DEVICE(self, device);
    if (npu_worker_stream())
        return npu_fail(NPU_ERROR_INVALID_STATE, "%s: a callback may not reset a device", __func__);
    NPU_GUARD(&self->reset_lock);
    drop_work(self, "npu_device_reset()");

    npu_status status = npu_settings.ops->reset(self->kmd);

    if (status != NPU_OK) {
        npu_set_error("device %d cannot be reset: %s", device, npu_last_error());
        npu_device_fail(device, status, npu_last_error());
        return status;
    }
    self->generation++;
    npu_device_forget_failures(self);
    npu_streams_restart(self);

    NPU_GUARD(&self->failure_lock);
    self->awaits = 0;
    self->failure = NPU_OK;
    return NPU_OK;
}
