// SPDX-License-Identifier: MIT
/*
 * Shares a launch's instances among the threads.
 *
 * The first phase loads the module. If the order of its instances cannot matter, they then run
 * freely: each tile has a frame, and runs one instance after another in it until its time is up.
 *
 * Otherwise they run in rounds of two phases. First they run apart, side by side, each up to its
 * next ordered step. Then those that have reached one go on in turn, on one thread. An instance's
 * share of a phase is measured by the steps' fixed costs, so the order of all ordered steps follows
 * from the launch alone. The clock only ends tiles, and the next tile goes on from the same place.
 *
 * If no instance ends for a while, those under way may be waiting for one that has not started, and
 * so more are started.
 */
#include "common/fp.h"
#include "programmable/programmable.h"

#define TILE_NS      400000
#define FRAME_MEMORY (56U << 20)
#define MAX_FRAMES   4096
#define MAX_CLAIM    64 /* consecutive instances, which tend to use neighbouring memory */

#define ROUND_FRAMES     64 /* to begin with, unless they would leave the cache */
#define MIN_ROUND_FRAMES 8
#define ROUND_MEMORY     (4U << 20)

#define STALLED_ROUNDS 16
#define STALLED_TILES  64  /* for each thread */
#define PATIENCE       256 /* phases */

_Static_assert(NPU_MODULE_MAX_BUFFERS + NPU_MODULE_SPANS <= NPU_JOB_MAX_SPANS, "too many spans");

static struct pe_launch *launch_of(struct npu_job *job)
{
    return (struct pe_launch *)job->state;
}

static bool add_span(struct npu_job *job, const uint64_t *address, uint64_t below, uint64_t above,
                     bool write)
{
    NPU_REJECT_IF(job,
                  *address >= NPU_EXTENT_LIMIT || below > *address ||
                      above > NPU_EXTENT_LIMIT - *address,
                  address);
    npu_job_add_span(job, *address - below, below + above, write);
    return true;
}

static bool add_spans(struct npu_job *job, const struct npu_packet_module *packet)
{
    for (unsigned int i = 0; i < packet->buffer_count; i++) {
        const struct npu_module_buffer *buffer = &npu_module_buffers(packet)[i];

        NPU_REJECT_IF(job, buffer->access & ~(NPU_MODULE_READS | NPU_MODULE_WRITES), buffer);
        if (!add_span(job, &buffer->address, buffer->access ? buffer->below : 0,
                      buffer->access ? buffer->above : 0, buffer->access & NPU_MODULE_WRITES))
            return false;
    }
    NPU_REJECT_IF(job, packet->log_size && packet->log_size <= sizeof(struct npu_module_log),
                  &packet->log_size);
    NPU_REJECT_IF(job, packet->shadow % sizeof(uint32_t), &packet->shadow);
    NPU_REJECT_IF(job,
                  packet->shadow_count >= NPU_EXTENT_LIMIT ||
                      (packet->shadow_count && !packet->log_size),
                  &packet->shadow_count);
    NPU_REJECT_IF(job, packet->shadow_shift > 3, &packet->shadow_shift);
    return add_span(job, &packet->image, 0, packet->image_size, false) &&
           add_span(job, &packet->report, 0, NPU_MODULE_REPORT_SIZE, true) &&
           add_span(job, &packet->log, 0, packet->log_size, true) &&
           add_span(job, &packet->shadow, 0, packet->shadow_count * sizeof(uint32_t), true);
}

static bool check_sizes(struct npu_job *job, const struct npu_packet_module *packet)
{
    NPU_REJECT_IF(job, packet->header.type != NPU_PACKET_MODULE, &packet->header.type);
    NPU_REJECT_IF(job, packet->header.size < sizeof(*packet), &packet->header.size);
    NPU_REJECT_IF(job, packet->buffer_count > NPU_MODULE_MAX_BUFFERS, &packet->buffer_count);
    NPU_REJECT_IF(job, packet->image_size > NPU_BC_MAX_IMAGE, &packet->image_size);
    NPU_REJECT_IF(job, packet->register_count > NPU_BC_MAX_REGISTERS, &packet->register_count);
    NPU_REJECT_IF(job, packet->instruction_count > NPU_BC_MAX_INSTRUCTIONS,
                  &packet->instruction_count);
    NPU_REJECT_IF(
        job, packet->tile_bytes > NPU_BC_MAX_TILE_BYTES || packet->tile_bytes % NPU_BC_ALIGNMENT,
        &packet->tile_bytes);
    return npu_job_expect_size(
               job, npu_module_packet_size(packet->buffer_count, packet->scalar_count)) &&
           npu_job_expect_zero(job, packet->reserved, sizeof(packet->reserved));
}

static bool programmable_prepare(struct npu_job *job)
{
    const struct npu_packet_module *packet = (const void *)job->packet;
    struct pe_launch *launch = launch_of(job);
    uint64_t total = 1;

    if (!check_sizes(job, packet) || !add_spans(job, packet))
        return false;
    for (int axis = 0; axis < 3; axis++)
        NPU_REJECT_IF(job,
                      packet->grid[axis] > NPU_MODULE_MAX_GRID ||
                          __builtin_mul_overflow(total, packet->grid[axis], &total),
                      packet->grid);
    NPU_REJECT_IF(job, total > NPU_MODULE_MAX_INSTANCES, packet->grid);

    size_t decoded = npu_pe_decoded_size(packet);

    memset(launch, 0, offsetof(struct pe_launch, report));
    pthread_mutex_init(&launch->lock, NULL);
    launch->packet = packet;
    launch->spans = &job->spans[packet->buffer_count];
    launch->total = total;
    launch->failed = PE_NO_FAILURE;
    launch->claim_limit = MAX_CLAIM;
    launch->patience = PATIENCE;
    launch->frame_bytes = sizeof(struct pe_frame) +
                          packet->register_count * sizeof(struct pe_value) + packet->tile_bytes;
    launch->capacity =
        npu_min(npu_min(total, MAX_FRAMES),
                npu_min(FRAME_MEMORY, NPU_JOB_MAX_WORKSPACE - decoded) / launch->frame_bytes);

    job->workspace_size = decoded + launch->capacity * launch->frame_bytes;
    job->tiles = 1;
    job->cost = UINT64_MAX; /* it may never end, so it must not run inline */
    return true;
}

static struct pe_frame *frame_at(const struct pe_launch *launch, uint32_t index)
{
    return (struct pe_frame *)(launch->frames + index * launch->frame_bytes);
}

/* Printed lines and races come out in a fixed order only if nothing runs side by side. */
static bool runs_alone(const struct pe_launch *launch)
{
    return launch->has_print || launch->packet->shadow_count;
}

static void begin(const struct pe_launch *launch, struct pe_frame *frame, uint64_t instance)
{
    frame->instance = instance;
    frame->state = PE_READY;
    frame->pc = 0;
    frame->progress = 0;
    frame->synchronised = false;
    npu_pe_locate(launch->packet, instance, frame->program);
}

/* Claims shrink towards the end of the grid, so that the threads finish together. */
static bool begin_next(struct pe_launch *launch, struct pe_frame *frame)
{
    if (frame->next == frame->end) {
        uint64_t left = launch->total - npu_min(launch->next, launch->total);
        uint64_t claim = npu_min(left / 4 / launch->active + 1, launch->claim_limit);

        frame->next = npu_min(atomic_fetch_add(&launch->next, claim), launch->total);
        frame->end = npu_min(frame->next + claim, launch->total);
    }
    if (frame->next == frame->end || frame->next > launch->failed)
        return false;
    begin(launch, frame, frame->next++);
    return true;
}

static void run_freely(struct pe_machine *m, struct pe_frame *frame)
{
    while (!m->is_late && (frame->state == PE_READY || begin_next(m->launch, frame)))
        npu_pe_run(m, frame);
}

static void run_in_turn(struct pe_machine *m)
{
    struct pe_launch *launch = m->launch;

    while (launch->cursor < launch->active && !m->is_late && launch->failed == PE_NO_FAILURE) {
        struct pe_frame *frame = frame_at(launch, launch->cursor);

        if (frame->state == PE_READY)
            npu_pe_run(m, frame);
        launch->cursor += frame->state != PE_READY;
    }
}

static void load(struct npu_job *job, struct pe_launch *launch)
{
    static const struct npu_module_log empty;

    launch->frames = (uint8_t *)job->workspace + npu_pe_decoded_size(launch->packet);
    if (!npu_pe_decode(launch, job->workspace))
        npu_job_reject(job, &launch->packet->image);
    else if (launch->packet->log_size)
        npu_span_write(&launch->spans[PE_SPAN_LOG], 0, &empty, sizeof(empty));
}

static void programmable_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    struct pe_launch *launch = launch_of(job);
    struct pe_machine machine = {.job = job,
                                 .launch = launch,
                                 .registers = launch->registers,
                                 .scratch = scratch,
                                 .deadline = npu_pe_now() + TILE_NS};

    npu_fp_clear();
    if (launch->phase == PE_LOAD)
        load(job, launch);
    else if (launch->phase == PE_FREE)
        run_freely(&machine, frame_at(launch, tile));
    else if (launch->phase == PE_IN_TURN || runs_alone(launch))
        run_in_turn(&machine);
    else if (frame_at(launch, tile)->state == PE_READY)
        npu_pe_run(&machine, frame_at(launch, tile));
}

static void activate(struct pe_launch *launch, uint64_t count)
{
    for (; launch->active < npu_min(count, launch->capacity); launch->active++)
        memset(frame_at(launch, launch->active), 0, offsetof(struct pe_frame, carry));
}

/* Counts some work, and says whether so much has now passed with no instance ending. */
static bool has_stalled(struct pe_launch *launch, uint32_t work, uint32_t limit)
{
    launch->stalled = atomic_exchange(&launch->any_ended, false) ? 0 : launch->stalled + work;
    if (launch->stalled < limit)
        return false;
    launch->stalled = 0;
    return true;
}

static bool report_failure(struct npu_job *job, const struct pe_launch *launch)
{
    npu_span_write(&launch->spans[PE_SPAN_REPORT], 0, launch->report, strlen(launch->report) + 1);
    return npu_job_fault(job, NPU_FAULT_PROGRAM, launch->packet->report);
}

/* Gives the instances that were claimed for later frames of their own, or else doubles those. */
static void widen(struct pe_launch *launch)
{
    uint32_t before = launch->active;

    launch->claim_limit = 1;
    for (uint32_t i = 0; i < before; i++) {
        struct pe_frame *frame = frame_at(launch, i);

        while (frame->next < frame->end && launch->active < launch->capacity) {
            activate(launch, launch->active + 1);
            begin(launch, frame_at(launch, launch->active - 1), frame->next++);
        }
    }
    if (launch->active == before && launch->next < launch->total)
        activate(launch, 2 * before);
}

/* After a fault the earlier instances go on, so that the same fault is reported in every run. */
static bool advance_freely(struct npu_job *job, struct pe_launch *launch)
{
    bool has_work = launch->next < npu_min(launch->total, launch->failed);

    for (uint32_t i = 0; i < launch->active; i++) {
        const struct pe_frame *frame = frame_at(launch, i);

        has_work |= frame->state == PE_READY ? frame->instance < launch->failed
                                             : frame->next < npu_min(frame->end, launch->failed);
    }
    if (launch->failed != PE_NO_FAILURE && (!has_work || !launch->patience--))
        return report_failure(job, launch);
    if (has_stalled(launch, launch->active, STALLED_TILES * job->threads))
        widen(launch);
    job->tiles = launch->active;
    return has_work;
}

/* Readies the frames that are in a state, for a new share. Returns whether any frame is ready. */
static bool wake(const struct pe_launch *launch, enum pe_state state)
{
    bool any = false;

    for (uint32_t i = 0; i < launch->active; i++) {
        struct pe_frame *frame = frame_at(launch, i);

        if (frame->state == state && state != PE_READY) {
            frame->state = PE_READY;
            frame->spent = 0;
        }
        any |= frame->state == PE_READY;
    }
    return any;
}

static bool begin_round(struct pe_launch *launch)
{
    if (has_stalled(launch, 1, STALLED_ROUNDS) && launch->next < launch->total)
        activate(launch, 2 * launch->active);
    for (uint32_t i = 0; i < launch->active && launch->next < launch->total; i++) {
        struct pe_frame *frame = frame_at(launch, i);

        if (frame->state != PE_EMPTY)
            continue;
        begin(launch, frame, launch->next++);
        frame->spent = 0;
    }
    launch->phase = PE_APART;
    return wake(launch, PE_PARKED);
}

static bool advance_in_rounds(struct npu_job *job, struct pe_launch *launch)
{
    bool is_serial = launch->phase == PE_IN_TURN || runs_alone(launch);
    bool is_unfinished = wake(launch, PE_READY);

    if (launch->failed != PE_NO_FAILURE && (is_serial || !is_unfinished))
        return report_failure(job, launch);
    if (!is_unfinished) {
        launch->cursor = 0;
        if (launch->phase == PE_APART && wake(launch, PE_WAITING))
            launch->phase = PE_IN_TURN;
        else if (!begin_round(launch))
            return false;
    }
    job->tiles = launch->phase == PE_IN_TURN || runs_alone(launch) ? 1 : launch->active;
    return true;
}

static bool programmable_advance(struct npu_job *job)
{
    struct pe_launch *launch = launch_of(job);

    if (launch->phase == PE_LOAD && (launch->has_ordered || runs_alone(launch))) {
        uint64_t cached = ROUND_MEMORY / launch->frame_bytes;

        activate(launch, npu_min(NPU_MAX(cached, MIN_ROUND_FRAMES), ROUND_FRAMES));
    } else if (launch->phase == PE_LOAD) {
        activate(launch, job->threads);
        launch->phase = PE_FREE;
    }
    return launch->phase == PE_FREE ? advance_freely(job, launch) : advance_in_rounds(job, launch);
}

const struct npu_engine npu_programmable_engine = {programmable_prepare, programmable_run,
                                                   programmable_advance};
