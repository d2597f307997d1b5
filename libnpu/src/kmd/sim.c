// SPDX-License-Identifier: MIT
/* The in-process back end's devices and queues. */
#include "kmd/sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/environment.h"

#define DEFAULT_DEVICES   2
#define DEFAULT_MEBIBYTES 4096
#define SPIN_NS           50000

struct npu_sim_queue {
    struct npu_sim *sim;
    const struct npu_queue_control *control;
    uint16_t id;
};

static struct npu_sim *_Atomic sims[NPU_MAX_DEVICES];

struct npu_sim *npu_sim_find(unsigned int index)
{
    return index < NPU_MAX_DEVICES ? sims[index] : NULL;
}

static npu_status sim_enumerate(int *out_count)
{
    uint64_t count = DEFAULT_DEVICES;

    NPU_TRY(npu_env_number(NPU_ENV_SIM_DEVICES, &count));
    *out_count = (int)count;
    return NPU_OK;
}

static npu_status sim_describe(int index, struct npu_kmd *out_kmd)
{
    uint64_t mebibytes = DEFAULT_MEBIBYTES;

    NPU_TRY(npu_env_number(NPU_ENV_SIM_MEMORY, &mebibytes));
    *out_kmd = (struct npu_kmd){
        .properties = {.name = "NPU (in-process)",
                       .backend = "sim",
                       .uuid = {'n', 'p', 'u', 's', 'i', 'm', 0x80, 0, 0x80, [15] = (uint8_t)index},
                       .memory_size = mebibytes << 20,
                       .index = (uint32_t)index},
        .max_queues = NPU_HW_QUEUES,
        .spin_ns = SPIN_NS,
    };
    return npu_sim_describe_model(&out_kmd->properties);
}

static npu_status bring_up(struct npu_sim *sim, int index)
{
    NPU_TRY(sim_describe(index, &sim->base));
    sim->base.trouble = &sim->trouble;
    NPU_TRY(npu_sim_heap_init(sim));
    NPU_TRY(npu_sim_create_model(sim));
    NPU_TRY(npu_sim_gdb_listen(sim));
    NPU_TRY(npu_sim_start(sim));
    return npu_sim_service_start();
}

static npu_status sim_open(int index, npu_submit_mode mode, struct npu_kmd **out_kmd)
{
    if (mode != NPU_SUBMIT_DIRECT)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED,
                        "NPU_SUBMIT=fenced needs the kernel driver, and the back end is sim");

    struct npu_sim *sim = calloc(1, sizeof(*sim));

    NPU_TRY_ALLOC(sim);
    pthread_mutex_init(&sim->lock, NULL);
    pthread_mutex_init(&sim->sleepers_lock, NULL);

    npu_status status = bring_up(sim, index);

    if (status != NPU_OK) {
        if (sim->model)
            sim->api->destroy(sim->model);
        npu_sim_heap_fini(sim);
        free(sim);
        return status;
    }
    sims[index] = sim;
    *out_kmd = &sim->base;
    return NPU_OK;
}

void npu_sim_describe_process(struct npu_sim *sim, npu_process_info *out_process)
{
    uint64_t busy_ns = sim->api->read(sim->model, NPU_REG_BUSY_TIME, 8);

    *out_process = (npu_process_info){.struct_size = sizeof(*out_process),
                                      .pid = getpid(),
                                      .busy_ns = busy_ns == UINT64_MAX ? 0 : busy_ns};
    snprintf(out_process->name, sizeof(out_process->name), "%s", program_invocation_short_name);
    NPU_GUARD(&sim->lock);
    out_process->memory_bytes = sim->memory_used;
}

static void add_busy_time(const npu_process_info *process, void *usage)
{
    ((struct npu_kmd_usage *)usage)->busy_ns += process->busy_ns;
}

static npu_status sim_get_usage(struct npu_kmd *kmd, bool everyone, struct npu_kmd_usage *out_usage)
{
    struct npu_sim *sim = npu_sim_of(kmd);
    npu_process_info self;

    npu_sim_describe_process(sim, &self);
    out_usage->memory_free = kmd->properties.memory_size - self.memory_bytes;
    out_usage->busy_ns = self.busy_ns;
    if (everyone)
        npu_sim_visit_others(kmd->properties.index, add_busy_time, out_usage);
    out_usage->time_ns = sim->api->read(sim->model, NPU_REG_TIME, 8);
    if (out_usage->time_ns == UINT64_MAX)
        return npu_fail(NPU_ERROR_DEVICE_GONE, "the device is gone");
    return NPU_OK;
}

static npu_status sim_list_processes(struct npu_kmd *kmd, npu_process_fn visit, void *user)
{
    npu_process_info self;

    npu_sim_describe_process(npu_sim_of(kmd), &self);
    visit(&self, user);
    npu_sim_visit_others(kmd->properties.index, visit, user);
    return NPU_OK;
}

void npu_sim_inject(struct npu_sim *sim, const npu_injection *injection)
{
    static const uint8_t kinds[] = {
        [NPU_INJECT_CLEAR] = NPU_HW_INJECT_CLEAR,
        [NPU_INJECT_ENGINE_HANG] = NPU_HW_INJECT_ENGINE_HANG,
        [NPU_INJECT_MEMORY_ERROR] = NPU_HW_INJECT_MEMORY_ERROR,
        [NPU_INJECT_SLOW] = NPU_HW_INJECT_SLOW,
        [NPU_INJECT_FIRMWARE_CRASH] = NPU_HW_INJECT_CRASH,
        [NPU_INJECT_FIRMWARE_LOCKUP] = NPU_HW_INJECT_LOCKUP,
        [NPU_INJECT_LOST_INTERRUPT] = NPU_HW_INJECT_LOST_IRQ,
        [NPU_INJECT_DEVICE_GONE] = NPU_HW_INJECT_GONE,
    };

    NPU_GUARD(&sim->lock);
    sim->api->write(sim->model, NPU_REG_INJECT_CONTEXT, NPU_SIM_CONTEXT, 8);
    sim->api->write(sim->model, NPU_REG_INJECT_AFTER, injection->after, 8);
    sim->api->write(sim->model, NPU_REG_INJECT_ARG, injection->argument, 8);
    sim->api->write(sim->model, NPU_REG_INJECT_KIND, kinds[injection->kind], 8);
    npu_sim_poll(sim);
}

static npu_status sim_inject(struct npu_kmd *kmd, const npu_injection *injection)
{
    if (injection->pid == NPU_INJECT_SELF || injection->pid == NPU_INJECT_EVERYONE)
        npu_sim_inject(npu_sim_of(kmd), injection);
    if (injection->pid == NPU_INJECT_SELF)
        return NPU_OK;
    return npu_sim_inject_others(kmd->properties.index, injection);
}

static bool has_work(const struct npu_sim *sim)
{
    for (size_t id = 0; id < NPU_HW_QUEUES; id++) {
        const struct npu_sim_queue *queue = sim->queues[id];

        if (queue && __atomic_load_n(&queue->control->tail, __ATOMIC_RELAXED) !=
                         __atomic_load_n(&queue->control->head.value, __ATOMIC_RELAXED))
            return true;
    }
    return false;
}

void npu_sim_heartbeat(struct npu_sim *sim)
{
    NPU_GUARD(&sim->lock);
    if (!sim->failure.status && has_work(sim)) {
        npu_sim_request(sim, (struct npu_request){.command = NPU_CMD_PING});
        npu_sim_poll(sim);
    }
}

static void sim_get_failure(struct npu_kmd *kmd, struct npu_kmd_failure *out_failure)
{
    struct npu_sim *sim = npu_sim_of(kmd);

    NPU_GUARD(&sim->lock);
    npu_sim_poll(sim);
    *out_failure = sim->failure;
}

static npu_status sim_reset(struct npu_kmd *kmd)
{
    struct npu_request request = {.command = NPU_CMD_CONTEXT_DESTROY, .context = NPU_SIM_CONTEXT};
    struct npu_sim *sim = npu_sim_of(kmd);

    NPU_GUARD(&sim->lock);
    /* The smallest step first. If it goes unanswered, the firmware is booted afresh. */
    npu_sim_request(sim, request);
    return npu_sim_start(sim);
}

static npu_status sim_queue_create(struct npu_kmd *kmd, const struct npu_kmd_queue_setup *setup,
                                   struct npu_kmd_queue **out_queue)
{
    struct npu_sim *sim = npu_sim_of(kmd);
    NPU_AUTO_FREE struct npu_sim_queue *queue = malloc(sizeof(*queue));

    NPU_TRY_ALLOC(queue);
    *queue = (struct npu_sim_queue){.sim = sim, .control = setup->control};

    NPU_GUARD(&sim->lock);
    while (queue->id < NPU_HW_QUEUES && sim->queues[queue->id])
        queue->id++;
    if (queue->id == NPU_HW_QUEUES)
        return npu_fail(NPU_ERROR_LIMIT, "the device has no queue left");

    struct npu_request request = {
        .command = NPU_CMD_QUEUE_CREATE,
        .context = NPU_SIM_CONTEXT,
        .queue = {.id = queue->id,
                  .level = NPU_HW_PRIORITY_NORMAL,
                  .rank = (uint8_t)(NPU_HW_PRIORITY_NORMAL - setup->priority),
                  .control = (uintptr_t)setup->control,
                  .ring = (uintptr_t)setup->ring,
                  .ring_size = setup->ring_size},
    };

    NPU_TRY(npu_sim_request(sim, request));
    if (sim->reply.status != NPU_REPLY_OK)
        return npu_fail(NPU_ERROR_SYSTEM, "the firmware refused a queue (%u)", sim->reply.status);
    sim->queues[queue->id] = queue;
    *out_queue = (struct npu_kmd_queue *)NPU_STEAL(queue);
    return NPU_OK;
}

static void sim_queue_destroy(struct npu_kmd_queue *base)
{
    struct npu_sim_queue *queue = (struct npu_sim_queue *)base;
    struct npu_request request = {
        .command = NPU_CMD_QUEUE_DESTROY, .context = NPU_SIM_CONTEXT, .queue.id = queue->id};
    struct npu_sim *sim = queue->sim;

    NPU_GUARD(&sim->lock);
    npu_sim_request(sim, request);
    sim->queues[queue->id] = NULL;
    free(queue);
}

static void sim_queue_kick(struct npu_kmd_queue *base)
{
    struct npu_sim_queue *queue = (struct npu_sim_queue *)base;

    queue->sim->api->doorbell(queue->sim->model, queue->id, NPU_DOORBELL_WORK);
}

static npu_status sim_sleep(struct npu_kmd *kmd, struct npu_semaphore *semaphore, uint64_t value,
                            uint32_t epoch, uint64_t deadline)
{
    struct npu_sim_sleeper sleeper = {.semaphore = semaphore};
    struct npu_sim *sim = npu_sim_of(kmd);

    (void)value;
    pthread_mutex_lock(&sim->sleepers_lock);
    LIST_INSERT_HEAD(&sim->sleepers, &sleeper, link);
    pthread_mutex_unlock(&sim->sleepers_lock);

    if (!sim->trouble)
        npu_sim_futex_wait(&semaphore->epoch, epoch, deadline);

    pthread_mutex_lock(&sim->sleepers_lock);
    LIST_REMOVE(&sleeper, link);
    pthread_mutex_unlock(&sim->sleepers_lock);
    return NPU_OK;
}

/* Threads and devices, in any process, all sleep on the same futex. */
static void sim_wake(struct npu_kmd *kmd, struct npu_semaphore *semaphore, unsigned int sleepers)
{
    (void)kmd, (void)sleepers;
    npu_sim_futex_wake(&semaphore->epoch);
}

const struct npu_kmd_ops npu_sim_ops = {
    .enumerate = sim_enumerate,
    .describe = sim_describe,
    .open = sim_open,
    .get_usage = sim_get_usage,
    .list_processes = sim_list_processes,
    .inject = sim_inject,
    .get_failure = sim_get_failure,
    .reset = sim_reset,
    .memory_struct_size = sizeof(struct sim_memory),
    .memory_create = npu_sim_memory_create,
    .memory_destroy = npu_sim_memory_destroy,
    .memory_bind = npu_sim_memory_bind,
    .memory_unbind = npu_sim_memory_unbind,
    .memory_export = npu_sim_memory_export,
    .queue_create = sim_queue_create,
    .queue_destroy = sim_queue_destroy,
    .queue_kick = sim_queue_kick,
    .sleep = sim_sleep,
    .wake = sim_wake,
};
