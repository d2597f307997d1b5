/* SPDX-License-Identifier: MIT */
/*
 * The programmable engine: an interpreter whose registers hold whole tiles.
 *
 * schedule.c shares a launch's instances among the threads. decode.c turns the verified image into
 * steps, and interpret.c runs them. The other files each hold one family of operations.
 *
 * All of an instance's state is in its frame, in the job's workspace, so it can stop after any
 * step. A long step works in parts, and keeps its place in the frame too. It changes its result's
 * value only with its last part.
 *
 * A value is written out only if it has to be (see struct pe_value). rules.c does arithmetic on
 * values that are not. That is how a tile of pointers reaches memory.c as a base and strides.
 *
 * Nothing here is unsafe if registers overlap, or if the guest changes a tile that was borrowed
 * from its memory: an address or an index is copied, then checked, then used.
 */
#ifndef NPU_ENGINES_PROGRAMMABLE_H
#define NPU_ENGINES_PROGRAMMABLE_H

#include <pthread.h>

#include "common/convert.h"
#include "common/patch.h"
#include "npu_bytecode.h"
#include "vector/kernels.h"

#define PE_RANK       NPU_BC_BLOCK_RANK /* the most axes of a strided value or a box */
#define PE_STRIP      512               /* elements in a buffer on the stack */
#define PE_PART       16384             /* elements in a part of a step that handles each singly */
#define PE_MAX_BORROW 8
#define PE_NO_FAILURE UINT64_MAX

enum pe_form {
    PE_STRIDED, /* base + the sum of index * stride, which never leaves the type's signed range */
    PE_DENSE,   /* in memory, with an element for each place on the varying axes */
    PE_BOX,     /* an i1 that is true from low up to high on each varying axis; not empty */
};

/*
 * What a register holds. Along the axes that are not varying, which include all those of size 1, it
 * repeats. A value with no varying axis is uniform: it is strided, whatever its type, and its base
 * is the element, sign-extended. All zeros is the uniform 0.
 */
struct pe_value {
    uint32_t varying; /* a bit for each axis */
    uint8_t form;
    bool borrowed; /* data is the guest's memory, and not the register's own */
    union {
        int64_t base;
        const uint8_t *data;
    };
    uint64_t origins; /* of a ptr: a bit for each buffer that it may come from; 0 if unknown */
    union {
        int64_t strides[PE_RANK];
        struct {
            uint32_t low[PE_RANK], high[PE_RANK];
        };
    };
    bool is_final; /* see invariants.c; it means nothing in other registers */
    uint32_t mean; /* an f32 that is yet to be subtracted, where only floats.c reads the value */
};

/* The mask of an instruction that has none. */
static const struct pe_value pe_everything = {.base = 1};

struct pe_register {
    const uint32_t *dims;
    uint32_t reach[PE_RANK]; /* each size less 1, and then zeros */
    uint32_t count;
    uint32_t full; /* the axes that can vary */
    uint32_t offset;
    uint8_t type;
    uint8_t size; /* of an element, as it is held */
    uint8_t rank;
    bool is_lane;
    bool is_invariant;
    uint8_t assignments; /* the instructions that assign it: 0, 1, or 2 for more */
};

/* An elementwise operation on given types. */
struct pe_map {
    npu_map_fn *kernel; /* NULL for a cast or a copy */
    uint8_t opcode;
    uint8_t rounding;
    uint8_t arity;
    uint8_t from[3]; /* the operands' types, in the kernel's order */
    uint8_t lane;    /* the type that the kernel takes */
    uint8_t to;
    bool is_unsigned;
    bool direct; /* the kernel alone does it all */
};

enum pe_outcome {
    PE_NEXT,
    PE_JUMP,  /* the step has set pc */
    PE_AGAIN, /* the step has another part */
    PE_END,
    PE_FAULT,
};

struct pe_machine;
struct pe_step;
typedef enum pe_outcome pe_handler(struct pe_machine *m, const struct pe_step *step);

struct pe_step {
    pe_handler *run;
    pe_handler *run_first; /* of an invariant step, whose run only remembers the result */
    const struct npu_bc_instruction *in;
    const uint16_t *operands; /* the results, and then the sources */
    npu_by_row_fn *by_row;    /* the same as map, for operands that are constant along a row */
    struct pe_map map;        /* or the combiner of a reduction or an atomic operation */
    uint32_t cost;            /* rough ns, whatever the forms: it decides the order of atomics */
    uint32_t part;            /* a map's elements in one part; a fold's or scan's yield */
    uint32_t body_cost;       /* a fold's or scan's, for one element */
    uint16_t result;          /* or, without one, the register that gives the shape */
    uint16_t sources[3];      /* the first ones; a map's are in the kernel's order */
    bool releases;            /* nothing may be borrowed while it runs */
    bool ordered;             /* it must take its turn among the instances */
    bool is_stored;           /* the next step stores its result, which nothing else reads */
};

enum pe_state {
    PE_EMPTY,
    PE_READY,
    PE_PARKED,  /* it has had its share of the round */
    PE_WAITING, /* for its turn at an ordered step */
};

/* It is followed by a value for each register, and then by the tile memory. */
struct pe_frame {
    _Alignas(64) uint64_t instance;
    uint64_t next, end; /* the instances that it has claimed for later */
    uint64_t progress;  /* within the step */
    uint32_t pc;
    uint32_t program[3];
    int32_t credit; /* ns of steps until the next look at the clock */
    uint32_t spent; /* such looks in this round */
    uint8_t state;
    bool is_set_up;               /* it has its parameters and literals */
    bool synchronised;            /* the instance has run an ordered step */
    uint8_t done_ahead;           /* the next steps whose work has been done */
    uint64_t carry[NPU_BC_LANES]; /* what a step has so far, between its parts */
};

enum pe_phase {
    PE_LOAD,
    PE_FREE,
    PE_APART,
    PE_IN_TURN,
};

/* The spans after those of the buffers. */
enum pe_span {
    PE_SPAN_IMAGE,
    PE_SPAN_REPORT,
    PE_SPAN_LOG,
    PE_SPAN_SHADOW,
};

/* The job's state. */
struct pe_launch {
    const struct npu_packet_module *packet;
    const struct npu_span *spans; /* indexed by enum pe_span */
    struct npu_bc_image image;
    struct pe_register *registers;
    struct pe_step *steps; /* one for each instruction, and a return */
    bool has_ordered, has_print;

    enum pe_phase phase;
    uint8_t *frames;
    size_t frame_bytes;
    uint32_t capacity, active; /* frames that fit, and that are in use */
    uint32_t cursor;           /* the frame whose turn it is */
    uint32_t stalled;          /* rounds or tiles since an instance ended */
    uint32_t claim_limit;
    uint32_t patience; /* phases that a fault still waits for earlier instances */
    uint64_t total;

    /* Only launches that run on one thread change these. */
    uint64_t printed, dropped;
    bool has_raced;

    _Alignas(64) _Atomic uint64_t next; /* the first instance that nobody has claimed */
    _Alignas(64) atomic_bool any_ended;
    _Atomic uint64_t failed; /* the lowest instance that has faulted */
    pthread_mutex_t lock;    /* to change failed and report */
    char report[NPU_MODULE_REPORT_SIZE];
};

_Static_assert(sizeof(struct pe_launch) <= NPU_JOB_STATE_SIZE, "too large for a job");

#define PE_PAGES   4
#define PE_STREAMS 6

/* The memory that a load or store has used, and what it will probably use next time. */
struct pe_stream {
    const struct pe_step *step;
    uintptr_t last, distance;
    uintptr_t next, end; /* what is still to be fetched */
};

/* A frame on a thread, for one of the job's tiles. */
struct pe_machine {
    struct npu_job *job;
    struct pe_launch *launch;
    const struct pe_register *registers;
    void *scratch;
    uint64_t deadline;
    bool is_late;

    struct pe_frame *frame;
    struct pe_value *values;
    uint8_t *tiles;
    uint64_t cell; /* where a uniform result is computed */

    unsigned int borrow_count;
    uint16_t borrowers[PE_MAX_BORROW];
    unsigned int next_page;
    struct npu_span pages[PE_PAGES]; /* the last that pointers of unknown origin led to */
    struct pe_stream streams[PE_STREAMS];
    unsigned int expected; /* a bit for each stream that has memory to fetch */
};

static inline uint8_t *pe_slot(const struct pe_machine *m, unsigned int reg)
{
    return m->tiles + m->registers[reg].offset;
}

static inline unsigned int pe_source(const struct pe_step *step, unsigned int index)
{
    return step->operands[step->in->results + index];
}

/* The elements of a value of this shape that varies along those axes. */
static inline uint32_t pe_count(const struct pe_register *shape, uint32_t varying)
{
    uint32_t count = 1;

    if (varying == shape->full)
        return shape->count;
    for (; varying; varying &= varying - 1)
        count *= shape->dims[__builtin_ctz(varying)];
    return count;
}

/* Whether a value is in memory, and varies along just these axes. */
static inline bool pe_is_dense(const struct pe_value *value, uint32_t varying)
{
    return value->form == PE_DENSE && value->varying == varying;
}

static inline int64_t pe_sign_extend(uint64_t bits, unsigned int size)
{
    return (int64_t)(bits << (64 - 8 * size)) >> (64 - 8 * size);
}

/* A scalar integer, with its sign. */
static inline int64_t pe_integer(const struct pe_machine *m, unsigned int reg)
{
    return m->registers[reg].type == NPU_HW_BOOL ? -(m->values[reg].base & 1) : m->values[reg].base;
}

static inline enum pe_outcome pe_set_uniform(struct pe_machine *m, unsigned int reg, int64_t base)
{
    m->values[reg] = (struct pe_value){.base = base};
    return PE_NEXT;
}

/* Where to compute a result, before pe_commit(). */
static inline uint8_t *pe_target(struct pe_machine *m, unsigned int reg, uint32_t varying)
{
    return varying ? pe_slot(m, reg) : (uint8_t *)&m->cell;
}

/* Reading more bytes than have just been written would stall, so a word is read as one. */
static inline int64_t pe_read_cell(const struct pe_machine *m, unsigned int size)
{
    int32_t word;

    if (size != sizeof(word))
        return pe_sign_extend(m->cell, size);
    memcpy(&word, &m->cell, sizeof(word));
    return word;
}

static inline enum pe_outcome pe_commit(struct pe_machine *m, unsigned int reg, uint32_t varying,
                                        uint64_t origins)
{
    if (varying)
        m->values[reg] = (struct pe_value){varying, PE_DENSE, .data = pe_slot(m, reg)};
    else
        pe_set_uniform(m, reg, pe_read_cell(m, m->registers[reg].size));
    m->values[reg].origins = origins;
    return PE_NEXT;
}

/* Ends a part of a step. Returns true if more is left. */
static inline bool pe_has_more(struct pe_machine *m, uint64_t done, uint64_t total)
{
    m->frame->progress = done < total ? done : 0;
    return done < total;
}

/* The origins of a mixture of two pointers. NULL leads nowhere, and so adds none. */
static inline uint64_t pe_join_origins(const struct pe_value *a, const struct pe_value *b)
{
    bool known =
        (a->origins || (!a->varying && !a->base)) && (b->origins || (!b->varying && !b->base));

    return known ? a->origins | b->origins : 0;
}

/* A shape as outer * length * inner, where length is that of one axis. */
struct pe_split {
    uint32_t outer, length, inner;
};

static inline struct pe_split pe_split_at(const struct pe_register *shape, unsigned int axis)
{
    return (struct pe_split){pe_count(shape, shape->full & ((1U << axis) - 1)), shape->dims[axis],
                             pe_count(shape, shape->full & -(2U << axis))};
}

/* value.c */

/* Axes to count through, innermost first. */
struct pe_walk {
    unsigned int count;
    uint32_t sizes[NPU_BC_MAX_RANK];
    int64_t strides[NPU_BC_MAX_RANK];
};

/* Adds an axis outside the others. */
void npu_pe_walk_add(struct pe_walk *walk, uint32_t size, int64_t stride);
/* Copies count elements from the position first on. Strides count elements. */
void npu_pe_walk_copy(const struct pe_walk *walk, const uint8_t *data, unsigned int size,
                      uint32_t first, uint32_t count, void *out);

/* Some consecutive elements of a dense layout, in which the values at hand can all be had. */
struct pe_range {
    const struct pe_register *shape;
    uint32_t varying;
    uint32_t first, count;
};

/* Writes out a value's elements of size bytes. */
void npu_pe_expand(const struct pe_value *value, unsigned int size, const struct pe_range *range,
                   void *out);

/* The same, unless they lie in that way already. Returns where they are. */
static inline const void *pe_fetch(const struct pe_value *value, unsigned int size,
                                   const struct pe_range *range, void *buffer)
{
    if (pe_is_dense(value, range->varying))
        return value->data + (size_t)range->first * size;
    npu_pe_expand(value, size, range, buffer);
    return buffer;
}

/* Makes a register dense along these axes, which include its varying ones. Returns its data. */
const uint8_t *npu_pe_spread(struct pe_machine *m, unsigned int reg, uint32_t varying);

static inline const uint8_t *pe_whole(struct pe_machine *m, unsigned int reg)
{
    return npu_pe_spread(m, reg, m->registers[reg].full);
}

/* Gives a register a value, whose data it copies unless that is borrowed. */
enum pe_outcome npu_pe_assign(struct pe_machine *m, unsigned int reg, const struct pe_value *value);
/* Gives it a dense value that stays in the guest's memory for now. */
enum pe_outcome npu_pe_borrow(struct pe_machine *m, unsigned int reg, const uint8_t *memory,
                              uint32_t varying);
/* Ends all borrowing: a register that is still needed gets a copy. */
void npu_pe_release(struct pe_machine *m);
/* The same, for the registers that have borrowed any of these bytes. */
void npu_pe_release_range(struct pe_machine *m, const uint8_t *memory, size_t bytes);

/* convert.c */

/* Elements of a type as those of a lane type: in buffer, unless they are the same. */
const void *npu_pe_widen(void *buffer, unsigned int lane, const void *data, unsigned int type,
                         bool is_unsigned, size_t count);
void npu_pe_narrow(void *out, unsigned int type, const void *data, unsigned int lane, size_t count);
/* At most PE_STRIP elements, under the host's rounding mode, which is the map's. */
void npu_pe_cast(const struct pe_map *map, void *out, const void *data, size_t count);

/* map.c */

/* Works out how to run an operation. from has its sources' types, in the kernel's order. */
struct pe_map npu_pe_plan_map(unsigned int opcode, unsigned int rounding, const uint8_t from[3],
                              unsigned int to);
/* Runs it on at most PE_STRIP elements, or on any number if it is direct. */
void npu_pe_apply(const struct pe_map *map, void *out, const void *const in[3], size_t count);
/* Completes the step of an elementwise instruction. */
void npu_pe_decode_map(const struct pe_register *registers, struct pe_step *step);
pe_handler npu_pe_map;

/* rules.c: a handler that tries to avoid npu_pe_map(), or else that one. */
pe_handler *npu_pe_choose_rule(const struct pe_register *registers, const struct pe_step *step);

/* floats.c: gives a decoded step a quicker handler, if it has one. Call it from the last step back.
 */
void npu_pe_choose_floats(const struct pe_launch *launch, uint32_t index);

/* invariants.c: changes the handlers, so it comes last. */
void npu_pe_find_invariants(const struct pe_launch *launch);

/* lanes.simd.c: the loops that the vector engine has no use for. */
struct pe_kernels {
    npu_map_fn *map[NPU_BC_SIGMOID + 1][NPU_LANE_COUNT];
    /* count integers of size bytes: start, start + step, and so on. */
    void (*ramp)(void *out, uint64_t start, uint64_t step, size_t count, unsigned int size);
};

NPU_SIMD_DECLARE(const struct pe_kernels, npu_pe_kernels);

/* shape.c */
pe_handler npu_pe_iota, npu_pe_reshape, npu_pe_permute, npu_pe_slice, npu_pe_concat, npu_pe_gather,
    npu_pe_histogram;

/* reduce.c and fold.c */
pe_handler npu_pe_reduce, npu_pe_cumsum, npu_pe_fold;

/* dot.c */
pe_handler npu_pe_dot;
uint32_t npu_pe_dot_parts(const struct pe_register *result, const struct pe_register *a);

/* memory.c and atomic.c */
pe_handler npu_pe_load, npu_pe_store, npu_pe_load_block, npu_pe_store_block, npu_pe_atomic;
/*
 * Where the step before a store may write its whole result, and then set done_ahead; or NULL. It
 * ends borrowing, so values may change.
 */
uint8_t *npu_pe_store_early(struct pe_machine *m, const struct pe_step *store);

/* report.c */

pe_handler npu_pe_assert, npu_pe_print;
/* Fails the instance, with a text that follows its place in the source. */
__attribute__((cold, format(printf, 2, 3))) enum pe_outcome npu_pe_fail(struct pe_machine *m,
                                                                        const char *format, ...);
/* "offset 8 of argument 1 (x)" */
void npu_pe_name_address(const struct pe_launch *launch, unsigned int buffer, uint64_t address,
                         char *text, size_t size);
void npu_pe_report_race(struct pe_machine *m, uint64_t other, unsigned int buffer,
                        uint64_t address);

/* decode.c: copies the image to memory, verifies it, and sets up the registers and steps there. */
size_t npu_pe_decoded_size(const struct npu_packet_module *packet);
bool npu_pe_decode(struct pe_launch *launch, uint8_t *memory);

/* interpret.c */

#define PE_SLICE_NS 10000 /* of steps, between two looks at the clock */

uint64_t npu_pe_now(void);
void npu_pe_locate(const struct npu_packet_module *packet, uint64_t instance,
                   uint32_t out_place[3]);
/* Runs a ready frame until its state changes, or the machine is late. */
void npu_pe_run(struct pe_machine *m, struct pe_frame *frame);
pe_handler npu_pe_program_id, npu_pe_program_count, npu_pe_jump, npu_pe_jump_if, npu_pe_return;

/* An ordered step that changed nothing is probably part of a wait, so its turn ends sooner. */
static inline void pe_note_idle(struct pe_machine *m)
{
    m->frame->spent += 4;
    m->frame->credit = -1;
}

#endif
