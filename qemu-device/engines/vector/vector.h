/* SPDX-License-Identifier: MIT */
/*
 * The vector engine: an interpreter whose registers each hold a block of elements.
 *
 * decode.c checks the packet. plan.c cuts the shape into blocks of rows and columns, and those into
 * tiles. fuse.c joins some instructions, and schedule.c orders them and shares out buffers.
 * execute.c runs instructions on a block, and vector.c runs tiles and phases. A short job on dense
 * operands goes from decode.c straight to short.c. stream.simd.c runs the tiles of a long one that
 * waits for memory.
 *
 * Each value has a scope, which follows from the operands' strides, and is computed no more often
 * than that needs: once in a tile, once for a row, or for each element. It also has a level: how
 * many reductions, one after another, it depends on. A block of rows then runs as
 *
 *     row values of level 0, pass 0 over the columns, row values of level 1, pass 1, ...
 *
 * with the elements stored in the last pass, and the row values after it. If one block holds whole
 * rows, its registers last from pass to pass. Otherwise each pass computes what it needs again.
 *
 * Rows that are too long for one tile are split into segments. Each pass is then a phase of the
 * job, which leaves each segment's sums in the workspace, to be folded in order.
 */
#ifndef NPU_ENGINES_VECTOR_H
#define NPU_ENGINES_VECTOR_H

#include "common/convert.h"
#include "common/fp.h"
#include "common/grid.h"
#include "vector/kernels.h"

_Static_assert(NPU_VECTOR_MAX_OPERANDS <= NPU_GRID_MAX_OPERANDS, "a grid holds every operand");

#define NPU_VECTOR_MAX_PASSES (NPU_VECTOR_MAX_DEPTH + 1)

enum npu_scope {
    NPU_SCOPE_TILE,
    NPU_SCOPE_ROW,
    NPU_SCOPE_ELEMENT,
};

/* Costs are in sixteenths of a nanosecond for an element. */
#define NPU_COST_UNIT 16

struct npu_opcode_info {
    uint8_t lanes; /* a bit for each enum npu_lane that it takes */
    bool muffled;  /* the host's flags say nothing true about it */
    uint16_t cost;
};

extern const struct npu_opcode_info npu_vector_opcodes[NPU_VOP_COUNT];

struct npu_vector_value {
    uint8_t type;
    uint8_t scope;
    uint8_t level;
    union {
        uint8_t sum;   /* a reduction: its number among them */
        bool own_copy; /* a load: must not be left in memory, which a store may change */
    };
};

/* m and s are values of the row. */
enum npu_fusion {
    NPU_FUSED_NONE,
    NPU_FUSED_DOT,    /* the sum of a * b */
    NPU_FUSED_SPREAD, /* the sum of (x - m)^2 */
    NPU_FUSED_NORM,   /* (x - m) * s * w + b */
};

/* The values that an instruction's step reads, in the order of its formula. */
struct npu_vector_reads {
    uint8_t fusion;
    uint8_t count;
    uint8_t values[5];
};

struct npu_vector_step {
    uint8_t instruction;
    uint8_t buffer; /* NPU_NO_INSTRUCTION for a value of a tile or a row, which has its own */
};

/* Steps come in sections, in the order in which they run. */
#define NPU_SECTION_TILE        0
#define NPU_SECTION_ROW(level)  (1 + 2 * (level))
#define NPU_SECTION_PASS(level) (2 + 2 * (level))
#define NPU_SECTION_COUNT       (NPU_SECTION_ROW(NPU_VECTOR_MAX_PASSES) + 1)

#define NPU_NO_INSTRUCTION 0xff

struct npu_vector_job {
    /* From the packet. */
    const struct npu_vector_instruction *code;
    const uint64_t *immediates;
    const uint64_t *shape;
    unsigned int count; /* of instructions */
    unsigned int reductions;
    unsigned int passes;
    unsigned int cost; /* of every instruction once */
    uint64_t elements;
    bool no_rows, no_columns;

    /* If the job is short, a bit for each operand that is one element, repeated. */
    bool is_short;
    uint32_t repeated;

    /* Blocks. */
    bool vertical; /* in a register, the elements of a column are consecutive, not those of a row */
    bool busy;     /* its blocks spend long enough in the cache to fetch the next ones meanwhile */
    uint32_t streamed; /* a bit for each output that is written past the cache */
    size_t buffer_bytes;
    size_t row_bytes;

    /* Tiles. Either a tile has whole rows, or it has one block of rows and segments of them. */
    uint64_t row_blocks_per_tile;
    uint64_t segments;
    uint64_t blocks_per_segment;

    /* Phases. A wave is the blocks of rows, and the segments of them, that the workspace holds. */
    bool phased;
    unsigned int pass;
    uint64_t first_row_block, row_blocks, max_row_blocks;
    uint64_t first_segment, wave_segments, max_segments;
    uint64_t segments_per_tile; /* each has sums of its own, so this changes no result */

    /* The step that may compute straight into memory, and the store that this replaces. */
    uint16_t direct_step; /* UINT16_MAX if there is none */
    uint8_t direct_store;
    uint16_t sections[NPU_SECTION_COUNT + 1];

    const struct npu_vector_operand *operands[NPU_VECTOR_MAX_OPERANDS];
    struct npu_array arrays[NPU_VECTOR_MAX_OPERANDS];
    struct npu_vector_value values[NPU_VECTOR_MAX_INSTRUCTIONS];
    struct npu_vector_reads reads[NPU_VECTOR_MAX_INSTRUCTIONS];
    struct npu_grid grid;
    struct npu_vector_step steps[NPU_VECTOR_MAX_INSTRUCTIONS * (NPU_VECTOR_MAX_PASSES + 1)];
};

_Static_assert(sizeof(struct npu_vector_job) <= NPU_JOB_STATE_SIZE, "too large for a job");

/* The tiles that each block of rows has in a phase. */
static inline uint64_t npu_vector_wave_tiles(const struct npu_vector_job *state)
{
    return npu_divide_up(state->wave_segments, state->segments_per_tile);
}

static inline const int64_t *npu_operand_strides(const struct npu_vector_operand *operand)
{
    return (const int64_t *)(operand + 1);
}

/* The registers that an instruction reads: npu_vop_sources() of these. */
static inline const uint8_t *npu_sources_of(const struct npu_vector_instruction *instruction)
{
    return (const uint8_t *)instruction + offsetof(struct npu_vector_instruction, a);
}

static inline bool npu_is_muffled(const struct npu_vector_instruction *in)
{
    return npu_vector_opcodes[in->opcode].muffled && npu_hw_type_is_float(in->type);
}

/* Runs an instruction's map kernel. Returns the NPU_FP_* flags that the host's own will not hold.
 */
static inline unsigned int npu_vector_map(const struct npu_vector_instruction *in, void *out,
                                          const void *a, const void *b, const void *c, size_t count)
{
    npu_map_fn *kernel = npu_map_kernel(in->opcode, in->type);
    unsigned int flags;

    if (!npu_is_muffled(in))
        return kernel(out, a, b, c, count);
    flags = npu_fp_flags();
    flags |= kernel(out, a, b, c, count);
    npu_fp_clear();
    return flags;
}

/* What a buffer that belongs to one value holds, so that filling it again can be skipped. */
struct npu_vector_held {
    uint64_t place;
    uint64_t shape; /* 0 if it holds nothing */
};

/* Memory that the next block will probably use. */
struct npu_vector_ahead {
    const uint8_t *next, *end;
};

#define NPU_VECTOR_AHEAD 4

/* One tile being run. */
struct npu_vector_tile {
    struct npu_job *job;
    const struct npu_vector_job *state;
    unsigned int flags;
    uint8_t *buffers;    /* one for each instruction, then one for staging */
    uint8_t *row_values; /* one row_bytes for each instruction */
    uint8_t *sums;       /* one row_bytes for each reduction: those being summed */
    uint8_t *totals;     /* and those of earlier passes */
    uint64_t row_block;
    struct npu_cursor row, column;
    struct npu_vector_ahead ahead[NPU_VECTOR_AHEAD];
    const void *values[NPU_VECTOR_MAX_INSTRUCTIONS];
    struct npu_vector_held held[NPU_VECTOR_MAX_INSTRUCTIONS];
};

bool npu_vector_decode(struct npu_job *job, struct npu_vector_job *state);

/* Sets up the grid, scopes and fusions. Fails for a store that varies where its output cannot. */
bool npu_vector_plan_blocks(struct npu_job *job, struct npu_vector_job *state);
void npu_vector_plan_tiles(struct npu_job *job, struct npu_vector_job *state);

/* Takes the job, and returns true, if it is short. */
bool npu_vector_plan_short(struct npu_job *job, struct npu_vector_job *state);
void npu_vector_run_short(struct npu_job *job, const struct npu_vector_job *state, void *scratch);

/* Needs the scopes, and whether blocks are vertical. Returns a bit for each fusion that it made. */
unsigned int npu_vector_fuse(struct npu_vector_job *state);

/*
 * Runs count elements in strips, and if it streams, writes the last operand past the cache. Returns
 * false, having done nothing, if it cannot.
 */
typedef bool npu_vector_stream_fn(struct npu_job *job, uint64_t first, uint64_t count, bool streams,
                                  void *scratch);
NPU_SIMD_DECLARE(npu_vector_stream_fn, npu_vector_stream);

void npu_vector_schedule(struct npu_vector_job *state);

/* Runs a section on the tile's current block. Returns false after a fault. */
bool npu_vector_execute(struct npu_vector_tile *tile, unsigned int section, enum npu_scope scope);

/* Sets the sums of a pass's reductions to their identities. */
void npu_vector_begin_pass(struct npu_vector_tile *tile, unsigned int pass);

/*
 * Folds one segment's sums into the totals, for a pass's reductions; the first one's replace them.
 * Returns NPU_FP_* flags.
 */
unsigned int npu_vector_fold(const struct npu_vector_job *state, unsigned int pass, uint8_t *totals,
                             const uint8_t *sums, bool first);

#endif
