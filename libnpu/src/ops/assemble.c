/* SPDX-License-Identifier: MIT */
/* Turns the values that a program's outputs need into the code and tables of a packet. */
#include "ops/program.h"

_Static_assert(NPU_PROGRAM_MAX_TENSORS == NPU_VECTOR_MAX_OPERANDS &&
                   NPU_PROGRAM_MAX_INSTRUCTIONS == NPU_VECTOR_MAX_INSTRUCTIONS &&
                   NPU_PROGRAM_MAX_DEPTH == NPU_VECTOR_MAX_DEPTH &&
                   NPU_PROGRAM_MAX_SCALARS + 1 + NPU_PROGRAM_MAX_CONSTANTS <=
                       NPU_VECTOR_MAX_IMMEDIATES,
               "the public limits are the engine's");

struct placed {
    bool live;
    uint8_t instruction;
    uint8_t depth;
    uint32_t needs; /* as in struct npu_program_operand */
};

static void raise_to(unsigned int *count, int64_t index)
{
    if (*count <= index)
        *count = index + 1;
}

static unsigned int over_limit(npu_program *program, const char *what, int limit)
{
    return npu_program_mistake(program, NPU_ERROR_LIMIT, "it needs more than %d %s", limit, what);
}

static void mark_live(npu_program *program, struct placed *placed)
{
    for (unsigned int i = program->node_count; i--;) {
        const struct npu_node *node = &program->nodes[i];

        placed[i].live |= node->opcode == NPU_VOP_STORE;
        if (!placed[i].live)
            continue;
        for (unsigned int s = 0; s < npu_vop_sources(node->opcode); s++)
            placed[node->sources[s] - 1].live = true;
        if (node->origin == NPU_FROM_SCALAR)
            raise_to(&program->scalar_count, node->number);
        program->uses_row_length |= node->origin == NPU_FROM_ROW_LENGTH;
    }
}

static unsigned int place_operand(npu_program *program, const struct npu_node *node)
{
    bool is_input = node->origin == NPU_FROM_INPUT || node->origin == NPU_FROM_TABLE;

    for (unsigned int i = 0; i < program->operand_count; i++) {
        const struct npu_program_operand *operand = &program->operands[i];

        if (operand->number != node->number)
            continue;
        if (operand->origin == node->origin)
            return i;
        if (is_input && (operand->origin == NPU_FROM_INPUT || operand->origin == NPU_FROM_TABLE))
            return npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT,
                                       "input %d is read both as a table and by element",
                                       operand->number);
    }
    if (program->operand_count == NPU_PROGRAM_MAX_TENSORS)
        return over_limit(program, "tensors", NPU_PROGRAM_MAX_TENSORS);
    if (node->origin <= NPU_FROM_TABLE)
        raise_to(is_input ? &program->input_count : &program->output_count, node->number);
    program->operands[program->operand_count] =
        (struct npu_program_operand){node->origin, (int16_t)node->number, 0};
    return program->operand_count++;
}

static unsigned int place_immediate(npu_program *program, const struct npu_node *node)
{
    unsigned int i = 0;

    if (node->origin == NPU_FROM_SCALAR) {
        program->scalar_reads[program->scalar_read_count++] = program->instruction_count;
        return node->number;
    }
    if (node->origin == NPU_FROM_ROW_LENGTH)
        return program->scalar_count;

    while (i < program->constant_count && program->constants[i] != (uint64_t)node->number)
        i++;
    if (i == NPU_PROGRAM_MAX_CONSTANTS)
        return over_limit(program, "constants", NPU_PROGRAM_MAX_CONSTANTS);
    program->constants[i] = node->number;
    raise_to(&program->constant_count, i);
    return program->scalar_count + program->uses_row_length + i;
}

/* Outputs keep their own order among the operands, in whatever order they are stored. */
static void place_outputs_before(npu_program *program, int64_t number)
{
    for (int64_t earlier = 0; earlier < number; earlier++) {
        for (unsigned int i = 0; i < program->node_count; i++) {
            if (program->nodes[i].opcode == NPU_VOP_STORE && program->nodes[i].number == earlier)
                place_operand(program, &program->nodes[i]);
        }
    }
}

static void place_node(npu_program *program, struct placed *placed, unsigned int index)
{
    const struct npu_node *node = &program->nodes[index];
    struct placed *self = &placed[index];
    uint8_t fields[3] = {0, node->detail, 0};

    for (unsigned int s = 0; s < npu_vop_sources(node->opcode); s++) {
        const struct placed *source = &placed[node->sources[s] - 1];

        fields[s] = source->instruction;
        self->needs |= source->needs;
        if (source->depth > self->depth)
            self->depth = source->depth;
    }

    if (node->opcode == NPU_VOP_LOAD) {
        fields[0] = place_operand(program, node);
        self->needs = 1U << fields[0];
    } else if (node->opcode == NPU_VOP_IMMEDIATE) {
        fields[0] = place_immediate(program, node);
    } else if (node->opcode == NPU_VOP_STORE || node->opcode == NPU_VOP_LOOKUP) {
        if (node->opcode == NPU_VOP_STORE)
            place_outputs_before(program, node->number);
        fields[1] = place_operand(program, node);
        program->operands[fields[1]].needs = self->needs;
    } else if (npu_vop_is_reduction(node->opcode)) {
        program->reduces = true;
        self->needs = 0;
        if (++self->depth > NPU_PROGRAM_MAX_DEPTH)
            over_limit(program, "reductions one after another", NPU_PROGRAM_MAX_DEPTH);
    }

    self->instruction = program->instruction_count++;
    program->code[self->instruction] =
        (struct npu_vector_instruction){node->opcode, node->type, fields[0], fields[1], fields[2]};
}

void npu_program_assemble(npu_program *program)
{
    NPU_AUTO_FREE struct placed *placed = calloc(program->node_count + 1, sizeof(*placed));

    if (!placed) {
        npu_program_mistake(program, NPU_ERROR_OUT_OF_MEMORY, "out of host memory");
        return;
    }
    mark_live(program, placed);
    for (unsigned int i = 0; i < program->node_count && program->status == NPU_OK; i++) {
        if (placed[i].live && program->instruction_count == NPU_PROGRAM_MAX_INSTRUCTIONS)
            over_limit(program, "instructions", NPU_PROGRAM_MAX_INSTRUCTIONS);
        else if (placed[i].live)
            place_node(program, placed, i);
    }
    if (!program->output_count)
        npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT, "it has no output");
}
