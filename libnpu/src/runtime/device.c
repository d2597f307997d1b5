// SPDX-License-Identifier: MIT
/* Finding and opening devices, and asking about them. */
#include "runtime/device.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/environment.h"
#include "runtime/submit.h"
#include "runtime/tally.h"

struct npu_settings npu_settings;
struct npu_device *_Atomic npu_devices[NPU_MAX_DEVICES];

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static bool follows_cuda;
static atomic_bool settled; /* a device has been opened */

static void before_fork(void)
{
    pthread_mutex_lock(&open_lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&open_lock);
}

static void in_child(void)
{
    npu_forked = settled;
    pthread_mutex_unlock(&open_lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

static void warn_of_absent(const char *name, const char *item, int present)
{
    static bool warned;

    if (!warned)
        npu_log(NPU_LOG_WARN, "%s names device %s, but there are %d; its list ends there", name,
                item, present);
    warned = true;
}

/*
 * Keeps those of the devices so far that the variable lists. Scripts for Ascend often list eight,
 * whatever the machine, and there the list ends at the first that is absent.
 */
static npu_status narrow(struct npu_settings *settings, enum npu_env variable)
{
    const char *name = npu_env_variables[variable].name, *text = npu_env(variable);
    const struct npu_settings before = *settings;
    char list[256], *rest;
    uint32_t seen = 0;

    if (!text)
        return NPU_OK;
    if (snprintf(list, sizeof(list), "%s", text) >= (int)sizeof(list))
        return npu_invalid("%s is too long", name);
    settings->device_count = 0;
    if (strcmp(list, "-1") == 0)
        return NPU_OK;

    for (char *item = strtok_r(list, ", \t\r\n", &rest); item;
         item = strtok_r(NULL, ", \t\r\n", &rest)) {
        uint64_t index;
        bool is_number = npu_parse_number(item, &index);

        if (!is_number || index >= (uint64_t)before.device_count) {
            if (!is_number || variable == NPU_ENV_VISIBLE_DEVICES)
                return npu_invalid("%s names \"%s\", which is none of the %d devices", name, item,
                                   before.device_count);
            warn_of_absent(name, item, before.device_count);
            break;
        }
        if (seen & 1U << index)
            return npu_invalid("%s names device %" PRIu64 " twice", name, index);
        seen |= 1U << index;
        settings->indices[settings->device_count++] = before.indices[index];
    }
    return NPU_OK;
}

static npu_status choose_visible(struct npu_settings *settings, int present)
{
    for (int i = 0; i < present; i++)
        settings->indices[settings->device_count++] = i;
    NPU_TRY(narrow(settings, NPU_ENV_VISIBLE_DEVICES));
    NPU_TRY(narrow(settings, NPU_ENV_ASCEND_VISIBLE_DEVICES));
    return follows_cuda ? narrow(settings, NPU_ENV_CUDA_VISIBLE_DEVICES) : NPU_OK;
}

/* Reads the environment afresh until a device is open: a forked child may still change it. */
static npu_status load_settings(void)
{
    struct npu_settings settings = {.stress = npu_env(NPU_ENV_STRESS) != NULL};
    int present, mode = NPU_SUBMIT_DIRECT, blocking = 0, ascend_blocking = 0;

    if (settled)
        return NPU_OK;
    NPU_TRY(npu_kmd_select(&settings.ops, &present));
    NPU_TRY(choose_visible(&settings, present));
    NPU_TRY(npu_env_choice(NPU_ENV_SUBMIT, &mode));
    NPU_TRY(npu_env_choice(NPU_ENV_LAUNCH_BLOCKING, &blocking));
    NPU_TRY(npu_env_choice(NPU_ENV_ASCEND_LAUNCH_BLOCKING, &ascend_blocking));
    NPU_TRY(npu_env_number(NPU_ENV_STRESS, &settings.stress_seed));
    settings.mode = (npu_submit_mode)mode;
    settings.submit = mode == NPU_SUBMIT_DIRECT ? &npu_direct_ops : &npu_fenced_ops;
    settings.launch_blocking = blocking % 2 || ascend_blocking;
    npu_settings = settings;
    return NPU_OK;
}

static void complete_properties(struct npu_kmd *kmd)
{
    kmd->properties.submit_mode = npu_settings.mode;
    kmd->properties.max_streams = (uint32_t)npu_min(
        NPU_MAX_STREAMS, kmd->max_queues - npu_min(kmd->max_queues, NPU_OWN_STREAMS));
}

static npu_status open_device(int ordinal)
{
    if (!settled) {
        NPU_TRY(npu_inject_load(npu_settings.device_count));
        NPU_TRY(checker_start());
    }

    NPU_AUTO_FREE struct npu_device *device = calloc(1, sizeof(*device));

    NPU_TRY_ALLOC(device);
    NPU_TRY_AS(
        npu_settings.ops->open(npu_settings.indices[ordinal], npu_settings.mode, &device->kmd),
        "cannot open device %d", ordinal);

    const npu_device_properties *properties = &device->kmd->properties;

    complete_properties(device->kmd);
    device->ordinal = ordinal;
    device->bit = 1U << ordinal;
    pthread_mutex_init(&device->failure_lock, NULL);
    pthread_mutex_init(&device->reset_lock, NULL);
    pthread_mutex_init(&device->streams_lock, NULL);
    pthread_mutex_init(&device->slots_lock, NULL);
    STAILQ_INIT(&device->slots);
    npu_log(NPU_LOG_INFO, "device %d is %s on %s, with firmware %s", ordinal, properties->name,
            properties->backend, properties->firmware);

    settled = true;
    npu_tally_add_device(ordinal);

    npu_status status = npu_inject_at_open(device);

    npu_devices[ordinal] = NPU_STEAL(device);
    /* A program that asked for a fault must not run without it and seem to have survived. */
    if (status != NPU_OK)
        npu_device_fail(ordinal, status, npu_last_error());
    return status;
}

/* The caller holds open_lock. */
static npu_status check_ordinal(int ordinal, const char *name, const char *argument)
{
    NPU_TRY(load_settings());
    if (!npu_settings.device_count)
        return npu_fail(NPU_ERROR_NO_DEVICE, "%s: %s is %d, but no NPU is present or visible", name,
                        argument, ordinal);
    if (ordinal < 0 || ordinal >= npu_settings.device_count)
        return npu_fail(NPU_ERROR_NO_DEVICE, "%s: %s is %d, but the devices are 0 to %d", name,
                        argument, ordinal, npu_settings.device_count - 1);
    return NPU_OK;
}

npu_status npu_device_get(int ordinal, const char *name, const char *argument,
                          struct npu_device **out_device)
{
    if (npu_unlikely(!npu_device_is_open(ordinal))) {
        NPU_GUARD(&open_lock);
        NPU_TRY(check_ordinal(ordinal, name, argument));
        if (!npu_devices[ordinal])
            NPU_TRY(open_device(ordinal));
    }
    *out_device = npu_devices[ordinal];
    return NPU_OK;
}

struct npu_device *npu_device_after(int ordinal)
{
    while (++ordinal < NPU_MAX_DEVICES)
        if (npu_devices[ordinal])
            return npu_devices[ordinal];
    return NULL;
}

npu_status npu_device_any(const char *name, struct npu_device **out_device)
{
    npu_for_each_device (device) {
        if (!device->failure && !*device->kmd->trouble) {
            *out_device = device;
            return NPU_OK;
        }
    }
    return npu_device_get(0, name, "the device", out_device);
}

npu_status npu_device_count(int *out_count)
{
    NPU_REQUIRE_POINTER(out_count);
    NPU_GUARD(&open_lock);
    NPU_TRY(load_settings());
    *out_count = npu_settings.device_count;
    return NPU_OK;
}

bool npu_device_follow_cuda(void)
{
    NPU_GUARD(&open_lock);
    follows_cuda = follows_cuda || !settled;
    return follows_cuda;
}

bool npu_device_is_open(int device)
{
    return device >= 0 && device < NPU_MAX_DEVICES && npu_devices[device];
}

npu_status npu_device_get_properties(int device, npu_device_properties *out_properties)
{
    NPU_API_ENTER();
    NPU_REQUIRE_STRUCT(out_properties);
    NPU_GUARD(&open_lock);
    NPU_TRY(check_ordinal(device, __func__, "device"));

    struct npu_kmd closed = {0}, *kmd = npu_devices[device] ? npu_devices[device]->kmd : &closed;

    if (kmd == &closed) {
        NPU_TRY_AS(npu_settings.ops->describe(npu_settings.indices[device], kmd),
                   "cannot query device %d", device);
        complete_properties(kmd);
    }
    npu_struct_store(out_properties, &kmd->properties, sizeof(*out_properties));
    return NPU_OK;
}

npu_status npu_device_get_memory(int device, uint64_t *out_free, uint64_t *out_total)
{
    struct npu_kmd_usage usage;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_free);
    NPU_REQUIRE_POINTER(out_total);
    NPU_DEVICE(self, device);
    NPU_TRY(npu_settings.ops->get_usage(self->kmd, false, &usage));
    *out_free = usage.memory_free;
    *out_total = self->kmd->properties.memory_size;
    return NPU_OK;
}

npu_status npu_device_get_busy_time(int device, uint64_t *out_busy_ns, uint64_t *out_now_ns)
{
    struct npu_kmd_usage usage;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_busy_ns);
    NPU_REQUIRE_POINTER(out_now_ns);
    NPU_DEVICE(self, device);
    NPU_TRY(npu_settings.ops->get_usage(self->kmd, true, &usage));
    *out_busy_ns = usage.busy_ns;
    *out_now_ns = usage.time_ns;
    return NPU_OK;
}

npu_status npu_device_get_utilization(int device, unsigned int *out_percent)
{
    struct timespec interval = {.tv_nsec = 100 * NPU_MS};
    struct npu_kmd_usage before, after;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_percent);
    NPU_DEVICE(self, device);
    NPU_TRY(npu_settings.ops->get_usage(self->kmd, true, &before));
    TEMP_FAILURE_RETRY(nanosleep(&interval, &interval));
    NPU_TRY(npu_settings.ops->get_usage(self->kmd, true, &after));

    /* On sim, the sum over processes falls when one of them ends. */
    uint64_t busy = after.busy_ns - npu_min(before.busy_ns, after.busy_ns);

    *out_percent = (unsigned int)npu_min(100, 100 * busy / (after.time_ns - before.time_ns + 1));
    return NPU_OK;
}

npu_status npu_device_list_processes(int device, npu_process_fn visit, void *user)
{
    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(visit);
    NPU_DEVICE(self, device);
    return npu_settings.ops->list_processes(self->kmd, visit, user);
}

npu_status npu_device_synchronize(int device)
{
    NPU_API_ENTER();
    NPU_DEVICE(self, device);
    NPU_TRY(npu_device_drain(self, NPU_FOREVER));

    npu_status status = npu_device_find_failure(self, true);

    npu_streams_retire(self);
    npu_collect();
    return status;
}

npu_status npu_device_can_access_peer(int device, int peer, bool *out_can)
{
    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_can);
    NPU_GUARD(&open_lock);
    NPU_TRY(check_ordinal(device, __func__, "device"));
    NPU_TRY(check_ordinal(peer, __func__, "peer"));
    *out_can = device != peer;
    return NPU_OK;
}

npu_status npu_device_enable_peer(int device, int peer)
{
    NPU_API_ENTER();
    NPU_DEVICE(self, device);
    NPU_DEVICE(other, peer);
    NPU_REQUIRE(self != other, "peer is device %d itself", device);
    self->peers |= other->bit;
    return NPU_OK;
}

npu_status npu_device_disable_peer(int device, int peer)
{
    NPU_API_ENTER();
    NPU_DEVICE(self, device);
    NPU_DEVICE(other, peer);
    NPU_REQUIRE(self != other, "peer is device %d itself", device);
    self->peers &= ~other->bit;
    return NPU_OK;
}
