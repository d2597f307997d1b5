/* SPDX-License-Identifier: MIT */
/*
 * Whether typical jobs keep a large host's threads busy. Nothing is run or timed: each tile's work
 * is read from the engine's plan, and goes to the thread that is free first, as in the pool.
 * So the cube's plans for every SIMD level are tried, whichever this host has. The vector engine
 * has one plan for all levels, and runs the host's kernels as it prepares.
 */
#include <stdlib.h>

#include "cube/attend.h"
#include "cube/cube.h"
#include "vector/vector.h"
#include "vector_packet.h"

#define ADDRESS      (1ULL << 32) /* of every operand, as none is touched */
#define MOST_THREADS 64
#define LEAST_BUSY   0.75

/* A job is not expected to divide into pieces that take less than this, in ns. */
#define SHORTEST_SHARE 20000

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static const unsigned int thread_counts[] = {16, MOST_THREADS};

#define EVERY_LEVEL true
#define HOSTS_LEVEL false

#define TEST_BALANCE(name, cases, every_level)                                                     \
    static void name##_case(size_t i, unsigned int threads);                                       \
    TEST(name)                                                                                     \
    {                                                                                              \
        const enum npu_simd_level hosts = npu_simd_level;                                          \
                                                                                                   \
        for (npu_simd_level = 0; npu_simd_level < NPU_SIMD_COUNT; npu_simd_level++) {              \
            if (!(every_level) && npu_simd_level != hosts)                                         \
                continue;                                                                          \
            for (size_t n = 0; n < COUNT(cases) * COUNT(thread_counts); n++)                       \
                name##_case(n / COUNT(thread_counts), thread_counts[n % COUNT(thread_counts)]);    \
        }                                                                                          \
    }                                                                                              \
    static void name##_case(size_t i, unsigned int threads)

typedef double work_fn(const struct npu_job *job, uint64_t tile);

/* Returns the time until the last thread ends, and adds the phase's work to *total. */
static double share_out(const struct npu_job *job, work_fn *work_of, double *total)
{
    double ends[MOST_THREADS] = {0}, last = 0;

    for (uint64_t tile = 0; tile < job->tiles; tile++) {
        double work = work_of(job, tile), *first = ends;

        for (unsigned int i = 1; i < job->threads; i++)
            first = ends[i] < *first ? &ends[i] : first;
        *first += work;
        *total += work;
        last = NPU_MAX(last, *first);
    }
    return last;
}

static void expect_balance(const void *packet, unsigned int threads, work_fn *work_of, size_t which)
{
    static struct npu_job job;
    const struct npu_engine *engine =
        npu_engine_of(NPU_PACKET_ENGINE(((const struct npu_packet_header *)packet)->type));
    double total = 0, length = 0;

    job = (struct npu_job){.packet = packet, .threads = threads};
    ck_assert(engine->prepare(&job));
    ck_assert_uint_le(job.workspace_size, NPU_JOB_MAX_WORKSPACE);
    job.workspace = calloc(job.workspace_size + 1, 1);
    do
        length += share_out(&job, work_of, &total);
    while (engine->advance(&job));
    free(job.workspace);

    double wanted = LEAST_BUSY * NPU_MIN(threads, (double)job.cost / SHORTEST_SHARE);

    ck_assert_msg(total / length >= wanted, "%s case %zu keeps %.1f of %u threads busy, not %.1f",
                  npu_simd_name(npu_simd_level), which, total / length, threads, wanted);
}

/* In multiply-adds. Moving an element, to pack it or to add up lanes, counts as eight. */
static double cube_work(const struct npu_job *job, uint64_t tile)
{
    struct cube_task task = npu_cube_task(job, tile);
    double columns = (double)(task.batch_end - task.batch) * task.columns;

    if (task.lanes)
        return columns * task.rows * task.lanes * 8;
    return columns * (task.rows + 8) * (double)(task.depth_end - task.depth);
}

union cube_packet {
    struct npu_packet_cube cube;
    uint8_t bytes[NPU_PACKET_MAX_SIZE];
};

static union cube_packet contraction(const struct npu_cube_axis *axes, size_t count)
{
    union cube_packet packet = {.cube = {
                                    .header.type = NPU_PACKET_CUBE,
                                    .header.size = sizeof(packet.cube) + count * sizeof(*axes),
                                    .address = {ADDRESS, ADDRESS, 0, ADDRESS},
                                    .type = {NPU_HW_F32, NPU_HW_F32, 0, NPU_HW_F32},
                                    .axis_count = count,
                                }};

    memcpy(packet.bytes + sizeof(packet.cube), axes, count * sizeof(*axes));
    return packet;
}

/* The layers of language models, in training, on a prompt and in decoding. */
static const struct {
    int64_t batches, rows, depth, columns;
    bool a_transposed, b_transposed;
} products[] = {
    {1, 2048, 2048, 2048, false, false}, {1, 4096, 4096, 11008, false, true},
    {1, 1000, 1000, 1000, false, false}, {1, 320, 576, 576, false, true},
    {1, 320, 576, 192, false, true},     {1, 320, 576, 1536, false, true},
    {1, 320, 1536, 576, false, false},   {1, 320, 8192, 576, false, false},
    {1, 1536, 320, 576, true, false},    {1, 8192, 320, 576, true, false},
    {1, 128, 768, 2304, false, false},   {1, 128, 3072, 768, false, false},
    {1, 128, 768, 50257, false, true},   {1, 256, 50257, 768, false, false},
    {1, 768, 16384, 768, true, false},   {1, 1, 768, 50257, false, true},
    {1, 1, 4096, 4096, false, true},     {1, 1, 768, 3072, false, false},
    {1, 1, 3072, 768, false, false},     {1, 16, 4096, 4096, false, true},
    {96, 128, 64, 128, false, true},     {12, 1024, 1024, 64, false, false},
    {4096, 16, 16, 16, false, false},
};

TEST_BALANCE(products_divide_evenly, products, EVERY_LEVEL)
{
    int64_t m = products[i].rows, k = products[i].depth, n = products[i].columns;
    bool ta = products[i].a_transposed, tb = products[i].b_transposed;
    const struct npu_cube_axis axes[] = {
        {products[i].batches, {m * k, k * n, 0, m * n}, .role = NPU_CUBE_BATCH},
        {m, {ta ? 1 : k, 0, 0, n}, .role = NPU_CUBE_ROW},
        {n, {0, tb ? k : 1, 0, 1}, .role = NPU_CUBE_COLUMN},
        {k, {ta ? m : 1, tb ? 1 : n}, .role = NPU_CUBE_DEPTH},
    };
    union cube_packet packet = contraction(axes, COUNT(axes));

    expect_balance(&packet, threads, cube_work, i);
}

/* ResNet's layers, channels-last. */
static const struct {
    int64_t images, side, ins, outs, kernel;
    int32_t stride;
} convolutions[] = {
    {16, 128, 3, 64, 7, 2},   {16, 32, 64, 64, 3, 1},  {16, 28, 128, 128, 3, 1},
    {16, 16, 128, 256, 3, 2}, {16, 4, 512, 512, 3, 1}, {1, 56, 64, 64, 3, 1},
};

TEST_BALANCE(convolutions_and_their_weights_gradients_divide_evenly, convolutions, EVERY_LEVEL)
{
    int64_t side = convolutions[i].side, ins = convolutions[i].ins, outs = convolutions[i].outs;
    int64_t kernel = convolutions[i].kernel, count = side / convolutions[i].stride;
    int32_t stride = convolutions[i].stride;

    for (int gradient = 0; gradient < 2; gradient++) {
        /* The filters and the response exchange their parts, and so do their axes. */
        int filters = gradient ? NPU_CUBE_OUT : NPU_CUBE_A, response = NPU_CUBE_OUT - filters;
        uint8_t place = gradient ? NPU_CUBE_DEPTH : NPU_CUBE_COLUMN;
        uint8_t tap = gradient ? NPU_CUBE_COLUMN : NPU_CUBE_DEPTH;
        struct npu_cube_axis axes[] = {
            {outs, .role = NPU_CUBE_ROW},
            {convolutions[i].images, {0, side * side * ins}, .role = place},
            {count, .step = stride, .window = 1, .role = place},
            {count, .step = stride, .window = 2, .role = place},
            {kernel, .step = 1, .window = 1, .role = tap},
            {kernel, .step = 1, .window = 2, .role = tap},
            {ins, {0, 1}, .role = tap},
        };

        axes[0].stride[filters] = kernel * kernel * ins;
        axes[0].stride[response] = 1;
        for (int64_t d = 3, in_response = outs, in_filters = 1; d > 0; d--) {
            axes[d].stride[response] = in_response;
            in_response *= (int64_t)axes[d].size;
            axes[3 + d].stride[filters] = in_filters;
            in_filters *= (int64_t)axes[3 + d].size;
        }

        union cube_packet packet = contraction(axes, COUNT(axes));

        packet.cube.window_count = 2;
        packet.cube.windows[0] = (struct npu_cube_window){side * ins, (int32_t)-kernel / 2, side};
        packet.cube.windows[1] = (struct npu_cube_window){ins, (int32_t)-kernel / 2, side};
        expect_balance(&packet, threads, cube_work, i);
    }
}

/* In keys that are met by a bundle, or by all the rows of a step of decoding. */
static double attention_work(const struct npu_job *job, uint64_t tile)
{
    const struct npu_packet_attend *packet = (const void *)job->packet;
    const struct attend_plan *plan = (const void *)job->state;
    struct attend_range range = npu_cube_attend_range(job, tile);
    uint64_t keys = 0;

    for (uint64_t item = range.first; item < range.end; item++) {
        if (plan->merging)
            keys += 1;
        else if (packet->header.type == NPU_PACKET_ATTEND)
            keys +=
                npu_min(packet->keys - item % plan->splits * NPU_ATTEND_SPLIT, NPU_ATTEND_SPLIT);
        else
            keys += npu_min((item / packet->heads + 1) * NPU_ATTEND_BUNDLE + packet->diagonal,
                            packet->keys);
    }
    return (double)keys;
}

static const struct {
    uint32_t batches, groups, heads, queries, keys;
    bool causal;
} attentions[] = {
    {1, 12, 1, 1024, 1024, true}, {2, 3, 3, 160, 160, true},   {1, 8, 4, 4096, 4096, true},
    {8, 12, 1, 197, 197, false},  {1, 1, 1, 4096, 4096, true}, {1, 8, 4, 1, 4096, false},
    {16, 12, 1, 1, 1000, false},
};

TEST_BALANCE(attention_divides_evenly, attentions, EVERY_LEVEL)
{
    struct npu_packet_attend packet = {
        .header.type = attentions[i].queries == 1 ? NPU_PACKET_ATTEND : NPU_PACKET_ATTEND_MANY,
        .header.size = sizeof(packet),
        .batches = attentions[i].batches,
        .groups = attentions[i].groups,
        .heads = attentions[i].heads,
        .queries = attentions[i].queries,
        .keys = attentions[i].keys,
        .depth = 64,
        .width = 64,
        .diagonal = attentions[i].causal ? 0 : attentions[i].keys,
    };

    for (int slot = 0; slot < NPU_ATTEND_SLOTS; slot++) {
        if (npu_attend_has(&packet, slot))
            packet.operands[slot] = (struct npu_attend_operand){ADDRESS, .type = NPU_HW_F32};
    }
    expect_balance(&packet, threads, attention_work, i);
}

/* In blocks. The last phase of a reduction only stores a value for each row. */
static double vector_work(const struct npu_job *job, uint64_t tile)
{
    const struct npu_vector_job *state = (const void *)job->state;
    uint64_t row_tiles = state->phased ? npu_vector_wave_tiles(state) : state->segments;
    uint64_t segments = state->phased ? state->segments_per_tile : 1;
    uint64_t segment = (state->phased ? state->first_segment : 0) + tile % row_tiles * segments;
    uint64_t rows = state->grid.rows.blocks - tile / row_tiles * state->row_blocks_per_tile;
    uint64_t columns = state->grid.columns.blocks - segment * state->blocks_per_segment;

    if (state->phased && state->pass == state->passes)
        return 1;
    return (double)(npu_min(rows, state->row_blocks_per_tile) *
                    npu_min(columns, segments * state->blocks_per_segment));
}

enum program {
    ADD,
    ADD_BIAS,
    SUM_ALL,
    SUM_ROWS,
    SUM_COLUMNS,
    SOFTMAX,
};

static const struct {
    enum program program;
    int64_t rows, columns;
} programs[] = {
    {ADD, 4096, 4096},         {ADD, 320, 1536},       {ADD, 320, 576},
    {ADD_BIAS, 2048, 3072},    {ADD_BIAS, 128, 50257}, {SUM_ALL, 4096, 4096},
    {SUM_ROWS, 8192, 768},     {SUM_ROWS, 4, 1 << 22}, {SUM_COLUMNS, 65536, 64},
    {SUM_COLUMNS, 8192, 3072}, {SOFTMAX, 2048, 1024},  {SOFTMAX, 320, 8192},
    {SOFTMAX, 256, 50257},     {SOFTMAX, 2, 1 << 20},
};

static struct fixture_array matrix(int64_t rows, int64_t columns)
{
    return (struct fixture_array){ref_dense_layout(2, (int64_t[]){rows, columns}), NPU_HW_F32,
                                  .address = ADDRESS};
}

static unsigned int emit(struct draft *draft, unsigned int opcode, unsigned int a, unsigned int b)
{
    return draft_emit(draft, opcode, NPU_HW_F32, a, b, 0);
}

TEST_BALANCE(elementwise_work_and_reductions_divide_evenly, programs, HOSTS_LEVEL)
{
    static const uint8_t row_dims[] = {
        [SUM_ALL] = 3, [SUM_ROWS] = 2, [SUM_COLUMNS] = 1, [SOFTMAX] = 2};
    enum program program = programs[i].program;
    int64_t rows = programs[i].rows, columns = programs[i].columns;
    struct draft draft = {.ndim = 2, .shape = {rows, columns}, .row_dims = row_dims[program]};
    struct fixture_array input = matrix(rows, columns), output = input;
    struct fixture_array other = matrix(program == ADD_BIAS ? 1 : rows, columns);
    unsigned int value = draft_load(&draft, &input, NPU_HW_F32);

    if (program == SOFTMAX) {
        value = emit(&draft, NPU_VOP_SUB, value, emit(&draft, NPU_VOP_REDUCE_MAX, value, 0));
        value = emit(&draft, NPU_VOP_EXP, value, 0);
        value = emit(&draft, NPU_VOP_DIV, value, emit(&draft, NPU_VOP_REDUCE_SUM, value, 0));
    } else if (draft.row_dims) {
        value = emit(&draft, NPU_VOP_REDUCE_SUM, value, 0);
        output = matrix(draft.row_dims & 1 ? 1 : rows, draft.row_dims & 2 ? 1 : columns);
    } else {
        value = emit(&draft, NPU_VOP_ADD, value, draft_load(&draft, &other, NPU_HW_F32));
    }
    draft_store(&draft, &output, value, NPU_HW_F32);

    union vector_packet packet = draft_encode(&draft);

    expect_balance(&packet, threads, vector_work, i);
}
