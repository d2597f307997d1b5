/* SPDX-License-Identifier: MIT */
/* Indices out of range, and malformed vector packets. */
#include "vector_packet.h"

#define I64 NPU_HW_I64
#define F32 NPU_HW_F32

struct gather {
    struct draft draft;
    struct fixture_array indices, table, out, sums;
};

/* out = table[check(indices, 2000)], and sums = the sum of each row of that. */
static struct gather make_gather(void)
{
    struct gather gather = {
        .draft = {.ndim = 2,
                  .shape = {3, 50},
                  .row_dims = 2,
                  .immediate_count = 1,
                  .immediates = {2000}},
        .indices = fixture_array(ref_dense_layout(2, (int64_t[]){3, 50}), I64, 0, 1500),
        .table = fixture_array(ref_dense_layout(2, (int64_t[]){1, 1500}), NPU_HW_I32, 0, 99),
        .sums = fixture_array(ref_dense_layout(2, (int64_t[]){3, 1}), F32, 0, 0),
    };
    struct draft *draft = &gather.draft;

    gather.out = fixture_array(gather.indices.layout, F32, 0, 0);
    draft_load(draft, &gather.indices, I64);
    draft_emit(draft, NPU_VOP_IMMEDIATE, I64, 0, I64, 0);
    draft_emit(draft, NPU_VOP_CHECK, I64, 0, 1, 0);
    draft_emit(draft, NPU_VOP_LOOKUP, F32, 2, draft_operand(draft, &gather.table, NPU_VECTOR_TABLE),
               0);
    draft->strides[1][0] = 1500;
    draft->strides[1][1] = 0;
    draft_store(draft, &gather.out, 3, F32);
    draft_store(draft, &gather.sums, draft_emit(draft, NPU_VOP_REDUCE_SUM, F32, 3, 0, 0), F32);
    return gather;
}

TEST_LOOP(indices_are_checked_one_by_one, 2)
{
    static const int64_t bad[] = {-1, 1500, 2000, INT64_MIN, 1LL << 62};
    struct gather gather = make_gather();

    fixture_memory = _i;
    ck_assert_int_eq(draft_run(&gather.draft).fault, NPU_FAULT_NONE);
    for (int at = 0; at < 150; at++)
        ck_assert_double_eq(fixture_get(&gather.out, at),
                            fixture_get(&gather.table, (int64_t)fixture_get(&gather.indices, at)));

    for (size_t i = 0; i <= sizeof(bad) / sizeof(bad[0]); i++) {
        /* The last is in the table, so only the check can catch it. */
        int64_t index = i < sizeof(bad) / sizeof(bad[0]) ? bad[i] : 1499;
        struct fixture_result result;

        if (index == 1499) {
            memset(gather.indices.buffer, 0, 150 * sizeof(int64_t));
            gather.draft.immediates[0] = 1499;
        }
        ((int64_t *)gather.indices.buffer)[149] = index;
        result = draft_run(&gather.draft);
        ck_assert_int_eq(result.fault, NPU_FAULT_INDEX);
        ck_assert_uint_eq(result.fault_address, index);
    }
}

/* Where make_gather()'s packet keeps things. */
struct gather_packet {
    struct npu_packet_vector fields;
    uint64_t shape[2];
    struct {
        struct npu_vector_operand is;
        int64_t strides[2];
    } operands[4];
    uint64_t immediate;
    struct npu_vector_instruction code[7];
    uint8_t padding[5];
};

TEST(each_bad_field_is_named)
{
    struct gather gather = make_gather();
    struct gather_packet packet, good;

    memcpy(&good, draft_encode(&gather.draft).bytes, sizeof(good));
    fixture_run_ok(&good);
    EXPECT_REJECT(fields.header.type += 2, fields.header.type);
    EXPECT_REJECT(fields.header.size = 8, fields.header.size);
    EXPECT_REJECT(fields.instruction_count = 200, fields.header.size);
    EXPECT_REJECT(fields.ndim = 0, fields.ndim);
    EXPECT_REJECT(fields.row_dims = 4, fields.row_dims);
    EXPECT_REJECT(fields.operand_count = 25, fields.operand_count);
    EXPECT_REJECT(fields.immediate_count = 81, fields.immediate_count);
    EXPECT_REJECT(fields.reserved[2] = 1, fields.reserved);
    EXPECT_REJECT(shape[0] = 1ULL << 47, shape);
    EXPECT_REJECT(operands[0].is.address += 4, operands[0].is.address);
    EXPECT_REJECT(operands[0].strides[0] = INT64_MAX, operands[0].is.address);
    EXPECT_REJECT(operands[0].is.type = NPU_HW_TYPE_COUNT, operands[0].is.type);
    EXPECT_REJECT(operands[0].is.role = NPU_VECTOR_ROLE_COUNT, operands[0].is.role);
    EXPECT_REJECT(operands[0].is.role = NPU_VECTOR_IMMEDIATE, operands[0].strides);
    EXPECT_REJECT(operands[0].is.reserved[5] = 1, operands[0].is.reserved);
    EXPECT_REJECT(operands[1].strides[0] = -1, operands[1].is.address);
    EXPECT_REJECT(operands[2].is.role = NPU_VECTOR_INPUT, code[4].b);
    EXPECT_REJECT(operands[2].strides[1] = 0, code[4].b);
    EXPECT_REJECT(code[0].opcode = NPU_VOP_COUNT, code[0].opcode);
    EXPECT_REJECT(code[0].type = NPU_HW_F16, code[0].type);
    EXPECT_REJECT(code[0].a = 4, code[0].a);
    EXPECT_REJECT(code[0].c = 1, code[0].c);
    EXPECT_REJECT(code[1].a = 1, code[1].a);
    EXPECT_REJECT(code[1].type = F32, code[2].b);
    EXPECT_REJECT(code[2].a = 2, code[2].a);
    EXPECT_REJECT(code[2].opcode = NPU_VOP_HYPOT, code[2].type);
    EXPECT_REJECT(code[3].b = 0, code[3].b);
    EXPECT_REJECT(code[5].a = 4, code[5].a);
    EXPECT_REJECT(code[5].opcode = NPU_VOP_NEG, fields.row_dims);
    EXPECT_REJECT(padding[4] = 1, padding);
}

TEST(reductions_nest_only_so_deep)
{
    struct gather gather = make_gather();
    unsigned int value = 5;

    for (int depth = 1; depth <= NPU_VECTOR_MAX_DEPTH; depth++) {
        ck_assert_int_eq(draft_run(&gather.draft).fault, NPU_FAULT_NONE);
        value = draft_emit(&gather.draft, NPU_VOP_REDUCE_MAX, F32, value, 0, 0);
    }
    ck_assert_int_eq(draft_run(&gather.draft).fault, NPU_FAULT_BAD_PACKET);
}

TEST_ENGINE(every_opcode_that_is_accepted_runs)
{
    static const unsigned int types[] = {NPU_HW_I32, I64, F32, NPU_HW_F64, NPU_HW_U64};
    int accepted = 0;

    for (unsigned int i = 5 * NPU_VOP_MULADD; i < 5 * NPU_VOP_COUNT; i++) {
        unsigned int opcode = i / 5, type = types[i % 5];
        struct fixture_array array =
            fixture_array(ref_dense_layout(1, (int64_t[]){33}), type, -9, 9);
        struct draft draft = {.ndim = 1, .shape = {33}, .row_dims = npu_vop_is_reduction(opcode)};

        draft_load(&draft, &array, type);
        draft_store(&draft, &array, draft_emit(&draft, opcode, type, 0, 0, 0),
                    npu_vop_is_comparison(opcode) ? NPU_HW_I32 : type);
        accepted += !draft_run(&draft).fault;
        fixture_free_all();
    }
    /* Nineteen take every type, six the three integers, and the others the two floats. */
    ck_assert_int_eq(accepted, 2 * (NPU_VOP_COUNT - NPU_VOP_MULADD) + 3 * 19 + 6);
}

/* The sanitisers are the check: whatever a changed packet does, it stays inside its spans. */
TEST_LOOP(changed_packets_stay_inside_their_spans, 2)
{
    static const int64_t words[] = {0,  0,    1,     2,         -1,        3,
                                    49, 1025, 70000, 1LL << 31, 1LL << 44, INT64_MIN};
    struct gather gather = make_gather();
    int ran = 0;

    fixture_memory = _i;
    fixture_tile_limit = 3;
    for (int i = 0; i < 6000; i++) {
        union vector_packet packet = draft_encode(&gather.draft);
        int size = packet.fields.header.size;

        for (int changes = (int)ref_between(1, 4); changes--;) {
            int kind = (int)ref_between(0, 3);
            int64_t word = words[ref_between(0, sizeof(words) / sizeof(words[0]) - 1)];

            if (kind == 0)
                packet.bytes[ref_between(8, size - 1)] = ref_between(0, 9);
            else if (kind == 1)
                packet.bytes[ref_between(size - 40, size - 6)] = ref_between(0, NPU_VOP_COUNT);
            else
                packet.words[2 + 4 * ref_between(0, 4) + ref_between(0, 1)] = word;
        }
        ran += fixture_run(&packet).tiles > 0;
    }
    ck_assert_int_gt(ran, 100);
}
