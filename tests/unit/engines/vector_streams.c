/* SPDX-License-Identifier: MIT */
/* A STREAM packet must give the bits and the flags of the plain one. */
#include "vector_packet.h"

struct trial {
    struct draft draft;
    unsigned int type, lane;
    struct fixture_array outputs[2];
    int output_count;
};

/* With a gap at each end, to show a store that goes too far. */
static struct fixture_array new_array(const struct trial *trial)
{
    const int64_t count = trial->draft.shape[0], padded = count + 32;
    struct fixture_array array = fixture_array(ref_dense_layout(1, &padded), trial->type, 0, 120);

    array.address += ref_between(1, 31) * npu_hw_type_size(trial->type);
    return array;
}

static unsigned int add_load(struct trial *trial)
{
    struct fixture_array array = new_array(trial);

    return draft_load(&trial->draft, &array, trial->lane);
}

static void add_store(struct trial *trial, unsigned int value)
{
    trial->outputs[trial->output_count] = new_array(trial);
    draft_store(&trial->draft, &trial->outputs[trial->output_count++], value, trial->lane);
}

static void add_two_moves(struct trial *trial)
{
    unsigned int first = add_load(trial), second = add_load(trial);
    struct npu_vector_instruction *stores = &trial->draft.code[trial->draft.count];

    add_store(trial, first);
    add_store(trial, second);
    /* The streamed operand is stored first. */
    stores[0].b++;
    stores[1].b--;
}

static void add_formula(struct trial *trial, unsigned int opcode, int inputs, bool divides)
{
    struct draft *draft = &trial->draft;
    unsigned int value = add_load(trial);

    for (int i = 1; i < inputs; i++)
        value = draft_emit(draft, opcode, trial->lane, value, add_load(trial), 0);
    if (divides) {
        draft->immediates[draft->immediate_count++] = ref_between(0, 3);
        value = draft_emit(draft, NPU_VOP_DIV, trial->lane, value,
                           draft_emit(draft, NPU_VOP_IMMEDIATE, trial->lane, 0, NPU_HW_I64, 0), 0);
    }
    add_store(trial, value);
    add_store(trial, value);
}

static void compare(struct trial *trial)
{
    struct draft plain = trial->draft;
    union vector_packet packet = draft_encode(&trial->draft);
    struct fixture_array expected[2];

    for (int i = 0; i < 2; i++) {
        struct npu_vector_operand *operand = &plain.operands[plain.operand_count - 2 + i];

        expected[i] = fixture_clone(&trial->outputs[i]);
        operand->address +=
            fixture_address(expected[i].buffer) - fixture_address(trial->outputs[i].buffer);
    }
    packet.fields.header.type = NPU_PACKET_VECTOR_STREAM;
    ck_assert_uint_eq(fixture_run_ok(&packet), draft_run(&plain).fp_flags);
    for (int i = 0; i < 2; i++)
        fixture_expect_close(&trial->outputs[i], &expected[i], 0, "output");
    fixture_free_all();
}

static void try_programs(unsigned int type, int64_t count)
{
    static const uint8_t opcodes[] = {NPU_VOP_ADD, NPU_VOP_MUL, NPU_VOP_MAX};

    for (int kind = 0; kind < 3; kind++) {
        struct trial trial = {.draft = {.ndim = 1, .shape = {count}},
                              .type = type,
                              .lane = npu_vector_register_type(type)};

        if (kind == 0)
            add_two_moves(&trial);
        else if (kind == 1)
            add_formula(&trial, NPU_VOP_ADD, 2, false);
        else
            add_formula(&trial, opcodes[ref_between(0, 2)], (int)ref_between(1, 8),
                        ref_between(0, 1));
        compare(&trial);
    }
}

TEST_ENGINE(every_type_at_any_alignment)
{
    for (unsigned int type = 0; type < NPU_HW_TYPE_COUNT; type++) {
        try_programs(type, ref_between(1, 200));
        try_programs(type, ref_between(1000, 3000));
    }
}

TEST(several_tiles)
{
    try_programs(NPU_HW_F32, 170001);
}
