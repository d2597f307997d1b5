// SPDX-License-Identifier: MIT
/* Runs one instance's steps, and those that only steer it. */
#include <time.h>

#include "programmable/programmable.h"

#define SHARE       20 /* slices that an instance may spend in a phase of a round */
#define CACHE_LINE  64
#define AHEAD_BYTES 384

uint64_t npu_pe_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void npu_pe_locate(const struct npu_packet_module *packet, uint64_t instance, uint32_t out_place[3])
{
    for (int axis = 0; axis < 3; axis++) {
        bool is_last = instance < packet->grid[axis]; /* which saves a slow division */

        out_place[axis] = is_last ? instance : instance % packet->grid[axis];
        instance = is_last ? 0 : instance / packet->grid[axis];
    }
}

/* bits is an integer, or a double. */
static int64_t element_of(uint64_t bits, const struct pe_register *reg)
{
    uint64_t element = bits;

    if (npu_hw_type_is_float(reg->type))
        npu_convert(&element, reg->type, &bits, NPU_HW_F64, 1);
    return reg->type == NPU_HW_BOOL ? (int64_t)(bits & 1) : pe_sign_extend(element, reg->size);
}

/* The workspace holds other contexts' data, which no register may ever show. */
static void set_up(struct pe_machine *m)
{
    const struct npu_packet_module *packet = m->launch->packet;
    const struct npu_module_buffer *buffers = npu_module_buffers(packet);
    const uint64_t *scalar = (const uint64_t *)(buffers + packet->buffer_count);
    unsigned int buffer = 0;

    for (uint32_t i = 0; i < packet->register_count; i++) {
        const struct npu_bc_register *declared = &m->launch->image.registers[i];
        const struct pe_register *reg = &m->registers[i];
        struct pe_value *value = &m->values[i];

        *value = (struct pe_value){0};
        if (declared->kind == NPU_BC_LITERAL) {
            value->base = element_of(declared->value, reg);
        } else if (declared->kind == NPU_BC_LANE) {
            memset(pe_slot(m, i), 0, NPU_BC_LANES * reg->size);
        } else if (declared->kind == NPU_BC_PARAMETER && reg->type != NPU_BC_PTR) {
            value->base = element_of(*scalar++, reg);
        } else if (declared->kind == NPU_BC_PARAMETER) {
            value->base = (int64_t)buffers[buffer].address;
            value->origins = 1ULL << buffer++;
        }
    }
    m->frame->is_set_up = true;
}

static void look_at_clock(struct pe_machine *m)
{
    m->is_late = npu_pe_now() >= m->deadline;
}

static void end_slice(struct pe_machine *m)
{
    struct pe_frame *frame = m->frame;

    frame->spent += 1 - frame->credit / PE_SLICE_NS;
    frame->credit = PE_SLICE_NS;
    if (m->launch->phase != PE_FREE && frame->spent >= SHARE && frame->state == PE_READY)
        frame->state = PE_PARKED;
    look_at_clock(m);
}

/* Memory would sit idle while steps work in the cache, so each asks for a little more. */
static inline void fetch_ahead(struct pe_machine *m)
{
    struct pe_stream *stream = &m->streams[__builtin_ctz(m->expected)];

#pragma GCC unroll 8
    for (size_t done = 0; done < AHEAD_BYTES; done += CACHE_LINE)
        __builtin_prefetch((const void *)(stream->next + done));
    stream->next += AHEAD_BYTES;
    if (stream->next >= stream->end)
        m->expected &= m->expected - 1;
}

/*
 * Whether a step's work has been done before. That depends on how memory is fragmented, so the step
 * still takes its turn: its cost counts towards the order of atomics.
 */
static inline bool is_done(const struct pe_machine *m, struct pe_frame *frame,
                           const struct pe_step *step)
{
    if (step->run_first)
        return m->values[step->result].is_final;
    return frame->done_ahead && frame->done_ahead--;
}

static void run_steps(struct pe_machine *m, struct pe_frame *frame)
{
    /* It follows pc, so that no step has to wait for its own address. */
    const struct pe_step *step = &m->launch->steps[frame->pc];

    for (;;) {
        if (step->releases) {
            if (step->ordered && m->launch->phase == PE_APART) {
                frame->state = PE_WAITING;
                return;
            }
            frame->synchronised |= step->ordered;
            npu_pe_release(m);
        }

        if (m->expected)
            fetch_ahead(m);

        enum pe_outcome outcome = is_done(m, frame, step) ? PE_NEXT : step->run(m, step);

        if (outcome == PE_AGAIN) {
            look_at_clock(m);
        } else {
            frame->credit -= (int32_t)step->cost;
            if (__builtin_expect(outcome == PE_NEXT, 1)) {
                frame->pc++;
                step++;
            } else if (outcome == PE_JUMP) {
                step = &m->launch->steps[frame->pc];
            } else {
                frame->state = PE_EMPTY;
            }
            if (frame->credit < 0)
                end_slice(m);
            else if (outcome == PE_NEXT || outcome == PE_JUMP)
                continue;
        }
        if (m->is_late || frame->state != PE_READY)
            return;
    }
}

void npu_pe_run(struct pe_machine *m, struct pe_frame *frame)
{
    struct pe_launch *launch = m->launch;

    m->frame = frame;
    m->values = (struct pe_value *)(frame + 1);
    m->tiles = (uint8_t *)(m->values + launch->packet->register_count);
    if (!frame->is_set_up)
        set_up(m);
    run_steps(m, frame);
    /* Pointers to the guest's memory last only as long as the job's tile. */
    npu_pe_release(m);
    if (frame->state == PE_EMPTY && !atomic_load_explicit(&launch->any_ended, memory_order_relaxed))
        launch->any_ended = true;
}

enum pe_outcome npu_pe_program_id(struct pe_machine *m, const struct pe_step *step)
{
    return pe_set_uniform(m, step->result, m->frame->program[step->in->immediate]);
}

enum pe_outcome npu_pe_program_count(struct pe_machine *m, const struct pe_step *step)
{
    return pe_set_uniform(m, step->result, m->launch->packet->grid[step->in->immediate]);
}

enum pe_outcome npu_pe_jump(struct pe_machine *m, const struct pe_step *step)
{
    m->frame->pc = step->in->immediate;
    return PE_JUMP;
}

enum pe_outcome npu_pe_jump_if(struct pe_machine *m, const struct pe_step *step)
{
    bool wanted = step->in->opcode == NPU_BC_JUMP_IF;

    return !!m->values[step->sources[0]].base == wanted ? npu_pe_jump(m, step) : PE_NEXT;
}

enum pe_outcome npu_pe_return(struct pe_machine *m, const struct pe_step *step)
{
    (void)m, (void)step;
    return PE_END;
}
