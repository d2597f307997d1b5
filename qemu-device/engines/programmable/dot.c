// SPDX-License-Identifier: MIT
/* Matrix products of tiles, in parts that the cube engine's kernels add to the result in place. */
#include "cube/cube.h"
#include "programmable/programmable.h"

#define PART_ROWS    256
#define PART_COLUMNS 256
#define PART_DEPTH   CUBE_DENSE_DEPTH

/* For operands that are not held in the type of the sums. */
struct converted {
    uint64_t a[PART_ROWS * PART_DEPTH];
    uint64_t b[PART_DEPTH * PART_COLUMNS];
    uint64_t sums[PART_ROWS * PART_COLUMNS];
};

_Static_assert(sizeof(struct converted) <= NPU_TILE_SCRATCH_SIZE, "a part fits in scratch");

struct problem {
    uint32_t batches, rows, columns, depth;
};

static struct problem problem_of(const struct pe_register *result, const struct pe_register *a)
{
    const uint32_t *last = &result->dims[result->rank - 1];

    return (struct problem){result->rank == 3 ? result->dims[0] : 1, last[-1], last[0],
                            a->dims[a->rank - 1]};
}

uint32_t npu_pe_dot_parts(const struct pe_register *result, const struct pe_register *a)
{
    struct problem all = problem_of(result, a);

    return all.batches * npu_divide_up(all.rows, PART_ROWS) *
           npu_divide_up(all.columns, PART_COLUMNS) * npu_divide_up(all.depth, PART_DEPTH);
}

/* Takes the innermost index out of a part's number. Returns the first place, and sets the count. */
static uint32_t take_range(uint32_t *part, uint32_t size, uint32_t most, unsigned int *out_count)
{
    uint32_t parts = npu_divide_up(size, most), first = *part % parts * most;

    *part /= parts;
    *out_count = NPU_MIN(size - first, most);
    return first;
}

/* A rectangle of a tile's matrices, in the type of the sums: where it lies, or else in buffer. */
static struct cube_matrix borrow(const struct pe_register *reg, const uint8_t *data, size_t row,
                                 size_t column, size_t rows, size_t columns, unsigned int type,
                                 void *buffer)
{
    size_t pitch = reg->dims[reg->rank - 1], size = npu_hw_type_size(type);

    data += (row * pitch + column) * reg->size;
    if (reg->type == type)
        return (struct cube_matrix){(void *)data, pitch};
    for (size_t i = 0; i < rows; i++) {
        uint8_t *line = (uint8_t *)buffer + i * columns * size;
        const uint8_t *from = data + i * pitch * reg->size;

        if (reg->type == NPU_HW_BOOL)
            npu_pe_widen(line, type, from, NPU_HW_BOOL, false, columns);
        else
            npu_convert(line, type, from, reg->type, columns);
    }
    return (struct cube_matrix){buffer, columns};
}

static cube_dense_kernel *kernel_for(unsigned int type)
{
    return type == NPU_HW_F32   ? NPU_SIMD_PICK(npu_cube_f32_dense)
           : type == NPU_HW_F64 ? NPU_SIMD_PICK(npu_cube_f64_dense)
           : type == NPU_HW_I32 ? NPU_SIMD_PICK(npu_cube_i32_dense)
                                : NPU_SIMD_PICK(npu_cube_i64_dense);
}

static void run_part(struct pe_machine *m, const struct pe_step *step, uint32_t part, uint8_t *out,
                     bool is_from_zero)
{
    const struct pe_register *result = &m->registers[step->result];
    const struct pe_register *a = &m->registers[step->sources[0]];
    const struct pe_register *b = &m->registers[step->sources[1]];
    unsigned int type = npu_vector_register_type(result->type);
    struct problem all = problem_of(result, a);
    struct converted *buffers = m->scratch;
    struct cube_dense product;
    uint32_t depth = take_range(&part, all.depth, PART_DEPTH, &product.depth);
    uint32_t column = take_range(&part, all.columns, PART_COLUMNS, &product.columns);
    uint32_t row = take_range(&part, all.rows, PART_ROWS, &product.rows);

    row += part * all.rows;
    product.a_step = 1;
    product.adding = depth || !is_from_zero;
    product.a = borrow(a, pe_whole(m, step->sources[0]), row, depth, product.rows, product.depth,
                       type, buffers->a);
    product.b = borrow(b, pe_whole(m, step->sources[1]), part * all.depth + depth, column,
                       product.depth, product.columns, type, buffers->b);
    product.sums = borrow(result, out, row, column, product.adding ? product.rows : 0,
                          product.columns, type, buffers->sums);
    kernel_for(type)(&product);
    for (size_t i = 0; type != result->type && i < product.rows; i++)
        npu_convert(out + ((row + i) * all.columns + column) * result->size, result->type,
                    (float *)buffers->sums + i * product.columns, type, product.columns);
}

enum pe_outcome npu_pe_dot(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *result = &m->registers[step->result];
    const struct pe_value *c = &m->values[step->sources[2]];
    uint8_t *out = pe_target(m, step->result, result->full);
    uint32_t part = m->frame->progress;

    /* This is kept from the first part, which changes the form of a c that is also a or b. */
    if (!part)
        m->frame->carry[1] = !c->varying && !c->base;

    bool is_from_zero = m->frame->carry[1];

    if (!part && !is_from_zero) {
        if (c->form == PE_DENSE && c->data == out &&
            m->registers[step->sources[2]].count == result->count)
            pe_whole(m, step->sources[2]);
        else
            npu_pe_expand(c, result->size,
                          &(struct pe_range){result, result->full, 0, result->count}, out);
    }
    /* The one element of a result with no memory of its own waits in the frame. */
    if (part && !result->full)
        m->cell = m->frame->carry[0];
    run_part(m, step, part, out, is_from_zero);
    m->frame->carry[0] = m->cell;
    if (pe_has_more(m, part + 1, npu_pe_dot_parts(result, &m->registers[step->sources[0]])))
        return PE_AGAIN;
    return pe_commit(m, step->result, result->full, 0);
}
