/* SPDX-License-Identifier: MIT */
/*
 * The cube engine's kernel, as a template. The file that includes it defines the types sum and
 * sum_bits, SUM_TYPE, SUM_IS_REAL, SUM_IS_F32 and KERNEL_NAME.
 */
#include <immintrin.h>
#include <math.h>

#include "common/convert.h"
#include "common/patch.h"
#include "cube/cube.h"
#include "cube/eights.h"
#include "vector/kernels.h"

/* Specialised copies of the loops are for speed; with a sanitiser's checks they only build slowly.
 */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || defined(__clang__)
#define INLINE static inline
#define UNROLLED
#else
#define INLINE   static inline __attribute__((always_inline))
/* The tallest strip has 24 sums. If any loop over them stays a loop, they live on the stack. */
#define UNROLLED _Pragma("GCC unroll 24")
#endif

#define LANES ((unsigned int)(NPU_SIMD_BYTES / sizeof(sum)))
#define WIDTH (2 * LANES)              /* columns that the kernel holds in registers */
#define PANEL (WIDTH < 8 ? 8U : WIDTH) /* columns that are packed side by side */

#define MOST_ROWS  (NPU_CUBE_MAX_TILE * 4 / sizeof(sum))
#define LINE_PITCH (CUBE_LINE + 16) /* the excess keeps lines out of each other's cache sets */
#define ROW_PITCH  (CUBE_BLOCK_DEPTH + 16)

#define MOST_TAPS    63                     /* see taps.h */
#define MOST_B_LINES 6144                   /* cache lines of a block that are prefetched */
#define B_LINE_SLACK (CUBE_BLOCK_DEPTH / 8) /* the kernel reads this far past their list */

typedef sum wide __attribute__((vector_size(NPU_SIMD_BYTES), aligned(1), may_alias));

#include "cube/lines.h"

/* A tile's scratch memory. */
struct tile {
    struct view views[NPU_CUBE_SLOTS];
    struct cube_table tables[NPU_CUBE_SLOTS][2];
    struct npu_job *job;
    const struct npu_packet_cube *packet;
    const struct cube_task *task;
    sum *sums;
    size_t pitch;
    bool paired;
    bool checks_b;  /* for elements that are not finite, as it packs them */
    bool watching;  /* for a NaN among the sums */
    bool adding;    /* the current block is not the first */
    bool finishing; /* it is the last */
    sum *packed;    /* its panels of b, if the units share them */
    int64_t next_b; /* from this block of b to the one that is likely to follow; 0 for none */

    const sum *rows[CUBE_THIN]; /* of a, in a thin product */
    size_t b_line_count;        /* 0 until they are listed */
    int64_t b_lines[MOST_B_LINES + B_LINE_SLACK];
    _Alignas(64) sum lines[8][LINE_PITCH];
    sum a[MOST_ROWS * ROW_PITCH];
    sum b[MOST_ROWS * ROW_PITCH];
    sum own_sums[MOST_ROWS * MOST_ROWS];
};

_Static_assert(sizeof(struct tile) <= NPU_TILE_SCRATCH_SIZE, "a tile fits in scratch");

/* Explicit, so that the compiler cannot round a loop's body and its tail differently. */
INLINE wide muladd(wide a, wide b, wide c)
{
#if SUM_IS_F32 && defined(__FMA__) && !defined(__clang__)
    /* Left to choose among the forms, GCC shuffles the sums from register to register. */
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "vm"(b));
    return c;
#elif SUM_IS_REAL && defined(__AVX512F__)
    return SUM_IS_F32 ? (wide)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)c)
                      : (wide)_mm512_fmadd_pd((__m512d)a, (__m512d)b, (__m512d)c);
#elif SUM_IS_REAL && defined(__FMA__) && NPU_SIMD_BYTES == 32
    return SUM_IS_F32 ? (wide)_mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)c)
                      : (wide)_mm256_fmadd_pd((__m256d)a, (__m256d)b, (__m256d)c);
#else
    return a * b + c;
#endif
}

INLINE wide broadcast(sum value)
{
    return value - (wide){0};
}

static unsigned int apply(unsigned int opcode, sum *values, size_t count)
{
    npu_map_fn *function = NPU_SIMD_PICK(npu_function_kernels)->map[opcode][npu_lane_of(SUM_TYPE)];

    return function(values, values, NULL, NULL, count);
}

/* Returns the NPU_FP_* flags that the host's own do not show. */
static unsigned int activate(unsigned int activation, sum *restrict x, sum *restrict gate,
                             size_t count)
{
    unsigned int flags;

    switch (activation) {
    case NPU_CUBE_RELU:
        for (size_t i = 0; i < count; i++)
            x[i] = x[i] <= 0 ? 0 : x[i];
        return 0;
    case NPU_CUBE_GELU:
        for (size_t i = 0; i < count; i++)
            gate[i] = x[i] * (sum)M_SQRT1_2;
        flags = apply(NPU_VOP_ERF, gate, count);
        for (size_t i = 0; i < count; i++)
            x[i] *= (gate[i] + 1) / 2;
        return flags;
    case NPU_CUBE_GELU_TANH:
        for (size_t i = 0; i < count; i++)
            gate[i] = x[i] * (sum)(M_2_SQRTPI * M_SQRT2) * (1 + (sum)0.044715 * x[i] * x[i]);
        break;
    case NPU_CUBE_SILU:
        memcpy(gate, x, count * sizeof(sum));
        break;
    default:
        return apply(activation == NPU_CUBE_TANH ? NPU_VOP_TANH : NPU_VOP_SIGMOID, x, count);
    }
    flags = apply(NPU_VOP_SIGMOID, gate, count);
    for (size_t i = 0; i < count; i++)
        x[i] *= gate[i];
    return flags;
}

static inline void activate_row(struct tile *tile, sum *values)
{
    unsigned int activation = tile->packet->activation;

    if (SUM_IS_REAL && activation != NPU_CUBE_IDENTITY)
        npu_job_raise(tile->job, activate(activation, values, tile->lines[0], tile->task->columns));
}

static inline sum scalar_of(union npu_cube_scalar scalar)
{
    return SUM_IS_REAL ? (sum)scalar.real : (sum)scalar.integer;
}

static void raise_alarm(struct tile *tile, bool found)
{
    struct cube_plan *plan = (void *)tile->job->state;

    if (found)
        atomic_store_explicit(&plan->alarm, true, memory_order_relaxed);
}

static void watch_sums(struct tile *tile, const sum *values)
{
    int found = 0;

    for (unsigned int i = 0; i < tile->task->columns; i++)
        found |= values[i] != values[i]; // NOLINT(misc-redundant-expression)
    raise_alarm(tile, found);
}

/* Applies the epilogue to a row of sums, in place, and stores it. */
static void finish_row(struct tile *tile, unsigned int row, sum *restrict values)
{
    const struct npu_packet_cube *packet = tile->packet;
    const struct view *addend = &tile->views[NPU_CUBE_ADDEND];
    unsigned int count = tile->task->columns;
    sum alpha = scalar_of(packet->alpha), beta = scalar_of(packet->beta);

    if (SUM_IS_REAL && tile->watching)
        watch_sums(tile, values);
    if (alpha != 1) {
        for (unsigned int i = 0; i < count; i++)
            values[i] *= alpha;
    }
    if (packet->flags & NPU_CUBE_HAS_ADDEND) {
        const sum *line = borrow_line(tile->lines[0], addend, addend->own, addend->other, row, 1);

        for (unsigned int i = 0; i < count; i++)
            values[i] += beta * line[i];
    }
    activate_row(tile, values);
    store_line(&tile->views[NPU_CUBE_OUT], row, values, tile->lines[0]);
}

static void finish_rows(struct tile *tile)
{
    for (unsigned int row = 0; row < tile->task->rows; row++)
        finish_row(tile, row, tile->sums + row * tile->pitch);
}

#include "cube/pairs.h"

#include "cube/blocked.h"
#include "cube/dense.h"
#include "cube/omit.h"
#include "cube/thin.h"

/* With few rows, filling a table takes about as long as using a few columns of b does. */
static void fill_table(struct cube_table *table, const struct cube_plan *plan,
                       enum npu_cube_role role, enum npu_cube_slot slot, uint64_t first,
                       unsigned int count)
{
    const struct cube_group *group = &plan->groups[role];
    bool unpacked = slot == NPU_CUBE_B && plan->quantized && plan->method != CUBE_BLOCKED;
    bool stored_whole =
        slot == NPU_CUBE_OUT && group->count == 1 && group->axes[0].stride[slot] == 1;

    if (unpacked || stored_whole)
        npu_cube_outline(table, group, slot, first, count);
    else
        npu_cube_tabulate(table, group, slot, plan->operands[slot].windows, first, count);
}

static void open_view(struct tile *tile, const struct npu_job *job, enum npu_cube_slot slot)
{
    const struct cube_plan *plan = (const void *)job->state;
    const struct cube_task *task = tile->task;
    struct view *view = &tile->views[slot];
    unsigned int windows = plan->operands[slot].windows;

    *view = (struct view){
        .span = &job->spans[plan->operands[slot].span],
        .windows = tile->packet->windows,
        .weight = slot == NPU_CUBE_B && plan->quantized ? &plan->weight : NULL,
        .operand = plan->operands[slot],
        .size = npu_hw_type_size(plan->operands[slot].type),
        .round = slot <= NPU_CUBE_B && (tile->packet->flags & NPU_CUBE_HF32),
        .lines_ahead = PREFETCH_LINES,
        .own = &tile->tables[slot][0],
        .other = &tile->tables[slot][1],
    };
    view->own->count = view->other->count = 0;
    if (!view->operand.elements || (slot <= NPU_CUBE_B ? task->lanes : !task->finish))
        return;

    if (slot != NPU_CUBE_A)
        fill_table(view->own, plan, NPU_CUBE_COLUMN, slot, task->column, task->columns);
    if (slot != NPU_CUBE_B && task->rows) {
        npu_cube_tabulate(slot == NPU_CUBE_A ? view->own : view->other, &plan->groups[NPU_CUBE_ROW],
                          slot, windows, task->row, task->rows);
    }
}

static void add_lanes(struct tile *tile, size_t slot_size)
{
    for (unsigned int row = 0; row < tile->task->rows; row++) {
        sum *restrict total = tile->sums + row * tile->pitch;

        for (unsigned int lane = 1; lane < tile->task->lanes; lane++) {
            const sum *restrict part = total + lane * slot_size / sizeof(sum);

            for (unsigned int i = 0; i < tile->task->columns; i++)
                total[i] += part[i];
        }
        finish_row(tile, row, total);
    }
}

/* After a unit's last block comes the first of this thread's next unit. */
static int64_t next_block_of_b(const struct cube_plan *plan, const struct cube_task *task,
                               uint64_t depth)
{
    const struct cube_group *depths = &plan->groups[NPU_CUBE_DEPTH],
                            *columns = &plan->groups[NPU_CUBE_COLUMN];
    bool last = depth + plan->block_depth >= task->depth_end;
    uint64_t column =
        task->column + (last ? (uint64_t)plan->unit_columns * plan->columns_ahead : 0);

    if (plan->method != CUBE_BLOCKED || task->packed || column >= columns->size)
        return 0;
    return npu_cube_offset(depths, NPU_CUBE_B, last ? task->depth : depth + plan->block_depth) -
           npu_cube_offset(depths, NPU_CUBE_B, depth) +
           npu_cube_offset(columns, NPU_CUBE_B, column) -
           npu_cube_offset(columns, NPU_CUBE_B, task->column);
}

static void multiply(struct tile *tile, const struct cube_plan *plan)
{
    const struct cube_task *task = tile->task;

    tile->packed = task->packed;
    for (uint64_t depth = task->depth; depth < task->depth_end; depth += plan->block_depth) {
        uint64_t left = task->depth_end - depth;
        unsigned int count = left < plan->block_depth ? left : plan->block_depth;

        for (int slot = NPU_CUBE_A; slot <= NPU_CUBE_B; slot++)
            fill_table(tile->views[slot].other, plan, NPU_CUBE_DEPTH, slot, depth, count);
        tile->adding = task->resume || depth > task->depth;
        tile->finishing = task->finish && count == left;
        tile->next_b = next_block_of_b(plan, task, depth);
        if (!task->rows)
            pack_b(tile, tile->packed);
        else if (SUM_IS_REAL && plan->attempt == CUBE_INSPECT)
            inspect_block(tile);
        else if (SUM_IS_REAL && plan->attempt == CUBE_OMIT)
            multiply_omitting(tile);
        else if (plan->method == CUBE_BLOCKED)
            multiply_blocked(tile);
        else
            multiply_thin(tile, plan->method);
        if (tile->packed)
            tile->packed += plan->packed_size / sizeof(sum);
    }
}

void NPU_SIMD_NAME(KERNEL_NAME)(struct npu_job *job, const struct cube_task *task, void *scratch)
{
    const struct cube_plan *plan = (const void *)job->state;
    struct tile *tile = scratch;

    tile->packet = (const void *)job->packet;
    tile->job = job;
    tile->task = task;
    tile->sums = task->sums ? task->sums : tile->own_sums;
    tile->pitch = plan->pitch;
    tile->paired = plan->paired;
    tile->checks_b = plan->method == CUBE_BLOCKED && plan->operands[NPU_CUBE_A].windows;
    tile->watching = plan->attempt == CUBE_WATCH && !tile->checks_b;
    tile->b_line_count = 0;
    for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++)
        open_view(tile, job, slot);

    for (uint64_t batch = task->batch; batch < task->batch_end; batch++) {
        for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++) {
            tile->views[slot].base = plan->operands[slot].origin +
                                     npu_cube_offset(&plan->groups[NPU_CUBE_BATCH], slot, batch);
        }
        if (task->lanes) {
            add_lanes(tile, plan->slot_size);
        } else if (plan->groups[NPU_CUBE_DEPTH].size) {
            multiply(tile, plan);
        } else {
            memset(tile->sums, 0, task->rows * tile->pitch * sizeof(sum));
            finish_rows(tile);
        }
    }
}
