/* SPDX-License-Identifier: MIT */
#include <math.h>
#include <stdlib.h>

#include "mutate.h"
#include "npu_packet_attend.h"

enum {
    QUERY = NPU_ATTEND_QUERY,
    KEY = NPU_ATTEND_KEY,
    VALUE = NPU_ATTEND_VALUE,
    MASK = NPU_ATTEND_MASK,
    GRAD_OUT = NPU_ATTEND_GRAD_OUT,
    OUT = NPU_ATTEND_OUT,
    LOGSUMEXP = NPU_ATTEND_LOGSUMEXP,
    GRAD_QUERY = NPU_ATTEND_GRAD_QUERY,
    WEIGHTS = NPU_ATTEND_WEIGHTS,
    GRAD_SCORES = NPU_ATTEND_GRAD_SCORES,
};

#define NO_MASK NPU_HW_TYPE_COUNT

struct problem {
    struct npu_packet_attend packet;
    struct fixture_array arrays[NPU_ATTEND_SLOTS];
};

static unsigned int random_type(void)
{
    static const uint8_t types[] = {NPU_HW_F16, NPU_HW_BF16, NPU_HW_F32};

    return types[ref_between(0, 2)];
}

/* The packet has its sizes, and its type and diagonal unless it is an ATTEND. */
static void allocate(struct problem *p, unsigned int mask_type, bool dense)
{
    if (!p->packet.header.type) {
        p->packet.header.type = NPU_PACKET_ATTEND;
        p->packet.diagonal = p->packet.keys;
    }
    p->packet.header.size = sizeof(p->packet);
    p->packet.scale = 0.5F;
    for (int slot = 0; slot < NPU_ATTEND_SLOTS; slot++) {
        struct npu_attend_operand *operand = &p->packet.operands[slot];
        unsigned int type = slot == MASK ? mask_type : slot < OUT ? random_type() : NPU_HW_F32;
        struct fixture_array *array = &p->arrays[slot];
        int64_t shape[NPU_ATTEND_DIMS];

        operand->address = type != NO_MASK;
        if (!npu_attend_has(&p->packet, slot)) {
            operand->address = 0;
            continue;
        }
        npu_attend_shape(&p->packet, slot, (uint64_t *)shape);
        *array = fixture_array(dense ? ref_dense_layout(NPU_ATTEND_DIMS, shape)
                                     : ref_random_layout(NPU_ATTEND_DIMS, shape, slot < OUT),
                               type, -2, 2);
        *operand = (struct npu_attend_operand){array->address, .type = type};
        memcpy(operand->stride, array->layout.strides, sizeof(operand->stride));
    }
}

static void hide(const struct problem *p, int64_t row, int64_t key)
{
    const struct fixture_array *mask = &p->arrays[MASK];

    fixture_set(mask, row * p->packet.keys + key, mask->type == NPU_HW_BOOL ? 0 : -INFINITY);
}

/* Returns the sum of the exponentials, by which it has not divided them. */
static double weigh(const struct problem *p, int64_t row, int64_t first, double *weights)
{
    const struct fixture_array *arrays = p->arrays;
    int64_t keys = p->packet.keys, depth = p->packet.depth;
    double total = 0;

    for (int64_t j = 0; j < keys && j <= row % p->packet.queries + p->packet.diagonal; j++) {
        double score = arrays[MASK].buffer ? fixture_get(&arrays[MASK], row * keys + j) : 0;

        score = arrays[MASK].buffer && arrays[MASK].type == NPU_HW_BOOL ? log(score) : score;
        for (int64_t d = 0; score != -INFINITY && d < depth; d++)
            score += p->packet.scale * fixture_get(&arrays[QUERY], row * depth + d) *
                     fixture_get(&arrays[KEY], (first + j) * depth + d);
        weights[j] = exp(score);
        total += weights[j];
    }
    return total;
}

/* Sets a row of to: the sum of the weighted rows of from, times a factor. */
static void expect_sums(const struct fixture_array *to, int64_t row, const double *weights,
                        const struct fixture_array *from, int64_t first, double factor)
{
    int64_t keys = from->layout.shape[3], length = from->layout.shape[4];

    for (int64_t i = 0; i < length; i++) {
        double sum = 0;

        for (int64_t j = 0; j < keys; j++)
            sum += weights[j] == 0 ? 0 : weights[j] * fixture_get(from, (first + j) * length + i);
        fixture_set(to, row * length + i, sum * factor);
    }
}

static void expect_gradients(const struct problem *p, int64_t row, int64_t first,
                             const double *weights, const struct fixture_array *expected)
{
    int64_t keys = p->packet.keys, width = p->packet.width;
    double *grads = calloc(keys, sizeof(double)), mean = 0;

    for (int64_t j = 0; j < keys; j++) {
        for (int64_t e = 0; e < width; e++)
            grads[j] += fixture_get(&p->arrays[GRAD_OUT], row * width + e) *
                        fixture_get(&p->arrays[VALUE], (first + j) * width + e);
        mean += weights[j] * grads[j];
    }
    for (int64_t j = 0; j < keys; j++) {
        grads[j] = weights[j] * (grads[j] - mean);
        fixture_set(&expected[WEIGHTS], row * keys + j, weights[j]);
        fixture_set(&expected[GRAD_SCORES], row * keys + j, grads[j]);
    }
    expect_sums(&expected[GRAD_QUERY], row, grads, &p->arrays[KEY], first, p->packet.scale);
    free(grads);
}

static void expect_row(const struct problem *p, int64_t row, const struct fixture_array *expected)
{
    int64_t first = row / p->packet.heads / p->packet.queries * p->packet.keys;
    double *weights = calloc(p->packet.keys, sizeof(double)), total = weigh(p, row, first, weights);

    for (int64_t j = 0; total != 0 && j < p->packet.keys; j++)
        weights[j] /= total;
    if (p->packet.header.type == NPU_PACKET_ATTEND_BACKWARD) {
        expect_gradients(p, row, first, weights, expected);
    } else {
        expect_sums(&expected[OUT], row, weights, &p->arrays[VALUE], first, 1);
        fixture_set(&expected[LOGSUMEXP], row, total == 0 ? 0 : log(total));
    }
    free(weights);
}

static void clone_results(const struct problem *p, struct fixture_array *clones)
{
    for (int slot = OUT; slot < NPU_ATTEND_SLOTS; slot++)
        clones[slot] = p->arrays[slot].buffer ? fixture_clone(&p->arrays[slot]) : p->arrays[slot];
}

/* Returns the NPU_FP_* flags. */
static unsigned int check(const struct problem *p)
{
    const struct npu_packet_attend *packet = &p->packet;
    struct fixture_array expected[NPU_ATTEND_SLOTS];

    clone_results(p, expected);

    unsigned int flags = fixture_run_ok(packet);

    for (uint32_t row = 0; row < packet->batches * packet->groups * packet->heads * packet->queries;
         row++)
        expect_row(p, row, expected);
    for (int slot = OUT; slot < NPU_ATTEND_SLOTS; slot++)
        fixture_expect_close(&p->arrays[slot], &expected[slot], 2e-5, "a result");
    return flags;
}

static const uint8_t packet_types[] = {0, NPU_PACKET_ATTEND_MANY, NPU_PACKET_ATTEND_BACKWARD};

/* A long problem has several splits, or several bundles and blocks of keys. */
static void random_problem(struct problem *p, unsigned int type, bool is_long)
{
    int mask = (int)ref_between(0, 2), step = ref_between(0, 1) ? 8 : 1;
    int64_t widest = type && is_long ? 8 : 20;

    *p = (struct problem){.packet = {.header.type = type,
                                     .batches = ref_between(1, is_long ? 1 : 2),
                                     .groups = ref_between(1, type && is_long ? 1 : 2),
                                     .heads = ref_between(1, type ? 2 : 3),
                                     .queries = ref_between(1, type ? 6 : 2),
                                     .keys = is_long ? ref_between(250, 530) : ref_between(1, 20),
                                     .depth = step * ref_between(1, widest / step),
                                     .width = step * ref_between(1, widest / step)}};
    if (type && is_long) {
        p->packet.queries = ref_between(60, 70);
        p->packet.keys = ref_between(97, 110);
    }
    p->packet.diagonal = ref_between(0, 2) ? ref_between(0, p->packet.keys / 2) : p->packet.keys;
    allocate(p, !mask ? NO_MASK : mask == 1 ? NPU_HW_BOOL : random_type(), ref_between(0, 1));
    for (int64_t i = 0; mask && i < p->arrays[MASK].layout.count / 2; i++)
        hide(p, 0, ref_between(0, p->arrays[MASK].layout.count - 1));
}

TEST_ENGINE(random_problems)
{
    struct problem problem;

    for (int round = 0; round < 60; round++) {
        random_problem(&problem, packet_types[round % 3], round % 10 == 0);
        ck_assert_uint_eq(check(&problem), 0);
        fixture_free_all();
    }
}

TEST(the_largest_bundles_fit)
{
    for (int i = 0; i < 2; i++) {
        struct problem problem = {.packet = {.header.type = NPU_PACKET_ATTEND_BACKWARD,
                                             .batches = 1,
                                             .groups = 1,
                                             .heads = 1,
                                             .queries = 1,
                                             .keys = i ? NPU_ATTEND_MANY_MAX_KEYS : 100,
                                             .depth = i ? 1 : NPU_ATTEND_MANY_MAX_WIDTH,
                                             .width = i ? 1 : NPU_ATTEND_MANY_MAX_WIDTH}};

        problem.packet.diagonal = problem.packet.keys;
        allocate(&problem, NO_MASK, true);
        problem.packet.scale = 0.01F;
        check(&problem);
    }
}

TEST(the_largest_rows_fit)
{
    struct problem problem = {.packet = {.batches = 1,
                                         .groups = 1,
                                         .heads = NPU_ATTEND_MAX_ROWS,
                                         .queries = 1,
                                         .keys = 3,
                                         .depth = NPU_ATTEND_MAX_WIDTH,
                                         .width = NPU_ATTEND_MAX_WIDTH}};

    allocate(&problem, NO_MASK, true);
    problem.packet.scale = 0.01F;
    check(&problem);
}

/* As in a cache whose end has not been written yet. The last row sees no key at all. */
TEST_ENGINE(keys_that_no_row_sees_are_not_read)
{
    for (int kind = 0; kind < 2; kind++) {
        struct problem p = {.packet = {.batches = 1, 1, 3, 1, .keys = 700, 8, 8}};

        allocate(&p, kind ? NPU_HW_BOOL : NPU_HW_F16, true);
        for (int64_t key = 0; key < 700; key++) {
            bool unused = key > 290 || key % 7 == 0;

            for (int row = unused ? 0 : 2; row < 3; row++)
                hide(&p, row, key);
            for (int slot = KEY; unused && slot <= VALUE; slot++)
                fixture_set(&p.arrays[slot], key * 8, NAN);
        }
        ck_assert_uint_eq(check(&p), 0);
    }
}

TEST_ENGINE(a_nan_or_an_infinity_that_is_seen_spreads)
{
    for (int kind = 0; kind < 8; kind++) {
        struct problem p = {.packet = {.batches = 1, 1, 2, 1, .keys = kind & 1 ? 257 : 5, 8, 8}};

        p.packet.header.type = packet_types[kind / 4];
        p.packet.diagonal = p.packet.keys;
        allocate(&p, NO_MASK, true);
        fixture_set(&p.arrays[kind & 2 ? VALUE : KEY], p.packet.keys * 8 - 1,
                    kind & 2 ? INFINITY : NAN);
        check(&p);
        ck_assert(!isfinite(fixture_get(&p.arrays[OUT], 7)));
    }
}

/* With one thread, a tile has several bundles. */
TEST_LOOP(results_do_not_depend_on_threads_or_memory, 3)
{
    struct problem p = {.packet = {.batches = 1, 2, 3, 1, .keys = 600, 64, 64}};
    struct fixture_array first[NPU_ATTEND_SLOTS];

    if (_i)
        p.packet = (struct npu_packet_attend){
            .header.type = packet_types[_i], .batches = 1, 2, 3, 170, .keys = 170, 8, 8};
    allocate(&p, NPU_HW_F16, true);
    fixture_threads = 1;
    fixture_run_ok(&p.packet);
    clone_results(&p, first);
    fixture_threads = 7;
    fixture_memory = FIXTURE_FRAGMENTED;
    fixture_run_ok(&p.packet);
    for (int slot = OUT; slot < NPU_ATTEND_SLOTS; slot++)
        fixture_expect_close(&p.arrays[slot], &first[slot], 0, "a result");
}

TEST(bad_packets_name_their_field)
{
    struct problem p = {.packet = {.batches = 1, 2, 3, 1, .keys = 300, 8, 8}};

    allocate(&p, NO_MASK, true);

    struct npu_packet_attend good = p.packet, packet;

    EXPECT_REJECT(header.size -= 8, header.size);
    EXPECT_REJECT(batches = 0, batches);
    EXPECT_REJECT(groups = NPU_ATTEND_MAX_COUNT + 1, groups);
    EXPECT_REJECT(groups = NPU_ATTEND_MAX_COUNT, keys);
    EXPECT_REJECT(queries = 11, queries);
    EXPECT_REJECT(keys = NPU_ATTEND_MAX_KEYS + 1, keys);
    EXPECT_REJECT(depth = NPU_ATTEND_MAX_WIDTH + 1, depth);
    EXPECT_REJECT(width = 0, width);
    EXPECT_REJECT(operands[KEY].type = NPU_HW_BOOL, operands[KEY].type);
    EXPECT_REJECT(operands[OUT].type = NPU_HW_F64, operands[OUT].type);
    EXPECT_REJECT(operands[OUT].address++, operands[OUT].address);
    EXPECT_REJECT(operands[VALUE].stride[3] = INT64_MIN, operands[VALUE].address);
    EXPECT_REJECT(operands[QUERY].reserved[3] = 1, operands[QUERY].reserved);
    EXPECT_REJECT(operands[MASK].stride[0] = 1, operands[MASK]);
    EXPECT_REJECT(operands[WEIGHTS].address = 8, operands[WEIGHTS]);
    EXPECT_REJECT(diagonal = 0, diagonal);
    EXPECT_REJECT(reserved = 1, reserved);

    good.header.type = NPU_PACKET_ATTEND_MANY;
    EXPECT_REJECT(diagonal++, diagonal);
    EXPECT_REJECT(keys = NPU_ATTEND_MANY_MAX_KEYS + 1, keys);
    EXPECT_REJECT(queries = NPU_ATTEND_MANY_MAX_ROWS, queries);
    EXPECT_REJECT(width = NPU_ATTEND_MANY_MAX_WIDTH + 1, width);
    EXPECT_REJECT(header.type = NPU_PACKET_ATTEND_BACKWARD, operands[GRAD_OUT].type);
    good.depth = NPU_ATTEND_MANY_MAX_WIDTH;
    EXPECT_REJECT(keys = NPU_ATTEND_MANY_MAX_KEYS, keys);
}

TEST_ENGINE(damaged_packets_stay_inside_their_spans)
{
    struct problem problem;
    int accepted = 0;

    for (int round = 0; round < 16; round++) {
        random_problem(&problem, packet_types[round % 3], round < 3);
        for (int i = 0; i < 25; i++)
            accepted += run_mutated(&problem.packet);
        fixture_free_all();
    }
    ck_assert_int_gt(accepted, 30);
}
