// SPDX-License-Identifier: MIT
/* The in-process device's life: loading the model, booting the firmware, and its mailbox. */
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/environment.h"
#include "kmd/sim.h"
#include "npu_image.h"
#include "npu_pagetable.h"

#define SHARED(field) (NPU_REG_SHARED + offsetof(struct npu_shared, field))

/*
 * Patience is counted in naps and not read from a clock, so that a process which a debugger has
 * stopped does not wake to find its firmware declared dead.
 */
#define NAP_NS       (10 * NPU_MS)
#define NAPS_AT_MOST 300

void npu_sim_futex_wait(void *word, uint32_t value, uint64_t deadline)
{
    struct timespec until = npu_wake_time(deadline);

    syscall(SYS_futex, word, FUTEX_WAIT_BITSET, value, &until, NULL, FUTEX_BITSET_MATCH_ANY);
}

void npu_sim_futex_wake(void *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* Sends everyone who sleeps on the device to ask what has happened. */
static void raise_trouble(struct npu_sim *sim)
{
    struct npu_sim_sleeper *sleeper;

    sim->trouble = 1;
    NPU_GUARD(&sim->sleepers_lock);
    LIST_FOREACH (sleeper, &sim->sleepers, link) {
        __atomic_fetch_add(&sleeper->semaphore->epoch, 1, __ATOMIC_SEQ_CST);
        npu_sim_futex_wake(&sleeper->semaphore->epoch);
    }
}

static void *host_map(void *opaque, uint64_t address, uint64_t *size, bool write)
{
    (void)opaque, (void)size, (void)write;
    return (void *)(uintptr_t)address;
}

static void host_unmap(void *opaque, void *pointer)
{
    (void)opaque, (void)pointer;
}

static void host_discard(void *opaque, uint64_t offset, uint64_t size)
{
    struct npu_sim *sim = opaque;

    if (madvise(sim->memory + offset, size, MADV_DONTNEED))
        memset(sim->memory + offset, 0, size);
}

static void host_interrupt(void *opaque, unsigned int vector)
{
    struct npu_sim *sim = opaque;

    /* The device has woken the semaphore's futex itself. */
    if (vector == NPU_IRQ_PROGRESS)
        return;
    if (vector == NPU_IRQ_EVENT)
        raise_trouble(sim);
    sim->interrupts++;
    npu_sim_futex_wake(&sim->interrupts);
}

static void host_error(void *opaque, const char *message)
{
    (void)opaque;
    npu_log(NPU_LOG_WARN, "the device model says: %s", message);
}

static void host_hold(void *opaque, bool hold)
{
    (void)opaque;
    npu_clock_hold(hold);
}

static const struct npu_model_host host = {
    .map = host_map,
    .unmap = host_unmap,
    .discard = host_discard,
    .interrupt = host_interrupt,
    .guest_error = host_error,
    .hold = host_hold,
};

static char library_folder[PATH_MAX];

/* At load time, because the path may be relative to a working directory that changes. */
__attribute__((constructor)) static void find_library_folder(void)
{
    Dl_info self;

    if (dladdr(&host, &self) && realpath(self.dli_fname, library_folder))
        *strrchr(library_folder, '/') = '\0';
}

static npu_status load_model(struct npu_sim *sim)
{
    char path[PATH_MAX + sizeof(NPU_MODEL_LIBRARY) + 1];

    snprintf(path, sizeof(path), "%s/%s", library_folder, NPU_MODEL_LIBRARY);
    void *library = dlopen(access(path, F_OK) ? NPU_MODEL_LIBRARY : path, RTLD_NOW | RTLD_LOCAL);

    sim->api = library ? dlsym(library, "npu_model_api") : NULL;
    if (!sim->api)
        return npu_fail(NPU_ERROR_NO_DEVICE, "cannot load the device model: %s", dlerror());
    if (sim->api->abi != NPU_MODEL_ABI)
        return npu_fail(NPU_ERROR_NO_DEVICE, "%s has interface %u, and libnpu needs %u",
                        NPU_MODEL_LIBRARY, sim->api->abi, NPU_MODEL_ABI);
    return NPU_OK;
}

/* Reads at most capacity bytes of the firmware, which is enough for its header. */
static npu_status read_image(void *image, size_t capacity, size_t *out_size)
{
    char beside[PATH_MAX + sizeof("/firmware/" NPU_IMAGE_NAME)];
    const char *path = npu_env(NPU_ENV_FIRMWARE);

    if (!path) {
        snprintf(beside, sizeof(beside), "%s/firmware/%s", library_folder, NPU_IMAGE_NAME);
        path = access(beside, F_OK) && !access("/lib/firmware/" NPU_IMAGE_NAME, F_OK)
                   ? "/lib/firmware/" NPU_IMAGE_NAME
                   : beside;
    }

    FILE *file = fopen(path, "rbe");

    if (!file)
        return npu_fail(NPU_ERROR_NO_DEVICE, "cannot open the firmware %s: %m", path);
    *out_size = fread(image, 1, capacity, file);
    fclose(file);

    const struct npu_image_header *header = image;

    if (header->magic != NPU_IMAGE_MAGIC)
        return npu_fail(NPU_ERROR_NO_DEVICE, "%s is not an NPU firmware image", path);
    if (header->api_major != NPU_API_MAJOR)
        return npu_fail(NPU_ERROR_NO_DEVICE,
                        "the firmware %s has interface %u, and libnpu needs %u", path,
                        header->api_major, NPU_API_MAJOR);
    return NPU_OK;
}

/* The ranks of a job on one host divide its cores between them. */
static npu_status count_threads(unsigned int *out_threads)
{
    uint64_t threads = (uint64_t)sysconf(_SC_NPROCESSORS_ONLN), ranks;
    cpu_set_t allowed;

    for (enum npu_env each = NPU_ENV_TORCHRUN_RANKS; each <= NPU_ENV_MPICH_RANKS; each++) {
        const char *text = npu_env(each);

        if (text && npu_parse_number(text, &ranks) && ranks) {
            threads = threads > ranks ? threads / ranks : 1;
            break;
        }
    }
    if (!sched_getaffinity(0, sizeof(allowed), &allowed))
        threads = npu_min(threads, (uint64_t)CPU_COUNT(&allowed));
    NPU_TRY(npu_env_number(NPU_ENV_THREADS, &threads));
    *out_threads = (unsigned int)threads;
    return NPU_OK;
}

npu_status npu_sim_describe_model(npu_device_properties *properties)
{
    struct npu_image_header header = {0};
    size_t size;

    NPU_TRY(read_image(&header, sizeof(header), &size));
    snprintf(properties->firmware, sizeof(properties->firmware), "%.31s", header.version);
    return count_threads(&properties->compute_units);
}

npu_status npu_sim_create_model(struct npu_sim *sim)
{
    struct npu_model_config config = {.host = &host,
                                      .opaque = sim,
                                      .memory = sim->memory,
                                      .memory_size = sim->memory_span,
                                      .threads = sim->base.properties.compute_units};
    sigset_t all, before;

    memcpy(config.uuid, sim->base.properties.uuid, sizeof(config.uuid));
    NPU_TRY(load_model(sim));
    NPU_TRY_ALLOC(npu_extents_take(&sim->heap, NPU_IMAGE_MAX_SIZE, NPU_PAGE_SIZE, &sim->image));
    NPU_TRY(read_image(sim->memory + sim->image, NPU_IMAGE_MAX_SIZE, &sim->image_size));

    /* The model's threads must not take the program's signals. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    sim->model = sim->api->create(&config);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!sim->model)
        return npu_fail_errno("cannot create the device model");
    sim->base.properties.compute_units = (uint32_t)sim->api->read(sim->model, NPU_REG_THREADS, 8);
    return NPU_OK;
}

static void read_shared(struct npu_sim *sim, uint64_t offset, void *to, size_t size)
{
    for (size_t done = 0; done < size; done += 8) {
        uint64_t word = sim->api->read(sim->model, offset + done, 8);

        memcpy((uint8_t *)to + done, &word, 8);
    }
}

/* Stops the core. A fault that came first stays the failure, unless the device is gone. */
static void halt(struct npu_sim *sim, npu_status status, const char *cause)
{
    sim->api->write(sim->model, NPU_REG_CONTROL, NPU_CONTROL_RESET, 8);
    sim->running = false;
    if (!sim->failure.status || status == NPU_ERROR_DEVICE_GONE)
        sim->failure = (struct npu_kmd_failure){.status = status, .cause = cause};
    raise_trouble(sim);
}

static void read_events(struct npu_sim *sim)
{
    uint32_t next = (uint32_t)sim->api->read(sim->model, SHARED(event_read), 4);
    uint32_t end = (uint32_t)sim->api->read(sim->model, SHARED(event_write), 4);

    for (unsigned int i = 0; next != end && i < NPU_EVENT_SLOTS; i++, next++) {
        struct npu_fault_event event;
        struct npu_packet_header header;

        read_shared(sim, SHARED(events) + next % NPU_EVENT_SLOTS * sizeof(event), &event,
                    sizeof(event));
        if (event.cookie != sim->cookie || sim->failure.status)
            continue;
        memcpy(&header, event.packet, sizeof(header));
        sim->failure = (struct npu_kmd_failure){
            .status = NPU_ERROR_DEVICE_FAULT,
            .reason = event.reason,
            .address = event.address,
            .tag = event.packet_bytes >= sizeof(header) ? header.tag : 0,
        };
        raise_trouble(sim);
    }
    sim->api->write(sim->model, SHARED(event_read), end, 4);
}

void npu_sim_poll(struct npu_sim *sim)
{
    /* The interrupt does not say why it came. One that comes from now on raises this again. */
    if (!sim->failure.status)
        sim->trouble = 0;

    uint64_t state = sim->api->read(sim->model, NPU_REG_STATE, 8);

    if (state == UINT64_MAX) {
        halt(sim, NPU_ERROR_DEVICE_GONE, "it fell off the bus");
    } else if (sim->running && state == NPU_CORE_CRASHED) {
        npu_log(NPU_LOG_INFO, "the firmware trapped with cause %" PRIu64 " at %#" PRIx64,
                sim->api->read(sim->model, NPU_REG_CRASH_CAUSE, 8),
                sim->api->read(sim->model, NPU_REG_CRASH_PC, 8));
        halt(sim, NPU_ERROR_DEVICE_RESET, "its firmware crashed");
    } else if (sim->running) {
        read_events(sim);
    }
}

static bool has_booted(struct npu_sim *sim)
{
    return sim->api->read(sim->model, NPU_REG_STATE, 8) != NPU_CORE_BOOTING;
}

static bool has_answered(struct npu_sim *sim)
{
    return sim->api->read(sim->model, SHARED(reply.sequence), 4) == sim->sequence ||
           sim->api->read(sim->model, NPU_REG_STATE, 8) != NPU_CORE_READY;
}

static void await(struct npu_sim *sim, bool (*condition)(struct npu_sim *sim))
{
    for (int naps = 0; naps < NAPS_AT_MOST;) {
        uint32_t interrupts = sim->interrupts;
        uint64_t until = npu_now() + NAP_NS;

        if (condition(sim))
            return;
        npu_sim_futex_wait(&sim->interrupts, interrupts, until);
        naps += npu_now() >= until;
    }
}

npu_status npu_sim_request(struct npu_sim *sim, struct npu_request request)
{
    if (sim->running) {
        sim->sequence = sim->sequence % (UINT32_MAX - 1) + 1;
        request.sequence = sim->sequence;
        for (size_t done = 0; done < sizeof(request); done += 8) {
            uint64_t word;

            memcpy(&word, (uint8_t *)&request + done, 8);
            sim->api->write(sim->model, SHARED(request) + done, word, 8);
        }
        sim->api->write(sim->model, NPU_REG_MAILBOX, 1, 8);
        await(sim, has_answered);
        read_shared(sim, SHARED(reply), &sim->reply, sizeof(sim->reply));
        if (sim->reply.sequence == sim->sequence)
            return NPU_OK;
        npu_sim_poll(sim);
        if (sim->running)
            halt(sim, NPU_ERROR_DEVICE_RESET, "its firmware stopped answering");
    }
    return npu_fail(sim->failure.status == NPU_ERROR_DEVICE_GONE ? NPU_ERROR_DEVICE_GONE
                                                                 : NPU_ERROR_DEVICE_RESET,
                    "the device's firmware is not running");
}

static npu_status boot(struct npu_sim *sim)
{
    sim->api->write(sim->model, NPU_REG_CONTROL, NPU_CONTROL_RESET, 8);
    sim->api->write(sim->model, NPU_REG_IMAGE_ADDR, sim->image, 8);
    sim->api->write(sim->model, NPU_REG_IMAGE_SIZE, sim->image_size, 8);
    sim->api->write(sim->model, NPU_REG_CONTROL, NPU_CONTROL_BOOT, 8);
    await(sim, has_booted);

    switch (sim->api->read(sim->model, NPU_REG_STATE, 8)) {
    case NPU_CORE_READY:
        sim->running = true;
        return NPU_OK;
    case UINT64_MAX:
        return npu_fail(NPU_ERROR_DEVICE_GONE, "the device is gone");
    case NPU_CORE_BAD_IMAGE:
        return npu_fail(NPU_ERROR_NO_DEVICE, "the firmware image is corrupt");
    default:
        return npu_fail(NPU_ERROR_DEVICE_RESET, "the firmware did not start");
    }
}

npu_status npu_sim_start(struct npu_sim *sim)
{
    struct npu_request request = {.command = NPU_CMD_CONTEXT_CREATE,
                                  .context = NPU_SIM_CONTEXT,
                                  .create = {.root = sim->root, .cookie = ++sim->cookie}};

    if (!sim->running)
        NPU_TRY(boot(sim));
    NPU_TRY(npu_sim_request(sim, request));
    if (sim->reply.status != NPU_REPLY_OK)
        return npu_fail(NPU_ERROR_SYSTEM, "the firmware refused a context (%u)", sim->reply.status);
    sim->failure = (struct npu_kmd_failure){0};
    npu_sim_poll(sim);
    return NPU_OK;
}
