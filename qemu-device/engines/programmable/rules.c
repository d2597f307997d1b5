// SPDX-License-Identifier: MIT
/*
 * Arithmetic on uniform and strided integers and on boxes, with no element touched. A rule applies
 * only where it gives exactly what the kernels would, so it gives up if anything would wrap.
 */
#include "programmable/programmable.h"

struct bounds {
    int64_t low, high;
};

/* False if they are beyond 64 bits. */
static inline bool find_bounds(const struct pe_value *value, const struct pe_register *shape,
                               struct bounds *out_bounds)
{
    bool overflows = false;

    *out_bounds = (struct bounds){value->base, value->base};
    for (uint32_t axes = value->varying; axes; axes &= axes - 1) {
        int d = __builtin_ctz(axes);
        int64_t *end = value->strides[d] < 0 ? &out_bounds->low : &out_bounds->high, reach;

        overflows |= __builtin_mul_overflow(value->strides[d], shape->reach[d], &reach);
        overflows |= __builtin_add_overflow(*end, reach, end);
    }
    return !overflows;
}

static inline struct bounds bounds_of(const struct pe_value *value, const struct pe_register *shape)
{
    struct bounds bounds;

    find_bounds(value, shape, &bounds);
    return bounds;
}

/* a + b * factor. False if a term is beyond 64 bits. */
static inline bool add_scaled(const struct pe_value *a, const struct pe_value *b, int64_t factor,
                              struct pe_value *out_sum)
{
    bool overflows;
    int64_t term;

    *out_sum = *a;
    overflows = __builtin_mul_overflow(b->base, factor, &term);
    overflows |= __builtin_add_overflow(a->base, term, &out_sum->base);
    for (uint32_t axes = b->varying; axes; axes &= axes - 1) {
        int d = __builtin_ctz(axes);

        overflows |= __builtin_mul_overflow(b->strides[d], factor, &term);
        overflows |= __builtin_add_overflow(a->strides[d], term, &out_sum->strides[d]);
        out_sum->varying = (out_sum->varying & ~(1U << d)) | (out_sum->strides[d] != 0) << d;
    }
    return !overflows;
}

/* Gives the step's result a strided value, unless that leaves its type's range. */
static inline bool set_strided(struct pe_machine *m, const struct pe_step *step,
                               const struct pe_value *value)
{
    const struct pe_register *shape = &m->registers[step->result];
    struct bounds bounds;

    if (!find_bounds(value, shape, &bounds) ||
        (shape->size == 4 && (bounds.low < INT32_MIN || bounds.high > INT32_MAX)))
        return false;
    m->values[step->result] = *value;
    return true;
}

/* The operations that index arithmetic is made of. False for what the kernel has to decide. */
static inline bool compute_uniform(unsigned int opcode, int64_t a, int64_t b, uint64_t *out_bits)
{
    switch (opcode) {
    case NPU_BC_ADD:
        *out_bits = (uint64_t)a + b;
        return true;
    case NPU_BC_SUB:
        *out_bits = (uint64_t)a - b;
        return true;
    case NPU_BC_MUL:
        *out_bits = (uint64_t)a * b;
        return true;
    default:
        return false;
    }
}

/* a / divisor or a % divisor, if the quotient is the same throughout. */
static bool divide(const struct pe_value *a, int64_t divisor, bool wants_rest,
                   const struct pe_register *shape, struct pe_value *out_result)
{
    struct bounds bounds = bounds_of(a, shape);

    if (divisor <= 0 || bounds.low < 0 || bounds.low / divisor != bounds.high / divisor)
        return false;

    int64_t quotient = bounds.low / divisor;

    *out_result = wants_rest ? *a : (struct pe_value){0};
    out_result->base = wants_rest ? a->base - quotient * divisor : quotient;
    return true;
}

static inline bool compute_strided(unsigned int opcode, const struct pe_value *a,
                                   const struct pe_value *b, const struct pe_register *shape,
                                   struct pe_value *out_result)
{
    static const struct pe_value zero;

    switch (opcode) {
    case NPU_BC_ADD:
    case NPU_BC_SUB:
        return add_scaled(a, b, opcode == NPU_BC_ADD ? 1 : -1, out_result);
    case NPU_BC_MUL:
        return b->varying ? !a->varying && add_scaled(&zero, b, a->base, out_result)
                          : add_scaled(&zero, a, b->base, out_result);
    case NPU_BC_SHL:
        return !b->varying && (uint64_t)b->base < 31 &&
               add_scaled(&zero, a, (int64_t)1 << b->base, out_result);
    case NPU_BC_MIN:
    case NPU_BC_MAX: {
        struct bounds first = bounds_of(a, shape), second = bounds_of(b, shape);

        *out_result = (first.high <= second.low) == (opcode == NPU_BC_MIN) ? *a : *b;
        return first.high <= second.low || second.high <= first.low;
    }
    default:
        return !b->varying &&
               divide(a, b->base, opcode == NPU_BC_REM || opcode == NPU_BC_REMU, shape, out_result);
    }
}

static enum pe_outcome run_integer(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *a = &m->values[step->sources[0]], *b = &m->values[step->sources[1]];
    const struct pe_register *shape = &m->registers[step->result];
    struct pe_value result;
    uint64_t bits;

    if (!(a->varying | b->varying) && compute_uniform(step->map.opcode, a->base, b->base, &bits))
        return pe_set_uniform(m, step->result, pe_sign_extend(bits, shape->size));
    if (a->form == PE_STRIDED && b->form == PE_STRIDED &&
        compute_strided(step->map.opcode, a, b, shape, &result) && set_strided(m, step, &result))
        return PE_NEXT;
    return npu_pe_map(m, step);
}

static enum pe_outcome run_addptr(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *index = &m->values[step->sources[0]];
    const struct pe_value *pointer = &m->values[step->sources[2]];
    struct pe_value result;

    if (index->form == PE_STRIDED && pointer->form == PE_STRIDED &&
        add_scaled(pointer, index, m->values[step->sources[1]].base, &result) &&
        set_strided(m, step, &result))
        return PE_NEXT;
    return npu_pe_map(m, step);
}

static enum pe_outcome run_cast(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *value = &m->values[step->sources[0]];

    if (value->form == PE_STRIDED &&
        (!step->map.is_unsigned || bounds_of(value, &m->registers[step->result]).low >= 0) &&
        set_strided(m, step, value))
        return PE_NEXT;
    return npu_pe_map(m, step);
}

/* Where a difference that crosses 0 along its one varying axis is negative. */
static struct pe_value negative_part(const struct pe_value *difference,
                                     const struct pe_register *shape)
{
    int d = __builtin_ctz(difference->varying);
    uint64_t stride = npu_magnitude(difference->strides[d]), base = npu_magnitude(difference->base);
    struct pe_value box = {.varying = difference->varying, .form = PE_BOX};

    box.low[d] = difference->base < 0 ? 0 : base / stride + 1;
    box.high[d] = difference->base < 0 ? (base - 1) / stride + 1 : shape->dims[d];
    return box;
}

/* a < b, or a <= b: the sources of the other comparisons have been exchanged. */
static enum pe_outcome run_less(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *a = &m->values[step->sources[0]], *b = &m->values[step->sources[1]];
    const struct pe_register *shape = &m->registers[step->result];
    int or_equal = (step->map.opcode - NPU_BC_LT) % 2;
    struct pe_value difference;
    struct bounds bounds;

    if (a->form != PE_STRIDED || b->form != PE_STRIDED ||
        (step->map.is_unsigned && (bounds_of(a, shape).low < 0 || bounds_of(b, shape).low < 0)) ||
        !add_scaled(a, b, -1, &difference) ||
        __builtin_sub_overflow(difference.base, or_equal, &difference.base) ||
        !find_bounds(&difference, shape, &bounds))
        return npu_pe_map(m, step);
    if (bounds.high < 0 || bounds.low >= 0)
        return pe_set_uniform(m, step->result, bounds.high < 0);
    if (difference.varying & (difference.varying - 1))
        return npu_pe_map(m, step);
    m->values[step->result] = negative_part(&difference, shape);
    return PE_NEXT;
}

static struct pe_value intersect(const struct pe_value *a, const struct pe_value *b)
{
    struct pe_value box = *a;

    box.varying |= b->varying;
    for (uint32_t axes = b->varying; axes; axes &= axes - 1) {
        int d = __builtin_ctz(axes);
        bool is_cut = a->varying >> d & 1;

        box.low[d] = is_cut ? NPU_MAX(a->low[d], b->low[d]) : b->low[d];
        box.high[d] = is_cut ? NPU_MIN(a->high[d], b->high[d]) : b->high[d];
        if (box.low[d] >= box.high[d])
            return (struct pe_value){0};
    }
    return box;
}

/* and, or or of masks. */
static enum pe_outcome run_logic(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *a = &m->values[step->sources[0]], *b = &m->values[step->sources[1]];
    bool is_and = step->map.opcode == NPU_BC_AND;

    if (!a->varying)
        return npu_pe_assign(m, step->result, !!a->base == is_and ? b : a);
    if (!b->varying)
        return npu_pe_assign(m, step->result, !!b->base == is_and ? a : b);
    if (!is_and || a->form != PE_BOX || b->form != PE_BOX)
        return npu_pe_map(m, step);
    m->values[step->result] = intersect(a, b);
    return PE_NEXT;
}

static enum pe_outcome run_select(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *condition = &m->values[step->sources[2]];

    if (condition->varying)
        return npu_pe_map(m, step);
    return npu_pe_assign(m, step->result, &m->values[step->sources[!condition->base]]);
}

static enum pe_outcome run_mov(struct pe_machine *m, const struct pe_step *step)
{
    return npu_pe_assign(m, step->result, &m->values[step->sources[0]]);
}

static enum pe_outcome run_bitcast(struct pe_machine *m, const struct pe_step *step)
{
    run_mov(m, step);
    m->values[step->result].origins = 0;
    return PE_NEXT;
}

pe_handler *npu_pe_choose_rule(const struct pe_register *registers, const struct pe_step *step)
{
    bool takes_words = npu_bc_is_in(registers[step->sources[0]].type, NPU_BC_WORDS);
    unsigned int opcode = step->map.opcode, type = registers[step->result].type;

    switch (opcode) {
    case NPU_BC_ADD:
    case NPU_BC_SUB:
    case NPU_BC_MUL:
    case NPU_BC_DIV:
    case NPU_BC_REM:
    case NPU_BC_DIVU:
    case NPU_BC_REMU:
    case NPU_BC_MIN:
    case NPU_BC_MAX:
    case NPU_BC_SHL:
        return takes_words ? run_integer : npu_pe_map;
    case NPU_BC_ADDPTR:
        return takes_words ? run_addptr : npu_pe_map;
    case NPU_BC_CAST:
    case NPU_BC_CASTU:
        return takes_words && npu_bc_is_in(type, NPU_BC_WORDS) ? run_cast : npu_pe_map;
    case NPU_BC_AND:
    case NPU_BC_OR:
        return type == NPU_HW_BOOL ? run_logic : npu_pe_map;
    case NPU_BC_SELECT:
        return run_select;
    case NPU_BC_MOV:
        return run_mov;
    case NPU_BC_BITCAST:
        return run_bitcast;
    default:
        return takes_words && opcode >= NPU_BC_LT && opcode <= NPU_BC_GEU ? run_less : npu_pe_map;
    }
}
