// SPDX-License-Identifier: MIT
/*
 * Steps that give the same value each time, such as a row's mask. A frame computes one once for all
 * its instances, if the value needs no tile memory, which other registers use in between.
 */
#include "programmable/programmable.h"

/* The interpreter passes over the step once its value is final. */
static enum pe_outcome run_once(struct pe_machine *m, const struct pe_step *step)
{
    struct pe_value *value = &m->values[step->result];
    enum pe_outcome outcome = step->run_first(m, step);

    value->is_final = outcome == PE_NEXT && value->form != PE_DENSE;
    return outcome;
}

static bool is_invariant(const struct pe_launch *launch, const struct pe_step *step)
{
    const struct npu_bc_instruction *in = step->in;
    const struct pe_register *result = &launch->registers[step->result];

    if (npu_bc_operation(in->opcode)->family != NPU_BC_MAP && in->opcode != NPU_BC_IOTA &&
        in->opcode != NPU_BC_RESHAPE)
        return false;
    for (unsigned int i = 0; i < in->sources; i++) {
        const struct pe_register *source = &launch->registers[step->sources[i]];

        if (source->assignments && !source->is_invariant)
            return false;
    }
    /* floats.c may give a tile of floats no value, and do the next step's work instead. */
    return result->assignments == 1 && !(result->full && npu_hw_type_is_float(result->type));
}

void npu_pe_find_invariants(const struct pe_launch *launch)
{
    struct pe_step *end = launch->steps + launch->packet->instruction_count;

    for (const struct pe_step *step = launch->steps; step < end; step++) {
        for (unsigned int i = 0; i < step->in->results; i++) {
            struct pe_register *result = &launch->registers[step->operands[i]];

            result->assignments += result->assignments < 2;
        }
    }
    for (struct pe_step *step = launch->steps; step < end; step++) {
        if (!is_invariant(launch, step))
            continue;
        launch->registers[step->result].is_invariant = true;
        step->run_first = step->run;
        step->run = run_once;
    }
}
