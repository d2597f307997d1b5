/* SPDX-License-Identifier: MIT */
/*
 * Random programs against an interpreter that keeps every value for every element. They are in i32,
 * whose sums wrap in any order, so that the results must be equal however the engine cuts the work.
 */
#include <stdlib.h>

#include "vector_packet.h"

#define I32 NPU_HW_I32

/* Only what can run in strips: arrays that are dense or one element, and no index or cast. */
static bool plain;

struct trial {
    struct draft draft;
    struct ref_layout all;
    int64_t rows;
    int64_t *row_of; /* for each element */
    /* For each register: its elements, and its value for each row if it has only one there. */
    int32_t *elements[NPU_VECTOR_MAX_INSTRUCTIONS], *by_row[NPU_VECTOR_MAX_INSTRUCTIONS];
    unsigned int depth[NPU_VECTOR_MAX_INSTRUCTIONS];
    struct fixture_array first_input, outputs[3], expected[3];
};

static int32_t combine(unsigned int opcode, int32_t a, int32_t b, int32_t c)
{
    /* clang-format off */
    switch (opcode) {
    case NPU_VOP_REDUCE_SUM:  case NPU_VOP_ADD: return (int32_t)((uint32_t)a + b);
    case NPU_VOP_REDUCE_PROD: case NPU_VOP_MUL: return (int32_t)((uint32_t)a * b);
    case NPU_VOP_REDUCE_MIN:  case NPU_VOP_MIN: return a < b ? a : b;
    case NPU_VOP_REDUCE_MAX:  case NPU_VOP_MAX: return a > b ? a : b;
    case NPU_VOP_SUB:    return (int32_t)((uint32_t)a - b);
    case NPU_VOP_XOR:    return a ^ b;
    case NPU_VOP_LT:     return a < b;
    case NPU_VOP_SELECT: return c ? a : b;
    case NPU_VOP_MULADD: return (int32_t)((uint32_t)a * b + c);
    default:             return (int16_t)a;
    }
    /* clang-format on */
}

static unsigned int new_register(struct trial *trial, bool by_row)
{
    unsigned int index = trial->draft.count - 1;

    trial->elements[index] = calloc(trial->all.count + 1, sizeof(int32_t));
    trial->by_row[index] = by_row ? calloc(trial->rows + 1, sizeof(int32_t)) : NULL;
    return index;
}

static void spread_rows(struct trial *trial, unsigned int index)
{
    for (int64_t at = 0; at < trial->all.count; at++)
        trial->elements[index][at] = trial->by_row[index][trial->row_of[at]];
}

static struct fixture_array new_array(const struct trial *trial, bool by_row, unsigned int type,
                                      bool repeats)
{
    int64_t shape[NPU_HW_MAX_DIMS];

    if (plain) {
        struct ref_layout layout = trial->all;

        if (repeats && ref_between(0, 1))
            memset(layout.strides, 0, sizeof(layout.strides));
        return fixture_array(layout, type, 0, 120);
    }
    for (int d = 0; d < trial->draft.ndim; d++)
        shape[d] = by_row && trial->draft.row_dims >> d & 1 ? 1 : trial->draft.shape[d];
    return fixture_array(ref_random_layout(trial->draft.ndim, shape, repeats), type, 0, 120);
}

static void add_input(struct trial *trial, int kind)
{
    bool first = !trial->draft.count, by_row = kind == 0 && trial->draft.row_dims;
    unsigned int type = first || ref_between(0, 1) ? I32 : ref_between(0, NPU_HW_F64), index;
    struct fixture_array array = new_array(trial, by_row, type, !first && trial->all.count);

    index = draft_load(&trial->draft, &array, I32);
    new_register(trial, by_row);
    if (first)
        trial->first_input = array;
    if (kind == 1) {
        struct npu_vector_operand *operand = &trial->draft.operands[trial->draft.operand_count - 1];

        *operand =
            (struct npu_vector_operand){array.layout.origin, NPU_HW_I64, NPU_VECTOR_INDEX, {0}};
    }
    for (int64_t at = 0; at < array.layout.count; at++)
        (by_row ? trial->by_row : trial->elements)[index][at] =
            kind == 1 ? (int32_t)ref_offset(&array.layout, at) : (int32_t)fixture_get(&array, at);
    if (by_row)
        spread_rows(trial, index);
}

static void add_reduction(struct trial *trial, unsigned int source)
{
    static const int32_t identities[] = {0, 1, INT32_MAX, INT32_MIN};
    unsigned int opcode = ref_between(NPU_VOP_REDUCE_SUM, NPU_VOP_REDUCE_MAX);
    unsigned int index = draft_emit(&trial->draft, opcode, I32, source, 0, 0);
    int32_t *sums = trial->by_row[new_register(trial, true)];

    trial->depth[index] = trial->depth[source] + 1;
    for (int64_t row = 0; row < trial->rows; row++)
        sums[row] = identities[opcode - NPU_VOP_REDUCE_SUM];
    for (int64_t at = 0; at < trial->all.count; at++)
        sums[trial->row_of[at]] =
            combine(opcode, sums[trial->row_of[at]], trial->elements[source][at], 0);
    spread_rows(trial, index);
}

/* Mostly a recent register, so that chains grow long. */
static unsigned int pick(const struct trial *trial)
{
    int64_t last = trial->draft.count - 1;

    return ref_between(ref_between(0, 2) && last > 2 ? last - 2 : 0, last);
}

static void add_arithmetic(struct trial *trial)
{
    static const uint8_t opcodes[] = {NPU_VOP_ADD, NPU_VOP_ADD,    NPU_VOP_SUB,    NPU_VOP_MUL,
                                      NPU_VOP_XOR, NPU_VOP_XOR,    NPU_VOP_MIN,    NPU_VOP_MAX,
                                      NPU_VOP_LT,  NPU_VOP_SELECT, NPU_VOP_MULADD, NPU_VOP_CAST};
    unsigned int opcode = opcodes[ref_between(0, sizeof(opcodes) - 1 - plain)],
                 sources = npu_vop_sources(opcode);
    unsigned int a = pick(trial), b = sources > 1 ? pick(trial) : a,
                 c = sources > 2 ? pick(trial) : a;
    unsigned int index = draft_emit(&trial->draft, opcode, I32, a, sources > 1 ? b : NPU_HW_I16,
                                    sources > 2 ? c : 0);
    int32_t **in = trial->elements, **rows = trial->by_row, *depths = (int32_t *)trial->depth;

    new_register(trial, rows[a] && rows[b] && rows[c]);
    depths[index] =
        combine(NPU_VOP_MAX, depths[a], combine(NPU_VOP_MAX, depths[b], depths[c], 0), 0);
    for (int64_t at = 0; at < trial->all.count; at++)
        in[index][at] = combine(opcode, in[a][at], in[b][at], in[c][at]);
    for (int64_t row = 0; rows[index] && row < trial->rows; row++)
        rows[index][row] = combine(opcode, rows[a][row], rows[b][row], rows[c][row]);
}

/* The first output sometimes replaces the first input. */
static void add_output(struct trial *trial, int number, unsigned int value)
{
    bool in_place = !number && ref_between(0, 1);
    bool by_row = !in_place && trial->draft.row_dims && trial->by_row[value] && ref_between(0, 3);
    struct fixture_array *output = &trial->outputs[number];

    *output = in_place ? trial->first_input
                       : new_array(trial, by_row, ref_between(0, 1) ? I32 : NPU_HW_F64, false);
    trial->expected[number] = fixture_clone(output);
    draft_store(&trial->draft, output, value, I32);
    for (int64_t at = 0; at < output->layout.count; at++)
        fixture_set(&trial->expected[number], at,
                    (by_row ? trial->by_row : trial->elements)[value][at]);
}

static void number_rows(struct trial *trial)
{
    struct ref_layout rows = trial->all;

    trial->rows = 1;
    for (int d = rows.ndim; d--;) {
        rows.strides[d] = trial->draft.row_dims >> d & 1 ? 0 : trial->rows;
        trial->rows *= trial->draft.row_dims >> d & 1 ? 1 : rows.shape[d];
    }
    trial->row_of = calloc(rows.count + 1, sizeof(*trial->row_of));
    for (int64_t at = 0; at < rows.count; at++)
        trial->row_of[at] = ref_offset(&rows, at);
}

static struct fixture_result run_trial(int ndim, const int64_t *shape, unsigned int row_dims,
                                       unsigned int length)
{
    struct trial *trial = calloc(1, sizeof(*trial));
    int outputs = (int)ref_between(1, 3);
    unsigned int values[3];
    struct fixture_result result;
    union vector_packet packet;

    trial->draft = (struct draft){.ndim = ndim, .row_dims = row_dims};
    memcpy(trial->draft.shape, shape, ndim * sizeof(*shape));
    trial->all = ref_dense_layout(ndim, shape);
    number_rows(trial);

    add_input(trial, 2);
    if (row_dims)
        add_reduction(trial, 0);
    while (trial->draft.count < length) {
        unsigned int source = pick(trial), choice = ref_between(0, 5);

        if (choice == 0 && trial->draft.operand_count < NPU_VECTOR_MAX_OPERANDS - 3)
            add_input(trial, (int)ref_between(plain ? 2 : 0, 3));
        else if (choice == 1 && row_dims && trial->depth[source] < NPU_VECTOR_MAX_DEPTH)
            add_reduction(trial, source);
        else
            add_arithmetic(trial);
    }
    for (int i = 0; i < outputs; i++)
        values[i] = i ? pick(trial) : trial->draft.count - 1;
    for (int i = 0; i < outputs; i++)
        add_output(trial, i, values[i]);

    packet = draft_encode(&trial->draft);
    if (length % 2)
        packet.fields.header.type = NPU_PACKET_VECTOR_STREAM;
    result = fixture_run(&packet);
    ck_assert_msg(!result.fault && !result.fp_flags, "fault %d at %d", result.fault,
                  (int)result.fault_address);
    for (int i = 0; i < outputs; i++)
        fixture_expect_close(&trial->outputs[i], &trial->expected[i], 0, "output");

    for (unsigned int i = 0; i < trial->draft.count; i++) {
        free(trial->elements[i]);
        free(trial->by_row[i]);
    }
    free(trial->row_of);
    free(trial);
    fixture_free_all();
    return result;
}

TEST_ENGINE(random_programs_match_an_interpreter)
{
    for (int i = 0; i < 300; i++) {
        int64_t shape[NPU_HW_MAX_DIMS];
        int ndim = 0;

        while (!ndim)
            ndim = ref_random_shape(shape, i % 4 ? 3 : NPU_HW_MAX_DIMS, i % 5 ? 1500 : 12000);
        run_trial(ndim, shape, i % 3 ? ref_between(1, (1 << ndim) - 1) : 0,
                  i % 37 ? ref_between(1, 16) : NPU_VECTOR_MAX_INSTRUCTIONS - 3);
    }
}

TEST_ENGINE(plain_programs_match_it_in_strips)
{
    plain = true;
    for (int i = 0; i < 40; i++) {
        const int64_t shape[] = {ref_between(1, 3), ref_between(1, i ? 1200 : 30000)};

        run_trial(2, shape, 0, ref_between(1, i % 8 ? 16 : 64));
    }
    plain = false;
}

TEST_LOOP(long_rows_are_summed_in_phases, 2)
{
    static const struct {
        int64_t shape[3];
        unsigned int row_dims;
    } cases[] = {{{1, 1, 150001}, 7}, {{1, 2, 90000}, 4}, {{19000, 1, 11}, 1}, {{70, 2, 1100}, 5}};

    fixture_memory = _i;
    ref_seed(_i);
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++)
        ck_assert_uint_gt(run_trial(3, cases[i].shape, cases[i].row_dims, 30).phases, 1);
}

/* A hundred sums for each row fill the workspace with a few tiles. */
TEST(sums_that_outgrow_the_workspace_go_in_waves)
{
    const int64_t rows = 1030, length = 400, sums = 100;
    struct fixture_array out = fixture_array(ref_dense_layout(2, (int64_t[]){1, rows}), I32, 0, 0);
    struct fixture_array in = fixture_array(out.layout, I32, 0, 99);
    struct draft draft = {.ndim = 2, .shape = {length, rows}, .row_dims = 1};
    struct fixture_array column =
        fixture_array(ref_dense_layout(2, (int64_t[]){length + rows, 2}), I32, 1, 1);
    unsigned int value, total;
    struct fixture_result result;

    /* Overlapping rows of ones, laid out so that each block holds many rows. */
    value = draft_load(&draft, &column, I32);
    value = draft_emit(&draft, NPU_VOP_MUL, I32, value, draft_load(&draft, &in, I32), 0);
    total = draft_emit(&draft, NPU_VOP_REDUCE_SUM, I32, value, 0, 0);
    for (int i = 1; i < sums; i++)
        total = draft_emit(&draft, NPU_VOP_ADD, I32, total,
                           draft_emit(&draft, NPU_VOP_REDUCE_SUM, I32, value, 0, 0), 0);
    draft_store(&draft, &out, total, I32);

    result = draft_run(&draft);
    ck_assert_int_eq(result.fault, NPU_FAULT_NONE);
    ck_assert_uint_gt(result.phases, 4);
    for (int64_t row = 0; row < rows; row++)
        ck_assert_double_eq(fixture_get(&out, row), fixture_get(&in, row) * length * sums);
}

/* One dimension runs in strips, and two in blocks. */
TEST_LOOP(a_large_output_is_streamed_to_the_last_element, 4)
{
    const int64_t count = (2 << 20) + 13, shape[] = {count, 1};
    const unsigned int ndim = 1 + _i / 2;
    int64_t *in = fixture_alloc(count * sizeof(*in)),
            *out = fixture_alloc((count + 1) * sizeof(*out));
    struct fixture_array array = {ref_dense_layout(ndim, shape), NPU_HW_I64, NULL,
                                  fixture_address(in)};
    struct draft draft = {.ndim = ndim, .shape = {count, 1}};
    int64_t wrong = 0;

    fixture_memory = _i % 2;
    for (int64_t at = 0; at < count; at++)
        in[at] = at + 1;
    draft_load(&draft, &array, NPU_HW_I64);
    array.address = fixture_address(out);
    draft_store(&draft, &array, draft_emit(&draft, NPU_VOP_NEG, NPU_HW_I64, 0, 0, 0), NPU_HW_I64);
    ck_assert_int_eq(draft_run(&draft).fault, NPU_FAULT_NONE);
    for (int64_t at = 0; at < count; at++)
        wrong += out[at] != -at - 1;
    ck_assert(!wrong && !out[count]);
}
