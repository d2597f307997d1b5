// SPDX-License-Identifier: MIT
/*
 * Reductions and scans with a body, which runs on up to NPU_BC_LANES values at once.
 *
 * The lines along the axis are taken in groups. Each lane goes through one line, a move at a time.
 * If there are too few lines to fill the lanes, a fold cuts each into segments, and ends by
 * combining neighbouring segments. So the order of the elements is always kept.
 */
#include "programmable/programmable.h"

#define LANES      NPU_BC_LANES
#define PART_STEPS 256 /* of the body */
#define PART_NS    200000

struct fold {
    struct pe_machine *m;
    const struct pe_step *step;
    unsigned int tiles;
    struct pe_split split;
    uint32_t width;    /* the lanes in use: fewer for a slow body, since a move cannot be paused */
    uint32_t segments; /* of a line; a power of two */
    uint32_t moves;    /* in a segment */
    uint32_t lanes;    /* of the current group */
    uint32_t starts[LANES];

    /* For each tile: its elements, the values so far, and the next ones. */
    const uint8_t *data[NPU_BC_MAX_FOLDED];
    uint8_t *left[NPU_BC_MAX_FOLDED], *right[NPU_BC_MAX_FOLDED];
    uint8_t size[NPU_BC_MAX_FOLDED];
    uint64_t spare[LANES]; /* the next values, if there is no body */
};

static bool has_body(const struct pe_step *step)
{
    return step->in->opcode != NPU_BC_REDUCE;
}

/* A body's operand: its own register, or another of the kernel's scalars. */
static const void *lanes_of(const struct pe_machine *m, unsigned int reg, uint32_t lanes,
                            void *buffer)
{
    if (m->registers[reg].is_lane)
        return pe_slot(m, reg);
    npu_repeat(buffer, &m->values[reg].base, lanes, m->registers[reg].size);
    return buffer;
}

static void run_body(const struct fold *fold, uint32_t lanes)
{
    const struct pe_step *yield = fold->step + fold->step->part;
    uint64_t buffers[NPU_BC_MAX_FOLDED][LANES];

    for (const struct pe_step *step = fold->step + 2; step < yield; step++) {
        const void *in[3] = {0};

        for (unsigned int i = 0; i < step->map.arity; i++)
            in[i] = lanes_of(fold->m, step->sources[i], lanes, buffers[i]);
        npu_pe_apply(&step->map, pe_slot(fold->m, step->result), in, lanes);
    }
    /* A value that is yielded may itself be one of those so far. */
    for (unsigned int t = 0; t < fold->tiles; t++)
        memmove(buffers[t], lanes_of(fold->m, yield->operands[t], lanes, buffers[t]),
                lanes * fold->size[t]);
    for (unsigned int t = 0; t < fold->tiles; t++)
        memcpy(fold->left[t], buffers[t], lanes * fold->size[t]);
}

static void combine(const struct fold *fold, uint32_t lanes)
{
    if (has_body(fold->step))
        run_body(fold, lanes);
    else
        npu_pe_apply(&fold->step->map, fold->left[0],
                     (const void *[3]){fold->left[0], fold->right[0]}, lanes);
}

NPU_INLINE void transfer_as(const struct fold *fold, uint8_t *lanes, uint8_t *tile, size_t size,
                            bool to_tile)
{
    for (uint32_t lane = 0; lane < fold->lanes; lane++) {
        uint8_t *own = lanes + lane * size, *element = tile + fold->starts[lane] * size;

        memmove(to_tile ? element : own, to_tile ? own : element, size);
    }
}

/* Copies between the lanes and their elements at one place along the axis. */
static void transfer(const struct fold *fold, uint8_t *lanes, const uint8_t *tile, uint32_t place,
                     size_t size, bool to_tile)
{
    uint8_t *first = (uint8_t *)tile + (size_t)place * fold->split.inner * size;

    if (size == sizeof(uint32_t))
        transfer_as(fold, lanes, first, sizeof(uint32_t), to_tile);
    else
        transfer_as(fold, lanes, first, size, to_tile);
}

static void open_fold(struct fold *fold, struct pe_machine *m, const struct pe_step *step)
{
    fold->m = m;
    fold->step = step;
    fold->tiles = step->in->sources;
    fold->split = pe_split_at(&m->registers[step->sources[0]], step->in->immediate);
    fold->width = LANES;
    while (fold->width > 1 && fold->width * step->body_cost > PART_NS)
        fold->width /= 2;
    fold->segments = 1;
    while (step->in->opcode != NPU_BC_SCAN && fold->split.length % (2 * fold->segments) == 0 &&
           2 * fold->segments * fold->split.outer * fold->split.inner <= fold->width)
        fold->segments *= 2;
    fold->moves = fold->split.length / fold->segments;
    for (unsigned int t = 0; t < fold->tiles; t++) {
        fold->data[t] = pe_whole(m, pe_source(step, t));
        fold->size[t] = m->registers[pe_source(step, t)].size;
        fold->left[t] = has_body(step) ? pe_slot(m, step[1].operands[t]) : (void *)m->frame->carry;
        fold->right[t] =
            has_body(step) ? pe_slot(m, step[1].operands[fold->tiles + t]) : (void *)fold->spare;
    }
}

static void open_group(struct fold *fold, uint32_t first_line)
{
    struct pe_split split = fold->split;

    fold->lanes = NPU_MIN(split.outer * split.inner - first_line, fold->width) * fold->segments;
    for (uint32_t lane = 0, line = first_line; lane < fold->lanes; line++) {
        uint32_t start = line / split.inner * split.length * split.inner + line % split.inner;

        for (uint32_t segment = 0; segment < fold->segments; segment++)
            fold->starts[lane++] = start + segment * fold->moves * split.inner;
    }
}

/* Where a result is gathered. One with a single element waits in the first lane instead. */
static uint8_t *result_of(const struct fold *fold, unsigned int tile)
{
    unsigned int reg = fold->step->operands[tile];

    return fold->m->registers[reg].full ? pe_slot(fold->m, reg) : fold->left[tile];
}

static void close_group(const struct fold *fold, uint32_t first_line)
{
    uint32_t lanes = fold->lanes;

    for (uint32_t segments = fold->segments; segments > 1; segments /= 2) {
        lanes /= 2;
        for (unsigned int t = 0; t < fold->tiles; t++) {
            size_t size = fold->size[t];

            for (uint32_t lane = 0; lane < lanes; lane++) {
                memmove(fold->right[t] + lane * size, fold->left[t] + (2 * lane + 1) * size, size);
                memmove(fold->left[t] + lane * size, fold->left[t] + 2 * lane * size, size);
            }
        }
        combine(fold, lanes);
    }
    for (unsigned int t = 0; t < fold->tiles; t++)
        memmove(result_of(fold, t) + (size_t)first_line * fold->size[t], fold->left[t],
                lanes * fold->size[t]);
}

static void make_move(const struct fold *fold, uint32_t move)
{
    bool is_scan = fold->step->in->opcode == NPU_BC_SCAN;
    uint32_t place = is_scan && fold->step->in->suffix ? fold->moves - 1 - move : move;

    for (unsigned int t = 0; t < fold->tiles; t++)
        transfer(fold, move ? fold->right[t] : fold->left[t], fold->data[t], place, fold->size[t],
                 false);
    if (move)
        combine(fold, fold->lanes);
    for (unsigned int t = 0; is_scan && t < fold->tiles; t++)
        transfer(fold, fold->left[t], result_of(fold, t), place, fold->size[t], true);
}

enum pe_outcome npu_pe_fold(struct pe_machine *m, const struct pe_step *step)
{
    struct fold fold;

    open_fold(&fold, m, step);

    uint32_t total = npu_divide_up(fold.split.outer * fold.split.inner, fold.width) * fold.moves;
    uint32_t first = m->frame->progress;
    uint32_t most =
        NPU_MIN(PART_STEPS / (step->part + 1), PART_NS / (fold.width * step->body_cost + 1)) + 1;
    uint32_t end = step->releases ? NPU_MIN(total, first + most) : total;

    for (uint32_t at = first; at < end; at++) {
        uint32_t first_line = at / fold.moves * fold.width, move = at % fold.moves;

        if (at == first || !move)
            open_group(&fold, first_line);
        make_move(&fold, move);
        if (move + 1 == fold.moves && step->in->opcode != NPU_BC_SCAN)
            close_group(&fold, first_line);
    }
    if (pe_has_more(m, end, total))
        return PE_AGAIN;
    for (unsigned int t = 0; t < fold.tiles; t++) {
        memcpy(&m->cell, fold.left[t], fold.size[t]);
        pe_commit(m, step->operands[t], m->registers[step->operands[t]].full, 0);
    }
    m->frame->pc += step->part + 1;
    return PE_JUMP;
}
