/* SPDX-License-Identifier: MIT */
/* Checks a vector packet, and works out each value's type and level. */
#include "vector/vector.h"

#define INTEGERS (1 << NPU_LANE_I32 | 1 << NPU_LANE_I64 | 1 << NPU_LANE_U64)
#define FLOATS   (1 << NPU_LANE_F32 | 1 << NPU_LANE_F64)
#define ANY      (INTEGERS | FLOATS)

#define FUNCTION(ns)                                                                               \
    {                                                                                              \
        FLOATS, true, (ns)*NPU_COST_UNIT                                                           \
    }

const struct npu_opcode_info npu_vector_opcodes[NPU_VOP_COUNT] = {
    [NPU_VOP_LOAD] = {ANY, false, 2},
    [NPU_VOP_IMMEDIATE] = {ANY, false, 0},
    [NPU_VOP_STORE] = {ANY, false, 2},
    [NPU_VOP_LOOKUP] = {ANY, false, 64},
    [NPU_VOP_CHECK] = {1 << NPU_LANE_I64, false, 12},
    [NPU_VOP_CAST] = {ANY, false, 3},
    [NPU_VOP_BITCAST] = {ANY, false, 1},
    [NPU_VOP_SELECT] = {ANY, false, 2},
    [NPU_VOP_MULADD] = {ANY, false, 1},
    [NPU_VOP_REDUCE_SUM] = {ANY, false, 1},
    [NPU_VOP_REDUCE_PROD] = {ANY, false, 1},
    [NPU_VOP_REDUCE_MIN] = {ANY, true, 2},
    [NPU_VOP_REDUCE_MAX] = {ANY, true, 2},
    [NPU_VOP_EQ] = {ANY, true, 1},
    [NPU_VOP_NE] = {ANY, true, 1},
    [NPU_VOP_LT] = {ANY, true, 1},
    [NPU_VOP_LE] = {ANY, true, 1},
    [NPU_VOP_ADD] = {ANY, false, 1},
    [NPU_VOP_SUB] = {ANY, false, 1},
    [NPU_VOP_MUL] = {ANY, false, 1},
    [NPU_VOP_DIV] = {ANY, false, 4},
    [NPU_VOP_REM] = {ANY, false, 800},
    [NPU_VOP_POW] = {ANY, true, 160},
    [NPU_VOP_MIN] = {ANY, true, 2},
    [NPU_VOP_MAX] = {ANY, true, 2},
    [NPU_VOP_AND] = {INTEGERS, false, 1},
    [NPU_VOP_OR] = {INTEGERS, false, 1},
    [NPU_VOP_XOR] = {INTEGERS, false, 1},
    [NPU_VOP_SHL] = {INTEGERS, false, 2},
    [NPU_VOP_SHR] = {INTEGERS, false, 4},
    [NPU_VOP_GCD] = {INTEGERS, false, 800},
    [NPU_VOP_ATAN2] = FUNCTION(6),
    [NPU_VOP_HYPOT] = FUNCTION(3),
    [NPU_VOP_COPYSIGN] = {FLOATS, false, 1},
    [NPU_VOP_NEXTAFTER] = FUNCTION(4),
    [NPU_VOP_NEG] = {ANY, false, 1},
    [NPU_VOP_ABS] = {ANY, false, 1},
    [NPU_VOP_FLOOR] = {FLOATS, true, 2},
    [NPU_VOP_CEIL] = {FLOATS, true, 2},
    [NPU_VOP_TRUNC] = {FLOATS, true, 2},
    [NPU_VOP_ROUND] = {FLOATS, true, 2},
    [NPU_VOP_SQRT] = {FLOATS, false, 4},
    [NPU_VOP_CBRT] = FUNCTION(5),
    [NPU_VOP_EXP] = {FLOATS, true, 6},
    [NPU_VOP_EXP2] = {FLOATS, true, 6},
    [NPU_VOP_EXPM1] = FUNCTION(3),
    [NPU_VOP_LOG] = FUNCTION(2),
    [NPU_VOP_LOG2] = FUNCTION(2),
    [NPU_VOP_LOG10] = FUNCTION(2),
    [NPU_VOP_LOG1P] = FUNCTION(2),
    [NPU_VOP_SIN] = FUNCTION(2),
    [NPU_VOP_COS] = FUNCTION(2),
    [NPU_VOP_TAN] = FUNCTION(3),
    [NPU_VOP_ASIN] = FUNCTION(2),
    [NPU_VOP_ACOS] = FUNCTION(2),
    [NPU_VOP_ATAN] = FUNCTION(4),
    [NPU_VOP_SINH] = FUNCTION(5),
    [NPU_VOP_COSH] = FUNCTION(5),
    [NPU_VOP_TANH] = {FLOATS, true, 8},
    [NPU_VOP_ASINH] = FUNCTION(8),
    [NPU_VOP_ACOSH] = FUNCTION(8),
    [NPU_VOP_ATANH] = FUNCTION(6),
    [NPU_VOP_ERF] = {FLOATS, true, 10},
    [NPU_VOP_ERFC] = FUNCTION(10),
    [NPU_VOP_LGAMMA] = FUNCTION(20),
    [NPU_VOP_SIGMOID] = {FLOATS, true, 8},
    [NPU_VOP_J0] = FUNCTION(60),
    [NPU_VOP_J1] = FUNCTION(60),
    [NPU_VOP_Y0] = FUNCTION(60),
    [NPU_VOP_Y1] = FUNCTION(60),
};

static bool decode_header(struct npu_job *job, const struct npu_packet_vector *packet)
{
    if (packet->header.type != NPU_PACKET_VECTOR && packet->header.type != NPU_PACKET_VECTOR_STREAM)
        return npu_job_reject(job, &packet->header.type);
    NPU_REJECT_IF(job, packet->header.size < sizeof(*packet), &packet->header.size);
    NPU_REJECT_IF(job, !packet->ndim || packet->ndim > NPU_HW_MAX_DIMS, &packet->ndim);
    NPU_REJECT_IF(job, packet->row_dims >> packet->ndim, &packet->row_dims);
    if (!packet->operand_count || packet->operand_count > NPU_VECTOR_MAX_OPERANDS)
        return npu_job_reject(job, &packet->operand_count);
    if (packet->immediate_count > NPU_VECTOR_MAX_IMMEDIATES)
        return npu_job_reject(job, &packet->immediate_count);
    NPU_REJECT_IF(job, !packet->instruction_count, &packet->instruction_count);
    return npu_job_expect_zero(job, packet->reserved, sizeof(packet->reserved)) &&
           npu_job_expect_size(job, npu_vector_packet_size(packet->ndim, packet->operand_count,
                                                           packet->immediate_count,
                                                           packet->instruction_count));
}

static bool decode_strided(struct npu_job *job, struct npu_vector_job *state, unsigned int index)
{
    const struct npu_packet_vector *packet = (const void *)job->packet;
    const struct npu_vector_operand *operand = state->operands[index];
    const int64_t *strides = npu_operand_strides(operand);
    const uint64_t *shape = state->shape;
    uint64_t per_row[NPU_HW_MAX_DIMS];

    /* Empty rows still have their one element of such an operand. */
    if (state->no_columns) {
        bool varies = false;

        for (unsigned int d = 0; d < packet->ndim; d++) {
            bool along_row = packet->row_dims >> d & 1;

            varies |= along_row && shape[d] != 1 && strides[d];
            per_row[d] = along_row ? 1 : shape[d];
        }
        shape = varies ? shape : per_row;
    }
    return npu_job_add_array(job, &operand->address, operand->type, packet->ndim, shape, strides,
                             operand->role == NPU_VECTOR_OUTPUT, &state->arrays[index]);
}

static bool decode_operand(struct npu_job *job, struct npu_vector_job *state, unsigned int index)
{
    const struct npu_packet_vector *packet = (const void *)job->packet;
    const struct npu_vector_operand *operand = state->operands[index];
    const int64_t *strides = npu_operand_strides(operand);

    NPU_REJECT_IF(job, operand->type >= NPU_HW_TYPE_COUNT, &operand->type);
    if (!npu_job_expect_zero(job, operand->reserved, sizeof(operand->reserved)))
        return false;

    switch (operand->role) {
    case NPU_VECTOR_INPUT:
    case NPU_VECTOR_OUTPUT:
        return decode_strided(job, state, index);
    case NPU_VECTOR_INDEX:
        state->arrays[index] =
            (struct npu_array){.origin = operand->address, .type = NPU_HW_I64, .element_size = 1};
        return operand->type == NPU_HW_I64 || npu_job_reject(job, &operand->type);
    case NPU_VECTOR_TABLE:
        return npu_job_expect_zero(job, strides + 1, (packet->ndim - 1) * sizeof(*strides)) &&
               npu_job_add_array(job, &operand->address, operand->type, 1,
                                 (const uint64_t *)strides, &(const int64_t){1}, false,
                                 &state->arrays[index]);
    case NPU_VECTOR_IMMEDIATE:
        state->arrays[index] = (struct npu_array){.type = operand->type};
        return npu_job_expect_zero(job, strides, packet->ndim * sizeof(*strides));
    default:
        return npu_job_reject(job, &operand->role);
    }
}

static bool has_role(const struct npu_job *job, const struct npu_vector_job *state,
                     unsigned int index, unsigned int roles)
{
    const struct npu_packet_vector *packet = (const void *)job->packet;

    return index < packet->operand_count && roles >> state->operands[index]->role & 1;
}

/* Checks the fields that name no register, and returns the first bad one or NULL. */
static const uint8_t *check_fields(const struct npu_job *job, const struct npu_vector_job *state,
                                   const struct npu_vector_instruction *in)
{
    const struct npu_packet_vector *packet = (const void *)job->packet;
    unsigned int used = 2;
    bool a_good = true, b_good = true;

    switch (in->opcode) {
    case NPU_VOP_LOAD:
        a_good = has_role(job, state, in->a, ~(1U << NPU_VECTOR_OUTPUT | 1U << NPU_VECTOR_TABLE));
        b_good = in->b <= 1;
        break;
    case NPU_VOP_IMMEDIATE:
        a_good = in->a < packet->immediate_count;
        b_good = in->b < NPU_HW_TYPE_COUNT;
        break;
    case NPU_VOP_STORE:
        b_good = has_role(job, state, in->b, 1U << NPU_VECTOR_OUTPUT);
        break;
    case NPU_VOP_LOOKUP:
        b_good = has_role(job, state, in->b, 1U << NPU_VECTOR_TABLE);
        break;
    case NPU_VOP_CAST:
        b_good = in->b < NPU_HW_TYPE_COUNT;
        break;
    default:
        used = npu_vop_sources(in->opcode);
    }
    if (!a_good)
        return &in->a;
    if (!b_good || (used < 2 && in->b))
        return &in->b;
    return used < 3 && in->c ? &in->c : NULL;
}

/* Whether a register of this type can be an instruction's source number place. */
static bool accepts(const struct npu_vector_instruction *in, unsigned int place, unsigned int type)
{
    switch (in->opcode) {
    case NPU_VOP_CAST:
        return true;
    case NPU_VOP_LOOKUP:
        return type == NPU_HW_I64;
    case NPU_VOP_BITCAST:
        return type != in->type && npu_hw_type_size(type) == npu_hw_type_size(in->type);
    case NPU_VOP_SELECT:
        return type == (place == 2 ? NPU_HW_I32 : in->type);
    default:
        return type == in->type;
    }
}

static bool decode_instruction(struct npu_job *job, struct npu_vector_job *state,
                               unsigned int index)
{
    const struct npu_vector_instruction *in = &state->code[index];
    const uint8_t *sources = npu_sources_of(in), *bad;
    struct npu_vector_value value = {.type = in->type};

    NPU_REJECT_IF(job, in->opcode >= NPU_VOP_COUNT, &in->opcode);
    if (in->type >= NPU_HW_TYPE_COUNT || npu_vector_register_type(in->type) != in->type ||
        !(npu_vector_opcodes[in->opcode].lanes >> npu_lane_of(in->type) & 1))
        return npu_job_reject(job, &in->type);
    bad = check_fields(job, state, in);
    NPU_REJECT_IF(job, bad, bad);

    for (unsigned int i = 0, count = npu_vop_sources(in->opcode); i < count; i++) {
        if (sources[i] >= index || state->code[sources[i]].opcode == NPU_VOP_STORE ||
            !accepts(in, i, state->values[sources[i]].type))
            return npu_job_reject(job, &sources[i]);
        value.level = NPU_MAX(value.level, state->values[sources[i]].level);
    }

    if (npu_vop_is_comparison(in->opcode))
        value.type = NPU_HW_I32;
    if (npu_vop_is_reduction(in->opcode)) {
        NPU_REJECT_IF(job, ++value.level > NPU_VECTOR_MAX_DEPTH, &in->opcode);
        value.sum = state->reductions++;
    }
    state->values[index] = value;
    return true;
}

bool npu_vector_decode(struct npu_job *job, struct npu_vector_job *state)
{
    const struct npu_packet_vector *packet = (const void *)job->packet;
    const uint64_t *next = (const uint64_t *)(packet + 1);
    const uint8_t *end;

    if (!decode_header(job, packet))
        return false;

    state->shape = next;
    next += packet->ndim;
    if (!npu_shape_count(packet->ndim, state->shape, &state->elements))
        return npu_job_reject(job, state->shape);
    state->no_rows = state->no_columns = false;
    for (unsigned int d = 0; !state->elements && d < packet->ndim; d++) {
        if (!state->shape[d])
            *(packet->row_dims >> d & 1 ? &state->no_columns : &state->no_rows) = true;
    }

    for (unsigned int i = 0; i < packet->operand_count; i++) {
        state->operands[i] = (const struct npu_vector_operand *)next;
        next += sizeof(struct npu_vector_operand) / sizeof(*next) + packet->ndim;
        if (!decode_operand(job, state, i))
            return false;
    }

    state->immediates = next;
    state->code = (const struct npu_vector_instruction *)(next + packet->immediate_count);
    state->count = packet->instruction_count;
    state->reductions = 0;
    for (unsigned int i = 0; i < state->count; i++) {
        if (!decode_instruction(job, state, i))
            return false;
    }
    NPU_REJECT_IF(job, packet->row_dims && !state->reductions, &packet->row_dims);
    end = (const uint8_t *)(state->code + state->count);
    return npu_job_expect_zero(job, end, (const uint8_t *)packet + packet->header.size - end);
}
