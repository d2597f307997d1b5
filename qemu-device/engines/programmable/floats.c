// SPDX-License-Identifier: MIT
/*
 * Short ways for the floats of a kernel that works on one row, where a step's set-up costs as much
 * as its loop. Each gives the bits that the general handler would, and calls that for other forms.
 */
#include "programmable/programmable.h"

#define MIN_LINE     8  /* elements; reduce.c sums fewer in another order */
#define MAX_LIFETIME 32 /* steps of a centred row, all of which decoding looks through */

static inline enum pe_outcome set_f32(struct pe_machine *m, unsigned int reg, float value)
{
    int32_t bits;

    memcpy(&bits, &value, sizeof(bits));
    return pe_set_uniform(m, reg, bits);
}

NPU_INLINE enum pe_outcome map_floats(struct pe_machine *m, const struct pe_step *step,
                                      unsigned int arity)
{
    const struct pe_register *shape = &m->registers[step->result];
    const struct pe_value *a = &m->values[step->sources[0]];
    const struct pe_value *b = arity > 1 ? &m->values[step->sources[1]] : a;
    const struct pe_value *c = arity > 2 ? &m->values[step->sources[2]] : a;

    if (!(a->varying | b->varying | c->varying)) {
        step->map.kernel(&m->cell, &a->base, &b->base, &c->base, 1);
        return pe_commit(m, step->result, 0, 0);
    }

    uint8_t *memory = step->is_stored ? npu_pe_store_early(m, step + 1) : NULL;
    uint8_t *out = memory ? memory : pe_slot(m, step->result);

    if (!pe_is_dense(a, shape->full) || !pe_is_dense(c, shape->full) ||
        !(b->varying ? pe_is_dense(b, shape->full) : step->by_row != NULL))
        return npu_pe_map(m, step);
    if (b->varying)
        step->map.kernel(out, a->data, b->data, c->data, shape->count);
    else
        step->by_row(out, a->data, &b->base, c->data, 1, shape->count);
    m->frame->done_ahead = memory != NULL;
    return memory ? pe_set_uniform(m, step->result, 0) : pe_commit(m, step->result, shape->full, 0);
}

static enum pe_outcome map_one(struct pe_machine *m, const struct pe_step *step)
{
    return map_floats(m, step, 1);
}

static enum pe_outcome map_two(struct pe_machine *m, const struct pe_step *step)
{
    return map_floats(m, step, 2);
}

static enum pe_outcome map_three(struct pe_machine *m, const struct pe_step *step)
{
    return map_floats(m, step, 3);
}

/* x - mean, of a row in the guest's memory. Its readers subtract as they go, or call settle(). */
static enum pe_outcome run_centre(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->result];
    const struct pe_value *x = &m->values[step->sources[0]], *mean = &m->values[step->sources[1]];
    uint32_t bits = mean->base;

    if (!pe_is_dense(x, shape->full) || !x->borrowed || mean->varying)
        return map_two(m, step);
    npu_pe_borrow(m, step->result, x->data, shape->full);
    m->values[step->result].mean = bits;
    return PE_NEXT;
}

/* Does the subtraction that run_centre() has put off. */
static void settle(struct pe_machine *m, unsigned int reg)
{
    const struct pe_register *shape = &m->registers[reg];
    const struct pe_value *x = &m->values[reg];

    if (!x->mean || x->form != PE_DENSE)
        return;
    NPU_SIMD_PICK(npu_row_kernels)
        ->by_row[NPU_VOP_SUB][NPU_LANE_F32](pe_slot(m, reg), x->data, &x->mean, NULL, 1,
                                            pe_count(shape, x->varying));
    pe_commit(m, reg, x->varying, 0);
}

static enum pe_outcome run_select_centred(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *condition = &m->values[step->sources[2]];

    if (!condition->varying)
        return npu_pe_assign(m, step->result, &m->values[step->sources[!condition->base]]);
    settle(m, step->sources[0]);
    return npu_pe_map(m, step);
}

/* x * scale, and the next two steps: that times the weights plus the biases, and its store. */
static enum pe_outcome run_norm(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->result];
    const struct pe_value *x = &m->values[step->sources[0]], *scale = &m->values[step->sources[1]];
    const struct pe_value *weights = &m->values[step[1].sources[1]];
    const struct pe_value *biases = &m->values[step[1].sources[2]];
    uint8_t *out = scale->varying ? NULL : npu_pe_store_early(m, step + 2);

    if (!out || !pe_is_dense(x, shape->full) || !pe_is_dense(weights, shape->full) ||
        !pe_is_dense(biases, shape->full)) {
        settle(m, step->sources[0]);
        return map_two(m, step);
    }

    uint64_t mean = x->mean;

    NPU_SIMD_PICK(npu_row_kernels)
        ->norm[npu_lane_of(shape->type)](out, x->data, &mean, &scale->base,
                                         (struct npu_lines){weights->data, 0},
                                         (struct npu_lines){biases->data, 0}, 1, shape->count);
    m->frame->done_ahead = 2;
    pe_set_uniform(m, step[1].result, 0);
    return pe_set_uniform(m, step->result, 0);
}

static inline float sum_line(npu_reduce_fn *const kernels[], const void *a, const void *b,
                             size_t length)
{
    double sum = -0.0;

    kernels[NPU_LANE_F32](&sum, a, b, 1, length);
    return (float)sum;
}

static enum pe_outcome run_sum(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->sources[0]];
    const struct pe_value *a = &m->values[step->sources[0]];

    if (!pe_is_dense(a, shape->full))
        return npu_pe_reduce(m, step);
    return set_f32(m, step->result,
                   sum_line(NPU_SIMD_PICK(npu_row_kernels)->along[NPU_VOP_REDUCE_SUM], a->data,
                            a->data, shape->count));
}

/* A product and the next step, its sum. */
static enum pe_outcome run_sum_of_products(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->result];
    const struct pe_value *a = &m->values[step->sources[0]], *b = &m->values[step->sources[1]];
    const struct npu_row_kernels *kernels = NPU_SIMD_PICK(npu_row_kernels);

    if (!pe_is_dense(a, shape->full) || !pe_is_dense(b, shape->full)) {
        settle(m, step->sources[0]);
        return map_two(m, step);
    }
    m->frame->done_ahead = 1;
    return set_f32(m, step[1].result,
                   a->mean
                       ? sum_line(kernels->spread, a->data, &a->mean, shape->count)
                       : sum_line(kernels->along[NPU_REDUCE_DOT], a->data, b->data, shape->count));
}

static bool is_sum_of_line(const struct pe_register *registers, const struct pe_step *step)
{
    const struct pe_register *line = &registers[step->sources[0]];

    return step->run == npu_pe_reduce && step->map.opcode == NPU_BC_ADD &&
           line->type == NPU_HW_F32 && line->count >= MIN_LINE &&
           registers[step->result].count == 1;
}

static unsigned int count_reads(const struct pe_step *step, unsigned int reg)
{
    unsigned int reads = 0;

    for (unsigned int i = 0; i < step->in->sources; i++)
        reads += pe_source(step, i) == reg;
    return reads;
}

/* Whether every step that reads the result of this one, but for the given one, can take a mean. */
static bool can_put_off(const struct pe_launch *launch, uint32_t index,
                        const struct pe_step *except)
{
    unsigned int reg = launch->steps[index].result;
    const struct npu_bc_register *declared = &launch->image.registers[reg];
    uint32_t last = declared->last / 2;

    if (declared->first != 2 * index + 1 || last > index + MAX_LIFETIME ||
        last >= launch->packet->instruction_count)
        return false;
    for (const struct pe_step *step = &launch->steps[index + 1]; step <= &launch->steps[last];
         step++) {
        unsigned int reads = count_reads(step, reg);
        bool is_first = step->sources[0] == reg;

        if (reads && step != except && !(step->run == run_sum_of_products && reads == 2) &&
            !(step->run == run_norm && reads == 1 && is_first))
            return false;
    }
    return true;
}

/* A subtraction, and perhaps a select that clears its masked elements. */
static void choose_centre(const struct pe_launch *launch, uint32_t index)
{
    struct pe_step *step = &launch->steps[index], *next = step + 1;
    bool is_masked = next->in && next->in->opcode == NPU_BC_SELECT && !next->releases &&
                     next->sources[0] == step->result && next->sources[1] != step->result &&
                     can_put_off(launch, index + 1, NULL);

    if (!can_put_off(launch, index, is_masked ? next : NULL))
        return;
    step->run = run_centre;
    if (is_masked)
        next->run = run_select_centred;
}

void npu_pe_choose_floats(const struct pe_launch *launch, uint32_t index)
{
    static pe_handler *const maps[] = {map_one, map_two, map_three};
    const struct pe_register *registers = launch->registers;
    struct pe_step *step = &launch->steps[index];
    const struct pe_step *next = step + 1;
    const struct pe_register *shape = &registers[step->result];

    if (is_sum_of_line(registers, step))
        step->run = run_sum;
    if (step->run != npu_pe_map || !step->map.direct || step->releases ||
        !npu_hw_type_is_float(shape->type) || shape->is_lane)
        return;

    /* Whether only the next step reads the result. */
    bool is_passed_on = launch->image.registers[step->result].last == 2 * (index + 1);

    step->run = maps[step->map.arity - 1];
    step->is_stored = is_passed_on && next->run == npu_pe_store &&
                      next->sources[1] == step->result &&
                      registers[next->result].count == shape->count;
    if (step->map.opcode == NPU_BC_SUB && shape->type == NPU_HW_F32 && shape->full)
        choose_centre(launch, index);
    if (!is_passed_on || step->map.opcode != NPU_BC_MUL || next->sources[0] != step->result)
        return;
    if (next->run == run_sum)
        step->run = run_sum_of_products;
    else if (next->run == map_three && next->is_stored && next->sources[1] != step->result &&
             next->sources[2] != step->result && registers[next->result].count == shape->count)
        step->run = run_norm;
}
