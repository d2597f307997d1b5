// SPDX-License-Identifier: MIT
/* Takes an engine command from its packet to its end: inline if it is small, else on the pool. */
#include <stdlib.h>

#include "device.h"

/* Below this, sharing a command with the workers costs more than it saves. */
#define INLINE_NS 15000
/* A command that wants no workers may keep the core for as long as one tile would. */
#define UNSHARED_NS 400000
/* How long a chain of small commands runs before the firmware gets the core back. */
#define CHAIN_NS 50000
/* For all of a device's commands that have been started. */
#define WORKSPACE_LIMIT (4ULL << 30)

static bool take_workspace(struct npu_queue *queue)
{
    struct npu_model *model = queue->model;
    size_t size = queue->job.workspace_size;

    if (!size || queue->workspace.data)
        return true;
    if (model->spare_workspace.size >= size) {
        queue->workspace = model->spare_workspace;
        model->spare_workspace = (struct npu_workspace){0};
    } else {
        bool allowed =
            size <= NPU_JOB_MAX_WORKSPACE && model->workspace_bytes + size <= WORKSPACE_LIMIT;
        void *data = allowed ? npu_alloc_large(size) : NULL;

        if (!data)
            return npu_job_fault(&queue->job, NPU_FAULT_NO_WORKSPACE, size);
        queue->workspace = (struct npu_workspace){data, size};
    }
    model->workspace_bytes += queue->workspace.size;
    queue->job.workspace = queue->workspace.data;
    return true;
}

/* The largest is kept for the next command, with its pages already faulted in. */
static void release_workspace(struct npu_queue *queue)
{
    struct npu_model *model = queue->model;

    if (!queue->workspace.data)
        return;
    model->workspace_bytes -= queue->workspace.size;
    if (queue->workspace.size > model->spare_workspace.size) {
        free(model->spare_workspace.data);
        model->spare_workspace = queue->workspace;
    } else {
        free(queue->workspace.data);
    }
    queue->workspace = (struct npu_workspace){0};
}

static bool translate(struct npu_queue *queue)
{
    struct npu_mmu *mmu = &queue->context->mmu;
    struct npu_job *job = &queue->job;
    struct npu_fault fault;

    queue->generation = mmu->generation;
    return npu_mmu_translate(mmu, job->spans, job->span_count, &queue->runs, &fault) ||
           npu_job_fault(job, fault.reason, fault.address);
}

static bool look_up(struct npu_job *job, uint64_t address, bool write, struct npu_span *out_page)
{
    struct npu_queue *queue = (struct npu_queue *)((char *)job - offsetof(struct npu_queue, job));
    const struct npu_model_config *config = &queue->model->config;
    /* The host knows the core's thread, but not the workers, which all devices share. */
    bool is_stranger = !pthread_equal(pthread_self(), queue->model->thread);

    if (is_stranger && config->host->thread_start)
        config->host->thread_start(config->opaque);

    bool found = npu_mmu_find_page(&queue->context->mmu, address, write, out_page);

    if (is_stranger && config->host->thread_stop)
        config->host->thread_stop(config->opaque);
    if (found && write && npu_bus_logs_writes(&queue->model->bus, out_page->data))
        queue->wrote_beyond = true;
    return found;
}

/* Tells the host what the command may have written. No tile is executing. */
static void report_writes(struct npu_queue *queue)
{
    const struct npu_bus *bus = &queue->model->bus;
    bool due = queue->writes_due;

    queue->writes_due = false;
    if (!due || !bus->config->host->wrote)
        return;
    for (unsigned int i = 0; i < queue->job.span_count; i++) {
        const struct npu_span *span = &queue->job.spans[i];

        for (uint64_t done = 0, size; span->write && done < span->size; done += size) {
            uint8_t *data = npu_span_at(span, done, &size);

            npu_bus_wrote(bus, data, size);
        }
    }
    if (queue->wrote_beyond) {
        queue->wrote_beyond = false;
        npu_mmu_wrote_anywhere(&queue->context->mmu);
    }
}

static enum npu_job_state finish(struct npu_queue *queue)
{
    struct npu_job *job = &queue->job;

    release_workspace(queue);
    queue->phase = NPU_PHASE_FETCHED;
    queue->context->fp_flags |= job->fp_flags;
    if (!job->fault)
        return NPU_JOB_DONE;
    npu_queue_fail(queue, job->fault, job->fault_address);
    return NPU_JOB_FAULT;
}

/* Charges time to the queue's context, and to the device unless an engine is being timed anyway. */
static void charge(struct npu_queue *queue, uint64_t ns)
{
    struct npu_model *model = queue->model;

    queue->context->engine_ns[queue->engine] += ns;
    if (!model->engines_busy)
        atomic_store_explicit(&model->busy_clock, model->busy_clock + (int64_t)ns,
                              memory_order_relaxed);
}

static void task_notify(struct npu_task *task, bool stopped)
{
    struct npu_queue *queue = (struct npu_queue *)((char *)task - offsetof(struct npu_queue, task));

    if (stopped)
        npu_core_report(queue->model, queue->id);
    else
        npu_core_wake(queue->model);
}

/* Returns false while injected slowness holds the command back. */
static bool take_faults(struct npu_queue *queue)
{
    struct npu_model *model = queue->model;

    if (!queue->slow_until) {
        queue->injected = model->injecting ? npu_inject_take(model, queue->context->id)
                                           : (struct npu_injected_faults){0};
        if (!queue->injected.delay_ns)
            return true;
        queue->slow_until = npu_clock(model) + queue->injected.delay_ns;
    }
    if (npu_clock(model) < queue->slow_until) {
        npu_watch_time(queue, queue->slow_until);
        return false;
    }
    queue->slow_until = 0;
    charge(queue, queue->injected.delay_ns);
    return true;
}

static void run_inline(const struct npu_engine *engine, struct npu_job *job, void *scratch)
{
    do {
        for (uint64_t tile = 0; tile < job->tiles && !job->fault; tile++)
            engine->run(job, tile, scratch);
    } while (engine->advance && !job->fault && engine->advance(job));
}

static enum npu_job_state dispatch_one(struct npu_queue *queue)
{
    unsigned int id = NPU_PACKET_ENGINE(queue->packet.header.type);
    struct npu_job *job = &queue->job;

    if (id >= queue->model->engine_count) {
        npu_queue_fail(queue, NPU_FAULT_BAD_PACKET, offsetof(struct npu_packet_header, type));
        return NPU_JOB_FAULT;
    }
    queue->engine = id;
    if (!take_faults(queue))
        return NPU_JOB_RETRY;

    memset(job, 0, offsetof(struct npu_job, spans));
    job->packet = &queue->packet.header;
    job->threads = queue->model->threads;
    job->look_up = look_up;
    if (!npu_engine_of(id)->prepare(job) || !translate(queue))
        return finish(queue);
    if (queue->injected.memory_error) {
        npu_job_fault(job, NPU_FAULT_MEMORY_ERROR, job->span_count ? job->spans[0].address : 0);
        return finish(queue);
    }
    if (job->cost < (job->unshared ? UNSHARED_NS : INLINE_NS) && !queue->injected.hang) {
        queue->writes_due = take_workspace(queue);
        if (queue->writes_due)
            run_inline(npu_engine_of(id), job, queue->model->scratch);
        report_writes(queue);
        return finish(queue);
    }
    queue->task.engine = npu_engine_of(id);
    queue->task.job = job;
    queue->task.notify = task_notify;
    npu_task_init(&queue->task);
    queue->phase = NPU_PHASE_PREPARED;
    return NPU_JOB_PAUSED;
}

/* In a chain this goes on through the following packets. The answer is about the last of them. */
enum npu_job_state npu_job_dispatch(struct npu_queue *queue)
{
    uint64_t start = npu_now();

    for (uint64_t last = start;;) {
        enum npu_job_state state = dispatch_one(queue);
        uint64_t now = npu_now();

        charge(queue, now - last);
        last = now;
        if (state != NPU_JOB_DONE || !queue->frames[queue->depth].chain ||
            !npu_queue_remaining(queue) || now - start > CHAIN_NS)
            return state;
        npu_queue_retire(queue, 0);
        if (!npu_queue_fetch(queue))
            return NPU_JOB_FAULT;
    }
}

/* A job that has faulted is started all the same, and ends at once in the usual way. */
static void resume(struct npu_queue *queue)
{
    if (queue->generation != queue->context->mmu.generation)
        translate(queue);
    queue->writes_due = !queue->job.fault;
    if (!queue->injected.hang)
        npu_task_start(&queue->task);
}

void npu_job_start(struct npu_queue *queue)
{
    struct npu_model *model = queue->model;
    uint64_t now = npu_now();

    queue->phase = NPU_PHASE_ON_ENGINE;
    queue->started_at = npu_clock_at(model, now);
    model->engines[queue->engine] = queue;
    if (model->engines_busy++ == 0) {
        model->busy_clock -= (int64_t)queue->started_at;
        model->helped_at = now;
    }
    take_workspace(queue);
    resume(queue);
}

void npu_job_preempt(struct npu_queue *queue)
{
    if (!queue->injected.hang)
        npu_task_stop(&queue->task, false);
}

static void leave_engine(struct npu_queue *queue)
{
    struct npu_model *model = queue->model;
    uint64_t now = npu_clock(model);

    report_writes(queue);
    charge(queue, now - queue->started_at);
    model->engines[queue->engine] = NULL;
    if (--model->engines_busy == 0)
        model->busy_clock += (int64_t)now;
    queue->phase = NPU_PHASE_PREPARED;
}

enum npu_job_state npu_job_collect(struct npu_queue *queue)
{
    struct npu_task_status status = npu_task_status(&queue->task);

    if (status.started || status.executing || queue->injected.hang)
        return NPU_JOB_RUNNING;
    leave_engine(queue);
    return status.finished ? finish(queue) : NPU_JOB_PAUSED;
}

void npu_job_abort(struct npu_queue *queue)
{
    if (queue->phase == NPU_PHASE_ON_ENGINE) {
        npu_task_stop(&queue->task, true);
        leave_engine(queue);
    }
    release_workspace(queue);
    queue->slow_until = 0;
    queue->phase = NPU_PHASE_EMPTY;
}

void npu_jobs_hold(struct npu_model *model, const struct npu_context *context)
{
    for (unsigned int i = 0; i < NPU_ENGINE_COUNT; i++) {
        struct npu_queue *queue = model->engines[i];

        if (!queue || (context && queue->context != context))
            continue;
        queue->held |= npu_task_status(&queue->task).started;
        npu_task_stop(&queue->task, true);
        report_writes(queue);
    }
}

void npu_jobs_release(struct npu_model *model)
{
    for (unsigned int i = 0; i < NPU_ENGINE_COUNT; i++) {
        struct npu_queue *queue = model->engines[i];

        if (!queue || !queue->held)
            continue;
        queue->held = false;
        if (!npu_task_status(&queue->task).finished)
            resume(queue);
    }
}

void npu_jobs_invalidate(struct npu_model *model, struct npu_context *context, uint64_t start,
                         uint64_t size)
{
    npu_jobs_hold(model, context);
    npu_mmu_invalidate(&context->mmu, start, size);
    npu_jobs_release(model);
}

bool npu_jobs_have_work(const struct npu_model *model)
{
    for (unsigned int i = 0; i < NPU_ENGINE_COUNT; i++)
        if (model->engines[i] && model->engines[i]->task.has_work)
            return true;
    return false;
}

/* Runs one tile on the core's thread, taking the engines in turn. Returns false if none was free.
 */
bool npu_jobs_help(struct npu_model *model)
{
    for (unsigned int i = 0; model->engines_busy && i < NPU_ENGINE_COUNT; i++) {
        struct npu_queue *queue = model->engines[model->next_to_help++ % NPU_ENGINE_COUNT];

        if (queue && npu_task_help(&queue->task, model->scratch)) {
            model->helped_at = npu_now();
            return true;
        }
    }
    return false;
}
