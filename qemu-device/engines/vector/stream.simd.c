/* SPDX-License-Identifier: MIT */
/*
 * Plain arithmetic on dense operands, which waits for memory and for other cores' caches. What
 * counts is how many lines are on their way at once. So it runs on strips so short that the reads
 * and writes of all operands overlap. A program whose last operand is written past the cache runs
 * in both halves of a tile in turn. Any other fetches its operands a few strips ahead.
 */
#include <immintrin.h>

#include "common/patch.h"
#include "vector/vector.h"

#define CACHE_LINE       64
#define STRIP_BYTES      512 /* of the streamed operand */
#define MAX_INSTRUCTIONS 64
#define STRIP_LENGTH     128 /* elements, where no operand is streamed */
#define AHEAD_LENGTH     512
#define NOT_STREAMED     NPU_VECTOR_MAX_OPERANDS

_Static_assert(STRIP_LENGTH <= STRIP_BYTES &&
                   MAX_INSTRUCTIONS * STRIP_BYTES * sizeof(uint64_t) <= NPU_TILE_SCRATCH_SIZE,
               "the buffers fit in scratch");

#if NPU_SIMD_BYTES == 64
typedef __m512_u chunk;
#define stream_chunk _mm512_stream_ps
#elif NPU_SIMD_BYTES == 32
typedef __m256_u chunk;
#define stream_chunk _mm256_stream_ps
#else
typedef __m128_u chunk;
#define stream_chunk _mm_stream_ps
#endif

#define LINE_CHUNKS (CACHE_LINE / sizeof(chunk))

/* Where a value lies: in an operand, or in a buffer that every strip reuses, whose stride is 0. */
struct place {
    uint8_t *data;
    size_t stride;
};

enum action {
    MAP,
    MUFFLED_MAP,
    CONVERT,
    COPY,
    STREAM,
};

enum fusion {
    FUSION_NONE,
    FUSION_TWO_MOVES, /* a STREAM, then a COPY */
    FUSION_SUM,       /* of two f32 operands, into two outputs */
};

struct step {
    enum action action;
    uint8_t to_type, from_type;
    const struct npu_vector_instruction *in;
    npu_map_fn *kernel;
    struct place to, from[3];
    const struct place *fetch, *fetch_end; /* cache lines to ask for first */
};

struct program {
    struct step steps[2 * MAX_INSTRUCTIONS];
    struct step *end;
};

/* Loads are read where they lie, so none may be needed after a store to the same place. */
static bool may_follow(const struct npu_vector_job *state,
                       const struct npu_vector_instruction *store,
                       const struct npu_vector_instruction *in)
{
    return in->opcode == NPU_VOP_STORE &&
           (state->code[in->a].opcode != NPU_VOP_LOAD ||
            state->operands[state->code[in->a].a]->address != state->operands[store->b]->address);
}

static bool is_plain(const struct npu_vector_job *state, unsigned int index)
{
    const struct npu_vector_instruction *in = &state->code[index];

    for (unsigned int i = 0; i < index; i++) {
        if (state->code[i].opcode == NPU_VOP_STORE && !may_follow(state, &state->code[i], in))
            return false;
    }
    if (in->opcode == NPU_VOP_LOAD)
        return !in->b;
    return in->opcode <= NPU_VOP_STORE || in->opcode >= NPU_VOP_BITCAST;
}

static bool is_suitable(const struct npu_job *job, const struct npu_vector_job *state)
{
    const struct npu_axes *columns = &state->grid.columns;

    if (state->reductions || state->count > MAX_INSTRUCTIONS ||
        columns->axis[0].size != state->elements)
        return false;
    for (unsigned int i = 0; i < columns->operands; i++) {
        unsigned int role = state->operands[i]->role;
        int64_t stride = columns->axis[0].strides[i];

        if (role != NPU_VECTOR_IMMEDIATE &&
            (role > NPU_VECTOR_OUTPUT || !job->spans[state->arrays[i].span].data ||
             (stride != state->arrays[i].element_size && (stride || role == NPU_VECTOR_OUTPUT))))
            return false;
    }
    for (unsigned int i = 0; i < state->count; i++) {
        if (!is_plain(state, i))
            return false;
    }
    return true;
}

static struct place place_of(const struct npu_job *job, const struct npu_array *array)
{
    return (struct place){job->spans[array->span].data, array->element_size};
}

static void add_move(struct program *program, enum action action, struct place to,
                     unsigned int to_type, struct place from, unsigned int from_type)
{
    *program->end++ = (struct step){
        .action = action, .to_type = to_type, .from_type = from_type, .to = to, .from = {from}};
}

/* Returns where a value that has just been made will lie: in the output that takes it next. */
static struct place choose_place(const struct npu_job *job, const struct npu_vector_job *state,
                                 unsigned int value, unsigned int streamed, struct place buffer)
{
    const struct npu_vector_instruction *next = &state->code[value + 1];

    if (value + 1 == state->count || next->opcode != NPU_VOP_STORE || next->a != value ||
        next->b == streamed || state->arrays[next->b].type != next->type)
        return buffer;
    return place_of(job, &state->arrays[next->b]);
}

static size_t buffer_element_size(const struct npu_vector_job *state, unsigned int index)
{
    const struct npu_vector_instruction *in = &state->code[index];

    return in->opcode == NPU_VOP_STORE ? state->arrays[in->b].element_size
                                       : npu_hw_type_size(state->values[index].type);
}

/* Fills a strip's buffer with a value that is the same for every element. Returns NPU_FP_* flags.
 */
static unsigned int fill(const struct npu_job *job, const struct npu_vector_job *state,
                         const struct place *values, unsigned int index, size_t length)
{
    const struct npu_vector_instruction *in = &state->code[index];
    unsigned int flags = 0;
    uint64_t value;

    if (in->opcode == NPU_VOP_IMMEDIATE) {
        npu_convert(&value, in->type, &state->immediates[in->a], in->b, 1);
    } else if (in->opcode == NPU_VOP_LOAD) {
        const struct npu_vector_operand *operand = state->operands[in->a];

        npu_convert(&value, in->type,
                    operand->role == NPU_VECTOR_IMMEDIATE
                        ? (const void *)&operand->address
                        : place_of(job, &state->arrays[in->a]).data,
                    operand->type, 1);
    } else {
        flags = npu_vector_map(in, &value, values[in->a].data, values[in->b].data,
                               values[in->c].data, 1);
    }
    npu_repeat(values[index].data, &value, length, npu_hw_type_size(state->values[index].type));
    return flags;
}

/* Returns the NPU_FP_* flags of the values that it has computed. */
static unsigned int compile(struct program *program, const struct npu_job *job,
                            const struct npu_vector_job *state, unsigned int streamed,
                            size_t length, uint8_t *scratch)
{
    struct place values[MAX_INSTRUCTIONS];
    unsigned int flags = 0;

    program->end = program->steps;
    for (unsigned int i = 0; i < state->count; i++) {
        const struct npu_vector_instruction *in = &state->code[i];
        struct place buffer = {scratch, 0};

        /* Side by side, so that they share no sets of the cache. */
        scratch += length * buffer_element_size(state, i);
        values[i] = buffer;
        if (state->values[i].scope == NPU_SCOPE_TILE) {
            flags |= fill(job, state, values, i, length);
        } else if (in->opcode == NPU_VOP_LOAD) {
            const struct npu_array *array = &state->arrays[in->a];

            if (array->type == in->type)
                values[i] = place_of(job, array);
            else
                add_move(program, CONVERT, buffer, in->type, place_of(job, array), array->type);
        } else if (in->opcode == NPU_VOP_STORE) {
            const struct npu_array *array = &state->arrays[in->b];
            struct place from = values[in->a], to = place_of(job, array);

            if (array->type != in->type) {
                add_move(program, CONVERT, buffer, array->type, from, in->type);
                from = buffer;
            }
            if (from.data != to.data)
                add_move(program, in->b == streamed ? STREAM : COPY, to, 0, from, 0);
        } else {
            values[i] = choose_place(job, state, i, streamed, buffer);
            /* A field that names no source is 0, and register 0 exists. */
            *program->end++ = (struct step){.action = npu_is_muffled(in) ? MUFFLED_MAP : MAP,
                                            .in = in,
                                            .kernel = npu_map_kernel(in->opcode, in->type),
                                            .to = values[i],
                                            .from = {values[in->a], values[in->b], values[in->c]}};
        }
    }
    return flags;
}

static inline void *at(struct place place, uint64_t element)
{
    return place.data + element * place.stride;
}

/* Returns the NPU_FP_* flags that the host's own will not hold. */
static unsigned int run_strip(const struct program *program, uint64_t first, size_t count)
{
    unsigned int flags = 0;

    for (const struct step *step = program->steps; step < program->end; step++) {
        void *to = at(step->to, first), *from = at(step->from[0], first);

        for (const struct place *line = step->fetch; line < step->fetch_end; line++)
            __builtin_prefetch(at(*line, first), 0, 2);
        if (step->action == STREAM && count * step->to.stride == STRIP_BYTES) {
#pragma GCC unroll 32
            for (size_t i = 0; i < STRIP_BYTES / sizeof(chunk); i++)
                stream_chunk(to + i * sizeof(chunk), ((const chunk *)from)[i]);
        } else if (step->action >= COPY) {
            memmove(to, from, count * step->to.stride);
        } else if (step->action == MAP) {
            flags |=
                step->kernel(to, from, at(step->from[1], first), at(step->from[2], first), count);
        } else if (step->action == MUFFLED_MAP) {
            flags |= npu_vector_map(step->in, to, from, at(step->from[1], first),
                                    at(step->from[2], first), count);
        } else {
            NPU_SIMD_NAME(npu_convert)(to, step->to_type, from, step->from_type, count);
        }
    }
    return flags;
}

/* The two programs that all-reduces spend their time in need no buffer, and are a fifth faster. */
static enum fusion find_fusion(const struct program *program)
{
    const struct step *first = &program->steps[0], *second = first + 1;

    if (program->end - first != 2 || first->to.stride != second->to.stride ||
        !first->from[0].stride || !second->from[0].stride)
        return FUSION_NONE;
    if (first->action == STREAM && second->action == COPY)
        return FUSION_TWO_MOVES;
    if (first->action == MAP && first->in->opcode == NPU_VOP_ADD && first->in->type == NPU_HW_F32 &&
        first->from[1].stride && second->action == STREAM && second->from[0].data == first->to.data)
        return FUSION_SUM;
    return FUSION_NONE;
}

static inline void run_fused_strip(const struct program *program, enum fusion fusion,
                                   uint64_t first)
{
    const struct step *steps = program->steps;
    bool sum = fusion == FUSION_SUM;
    const chunk *a = at(steps[0].from[0], first);
    const chunk *b = at(sum ? steps[0].from[1] : steps[1].from[0], first);
    chunk *streamed = at(steps[sum].to, first), *kept = at(steps[!sum].to, first);

#pragma GCC unroll 8
    for (size_t line = 0; line < STRIP_BYTES / sizeof(chunk); line += LINE_CHUNKS) {
        chunk x[LINE_CHUNKS], y[LINE_CHUNKS];

#pragma GCC unroll 4
        for (size_t i = 0; i < LINE_CHUNKS; i++) {
            x[i] = a[line + i];
            y[i] = b[line + i];
            if (sum)
                x[i] = y[i] = x[i] + y[i];
        }
#pragma GCC unroll 4
        for (size_t i = 0; i < LINE_CHUNKS; i++)
            kept[line + i] = y[i];
#pragma GCC unroll 4
        for (size_t i = 0; i < LINE_CHUNKS; i++)
            stream_chunk((float *)&streamed[line + i], x[i]);
    }
}

static unsigned int run_cached(const struct npu_job *job, uint64_t first, uint64_t count,
                               void *scratch)
{
    const struct npu_vector_job *state = (const struct npu_vector_job *)job->state;
    struct place lines[NPU_VECTOR_MAX_OPERANDS * STRIP_LENGTH * sizeof(uint64_t) / CACHE_LINE];
    struct program program;
    size_t line_count = 0, steps;
    unsigned int flags = compile(&program, job, state, NOT_STREAMED, STRIP_LENGTH, scratch);

    for (size_t byte = 0; byte < STRIP_LENGTH * sizeof(uint64_t); byte += CACHE_LINE) {
        for (unsigned int i = 0; i < state->grid.columns.operands; i++) {
            size_t stride = state->grid.columns.axis[0].strides[i];

            if (state->operands[i]->role == NPU_VECTOR_INPUT && byte < STRIP_LENGTH * stride)
                lines[line_count++] = (struct place){
                    at(place_of(job, &state->arrays[i]), AHEAD_LENGTH) + byte, stride};
        }
    }
    /* Each step asks for its share, since a burst of requests would stall the core. */
    steps = program.end - program.steps;
    for (size_t i = 0; i < steps; i++) {
        program.steps[i].fetch = lines + line_count * i / steps;
        program.steps[i].fetch_end = lines + line_count * (i + 1) / steps;
    }
    for (uint64_t start = first, end = first + count; start < end; start += STRIP_LENGTH)
        flags |= run_strip(&program, start, NPU_MIN(end - start, STRIP_LENGTH));
    return flags;
}

static unsigned int run_streamed(const struct npu_job *job, uint64_t first, uint64_t count,
                                 void *scratch)
{
    const struct npu_vector_job *state = (const struct npu_vector_job *)job->state;
    unsigned int streamed = state->grid.columns.operands - 1;
    struct program program;

    /* Whole strips start on the streamed operand's cache lines. */
    struct place output = place_of(job, &state->arrays[streamed]);
    uint64_t head = NPU_MIN(-(uintptr_t)at(output, first) % CACHE_LINE / output.stride, count);
    uint64_t length = STRIP_BYTES / output.stride, strips = (count - head) / length;
    uint64_t done = head + strips * length;
    unsigned int flags = compile(&program, job, state, streamed, length, scratch);
    enum fusion fusion = find_fusion(&program);

    if (head)
        flags |= run_strip(&program, first, head);
    for (uint64_t i = 0; i < strips; i++) {
        uint64_t start = first + head + (i / 2 + i % 2 * npu_divide_up(strips, 2)) * length;

        if (fusion == FUSION_SUM)
            run_fused_strip(&program, FUSION_SUM, start);
        else if (fusion == FUSION_TWO_MOVES)
            run_fused_strip(&program, FUSION_TWO_MOVES, start);
        else
            flags |= run_strip(&program, start, length);
    }
    if (done < count)
        flags |= run_strip(&program, first + done, count - done);
    _mm_sfence();
    return flags;
}

bool NPU_SIMD_NAME(npu_vector_stream)(struct npu_job *job, uint64_t first, uint64_t count,
                                      bool streams, void *scratch)
{
    const struct npu_vector_job *state = (const struct npu_vector_job *)job->state;
    unsigned int flags;

    if (!is_suitable(job, state) ||
        (streams && state->operands[state->grid.columns.operands - 1]->role != NPU_VECTOR_OUTPUT))
        return false;
    npu_fp_clear();
    flags = (streams ? run_streamed : run_cached)(job, first, count, scratch);
    npu_job_raise(job, flags | npu_fp_flags());
    return true;
}
