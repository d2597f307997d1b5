// SPDX-License-Identifier: MIT
/*
 * Gives each register a lifetime, and a place in tile memory that it shares with registers of other
 * lifetimes. A lifetime is one stretch of the code, with any gaps filled in.
 */
#include "module/module.h"
#include "npu_bytecode_verify.h"

#define NONE UINT32_MAX

/* Instructions that always run together. The marks hold the last register that they were true of.
 */
struct block {
    uint32_t first, last;
    uint32_t jumps_in;  /* the first block that jumps here, or NONE */
    uint32_t next_jump; /* another that jumps to where this one does */
    uint32_t assigns, needs;
};

/* A place where a register stands. Those of one register are listed in the order of time. */
struct mention {
    uint32_t time;
    uint32_t next;
};

struct place {
    uint32_t block;
    uint32_t opener, yield; /* of the body that the instruction is part of; or NONE */
};

struct layout {
    const struct npu_bc_image *image;
    struct npu_bc_register *registers;
    struct place *places; /* for each instruction, and the end */
    struct block *blocks;
    struct mention *mentions;
    uint32_t *first_mentions; /* for each register */
    uint32_t *work;           /* room for every block, or for every register twice */
    uint32_t culprit;
};

static bool is_jump(const struct npu_bc_instruction *in)
{
    return npu_bc_operation(in->opcode)->immediate == NPU_BC_LABEL;
}

static bool falls_through(const struct npu_bc_instruction *in)
{
    return in->opcode != NPU_BC_JUMP && in->opcode != NPU_BC_RETURN;
}

static void find_blocks(struct layout *layout)
{
    const struct npu_bc_instruction *code = layout->image->instructions;
    uint32_t count = layout->image->header.instruction_count, blocks = 0;
    struct place *places = layout->places;

    /* At first, block only says whether one starts there. */
    places[0].block = places[count].block = true;
    for (uint32_t i = 0; i < count; i++) {
        places[i + 1].block |= is_jump(&code[i]) || !falls_through(&code[i]);
        if (is_jump(&code[i]))
            places[code[i].immediate].block = true;
    }
    for (uint32_t i = 0; i <= count; i++) {
        if (places[i].block)
            layout->blocks[blocks++] = (struct block){i, i, NONE, NONE, NONE, NONE};
        places[i].block = blocks - 1;
        layout->blocks[blocks - 1].last = i;
    }
    for (uint32_t i = 0; i < count; i++) {
        struct block *target =
            is_jump(&code[i]) ? &layout->blocks[places[code[i].immediate].block] : NULL;

        if (target) {
            layout->blocks[places[i].block].next_jump = target->jumps_in;
            target->jumps_in = places[i].block;
        }
    }
}

static void find_bodies(struct layout *layout)
{
    const struct npu_bc_instruction *code = layout->image->instructions;

    for (uint32_t i = 0, opener = NONE, yield = 0; i < layout->image->header.instruction_count;
         i++) {
        if (code[i].opcode == NPU_BC_FOLD || code[i].opcode == NPU_BC_SCAN) {
            for (opener = yield = i; code[yield].opcode != NPU_BC_YIELD;)
                yield++;
        }
        layout->places[i].opener = i <= yield ? opener : NONE;
        layout->places[i].yield = yield;
    }
}

static void find_mentions(struct layout *layout)
{
    const struct npu_bc_image *image = layout->image;
    uint32_t count = 0;

    memset(layout->first_mentions, 0xff, image->header.register_count * sizeof(uint32_t));
    /* Backwards, and an instruction's results before its sources. */
    for (uint32_t i = image->header.instruction_count; i--;) {
        const struct npu_bc_instruction *in = &image->instructions[i];

        for (unsigned int k = 0; k < in->results + in->sources; k++) {
            uint32_t *first = &layout->first_mentions[image->operands[in->operands + k]];

            layout->mentions[count] = (struct mention){2 * i + (k < in->results), *first};
            *first = count++;
        }
    }
}

static void extend(struct npu_bc_register *reg, uint32_t time)
{
    reg->first = time < reg->first ? time : reg->first;
    reg->last = time > reg->last ? time : reg->last;
}

/* The register is needed at the end of a block. Adds the block to the work if it passes it on. */
static void need_after(struct layout *layout, uint32_t reg, uint32_t index, uint32_t *work_count)
{
    struct block *block = &layout->blocks[index];

    extend(&layout->registers[reg], 2 * block->last + 1);
    if (block->assigns != reg && block->needs != reg) {
        block->needs = reg;
        layout->work[(*work_count)++] = index;
    }
}

/* Follows a need back from the start of a block. False if it reaches the start of the kernel. */
static bool trace_back(struct layout *layout, uint32_t reg, uint32_t start)
{
    uint32_t count = 0;

    if (layout->blocks[start].needs != reg)
        layout->work[count++] = start;
    layout->blocks[start].needs = reg;
    while (count) {
        uint32_t index = layout->work[--count];
        const struct block *block = &layout->blocks[index];

        if (!index)
            return false;
        extend(&layout->registers[reg], 2 * block->first);
        if (falls_through(&layout->image->instructions[block->first - 1]))
            need_after(layout, reg, index - 1, &count);
        for (uint32_t from = block->jumps_in; from != NONE; from = layout->blocks[from].next_jump)
            need_after(layout, reg, from, &count);
    }
    return true;
}

/* False if the register may be read before it is assigned. */
static bool find_lifetime(struct layout *layout, uint32_t index)
{
    struct npu_bc_register *reg = &layout->registers[index];
    const struct mention *mentions = layout->mentions;
    const struct place *latest = NULL, *earlier = NULL; /* of its assignments so far */

    reg->first = NONE;
    reg->last = 0;
    for (uint32_t at = layout->first_mentions[index]; at != NONE; at = mentions[at].next) {
        if (mentions[at].time % 2)
            layout->blocks[layout->places[mentions[at].time / 2].block].assigns = index;
    }
    for (uint32_t at = layout->first_mentions[index]; at != NONE; at = mentions[at].next) {
        const struct place *place = &layout->places[layout->culprit = mentions[at].time / 2];

        extend(reg, mentions[at].time);
        if (place->opener != NONE) {
            extend(reg, 2 * place->opener);
            extend(reg, 2 * place->yield + 1);
        }
        if (mentions[at].time % 2) {
            earlier = latest == place ? earlier : latest;
            latest = place;
            continue;
        }

        bool is_same_body = latest && place->opener != NONE && latest->opener == place->opener;
        /* A fold assigns its results only after its body. */
        const struct place *assigned = is_same_body ? earlier : latest;

        if (reg->kind == NPU_BC_LANE ? !is_same_body
                                     : (!assigned || assigned->block != place->block) &&
                                           !trace_back(layout, index, place->block))
            return false;
    }
    return true;
}

/* The operand, if any, whose place a register can take over as it is first assigned. */
static uint32_t find_forerunner(const struct layout *layout, const struct npu_bc_register *reg)
{
    const struct npu_bc_image *image = layout->image;
    const struct npu_bc_instruction *in = &image->instructions[reg->first / 2];
    bool is_dot = in->opcode == NPU_BC_DOT;

    if (reg->first % 2 == 0 || !in->results || npu_bc_result(image, in, 0) != reg ||
        (npu_bc_operation(in->opcode)->family != NPU_BC_MAP && in->opcode != NPU_BC_RESHAPE &&
         !is_dot))
        return NONE;
    for (unsigned int i = is_dot ? 2 : 0; i < in->sources; i++) {
        const struct npu_bc_register *source = npu_bc_source(image, in, i);

        if (source->last + 1 == reg->first &&
            npu_bc_count(image, source) == npu_bc_count(image, reg) &&
            npu_bc_held_size(source->type) == npu_bc_held_size(reg->type) &&
            !(is_dot &&
              (source == npu_bc_source(image, in, 0) || source == npu_bc_source(image, in, 1))))
            return (uint32_t)(source - image->registers);
    }
    return NONE;
}

/* Puts a register in the lowest gap between the living ones, which are listed by their offsets. */
static void place_register(struct layout *layout, uint32_t index, uint32_t *living, uint32_t *count)
{
    struct npu_bc_register *registers = layout->registers, *reg = &registers[index];
    uint32_t forerunner = find_forerunner(layout, reg), bytes = npu_bc_bytes(layout->image, reg);
    uint32_t kept = 0, at;

    for (at = 0; at < *count; at++) {
        if (registers[living[at]].last >= (reg->first & ~1U))
            living[kept++] = living[at];
    }
    *count = kept;
    for (at = 0; at < kept; at++) {
        const struct npu_bc_register *other = &registers[living[at]];

        if (living[at] == forerunner) {
            reg->offset = other->offset;
            living[at] = index;
            return;
        }
        if (forerunner == NONE && reg->offset + bytes <= other->offset)
            break;
        reg->offset = other->offset + npu_bc_bytes(layout->image, other);
    }
    memmove(&living[at + 1], &living[at], (kept - at) * sizeof(*living));
    living[at] = index;
    ++*count;
}

static int compare_starts(const void *a, const void *b, void *all)
{
    const struct npu_bc_register *registers = all;
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;

    if (registers[first].first != registers[second].first)
        return registers[first].first < registers[second].first ? -1 : 1;
    return first < second ? -1 : 1;
}

static npu_status place_registers(struct layout *layout, uint32_t *out_bytes)
{
    uint32_t *order = layout->work, count = 0, living_count = 0;

    for (uint32_t i = 0; i < layout->image->header.register_count; i++) {
        layout->registers[i].offset = 0;
        if (npu_bc_bytes(layout->image, &layout->registers[i]))
            order[count++] = i;
    }
    qsort_r(order, count, sizeof(*order), compare_starts, layout->registers);
    *out_bytes = 0;
    for (uint32_t i = 0; i < count; i++) {
        const struct npu_bc_register *reg = &layout->registers[order[i]];

        if (reg->first != NONE)
            place_register(layout, order[i], order + count, &living_count);

        uint32_t end = reg->offset + npu_bc_bytes(layout->image, reg);

        *out_bytes = end > *out_bytes ? end : *out_bytes;
        layout->culprit = reg->first / 2;
        if (end > NPU_BC_MAX_TILE_BYTES)
            return npu_fail(NPU_ERROR_LIMIT,
                            "the tiles that are needed here take more than %u MiB of tile memory",
                            NPU_BC_MAX_TILE_BYTES >> 20);
    }
    return NPU_OK;
}

static npu_status lay_out(struct layout *layout, uint32_t *out_bytes)
{
    const struct npu_bc_image *image = layout->image;

    find_blocks(layout);
    find_bodies(layout);
    find_mentions(layout);
    for (uint32_t i = 0; i < image->header.register_count; i++) {
        if (image->registers[i].kind >= NPU_BC_VARIABLE && !find_lifetime(layout, i))
            return npu_invalid("%%%.64s may be read before it is assigned",
                               image->strings + image->registers[i].name);
    }
    return place_registers(layout, out_bytes);
}

npu_status npu_image_lay_out(void *data, struct npu_bc_image *image, uint32_t *out_index)
{
    struct npu_bc_header *header = data;
    size_t instructions = header->instruction_count + 1, registers = header->register_count + 1;
    NPU_AUTO_FREE struct place *places = calloc(instructions, sizeof(*places));
    NPU_AUTO_FREE struct block *blocks = calloc(instructions, sizeof(*blocks));
    NPU_AUTO_FREE struct mention *mentions = calloc(header->operand_count + 1, sizeof(*mentions));
    NPU_AUTO_FREE uint32_t *first_mentions = calloc(registers, sizeof(uint32_t));
    NPU_AUTO_FREE uint32_t *work = calloc(instructions + 2 * registers, sizeof(uint32_t));
    struct layout layout = {image,    (void *)(header + 1), places, blocks,
                            mentions, first_mentions,       work,   NPU_BC_NOWHERE};
    npu_status status = places && blocks && mentions && first_mentions && work
                            ? lay_out(&layout, &header->tile_bytes)
                            : npu_fail_no_memory();

    image->header = *header;
    *out_index = layout.culprit;
    return status;
}
