/* SPDX-License-Identifier: MIT */
/*
 * Jobs so short that planning them would take longer than running them: plain arithmetic, one
 * output, and operands that are dense or a single element. Their instructions simply run in order.
 */
#include "common/patch.h"
#include "vector/vector.h"

#define MAX_ELEMENTS     1024
#define MAX_INSTRUCTIONS 32
#define MAX_NS           20000

/* Sets the operand's bit in state->repeated if it has one element. False if it is neither kind. */
static bool classify(const struct npu_packet_vector *packet, struct npu_vector_job *state,
                     unsigned int index)
{
    const struct npu_vector_operand *operand = state->operands[index];
    const int64_t *strides = npu_operand_strides(operand);
    uint64_t dense = 1, differs = 0, moves = 0;

    for (unsigned int d = packet->ndim; d--;) {
        if (state->shape[d] != 1) {
            differs |= strides[d] ^ dense;
            moves |= strides[d];
            dense *= state->shape[d];
        }
    }
    if (operand->role == NPU_VECTOR_OUTPUT)
        return !differs;
    state->repeated |= (uint32_t)!moves << index;
    return operand->role == NPU_VECTOR_IMMEDIATE ||
           (operand->role == NPU_VECTOR_INPUT && (!differs || !moves));
}

bool npu_vector_plan_short(struct npu_job *job, struct npu_vector_job *state)
{
    const struct npu_packet_vector *packet = (const void *)job->packet;
    unsigned int last = state->count - 1;
    uint64_t cost = 0;

    state->is_short = false;
    if (state->elements > MAX_ELEMENTS || state->reductions || last >= MAX_INSTRUCTIONS ||
        state->code[last].opcode != NPU_VOP_STORE)
        return false;
    for (unsigned int i = 0; i < last; i++) {
        const struct npu_vector_instruction *in = &state->code[i];

        if (in->opcode == NPU_VOP_LOAD
                ? in->b
                : in->opcode > NPU_VOP_IMMEDIATE && in->opcode < NPU_VOP_BITCAST)
            return false;
        cost += npu_vector_opcodes[in->opcode].cost;
    }
    state->repeated = 0;
    for (unsigned int i = 0; i < packet->operand_count; i++) {
        if (!classify(packet, state, i))
            return false;
    }

    job->tiles = 1;
    job->cost = cost * state->elements / NPU_COST_UNIT;
    state->is_short = job->cost <= MAX_NS;
    return state->is_short;
}

static struct npu_patch whole(const struct npu_array *array, size_t count)
{
    return (struct npu_patch){.stride = array->element_size,
                              .lines = 1,
                              .length = count,
                              .element_size = array->element_size};
}

static inline const void *load(const struct npu_job *job, const struct npu_vector_job *state,
                               const struct npu_vector_instruction *in, void *out, void *staging)
{
    const struct npu_vector_operand *operand = state->operands[in->a];
    const struct npu_array *array = &state->arrays[in->a];
    const struct npu_span *span = &job->spans[array->span];
    struct npu_patch patch;

    if (state->repeated >> in->a & 1) {
        uint64_t contiguous;
        const void *element = operand->role == NPU_VECTOR_IMMEDIATE
                                  ? (const void *)&operand->address
                                  : npu_span_at(span, 0, &contiguous);

        npu_repeat_as(out, in->type, element, operand->type, state->elements);
        return out;
    }
    if (span->data && array->type == in->type)
        return span->data;
    patch = whole(array, state->elements);
    npu_patch_read_as(span, &patch, array->type, out, in->type, staging);
    return out;
}

void npu_vector_run_short(struct npu_job *job, const struct npu_vector_job *state, void *scratch)
{
    const struct npu_vector_instruction *store = &state->code[state->count - 1];
    const struct npu_array *output = &state->arrays[store->b];
    const struct npu_span *span = &job->spans[output->span];
    size_t count = state->elements, buffer_bytes = (count + 15) / 8 * 64;
    const void *values[MAX_INSTRUCTIONS];
    uint8_t *buffer = scratch;
    unsigned int flags = 0;

    npu_fp_clear();
    for (unsigned int i = 0; i + 1 < state->count; i++) {
        const struct npu_vector_instruction *in = &state->code[i];
        void *out = buffer += buffer_bytes;

        if (in->opcode == NPU_VOP_LOAD) {
            values[i] = load(job, state, in, out, scratch);
            continue;
        }
        if (in->opcode == NPU_VOP_IMMEDIATE) {
            npu_repeat_as(out, in->type, &state->immediates[in->a], in->b, count);
        } else {
            if (i + 2 == state->count && store->a == i && span->data && output->type == store->type)
                out = span->data;
            /* A field that names no source is 0, and register 0 exists. */
            flags |= npu_vector_map(in, out, values[in->a], values[in->b], values[in->c], count);
        }
        values[i] = out;
    }

    if (values[store->a] != span->data || output->type != store->type) {
        struct npu_patch patch = whole(output, count);

        npu_patch_write_as(span, &patch, output->type, values[store->a], store->type, scratch);
    }
    npu_job_raise(job, flags | npu_fp_flags());
}
