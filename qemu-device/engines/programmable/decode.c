// SPDX-License-Identifier: MIT
/* Turns a private copy of the image into registers and steps. */
#include "npu_bytecode_verify.h"
#include "programmable/programmable.h"

#define STEP_NS        10
#define FLOPS_PER_NS   64
#define MAX_COST       100000000
#define ELEMENTS_IN_NS 4 /* that are only moved */

static pe_handler *const handlers[NPU_BC_OPCODE_COUNT] = {
    [NPU_BC_PROGRAM_ID] = npu_pe_program_id,
    [NPU_BC_PROGRAM_COUNT] = npu_pe_program_count,
    [NPU_BC_IOTA] = npu_pe_iota,
    [NPU_BC_RESHAPE] = npu_pe_reshape,
    [NPU_BC_PERMUTE] = npu_pe_permute,
    [NPU_BC_SLICE] = npu_pe_slice,
    [NPU_BC_CONCAT] = npu_pe_concat,
    [NPU_BC_GATHER] = npu_pe_gather,
    [NPU_BC_HISTOGRAM] = npu_pe_histogram,
    [NPU_BC_REDUCE] = npu_pe_reduce,
    [NPU_BC_CUMSUM] = npu_pe_cumsum,
    [NPU_BC_FOLD] = npu_pe_fold,
    [NPU_BC_SCAN] = npu_pe_fold,
    [NPU_BC_DOT] = npu_pe_dot,
    [NPU_BC_LOAD] = npu_pe_load,
    [NPU_BC_STORE] = npu_pe_store,
    [NPU_BC_LOAD_BLOCK] = npu_pe_load_block,
    [NPU_BC_STORE_BLOCK] = npu_pe_store_block,
    [NPU_BC_ATOMIC] = npu_pe_atomic,
    [NPU_BC_CAS] = npu_pe_atomic,
    [NPU_BC_JUMP] = npu_pe_jump,
    [NPU_BC_JUMP_IF] = npu_pe_jump_if,
    [NPU_BC_JUMP_UNLESS] = npu_pe_jump_if,
    [NPU_BC_RETURN] = npu_pe_return,
    [NPU_BC_ASSERT] = npu_pe_assert,
    [NPU_BC_PRINT] = npu_pe_print,
};

static size_t whole_lines(size_t bytes)
{
    return npu_divide_up(bytes, NPU_BC_ALIGNMENT) * NPU_BC_ALIGNMENT;
}

static size_t registers_size(const struct npu_packet_module *packet)
{
    return whole_lines(packet->register_count * sizeof(struct pe_register));
}

size_t npu_pe_decoded_size(const struct npu_packet_module *packet)
{
    return whole_lines(packet->image_size) + registers_size(packet) +
           whole_lines((packet->instruction_count + 1) * sizeof(struct pe_step));
}

static bool fits_packet(const struct npu_bc_image *image, const struct npu_packet_module *packet)
{
    const struct npu_bc_header *header = &image->header;
    unsigned int pointers = 0;

    for (uint32_t i = 0; i < header->parameter_count; i++)
        pointers += image->registers[i].type == NPU_BC_PTR;
    return header->register_count == packet->register_count &&
           header->instruction_count == packet->instruction_count &&
           header->tile_bytes == packet->tile_bytes && pointers == packet->buffer_count &&
           header->parameter_count - pointers == packet->scalar_count;
}

static struct pe_register decode_register(const struct npu_bc_image *image,
                                          const struct npu_bc_register *declared)
{
    struct pe_register reg = {
        .dims = &image->dims[declared->dims],
        .count = npu_bc_count(image, declared),
        .offset = declared->offset,
        .type = declared->type,
        .size = npu_bc_held_size(declared->type),
        .rank = declared->rank,
        .is_lane = declared->kind == NPU_BC_LANE,
    };

    for (unsigned int d = 0; d < reg.rank; d++) {
        reg.full |= (reg.dims[d] > 1) << d;
        if (d < PE_RANK)
            reg.reach[d] = reg.dims[d] - 1;
    }
    return reg;
}

static struct pe_map plan_combiner(unsigned int opcode, unsigned int type)
{
    return npu_pe_plan_map(opcode, NPU_BC_NEAREST, (const uint8_t[3]){type, type}, type);
}

/* Completes a step that is not elementwise, and returns the cost of its elements. */
static uint64_t decode_special(struct pe_launch *launch, struct pe_step *step)
{
    const struct npu_bc_instruction *in = step->in;
    const struct pe_register *registers = launch->registers;
    uint64_t count = 0;

    for (unsigned int i = 0; i < in->results + in->sources; i++)
        count = NPU_MAX(count, registers[step->operands[i]].count);
    step->run = handlers[in->opcode];
    step->releases = count > PE_PART;

    switch (in->opcode) {
    case NPU_BC_REDUCE:
        step->map = plan_combiner(in->suffix, registers[step->result].type);
        break;
    case NPU_BC_FOLD:
    case NPU_BC_SCAN:
        while (in[step->part].opcode != NPU_BC_YIELD)
            step->body_cost += step[++step->part].cost - STEP_NS + 1;
        step->releases = true;
        return count * step->body_cost;
    case NPU_BC_DOT: {
        const struct pe_register *result = &registers[step->result];
        const struct pe_register *a = &registers[step->sources[0]];

        step->releases = npu_pe_dot_parts(result, a) > 1;
        return 2ULL * result->count * a->dims[a->rank - 1] / FLOPS_PER_NS;
    }
    case NPU_BC_LOAD:
        step->ordered = in->suffix;
        step->releases |= step->ordered;
        break;
    case NPU_BC_STORE:
    case NPU_BC_STORE_BLOCK:
        step->releases = false; /* it knows better what it overwrites */
        break;
    case NPU_BC_ATOMIC:
    case NPU_BC_CAS:
        step->map = plan_combiner(in->opcode == NPU_BC_CAS ? NPU_BC_MOV : in->suffix,
                                  registers[step->sources[1]].type);
        step->ordered = step->releases = true;
        return count * ELEMENTS_IN_NS;
    case NPU_BC_PRINT:
        launch->has_print = true;
        break;
    default:
        break;
    }
    return count / ELEMENTS_IN_NS;
}

static void decode_step(struct pe_launch *launch, const struct npu_bc_instruction *in,
                        struct pe_step *step)
{
    const struct npu_bc_image *image = &launch->image;
    unsigned int family = npu_bc_operation(in->opcode)->family;

    *step = (struct pe_step){.in = in, .operands = &image->operands[in->operands]};
    if (in->results || family == NPU_BC_MEMORY)
        step->result = npu_bc_extent(image, in) - image->registers;
    for (unsigned int i = 0; i < in->sources && i < 3; i++)
        step->sources[i] = pe_source(step, i);
    if (family == NPU_BC_MAP)
        npu_pe_decode_map(launch->registers, step);
    else
        step->cost = npu_min(decode_special(launch, step), MAX_COST);
    step->cost += STEP_NS;
    launch->has_ordered |= step->ordered;
}

bool npu_pe_decode(struct pe_launch *launch, uint8_t *memory)
{
    const struct npu_packet_module *packet = launch->packet;
    struct npu_bc_image *image = &launch->image;
    uint32_t wrong;

    npu_span_read(&launch->spans[PE_SPAN_IMAGE], 0, memory, packet->image_size);
    if (!npu_bc_open(memory, packet->image_size, image) || npu_bc_verify(image, &wrong) ||
        !fits_packet(image, packet))
        return false;

    memory += whole_lines(packet->image_size);
    launch->registers = (struct pe_register *)memory;
    launch->steps = (struct pe_step *)(memory + registers_size(packet));
    for (uint32_t i = 0; i < packet->register_count; i++)
        launch->registers[i] = decode_register(image, &image->registers[i]);
    /* Backwards, since a fold needs the costs of its body. */
    for (uint32_t i = packet->instruction_count; i--;)
        decode_step(launch, &image->instructions[i], &launch->steps[i]);
    launch->steps[packet->instruction_count] =
        (struct pe_step){.run = npu_pe_return, .cost = STEP_NS};
    for (uint32_t i = packet->instruction_count; i--;)
        npu_pe_choose_floats(launch, i);
    npu_pe_find_invariants(launch);
    return true;
}
