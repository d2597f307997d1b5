// SPDX-License-Identifier: MIT
/* A device's life, and its core's thread. */
#include "device.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "gdb.h"

/* How long the core runs before it looks whether it must halt. */
#define JUMPS_PER_RUN 256

/* All devices in the process, for NPU_DOORBELL_WAKE. */
static LIST_HEAD(, npu_model) devices;
static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;

/* Zeroed memory that costs the host only where it is touched. */
static void *alloc_sparse(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

void npu_device_interrupt(struct npu_model *model, unsigned int vector)
{
    uint64_t to_lose = model->interrupts_to_lose;

    while (to_lose)
        if (atomic_compare_exchange_weak(&model->interrupts_to_lose, &to_lose, to_lose - 1))
            return;
    if (!model->gone)
        model->config.host->interrupt(model->config.opaque, vector);
}

void npu_device_set_state(struct npu_model *model, enum npu_core_state state)
{
    model->state = state;
    npu_device_interrupt(model, NPU_IRQ_EVENT);
}

static bool load_firmware(struct npu_model *model)
{
    struct npu_cpu *cpu = model->cpu;
    uint64_t address = model->image_address;
    uint64_t size = model->image_size;

    madvise(cpu, sizeof(*cpu), MADV_DONTNEED);
    cpu->load = npu_io_load;
    cpu->store = npu_io_store;
    cpu->opaque = model;
    return npu_in_memory(&model->config, address, size) &&
           npu_image_load((uint8_t *)model->config.memory + address, size, cpu->ram,
                          &model->engine_count);
}

/* Returns the state that the core ends in. */
static enum npu_core_state run_firmware(struct npu_model *model)
{
    struct npu_cpu *cpu = model->cpu;
    enum npu_cpu_exit exit = NPU_CPU_BUDGET;

    model->timer = NPU_NEVER;
    while (exit != NPU_CPU_TRAP && !(model->attention & NPU_ATTENTION_STOP)) {
        if (model->attention & NPU_ATTENTION_HOLD) {
            npu_core_stand_by(model);
            continue;
        }
        exit =
            model->gdb ? npu_gdb_run(model->gdb, JUMPS_PER_RUN) : npu_cpu_run(cpu, JUMPS_PER_RUN);
        if (exit == NPU_CPU_WFI)
            npu_core_idle(model);
    }

    unsigned int attention =
        atomic_fetch_and(&model->attention, ~(NPU_ATTENTION_CRASH | NPU_ATTENTION_LOCKUP));

    if (attention & (NPU_ATTENTION_HALT | NPU_ATTENTION_LOCKUP | NPU_ATTENTION_GONE))
        return model->state;
    model->crash_cause = attention & NPU_ATTENTION_CRASH ? NPU_CAUSE_HARDWARE_ERROR : cpu->cause;
    model->crash_value = attention & NPU_ATTENTION_CRASH ? 0 : cpu->trap_value;
    model->crash_pc = cpu->pc;
    return NPU_CORE_CRASHED;
}

static void release_units(struct npu_model *model)
{
    for (unsigned int i = 0; i < NPU_HW_QUEUES; i++)
        if (model->queues[i])
            npu_queue_destroy(model->queues[i]);
    for (unsigned int i = 0; i < NPU_HW_CONTEXTS; i++)
        if (model->contexts[i])
            npu_context_destroy(model, model->contexts[i]);
    free(model->spare_workspace.data);
    model->spare_workspace = (struct npu_workspace){0};
}

static enum npu_core_state boot_and_run(struct npu_model *model)
{
    npu_gdb_begin_change(model->gdb);

    bool loaded = load_firmware(model);

    npu_gdb_end_change(model->gdb, loaded);

    enum npu_core_state state = loaded ? run_firmware(model) : NPU_CORE_BAD_IMAGE;

    npu_gdb_begin_change(model->gdb);
    release_units(model);
    npu_gdb_end_change(model->gdb, false);
    return state;
}

static void *core_main(void *argument)
{
    struct npu_model *model = argument;
    const struct npu_model_host *host = model->config.host;

    if (host->thread_start)
        host->thread_start(model->config.opaque);
    pthread_mutex_lock(&model->lock);
    while (!model->quit) {
        if (!model->running) {
            pthread_cond_wait(&model->changed, &model->lock);
            continue;
        }
        pthread_mutex_unlock(&model->lock);

        enum npu_core_state state = boot_and_run(model);

        if (state != model->state)
            npu_device_set_state(model, state);
        pthread_mutex_lock(&model->lock);
        /* Not before now: whoever finds the device gone may free what it was using. */
        if (model->attention & NPU_ATTENTION_GONE)
            model->gone = true;
        model->running = false;
        pthread_cond_broadcast(&model->changed);
    }
    pthread_mutex_unlock(&model->lock);
    if (host->thread_stop)
        host->thread_stop(model->config.opaque);
    return NULL;
}

void npu_device_reset(struct npu_model *model)
{
    npu_core_alert(model, NPU_ATTENTION_HALT);
    pthread_mutex_lock(&model->lock);
    pthread_cond_broadcast(&model->changed); /* to a core that is standing by */
    while (model->running)
        pthread_cond_wait(&model->changed, &model->lock);
    pthread_mutex_unlock(&model->lock);
    model->attention &= ~(NPU_ATTENTION_HALT | NPU_ATTENTION_MAILBOX);
    model->state = NPU_CORE_OFF;
}

void npu_device_unplug(struct npu_model *model)
{
    npu_device_reset(model);
    model->gone = true;
}

void npu_device_boot(struct npu_model *model)
{
    npu_device_reset(model);
    for (size_t i = 0; i < NPU_SHARED_SIZE / sizeof(model->shared[0]); i++)
        __atomic_store_n(&model->shared[i], 0, __ATOMIC_RELAXED);
    model->state = NPU_CORE_BOOTING;
    pthread_mutex_lock(&model->lock);
    model->running = true;
    pthread_cond_broadcast(&model->changed);
    pthread_mutex_unlock(&model->lock);
}

static void free_model(struct npu_model *model)
{
    if (model->cpu)
        munmap(model->cpu, sizeof(*model->cpu));
    free(model->scratch);
    free(model);
}

static int start_threads(struct npu_model *model)
{
    int threads = npu_thread_pool_get(model->config.threads);

    if (threads < 0)
        return -threads;
    model->threads = threads;

    int error = npu_thread_start(&model->thread, "npu-core", core_main, model);

    if (error)
        npu_thread_pool_put();
    return error;
}

static struct npu_model *model_create(const struct npu_model_config *config)
{
    if ((uintptr_t)config->memory % NPU_PAGE_SIZE || config->memory_size % NPU_PAGE_SIZE) {
        errno = EINVAL;
        return NULL;
    }

    struct npu_model *model = aligned_alloc(_Alignof(struct npu_model), sizeof(*model));

    if (!model)
        return NULL;
    memset(model, 0, sizeof(*model));
    model->config = *config;
    model->bus.config = &model->config;
    TAILQ_INIT(&model->hot);
    pthread_mutex_init(&model->bus.lock, NULL);
    pthread_mutex_init(&model->control_lock, NULL);
    pthread_mutex_init(&model->lock, NULL);
    pthread_mutex_init(&model->clock_lock, NULL);
    pthread_cond_init(&model->changed, NULL);
    model->cpu = alloc_sparse(sizeof(*model->cpu));
    model->scratch = npu_alloc_large(NPU_TILE_SCRATCH_SIZE);

    int error = model->cpu && model->scratch ? start_threads(model) : ENOMEM;

    if (error) {
        free_model(model);
        errno = error;
        return NULL;
    }
    pthread_mutex_lock(&devices_lock);
    LIST_INSERT_HEAD(&devices, model, link);
    pthread_mutex_unlock(&devices_lock);
    return model;
}

static void model_reset(struct npu_model *model)
{
    pthread_mutex_lock(&model->control_lock);
    npu_device_reset(model);
    pthread_mutex_unlock(&model->control_lock);
}

static void model_unplug(struct npu_model *model)
{
    pthread_mutex_lock(&model->control_lock);
    npu_device_unplug(model);
    npu_gdb_destroy(model->gdb);
    model->gdb = NULL;
    pthread_mutex_unlock(&model->control_lock);
}

static int model_debug(struct npu_model *model, const char *socket_path, bool wait)
{
    int error = EBUSY;

    pthread_mutex_lock(&model->control_lock);
    if (!model->gdb && model->state == NPU_CORE_OFF) {
        model->gdb = npu_gdb_create(model, socket_path, wait);
        error = model->gdb ? 0 : errno;
    }
    pthread_mutex_unlock(&model->control_lock);
    return error;
}

static void model_destroy(struct npu_model *model)
{
    pthread_mutex_lock(&devices_lock);
    LIST_REMOVE(model, link);
    pthread_mutex_unlock(&devices_lock);

    model_unplug(model);
    pthread_mutex_lock(&model->lock);
    model->quit = true;
    pthread_cond_broadcast(&model->changed);
    pthread_mutex_unlock(&model->lock);
    pthread_join(model->thread, NULL);

    npu_inject_clear(model, 0);
    npu_thread_pool_put();
    free_model(model);
}

static void wake_all_devices(void)
{
    struct npu_model *model;

    pthread_mutex_lock(&devices_lock);
    LIST_FOREACH (model, &devices, link)
        npu_core_wake(model);
    pthread_mutex_unlock(&devices_lock);
}

static void model_doorbell(struct npu_model *model, unsigned int queue, uint32_t value)
{
    if (queue >= NPU_HW_QUEUES)
        return;
    npu_core_report(model, queue);
    if (value == NPU_DOORBELL_WAKE)
        wake_all_devices();
}

const struct npu_model_api npu_model_api = {
    .abi = NPU_MODEL_ABI,
    .create = model_create,
    .destroy = model_destroy,
    .read = npu_regs_read,
    .write = npu_regs_write,
    .doorbell = model_doorbell,
    .reset = model_reset,
    .unplug = model_unplug,
    .revoke = npu_device_revoke,
    .set_paused = npu_device_set_paused,
    .debug = model_debug,
};
