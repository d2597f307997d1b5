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
    OUT = NPU_ATTEND_OUT,
    LOGSUMEXP = NPU_ATTEND_LOGSUMEXP,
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

/* The packet has its sizes. */
static void allocate(struct problem *p, unsigned int mask_type, bool dense)
{
    p->packet.header = (struct npu_packet_header){NPU_PACKET_ATTEND, 0, sizeof(p->packet), 0};
    p->packet.scale = 0.5F;
    for (int slot = 0; slot < NPU_ATTEND_SLOTS; slot++) {
        struct npu_attend_operand *operand = &p->packet.operands[slot];
        unsigned int type = slot == MASK ? mask_type : slot < OUT ? random_type() : NPU_HW_F32;
        struct fixture_array *array = &p->arrays[slot];
        int64_t shape[NPU_ATTEND_DIMS];

        if (type == NO_MASK)
            continue;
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

static void expect_row(const struct problem *p, int64_t row, const struct fixture_array *out,
                       const struct fixture_array *logsumexp)
{
    const struct fixture_array *arrays = p->arrays;
    int64_t keys = p->packet.keys, depth = p->packet.depth, width = p->packet.width;
    int64_t first = row / p->packet.heads / p->packet.queries * keys;
    double *sums = calloc(width, sizeof(double)), total = 0;

    for (int64_t j = 0; j < keys; j++) {
        double score = arrays[MASK].buffer ? fixture_get(&arrays[MASK], row * keys + j) : 0;

        score = arrays[MASK].buffer && arrays[MASK].type == NPU_HW_BOOL ? log(score) : score;
        if (score == -INFINITY)
            continue;
        for (int64_t d = 0; d < depth; d++)
            score += p->packet.scale * fixture_get(&arrays[QUERY], row * depth + d) *
                     fixture_get(&arrays[KEY], (first + j) * depth + d);
        total += exp(score);
        for (int64_t e = 0; e < width; e++)
            sums[e] += exp(score) * fixture_get(&arrays[VALUE], (first + j) * width + e);
    }
    for (int64_t e = 0; e < width; e++)
        fixture_set(out, row * width + e, total == 0 ? 0 : sums[e] / total);
    fixture_set(logsumexp, row, total == 0 ? 0 : log(total));
    free(sums);
}

/* Returns the NPU_FP_* flags. */
static unsigned int check(const struct problem *p)
{
    struct fixture_array out = fixture_clone(&p->arrays[OUT]);
    struct fixture_array logsumexp = fixture_clone(&p->arrays[LOGSUMEXP]);
    unsigned int flags = fixture_run_ok(&p->packet);

    for (int64_t row = 0; row < logsumexp.layout.count; row++)
        expect_row(p, row, &out, &logsumexp);
    fixture_expect_close(&p->arrays[OUT], &out, 2e-5, "out");
    fixture_expect_close(&p->arrays[LOGSUMEXP], &logsumexp, 2e-5, "logsumexp");
    return flags;
}

static void random_problem(struct problem *p, bool split)
{
    int mask = (int)ref_between(0, 2), step = ref_between(0, 1) ? 8 : 1;

    *p = (struct problem){.packet = {.batches = ref_between(1, split ? 1 : 2),
                                     .groups = ref_between(1, 2),
                                     .heads = ref_between(1, 3),
                                     .queries = ref_between(1, 2),
                                     .keys = split ? ref_between(250, 530) : ref_between(1, 20),
                                     .depth = step * ref_between(1, 20 / step),
                                     .width = step * ref_between(1, 20 / step)}};
    allocate(p, !mask ? NO_MASK : mask == 1 ? NPU_HW_BOOL : random_type(), ref_between(0, 1));
    for (int64_t i = 0; mask && i < p->arrays[MASK].layout.count / 2; i++)
        hide(p, 0, ref_between(0, p->arrays[MASK].layout.count - 1));
}

TEST_ENGINE(random_problems)
{
    struct problem problem;

    for (int round = 0; round < 40; round++) {
        random_problem(&problem, round % 10 == 0);
        ck_assert_uint_eq(check(&problem), 0);
        fixture_free_all();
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
    for (int kind = 0; kind < 4; kind++) {
        struct problem p = {.packet = {.batches = 1, 1, 2, 1, .keys = kind % 2 ? 257 : 5, 8, 8}};

        allocate(&p, NO_MASK, true);
        fixture_set(&p.arrays[kind < 2 ? KEY : VALUE], p.packet.keys * 8 - 1,
                    kind < 2 ? NAN : INFINITY);
        check(&p);
        ck_assert(!isfinite(fixture_get(&p.arrays[OUT], 7)));
    }
}

TEST(results_do_not_depend_on_threads_or_memory)
{
    struct problem p = {.packet = {.batches = 1, 2, 3, 1, .keys = 600, 64, 64}};

    allocate(&p, NPU_HW_F16, true);
    fixture_run_ok(&p.packet);

    struct fixture_array first = fixture_clone(&p.arrays[OUT]);

    fixture_threads = 7;
    fixture_memory = FIXTURE_FRAGMENTED;
    fixture_run_ok(&p.packet);
    fixture_expect_close(&p.arrays[OUT], &first, 0, "out");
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
}

TEST_ENGINE(damaged_packets_stay_inside_their_spans)
{
    struct problem problem;
    int accepted = 0;

    for (int round = 0; round < 16; round++) {
        random_problem(&problem, round == 0);
        for (int i = 0; i < 25; i++)
            accepted += run_mutated(&problem.packet);
        fixture_free_all();
    }
    ck_assert_int_gt(accepted, 30);
}
