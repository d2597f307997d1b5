/* SPDX-License-Identifier: MIT */
/* Orders a vector job's instructions into sections of steps, and gives each step a buffer. */
#include "vector/vector.h"

struct schedule {
    struct npu_vector_job *state;
    unsigned int count;
    /* For each element value, a bit for each pass that computes it. */
    uint8_t passes[NPU_VECTOR_MAX_INSTRUCTIONS];
};

static void emit(struct schedule *schedule, unsigned int instruction, unsigned int buffer)
{
    schedule->state->steps[schedule->count++] = (struct npu_vector_step){instruction, buffer};
}

/* Works back from the stores and reductions to what each pass needs. */
static void assign_passes(struct schedule *schedule)
{
    struct npu_vector_job *state = schedule->state;
    bool lasting = state->grid.columns.blocks == 1;

    memset(schedule->passes, 0, state->count);
    for (unsigned int i = state->count; i--;) {
        const struct npu_vector_instruction *in = &state->code[i];
        const struct npu_vector_value *value = &state->values[i];
        unsigned int passes = schedule->passes[i];

        if (npu_vop_is_reduction(in->opcode))
            passes = 1U << (value->level - 1);
        else if (value->scope != NPU_SCOPE_ELEMENT)
            passes = 0;
        else if (in->opcode == NPU_VOP_STORE)
            passes = 1U << (state->passes - 1);
        else if (lasting)
            passes &= -passes;

        schedule->passes[i] = passes;
        for (unsigned int s = 0; s < state->reads[i].count; s++)
            schedule->passes[state->reads[i].values[s]] |= passes;
    }
}

static void emit_values(struct schedule *schedule, enum npu_scope scope, unsigned int level)
{
    const struct npu_vector_job *state = schedule->state;

    for (unsigned int i = 0; i < state->count; i++) {
        if (state->values[i].scope == scope && state->values[i].level == level &&
            state->code[i].opcode != NPU_VOP_STORE)
            emit(schedule, i, NPU_NO_INSTRUCTION);
    }
}

static void emit_stores(struct schedule *schedule, enum npu_scope scope)
{
    const struct npu_vector_job *state = schedule->state;

    for (unsigned int i = 0; i < state->count; i++) {
        if (state->code[i].opcode == NPU_VOP_STORE && state->values[i].scope == scope)
            emit(schedule, i, i);
    }
}

static void emit_pass(struct schedule *schedule, unsigned int pass)
{
    const struct npu_vector_job *state = schedule->state;

    for (unsigned int i = 0; i < state->count; i++) {
        if (schedule->passes[i] >> pass & 1 && state->code[i].opcode != NPU_VOP_STORE)
            emit(schedule, i, i);
    }
}

/*
 * Loads are read where they lie, and the last result is written where it belongs, wherever that
 * cannot let a store change what is still to be read. The element stores start at step first.
 */
static void avoid_copies(struct npu_vector_job *state, unsigned int first, unsigned int end)
{
    bool computes = first > state->sections[NPU_SECTION_PASS(state->passes - 1)];
    unsigned int last = computes ? state->steps[first - 1].instruction : NPU_NO_INSTRUCTION;

    state->direct_step = UINT16_MAX;
    for (unsigned int s = first; s < end; s++) {
        const struct npu_vector_instruction *store = &state->code[state->steps[s].instruction];

        if (state->code[store->a].opcode == NPU_VOP_LOAD) {
            state->values[store->a].own_copy = end - first > 1;
        } else if (store->a == last && state->values[last].scope == NPU_SCOPE_ELEMENT &&
                   state->arrays[store->b].type == store->type &&
                   !(state->streamed >> store->b & 1)) {
            state->direct_step = first - 1;
            state->direct_store = state->steps[s].instruction;
        }
    }
}

static bool is_temporary(const struct npu_vector_job *state, unsigned int value)
{
    return state->values[value].scope == NPU_SCOPE_ELEMENT &&
           state->code[value].opcode != NPU_VOP_LOAD && state->code[value].opcode != NPU_VOP_STORE;
}

/* Whether a result may overwrite its sources: a map's may, if they are all as wide as it is. */
static bool works_in_place(const struct npu_vector_job *state, unsigned int value)
{
    const struct npu_vector_instruction *in = &state->code[value];
    bool same = in->opcode >= NPU_VOP_BITCAST;

    for (unsigned int i = 0; i < npu_vop_sources(in->opcode); i++)
        same &= npu_hw_type_size(state->values[npu_sources_of(in)[i]].type) ==
                npu_hw_type_size(state->values[value].type);
    return same;
}

/*
 * Each instruction has a buffer of its own, but temporaries share as few as they can, which keeps
 * them in the cache. Going backwards, a value takes one at its last use and frees it where it is
 * made.
 */
static void share_buffers(struct npu_vector_job *state, unsigned int count)
{
    uint8_t buffers[NPU_VECTOR_MAX_INSTRUCTIONS], spare[NPU_VECTOR_MAX_INSTRUCTIONS];
    unsigned int spares = 0, fresh = 0;

    memset(buffers, NPU_NO_INSTRUCTION, state->count);
    for (unsigned int s = count; s--;) {
        unsigned int value = state->steps[s].instruction;
        const struct npu_vector_reads *reads = &state->reads[value];
        bool temporary = is_temporary(state, value), early;

        if (state->steps[s].buffer == NPU_NO_INSTRUCTION)
            continue;
        early = temporary && works_in_place(state, value);
        if (temporary)
            state->steps[s].buffer = buffers[value];
        if (early)
            spare[spares++] = buffers[value];
        for (unsigned int i = 0; i < reads->count; i++) {
            unsigned int source = reads->values[i];

            if (!is_temporary(state, source) || buffers[source] != NPU_NO_INSTRUCTION)
                continue;
            while (!spares && !is_temporary(state, fresh))
                fresh++;
            buffers[source] = spares ? spare[--spares] : fresh++;
        }
        if (temporary && !early)
            spare[spares++] = buffers[value];
        buffers[value] = NPU_NO_INSTRUCTION;
    }
}

void npu_vector_schedule(struct npu_vector_job *state)
{
    struct schedule schedule;
    unsigned int stores;

    schedule.state = state;
    schedule.count = 0;
    assign_passes(&schedule);

    state->sections[NPU_SECTION_TILE] = 0;
    emit_values(&schedule, NPU_SCOPE_TILE, 0);
    for (unsigned int pass = 0; pass < state->passes; pass++) {
        state->sections[NPU_SECTION_ROW(pass)] = schedule.count;
        emit_values(&schedule, NPU_SCOPE_ROW, pass);
        state->sections[NPU_SECTION_PASS(pass)] = schedule.count;
        emit_pass(&schedule, pass);
    }
    stores = schedule.count;
    emit_stores(&schedule, NPU_SCOPE_ELEMENT);
    avoid_copies(state, stores, schedule.count);
    share_buffers(state, schedule.count);

    state->sections[NPU_SECTION_ROW(state->passes)] = schedule.count;
    if (state->reductions) {
        emit_values(&schedule, NPU_SCOPE_ROW, state->passes);
        emit_stores(&schedule, NPU_SCOPE_ROW);
    }
    state->sections[NPU_SECTION_ROW(state->passes) + 1] = schedule.count;
}
