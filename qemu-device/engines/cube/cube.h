/* SPDX-License-Identifier: MIT */
/*
 * What the cube engine's planner shares with its kernels.
 *
 * The axes of each role are counted through as one index, which makes every contraction a batch of
 * rows x depth by depth x columns products. Tables of offsets lead from those indices to memory, so
 * the kernels see no difference between a matrix and a convolution's unfolded input.
 *
 * An element is summed in this order, which follows from the packet's shapes and strides alone: the
 * depth is cut into lanes and each lane into blocks; a block is summed from zero, the blocks of a
 * lane are added up in turn, and then the lanes are.
 */
#ifndef NPU_CUBE_H
#define NPU_CUBE_H

#include "common/extent.h"
#include "common/simd.h"
#include "npu_packet_cube.h"

#define CUBE_BLOCK_DEPTH  320  /* a few rows of a and a panel of b fit in a level 1 cache */
#define CUBE_LINE         2048 /* the most positions in a table */
#define CUBE_THIN         4    /* up to this many rows, packing b costs more than it saves */
#define CUBE_SHORTEST_RUN 16   /* of neighbours along the depth, for a to be read in place */
#define CUBE_ROW_STEP     6    /* rows that the kernel holds in registers */
#define CUBE_TALL_STEP    12   /* the same in f32 with AVX-512, which has twice the registers */
#define CUBE_COLUMN_STEP  32   /* a multiple of every variant's panel width */

enum cube_sum {
    CUBE_SUM_F32,
    CUBE_SUM_F64,
    CUBE_SUM_I32,
    CUBE_SUM_I64,
    CUBE_SUMS,
};

enum cube_method {
    CUBE_BLOCKED, /* packs b into panels */
    CUBE_DOT,     /* few rows, and b runs along the depth */
    CUBE_AXPY,    /* few rows, and b runs along the columns */
};

/*
 * A job goes through its tiles once, unless it has NPU_CUBE_OMIT_OUTSIDE and an attempt raises the
 * plan's alarm. Whether one does depends on the operands alone.
 */
enum cube_attempt {
    CUBE_ONLY,
    CUBE_WATCH,   /* may multiply by the zeros outside the windows, and alarms if that could show */
    CUBE_INSPECT, /* stores nothing; an element of the packet's a that is not finite alarms */
    CUBE_OMIT,    /* leaves those products out, and is several times slower */
};

/* The axes of one role, outermost first: at least one. A window's stride is folded into them. */
struct cube_group {
    unsigned int count;
    uint64_t size;
    struct npu_cube_axis axes[NPU_CUBE_MAX_AXES];
};

struct cube_operand {
    unsigned int span;
    unsigned int type;
    unsigned int windows;
    bool along_depth; /* is best read in lines that run along the depth */
    int64_t origin;   /* position 0, in elements from the span's start; in padding, outside it */
    int64_t elements; /* in the span */
};

/* An array of a quantized b. Its strides, in bytes, go by enum npu_cube_weight_axis. */
struct cube_part {
    const struct npu_span *span; /* NULL if there is no such array */
    unsigned int type;
    uint64_t origin;
    int64_t stride[2];
};

struct cube_weight {
    struct cube_part values, scale, offset;
    uint64_t group_size;
    int packed_axis; /* or -1 */
};

struct cube_plan {
    /* The packet's, perhaps with a and b exchanged, and rows and columns with them. */
    struct cube_group groups[NPU_CUBE_ROLES];
    struct cube_operand operands[NPU_CUBE_SLOTS];
    enum cube_sum sum;
    enum cube_method method;
    bool paired;    /* see pairs.h */
    bool quantized; /* b is the weight, and keeps its place */
    struct cube_weight weight;
    enum cube_attempt attempt;
    atomic_bool alarm;

    /* The summation order. */
    unsigned int block_depth;
    unsigned int lanes;
    uint64_t lane_depth;

    /* A unit is a rectangle of the result, in one or more batches. */
    unsigned int unit_rows, unit_columns;
    unsigned int pitch;         /* elements between rows of a unit's sums */
    unsigned int columns_ahead; /* units from one of a thread's tiles to its next, as a guess */
    uint64_t unit_batches;
    uint64_t row_units, column_units, units;

    /* Deep sums take several phases, and wait in the workspace, a round of units at a time. */
    uint64_t pass_depth;
    size_t slot_size; /* one lane of one unit; 0 if there is a single phase */
    uint64_t round_units;
    uint64_t first_unit;
    uint64_t depth_done; /* in each lane; lane_depth once only adding up the lanes is left */

    /* Or a round starts with a phase that packs its columns of b there, for all its rows to share.
     */
    size_t packed_size; /* one block of one unit's columns; 0 if each unit packs its own */
    bool packing;
};

/* One tile's work. */
struct cube_task {
    uint64_t batch, batch_end;
    uint64_t depth, depth_end;
    uint64_t row, column;
    unsigned int rows, columns; /* with no rows, the task only fills packed */
    void *sums;                 /* in the workspace, or NULL for scratch */
    void *packed;               /* b's blocks from depth on, in the workspace; or NULL */
    bool resume;                /* sums holds earlier blocks */
    bool finish;                /* apply the epilogue and store the result */
    unsigned int lanes;         /* slots from sums on to add up first; 0 to multiply instead */
};

/* How eight neighbouring entries of a table lie in memory. */
enum cube_pattern {
    CUBE_ADJACENT,
    CUBE_ALTERNATE,
    CUBE_SCATTERED,
};

/*
 * Where a range of a group's positions leads in one operand. The last entry is repeated up to a
 * multiple of CUBE_COLUMN_STEP: unlike zeros, spare lanes then raise no flag that real ones do not.
 */
struct cube_table {
    uint64_t first;
    unsigned int count;
    bool dense;    /* the offsets rise by one */
    bool adjacent; /* they do within each whole group of eight */
    int64_t low, high;
    int32_t lowest[NPU_CUBE_MAX_WINDOWS], highest[NPU_CUBE_MAX_WINDOWS]; /* coordinates */
    _Alignas(64) int64_t offset[CUBE_LINE];
    int32_t coordinate[NPU_CUBE_MAX_WINDOWS][CUBE_LINE];
    uint8_t pattern[CUBE_LINE / 8];
};

static inline size_t cube_sum_size(enum cube_sum kind)
{
    return kind == CUBE_SUM_F64 || kind == CUBE_SUM_I64 ? 8 : 4;
}

static inline bool cube_is_single_or_half(unsigned int type)
{
    return type == NPU_HW_F32 || type == NPU_HW_F16 || type == NPU_HW_BF16;
}

/* The rows of a packed panel. A spare one keeps panels out of each other's cache sets. */
static inline size_t cube_panel_rows(unsigned int depth)
{
    return (size_t)(depth + 7) / 8 * 8 + 1;
}

/* Checks the rest of a QUANTIZED packet whose axes are valid, and declares the spans of its b. */
bool npu_cube_declare_weight(struct npu_job *job, struct cube_plan *plan);

/* Sizes the units and phases of a validated plan, and sets the job's cost and workspace. */
void npu_cube_plan(struct npu_job *job, struct cube_plan *plan);

/* The work of a tile in a contraction's current phase. */
struct cube_task npu_cube_task(const struct npu_job *job, uint64_t tile);

/* The offset in one operand of a position in a group. */
int64_t npu_cube_offset(const struct cube_group *group, enum npu_cube_slot slot, uint64_t position);

/* Fills a table, unless it holds that range already. A count of 0 marks a table as unfilled. */
void npu_cube_tabulate(struct cube_table *table, const struct cube_group *group,
                       enum npu_cube_slot slot, unsigned int windows, uint64_t first,
                       unsigned int count);

/* The same for a group of one axis, with no windows, but it leaves the arrays unfilled. */
void npu_cube_outline(struct cube_table *table, const struct cube_group *group,
                      enum npu_cube_slot slot, uint64_t first, unsigned int count);

typedef void cube_kernel(struct npu_job *job, const struct cube_task *task, void *scratch);
NPU_SIMD_DECLARE(cube_kernel, npu_cube_f32);
NPU_SIMD_DECLARE(cube_kernel, npu_cube_f64);
NPU_SIMD_DECLARE(cube_kernel, npu_cube_i32);
NPU_SIMD_DECLARE(cube_kernel, npu_cube_i64);

#define CUBE_DENSE_DEPTH 256

/* Row-major, in the type of the sums. The pitch counts elements. */
struct cube_matrix {
    void *data;
    size_t pitch;
};

/* See dense.h. */
struct cube_dense {
    struct cube_matrix a, b, sums;
    size_t a_step;                     /* between the elements of a row of a */
    unsigned int rows, columns, depth; /* the depth is at most CUBE_DENSE_DEPTH */
    bool adding;                       /* the sums do not start from zero */
};

typedef void cube_dense_kernel(const struct cube_dense *product);
NPU_SIMD_DECLARE(cube_dense_kernel, npu_cube_f32_dense);
NPU_SIMD_DECLARE(cube_dense_kernel, npu_cube_f64_dense);
NPU_SIMD_DECLARE(cube_dense_kernel, npu_cube_i32_dense);
NPU_SIMD_DECLARE(cube_dense_kernel, npu_cube_i64_dense);

#endif
