// SPDX-License-Identifier: MIT
/* The drm back end's devices. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kmd/drm_device.h"
#include "npu_mailbox.h"

#define DRIVER_NAME  "npu"
#define DRIVER_MAJOR 1
/* An interrupt is slow to reach an emulated CPU. */
#define SPIN_NS 200000

static npu_status query(const struct npu_drm *drm, enum drm_npu_query_type type, void *result,
                        uint32_t size)
{
    struct drm_npu_query arguments = {.type = type, .size = size, .pointer = (uintptr_t)result};

    if (drmIoctl(drm->fd, DRM_IOCTL_NPU_QUERY, &arguments))
        return npu_fail_errno("cannot query %s", drm->base.properties.node);
    return NPU_OK;
}

static npu_status check_driver(const struct npu_drm *drm)
{
    const char *node = drm->base.properties.node;
    drmVersionPtr version = drmGetVersion(drm->fd);
    npu_status status = NPU_OK;

    if (!version)
        return npu_fail_errno("cannot ask %s for its driver", node);
    if (strcmp(version->name, DRIVER_NAME) != 0 || version->version_major != DRIVER_MAJOR)
        status =
            npu_fail(NPU_ERROR_NOT_SUPPORTED, "%s has the driver %s %d, and libnpu needs %s %d",
                     node, version->name, version->version_major, DRIVER_NAME, DRIVER_MAJOR);
    drmFreeVersion(version);
    return status;
}

static npu_status read_properties(struct npu_drm *drm)
{
    npu_device_properties *properties = &drm->base.properties;
    struct drm_npu_device_info info;

    NPU_TRY(query(drm, DRM_NPU_QUERY_DEVICE, &info, sizeof(info)));
    if (info.api_major != NPU_API_MAJOR)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED,
                        "the firmware has interface %u, and libnpu needs %u", info.api_major,
                        NPU_API_MAJOR);
    snprintf(properties->name, sizeof(properties->name), "NPU (PCIe, revision %u)",
             info.hw_revision);
    snprintf(properties->pci_bus, sizeof(properties->pci_bus), "%.15s", info.pci_address);
    snprintf(properties->firmware, sizeof(properties->firmware), "%.31s", info.firmware_version);
    memcpy(properties->uuid, info.uuid, sizeof(properties->uuid));
    properties->memory_size = info.memory_size;
    properties->compute_units = info.threads;
    drm->base.max_queues = info.max_queues;
    return NPU_OK;
}

/* The caller closes *out_fd, which is also drm->fd, even after a failure. */
static npu_status open_node(struct npu_drm *drm, int index, int *out_fd)
{
    npu_device_properties *properties = &drm->base.properties;

    *properties = (npu_device_properties){.backend = "drm", .index = (uint32_t)index};
    snprintf(properties->node, sizeof(properties->node), "%s", npu_drm_node(index));
    *out_fd = drm->fd = open(properties->node, O_RDWR | O_CLOEXEC);
    if (drm->fd < 0 && errno == EACCES)
        return npu_fail(NPU_ERROR_PERMISSION, "%s: %m; its users must be in the group render",
                        properties->node);
    if (drm->fd < 0)
        return npu_fail_errno("%s", properties->node);
    NPU_TRY(check_driver(drm));
    return read_properties(drm);
}

static npu_status drm_describe(int index, struct npu_kmd *out_kmd)
{
    struct npu_drm drm = {0};
    NPU_AUTO_CLOSE int fd = -1;

    NPU_TRY(open_node(&drm, index, &fd));
    *out_kmd = drm.base;
    return NPU_OK;
}

static npu_status drm_open(int index, npu_submit_mode mode, struct npu_kmd **out_kmd)
{
    struct drm_npu_context_create context = {
        .mode = mode == NPU_SUBMIT_FENCED ? DRM_NPU_MODE_FENCED : DRM_NPU_MODE_DIRECT};
    NPU_AUTO_FREE struct npu_drm *drm = calloc(1, sizeof(*drm));
    NPU_AUTO_CLOSE int fd = -1;

    NPU_TRY_ALLOC(drm);
    NPU_TRY(open_node(drm, index, &fd));
    if (drmIoctl(fd, DRM_IOCTL_NPU_CONTEXT_CREATE, &context))
        return npu_fail_errno("cannot create a context on %s", drm->base.properties.node);

    struct drm_npu_status *status =
        mmap(NULL, sizeof(*status), PROT_READ, MAP_SHARED, drm->fd, (off_t)context.status_offset);

    if (status == MAP_FAILED)
        return npu_fail_errno("cannot map the status page of %s", drm->base.properties.node);
    drm->base.trouble = (const _Atomic uint32_t *)&status->state;
    drm->base.spin_ns = SPIN_NS;
    drm->fenced = mode == NPU_SUBMIT_FENCED;
    pthread_mutex_init(&drm->handles_lock, NULL);
    drm->fd = NPU_STEAL_FD(fd);
    *out_kmd = &NPU_STEAL(drm)->base;
    return NPU_OK;
}

static npu_status drm_get_usage(struct npu_kmd *kmd, bool everyone, struct npu_kmd_usage *out_usage)
{
    struct drm_npu_usage usage;

    (void)everyone;
    NPU_TRY(query(npu_drm_of(kmd), DRM_NPU_QUERY_USAGE, &usage, sizeof(usage)));
    *out_usage = (struct npu_kmd_usage){usage.memory_free, usage.time_ns, usage.busy_ns};
    return NPU_OK;
}

static npu_status drm_inject(struct npu_kmd *kmd, const npu_injection *injection)
{
    static const uint8_t kinds[] = {
        [NPU_INJECT_CLEAR] = DRM_NPU_INJECT_CLEAR,
        [NPU_INJECT_ENGINE_HANG] = DRM_NPU_INJECT_ENGINE_HANG,
        [NPU_INJECT_MEMORY_ERROR] = DRM_NPU_INJECT_MEMORY_ERROR,
        [NPU_INJECT_SLOW] = DRM_NPU_INJECT_SLOW,
        [NPU_INJECT_FIRMWARE_CRASH] = DRM_NPU_INJECT_FIRMWARE_CRASH,
        [NPU_INJECT_FIRMWARE_LOCKUP] = DRM_NPU_INJECT_FIRMWARE_HANG,
        [NPU_INJECT_LOST_INTERRUPT] = DRM_NPU_INJECT_LOST_INTERRUPT,
        [NPU_INJECT_DEVICE_GONE] = DRM_NPU_INJECT_DEVICE_GONE,
    };
    struct drm_npu_inject arguments = {
        .kind = kinds[injection->kind], .after = injection->after, .arg = injection->argument};

    if (injection->pid == NPU_INJECT_EVERYONE) {
        arguments.scope = DRM_NPU_SCOPE_DEVICE;
    } else if (injection->pid != NPU_INJECT_SELF) {
        uint64_t client;

        NPU_TRY(npu_drm_find_client(kmd, injection->pid, &client));
        arguments.scope = DRM_NPU_SCOPE_CLIENT;
        arguments.client = client;
    }
    if (!drmIoctl(npu_drm_of(kmd)->fd, DRM_IOCTL_NPU_INJECT, &arguments))
        return NPU_OK;
    if (errno == EPERM)
        return npu_fail(NPU_ERROR_PERMISSION, "it reaches beyond this process, which needs root");
    if (errno == EOPNOTSUPP)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED, "the driver was built without fault injection");
    return npu_fail_errno("the driver refused");
}

static void drm_get_failure(struct npu_kmd *kmd, struct npu_kmd_failure *out_failure)
{
    static const char *const causes[] = {
        [DRM_NPU_CAUSE_JOB_TIMEOUT] = "a job ran past the driver's time-out",
        [DRM_NPU_CAUSE_FIRMWARE_CRASH] = "its firmware crashed",
        [DRM_NPU_CAUSE_FIRMWARE_HANG] = "its firmware stopped answering",
        [DRM_NPU_CAUSE_BUS_ERROR] = "PCIe reported an uncorrectable error",
        [DRM_NPU_CAUSE_REQUESTED] = "an administrator asked for it",
        [DRM_NPU_CAUSE_REMOVED] = "it fell off the bus, was unbound, or would not restart",
        [DRM_NPU_CAUSE_SUSPEND] = "the system was suspended while a command would not end",
    };
    struct drm_npu_context_info info;
    struct npu_packet_header header = {0};

    if (query(npu_drm_of(kmd), DRM_NPU_QUERY_CONTEXT, &info, sizeof(info)) != NPU_OK ||
        info.state == DRM_NPU_STATE_GONE)
        info = (struct drm_npu_context_info){.state = DRM_NPU_STATE_GONE,
                                             .cause = DRM_NPU_CAUSE_REMOVED};
    if (info.packet_bytes >= sizeof(header))
        memcpy(&header, info.packet, sizeof(header));
    *out_failure = (struct npu_kmd_failure){
        .cause = info.cause < NPU_COUNT_OF(causes) ? causes[info.cause] : "the driver stopped it",
        .reason = info.reason,
        .address = info.address,
        .tag = header.tag,
    };

    /* The cause is the first thing that went wrong, and the state the worst. */
    if (info.state == DRM_NPU_STATE_OK)
        out_failure->status = NPU_OK;
    else if (info.state == DRM_NPU_STATE_GONE)
        out_failure->status = NPU_ERROR_DEVICE_GONE;
    else if (info.cause == DRM_NPU_CAUSE_FAULT || info.cause == DRM_NPU_CAUSE_JOB_TIMEOUT)
        out_failure->status = NPU_ERROR_DEVICE_FAULT;
    else
        out_failure->status = NPU_ERROR_DEVICE_RESET;
}

static npu_status drm_reset(struct npu_kmd *kmd)
{
    struct drm_npu_context_reset arguments = {0};

    if (drmIoctl(npu_drm_of(kmd)->fd, DRM_IOCTL_NPU_CONTEXT_RESET, &arguments))
        return npu_fail_errno("%s", kmd->properties.node);
    return NPU_OK;
}

static npu_status drm_sleep(struct npu_kmd *kmd, struct npu_semaphore *semaphore, uint64_t value,
                            uint32_t epoch, uint64_t deadline)
{
    struct drm_npu_wait wait = {.address = (uintptr_t)semaphore,
                                .value = value,
                                .deadline_ns = (int64_t)npu_min(deadline, INT64_MAX),
                                .epoch = epoch};

    if (drmIoctl(npu_drm_of(kmd)->fd, DRM_IOCTL_NPU_WAIT, &wait) && errno != ETIME &&
        errno != ECANCELED && !*kmd->trouble)
        return npu_fail_errno("cannot wait for %s", kmd->properties.node);
    return NPU_OK;
}

static void drm_wake(struct npu_kmd *kmd, struct npu_semaphore *semaphore, unsigned int sleepers)
{
    struct drm_npu_wake wake = {.flags = (sleepers & NPU_SLEEPER_HOST ? DRM_NPU_WAKE_HOST : 0) |
                                         (sleepers & NPU_SLEEPER_DEVICE ? DRM_NPU_WAKE_DEVICE : 0)};

    (void)semaphore;
    drmIoctl(npu_drm_of(kmd)->fd, DRM_IOCTL_NPU_WAKE, &wake);
}

const struct npu_kmd_ops npu_drm_ops = {
    .enumerate = npu_drm_enumerate,
    .describe = drm_describe,
    .open = drm_open,
    .get_usage = drm_get_usage,
    .list_processes = npu_drm_list_processes,
    .inject = drm_inject,
    .get_failure = drm_get_failure,
    .reset = drm_reset,
    .memory_struct_size = sizeof(struct drm_memory),
    .memory_create = npu_drm_memory_create,
    .memory_destroy = npu_drm_memory_destroy,
    .memory_bind = npu_drm_memory_bind,
    .memory_unbind = npu_drm_memory_unbind,
    .memory_export = npu_drm_memory_export,
    .queue_create = npu_drm_queue_create,
    .queue_destroy = npu_drm_queue_destroy,
    .queue_kick = npu_drm_queue_kick,
    .sleep = drm_sleep,
    .wake = drm_wake,
    .queue_submit = npu_drm_queue_submit,
    .queue_wait_fence = npu_drm_queue_wait_fence,
    .queue_get_fence = npu_drm_queue_get_fence,
    .fence_wait = npu_drm_fence_wait,
    .syncobj_create = npu_drm_syncobj_create,
    .syncobj_set = npu_drm_syncobj_set,
    .syncobj_get = npu_drm_syncobj_get,
};
