/* SPDX-License-Identifier: MIT */
/* A norm in the form that the engine fuses, against the same with two negations in the way. */
#include "vector_packet.h"

static unsigned int hide(struct draft *draft, unsigned int type, unsigned int value)
{
    return draft_emit(draft, NPU_VOP_NEG, type, draft_emit(draft, NPU_VOP_NEG, type, value, 0, 0),
                      0, 0);
}

static void run_norm(struct draft draft, const struct fixture_array inputs[3],
                     const struct fixture_array *output, bool fusable)
{
    unsigned int type = output->type, x = draft_load(&draft, &inputs[0], type);
    unsigned int weight = draft_load(&draft, &inputs[1], type);
    unsigned int bias = draft_load(&draft, &inputs[2], type);
    unsigned int top = draft_emit(&draft, NPU_VOP_REDUCE_MAX, type, x, 0, 0);
    unsigned int centred = draft_emit(&draft, NPU_VOP_SUB, type, x, top, 0), value;

    centred = fusable ? centred : hide(&draft, type, centred);
    value = draft_emit(&draft, NPU_VOP_MUL, type, centred, centred, 0);
    value = draft_emit(&draft, NPU_VOP_REDUCE_SUM, type, value, 0, 0);
    value = draft_emit(&draft, NPU_VOP_MUL, type, centred, value, 0);
    draft_store(&draft, output, draft_emit(&draft, NPU_VOP_MULADD, type, value, weight, bias),
                type);
    ck_assert_int_eq(draft_run(&draft).fault, NPU_FAULT_NONE);
}

TEST_ENGINE(fusing_changes_no_result)
{
    for (int i = 0; i < 60; i++) {
        struct draft draft = {
            .ndim = 2, .shape = {ref_between(1, 20), ref_between(1, 1100)}, .row_dims = 2};
        unsigned int type = i % 3 ? NPU_HW_F32 : NPU_HW_F64;
        struct fixture_array inputs[3], expected, output;

        inputs[0] = fixture_array(ref_random_layout(2, draft.shape, false), type, -3, 3);
        /* The weight and the bias repeat along either dimension, both or none. */
        for (int k = 1; k < 3; k++) {
            const int64_t shape[] = {ref_between(0, 1) ? draft.shape[0] : 1,
                                     ref_between(0, 3) ? draft.shape[1] : 1};

            inputs[k] = fixture_array(ref_random_layout(2, shape, false), type, -3, 3);
        }
        expected = fixture_clone(&inputs[0]);
        output = i % 2 ? inputs[0] : fixture_clone(&inputs[0]);
        run_norm(draft, inputs, &expected, false);
        run_norm(draft, inputs, &output, true);
        fixture_expect_close(&output, &expected, 0, "output");
        fixture_free_all();
    }
}
