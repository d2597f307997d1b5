/* SPDX-License-Identifier: MIT */
/*
 * Finds the instructions that one loop can run together with those that feed them. Such a loop
 * rounds as the separate ones would, so fusing changes no result. A feeding instruction is left out
 * only if nothing else needs it.
 */
#include "vector/vector.h"

static bool is(const struct npu_vector_job *state, unsigned int value, unsigned int opcode,
               enum npu_scope a, enum npu_scope b)
{
    const struct npu_vector_instruction *in = &state->code[value];

    return in->opcode == opcode && state->values[in->a].scope == a &&
           state->values[in->b].scope == b;
}

/* Elements less a value of their row, where a row's elements are neighbours. */
static bool is_centred(const struct npu_vector_job *state, unsigned int value)
{
    return !state->vertical && is(state, value, NPU_VOP_SUB, NPU_SCOPE_ELEMENT, NPU_SCOPE_ROW);
}

static struct npu_vector_reads reads_of_sum(const struct npu_vector_job *state, unsigned int term)
{
    const struct npu_vector_instruction *product = &state->code[term], *centred;

    if (!is(state, term, NPU_VOP_MUL, NPU_SCOPE_ELEMENT, NPU_SCOPE_ELEMENT))
        return (struct npu_vector_reads){NPU_FUSED_NONE, 1, {term}};
    if (product->a != product->b || !is_centred(state, product->a))
        return (struct npu_vector_reads){NPU_FUSED_DOT, 2, {product->a, product->b}};
    centred = &state->code[product->a];
    return (struct npu_vector_reads){NPU_FUSED_SPREAD, 2, {centred->a, centred->b}};
}

static struct npu_vector_reads reads_of(const struct npu_vector_job *state, unsigned int value)
{
    const struct npu_vector_instruction *in = &state->code[value];
    bool real = npu_hw_type_is_float(in->type);

    if (real && in->opcode == NPU_VOP_REDUCE_SUM)
        return reads_of_sum(state, in->a);
    if (real && in->opcode == NPU_VOP_MULADD &&
        is(state, in->a, NPU_VOP_MUL, NPU_SCOPE_ELEMENT, NPU_SCOPE_ROW) &&
        is_centred(state, state->code[in->a].a)) {
        const struct npu_vector_instruction *scaled = &state->code[in->a];
        const struct npu_vector_instruction *centred = &state->code[scaled->a];

        return (struct npu_vector_reads){
            NPU_FUSED_NORM, 5, {centred->a, centred->b, scaled->b, in->b, in->c}};
    }
    return (struct npu_vector_reads){
        NPU_FUSED_NONE, npu_vop_sources(in->opcode), {in->a, in->b, in->c}};
}

unsigned int npu_vector_fuse(struct npu_vector_job *state)
{
    unsigned int made = 0;

    for (unsigned int i = 0; i < state->count; i++) {
        state->reads[i] = reads_of(state, i);
        made |= 1U << state->reads[i].fusion;
    }
    return made;
}
