/* SPDX-License-Identifier: MIT */
/* Runs vector instructions on one block. */
#include <math.h>

#include "common/patch.h"
#include "vector/vector.h"

/* An operand this large is not in a core's own cache. */
#define UNCACHED_BYTES (1 << 20)
#define AHEAD_BYTES    768

/* What a section works on: a block, a value for each of its rows, or one value. */
struct block {
    struct npu_vector_tile *tile;
    const struct npu_vector_job *state;
    enum npu_scope scope;
    size_t rows, columns;
    bool vertical; /* as the job's, but row values always form one line */
};

static uint8_t *buffer_at(const struct npu_vector_tile *tile, unsigned int index)
{
    return tile->buffers + index * tile->state->buffer_bytes;
}

static void *staging(const struct block *block)
{
    return buffer_at(block->tile, block->state->count);
}

static inline struct npu_patch patch_of(const struct block *block, unsigned int operand)
{
    const struct npu_vector_job *state = block->state;
    int64_t down = state->grid.rows.axis[0].strides[operand];
    int64_t across = state->grid.columns.axis[0].strides[operand];

    return (struct npu_patch){
        .offset = state->arrays[operand].origin + block->tile->row.offsets[operand] +
                  block->tile->column.offsets[operand],
        .line_stride = block->vertical ? across : down,
        .stride = block->vertical ? down : across,
        .lines = block->vertical ? block->columns : block->rows,
        .length = block->vertical ? block->rows : block->columns,
        .element_size = state->arrays[operand].element_size,
    };
}

/* An operand's own memory, if it can serve as a register; or else NULL. */
static inline void *in_place(const struct block *block, unsigned int operand,
                             const struct npu_patch *patch)
{
    const struct npu_span *span = &block->tile->job->spans[block->state->arrays[operand].span];
    size_t bytes = patch->lines * patch->length * patch->element_size;
    uint8_t *memory = npu_patch_is_dense(patch) ? npu_patch_pointer(span, patch) : NULL;

    if (memory && span->data && span->size >= UNCACHED_BYTES &&
        patch->offset + 2 * bytes <= span->size)
        block->tile->ahead[operand % NPU_VECTOR_AHEAD] =
            (struct npu_vector_ahead){memory + bytes, memory + 2 * bytes};
    return memory;
}

/* Memory would sit idle while instructions work in the cache, so each asks for a little more. */
static inline void fetch_ahead(struct npu_vector_tile *tile)
{
    for (struct npu_vector_ahead *at = tile->ahead; at < tile->ahead + NPU_VECTOR_AHEAD; at++) {
        size_t bytes = NPU_MIN((size_t)(at->end - at->next), AHEAD_BYTES);

        if (!bytes)
            continue;
        for (size_t i = 0; i < bytes; i += 64)
            __builtin_prefetch(at->next + i, 0, 2);
        at->next += bytes;
    }
}

/* Whether a value's own buffer holds this already. If not, the caller fills it. */
static bool holds(struct npu_vector_held *held, uint64_t place, uint64_t lines, uint64_t length)
{
    uint64_t shape = lines << 32 | length;

    if (held->shape == shape && held->place == place)
        return true;
    *held = (struct npu_vector_held){place, shape};
    return false;
}

/* Repeats a value of a tile or a row over the block. */
static const void *spread(const struct block *block, unsigned int value)
{
    struct npu_vector_tile *tile = block->tile;
    const struct npu_grid *grid = &block->state->grid;
    int64_t size = npu_hw_type_size(block->state->values[value].type);
    uint8_t *to = buffer_at(tile, value), *from = (uint8_t *)tile->values[value];

    if (block->state->values[value].scope == NPU_SCOPE_TILE) {
        if (!holds(&tile->held[value], 0, 1, 1))
            npu_repeat(to, from, grid->rows.block * grid->columns.block, size);
    } else if (!holds(&tile->held[value], tile->row_block, block->rows, block->columns)) {
        struct npu_plane plane = {to, (int64_t)block->columns * size, size};

        if (block->vertical)
            plane = (struct npu_plane){to, size, (int64_t)block->rows * size};
        npu_plane_copy(plane, (struct npu_plane){from, size, 0}, block->rows, block->columns, size);
    }
    return to;
}

static inline const void *source(const struct block *block, unsigned int value)
{
    return block->state->values[value].scope == block->scope ? block->tile->values[value]
                                                             : spread(block, value);
}

static void write_indices(uint64_t *out, const struct npu_patch *patch)
{
    for (size_t line = 0; line < patch->lines; line++) {
        uint64_t index = patch->offset + line * patch->line_stride;

        for (size_t i = patch->length; i--; index += patch->stride)
            *out++ = index;
    }
}

static const void *load(const struct block *block, unsigned int value, void *out)
{
    const struct npu_vector_job *state = block->state;
    const struct npu_vector_instruction *in = &state->code[value];
    const struct npu_vector_operand *operand = state->operands[in->a];
    struct npu_patch patch = patch_of(block, in->a);
    unsigned int type = in->b && operand->type != NPU_HW_BOOL ? NPU_HW_BOOL : in->type;
    size_t count = block->rows * block->columns;
    bool same = operand->type == type && !in->b;

    if (block->scope == NPU_SCOPE_ELEMENT) {
        const void *memory = NULL;

        if (same && operand->role == NPU_VECTOR_INPUT && !state->values[value].own_copy)
            memory = in_place(block, in->a, &patch);
        if (memory)
            return memory;
        if (holds(&block->tile->held[value], patch.offset, patch.lines, patch.length))
            return out;
    }

    if (operand->role == NPU_VECTOR_INPUT) {
        npu_patch_read_as(&block->tile->job->spans[state->arrays[in->a].span], &patch,
                          operand->type, out, type, staging(block));
    } else if (operand->role == NPU_VECTOR_IMMEDIATE) {
        npu_convert(out, type, &operand->address, operand->type, 1);
    } else {
        write_indices(same ? out : staging(block), &patch);
        if (!same)
            npu_convert(out, type, staging(block), NPU_HW_I64, count);
    }
    if (type != in->type)
        npu_convert(out, in->type, memcpy(staging(block), out, count), type, count);
    return out;
}

static void store(const struct block *block, const struct npu_vector_instruction *in)
{
    const struct npu_array *array = &block->state->arrays[in->b];
    struct npu_patch patch = patch_of(block, in->b);
    void *memory = NULL;

    if (block->state->streamed >> in->b & 1 && array->type == in->type)
        memory = in_place(block, in->b, &patch);
    if (memory)
        npu_copy_streaming(memory, source(block, in->a),
                           patch.lines * patch.length * patch.element_size);
    else
        npu_patch_write_as(&block->tile->job->spans[array->span], &patch, array->type,
                           source(block, in->a), in->type, staging(block));
}

static bool lookup(const struct block *block, const struct npu_vector_instruction *in, void *out)
{
    const struct npu_array *array = &block->state->arrays[in->b];
    const struct npu_span *span = &block->tile->job->spans[array->span];
    const uint64_t *indices = source(block, in->a);
    size_t count = block->rows * block->columns, size = array->element_size;
    uint64_t limit = span->size / size, contiguous;
    uint8_t *to = array->type == in->type ? out : staging(block);

    for (size_t i = 0; i < count; i++, to += size) {
        uint64_t index = __atomic_load_n(&indices[i], __ATOMIC_RELAXED);
        const uint8_t *from;

        if (index >= limit)
            return npu_job_fault(block->tile->job, NPU_FAULT_INDEX, index);
        from = npu_span_at(span, index * size, &contiguous);
        if (size == 4)
            memmove(to, from, 4);
        else if (size == 2)
            memmove(to, from, 2);
        else if (size == 8)
            memmove(to, from, 8);
        else
            *to = *from;
    }
    if (array->type != in->type)
        npu_convert(out, in->type, staging(block), array->type, count);
    return true;
}

static bool check(const struct block *block, const struct npu_vector_instruction *in, int64_t *out)
{
    const int64_t *indices = source(block, in->a), *limits = source(block, in->b);

    for (size_t i = 0; i < block->rows * block->columns; i++) {
        int64_t index = __atomic_load_n(&indices[i], __ATOMIC_RELAXED);

        if (index < 0 || index >= limits[i])
            return npu_job_fault(block->tile->job, NPU_FAULT_INDEX, index);
        out[i] = index;
    }
    return true;
}

static void cast(const struct block *block, const struct npu_vector_instruction *in, void *out)
{
    unsigned int type = block->state->values[in->a].type;
    size_t count = block->rows * block->columns;

    if (in->b == in->type) {
        npu_convert(out, in->type, source(block, in->a), type, count);
    } else {
        npu_convert(staging(block), in->b, source(block, in->a), type, count);
        npu_convert(out, in->type, staging(block), in->b, count);
    }
}

static void reduce(const struct block *block, unsigned int value)
{
    const struct npu_row_kernels *kernels = NPU_SIMD_PICK(npu_row_kernels);
    const struct npu_vector_instruction *in = &block->state->code[value];
    struct npu_vector_tile *tile = block->tile;
    uint8_t *sums = tile->sums + block->state->values[value].sum * block->state->row_bytes;
    const struct npu_vector_reads *reads = &block->state->reads[value];
    unsigned int opcode = reads->fusion ? NPU_REDUCE_DOT : in->opcode, lane = npu_lane_of(in->type);
    const void *a = source(block, reads->values[0]);
    const void *b = reads->fusion ? tile->values[reads->values[1]] : a;

    if (npu_is_muffled(in))
        tile->flags |= npu_fp_flags();
    if (reads->fusion == NPU_FUSED_SPREAD)
        kernels->spread[lane](sums, a, b, block->rows, block->columns);
    else if (block->vertical)
        kernels->across[opcode][lane](sums, a, b, block->columns, block->rows);
    else
        kernels->along[opcode][lane](sums, a, b, block->rows, block->columns);
    if (npu_is_muffled(in))
        npu_fp_clear();
}

static const void *finish_reduction(const struct block *block, unsigned int value, void *out)
{
    const struct npu_vector_instruction *in = &block->state->code[value];
    const uint8_t *totals =
        block->tile->totals + block->state->values[value].sum * block->state->row_bytes;

    if (npu_sum_type(in->opcode, in->type) == in->type)
        return totals;
    npu_convert(out, in->type, totals, npu_sum_type(in->opcode, in->type), block->rows);
    return out;
}

/* Arithmetic with one number for each line, or for all, needs no block of copies of it. */
static inline bool map_by_row(const struct block *block, const struct npu_vector_instruction *in,
                              void *out)
{
    const struct npu_vector_value *values = block->state->values;
    const void **data = block->tile->values;
    bool swap = values[in->a].scope < block->scope && in->opcode != NPU_VOP_SUB &&
                in->opcode != NPU_VOP_DIV;
    unsigned int a = swap ? in->b : in->a, b = swap ? in->a : in->b, lane = npu_lane_of(in->type);
    const struct npu_row_kernels *kernels = NPU_SIMD_PICK(npu_row_kernels);
    npu_by_row_fn *kernel = kernels->by_row[in->opcode][lane];
    const void *c = NULL;

    if (values[b].scope == block->scope || values[a].scope != block->scope ||
        (values[b].scope == NPU_SCOPE_ROW && block->vertical))
        return false;
    if (in->opcode == NPU_VOP_MULADD && values[in->c].scope == values[b].scope) {
        kernel = kernels->affine[lane];
        c = data[in->c];
    } else if (in->opcode == NPU_VOP_MULADD) {
        c = source(block, in->c);
    }

    if (values[b].scope == NPU_SCOPE_TILE)
        kernel(out, data[a], data[b], c, 1, block->rows * block->columns);
    else
        kernel(out, data[a], data[b], c, block->rows, block->columns);
    return true;
}

/* Where every row is the same, the first stands for all, and the rest stay out of the cache. */
static struct npu_lines lines_of(const struct block *block, unsigned int value)
{
    const struct npu_vector_instruction *in = &block->state->code[value];
    bool same = in->opcode == NPU_VOP_LOAD && !block->state->grid.rows.axis[0].strides[in->a];

    return (struct npu_lines){source(block, value), same ? 0 : block->columns};
}

static void normalise(const struct block *block, unsigned int value, void *out)
{
    const uint8_t *reads = block->state->reads[value].values;
    const void **data = block->tile->values;

    NPU_SIMD_PICK(npu_row_kernels)
        ->norm[npu_lane_of(block->state->code[value].type)](
            out, data[reads[0]], data[reads[1]], data[reads[2]], lines_of(block, reads[3]),
            lines_of(block, reads[4]), block->rows, block->columns);
}

static inline void map(const struct block *block, const struct npu_vector_instruction *in,
                       void *out)
{
    bool linear =
        in->opcode == NPU_VOP_MULADD || (in->opcode >= NPU_VOP_ADD && in->opcode <= NPU_VOP_DIV);
    unsigned int sources = npu_vop_sources(in->opcode);
    const void *a, *b, *c;

    if (linear && npu_hw_type_is_float(in->type) && map_by_row(block, in, out))
        return;
    a = source(block, in->a);
    b = sources > 1 ? source(block, in->b) : a;
    c = sources > 2 ? source(block, in->c) : a;
    block->tile->flags |= npu_vector_map(in, out, a, b, c, block->rows * block->columns);
}

bool npu_vector_execute(struct npu_vector_tile *tile, unsigned int section, enum npu_scope scope)
{
    const struct npu_vector_job *state = tile->state;
    const struct block block = {
        .tile = tile,
        .state = state,
        .scope = scope,
        .rows = scope == NPU_SCOPE_TILE ? 1 : tile->row.size,
        .columns = scope == NPU_SCOPE_ELEMENT ? tile->column.size : 1,
        .vertical = scope != NPU_SCOPE_ELEMENT || state->vertical,
    };
    unsigned int stored = NPU_NO_INSTRUCTION;

    for (unsigned int s = state->sections[section]; s < state->sections[section + 1]; s++) {
        unsigned int value = state->steps[s].instruction;
        const struct npu_vector_instruction *in = &state->code[value];
        void *out = scope == NPU_SCOPE_ELEMENT ? buffer_at(tile, state->steps[s].buffer)
                                               : tile->row_values + value * state->row_bytes;

        if (s == state->direct_step) {
            unsigned int operand = state->code[state->direct_store].b;
            struct npu_patch patch = patch_of(&block, operand);
            void *memory = in_place(&block, operand, &patch);

            out = memory ? memory : out;
            stored = memory ? state->direct_store : stored;
        }
        tile->values[value] = out;
        if (state->busy)
            fetch_ahead(tile);

        switch (in->opcode) {
        case NPU_VOP_LOAD:
            tile->values[value] = load(&block, value, out);
            break;
        case NPU_VOP_IMMEDIATE:
            npu_convert(out, in->type, &state->immediates[in->a], in->b, 1);
            break;
        case NPU_VOP_STORE:
            if (value != stored)
                store(&block, in);
            break;
        case NPU_VOP_LOOKUP:
            if (!lookup(&block, in, out))
                return false;
            break;
        case NPU_VOP_CHECK:
            if (!check(&block, in, out))
                return false;
            break;
        case NPU_VOP_CAST:
            cast(&block, in, out);
            break;
        case NPU_VOP_REDUCE_SUM ... NPU_VOP_REDUCE_MAX:
            if (scope == NPU_SCOPE_ELEMENT)
                reduce(&block, value);
            else
                tile->values[value] = finish_reduction(&block, value, out);
            break;
        default:
            if (state->reads[value].fusion == NPU_FUSED_NORM)
                normalise(&block, value, out);
            else
                map(&block, in, out);
        }
    }
    return true;
}

void npu_vector_begin_pass(struct npu_vector_tile *tile, unsigned int pass)
{
    static const union {
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
        uint64_t u64;
    } identities[NPU_VOP_REDUCE_MAX + 1][NPU_LANE_COUNT] = {
        [NPU_VOP_REDUCE_SUM] = {{.i64 = 0}, {.i64 = 0}, {.f32 = 0}, {.f64 = 0}, {.u64 = 0}},
        [NPU_VOP_REDUCE_PROD] = {{.i32 = 1}, {.i64 = 1}, {.f32 = 1}, {.f64 = 1}, {.u64 = 1}},
        [NPU_VOP_REDUCE_MIN] = {{.i32 = INT32_MAX},
                                {.i64 = INT64_MAX},
                                {.f32 = INFINITY},
                                {.f64 = INFINITY},
                                {.u64 = UINT64_MAX}},
        [NPU_VOP_REDUCE_MAX] = {{.i32 = INT32_MIN},
                                {.i64 = INT64_MIN},
                                {.f32 = -INFINITY},
                                {.f64 = -INFINITY},
                                {.u64 = 0}},
    };
    const struct npu_vector_job *state = tile->state;
    const uint16_t *section = &state->sections[NPU_SECTION_PASS(pass)];

    for (unsigned int s = section[0]; s < section[1]; s++) {
        unsigned int value = state->steps[s].instruction;
        const struct npu_vector_instruction *in = &state->code[value];
        unsigned int type = npu_sum_type(in->opcode, in->type);

        if (npu_vop_is_reduction(in->opcode))
            npu_repeat(tile->sums + state->values[value].sum * state->row_bytes,
                       &identities[in->opcode][npu_lane_of(type)], state->grid.rows.block,
                       npu_hw_type_size(type));
    }
}

unsigned int npu_vector_fold(const struct npu_vector_job *state, unsigned int pass, uint8_t *totals,
                             const uint8_t *sums, bool first)
{
    const uint16_t *section = &state->sections[NPU_SECTION_PASS(pass)];
    unsigned int flags = 0;

    for (unsigned int s = section[0]; s < section[1]; s++) {
        unsigned int value = state->steps[s].instruction;
        const struct npu_vector_instruction *in = &state->code[value];
        unsigned int type = npu_sum_type(in->opcode, in->type);
        size_t offset = state->values[value].sum * state->row_bytes;

        if (!npu_vop_is_reduction(in->opcode))
            continue;
        if (first) {
            memcpy(totals + offset, sums + offset, state->grid.rows.block * npu_hw_type_size(type));
            continue;
        }
        npu_fp_clear();
        NPU_SIMD_PICK(npu_row_kernels)
            ->across[in->opcode][npu_lane_of(type)](totals + offset, sums + offset, sums + offset,
                                                    1, state->grid.rows.block);
        flags |= npu_is_muffled(in) ? 0 : npu_fp_flags();
    }
    return flags;
}
