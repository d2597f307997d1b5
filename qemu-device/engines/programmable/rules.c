// SPDX-License-Identifier: MIT
/*
 * Arithmetic on uniform and strided integers and on boxes, with no element touched. A rule applies
 * only where it gives exactly what the kernels would, so it gives up if anything would wrap.
 */
#include "programmable/programmable.h"

struct bounds {
    int64_t low, high;
};

#define EACH_AXIS(d) _Pragma("GCC unroll 4") for (int d = 0; d < PE_RANK; d++)

/* Values are built in the host's registers: a copy of one just built in memory would stall. */
struct line {
    int64_t base, strides[PE_RANK];
};

NPU_INLINE struct line line_of(const struct pe_value *value)
{
    const int64_t *s = value->strides;

    return (struct line){value->base, {s[0], s[1], s[2], s[3]}};
}

/* False if they are beyond 64 bits. */
NPU_INLINE bool find_bounds(struct line line, const struct pe_register *shape,
                            struct bounds *out_bounds)
{
    int64_t low = line.base, high = line.base, reach;

    EACH_AXIS (d) {
        if (line.strides[d] &&
            (__builtin_mul_overflow(line.strides[d], (int64_t)shape->reach[d], &reach) ||
             (reach < 0 ? __builtin_add_overflow(low, reach, &low)
                        : __builtin_add_overflow(high, reach, &high))))
            return false;
    }
    *out_bounds = (struct bounds){low, high};
    return true;
}

NPU_INLINE uint32_t varying_of(struct line line)
{
    uint32_t varying = 0;

    EACH_AXIS (d) {
        varying |= (line.strides[d] != 0) << d;
    }
    return varying;
}

static struct bounds bounds_of(const struct pe_value *value, const struct pe_register *shape)
{
    struct bounds bounds = {0};

    find_bounds(line_of(value), shape, &bounds);
    return bounds;
}

NPU_INLINE bool add_term(int64_t *sum, int64_t term, int64_t factor)
{
    return !__builtin_mul_overflow(term, factor, &term) && !__builtin_add_overflow(*sum, term, sum);
}

/* Adds value * factor. False if a term is beyond 64 bits. */
NPU_INLINE bool add_scaled(struct line *line, const struct pe_value *value, int64_t factor)
{
    if (value->varying) {
        EACH_AXIS (d) {
            if (!add_term(&line->strides[d], value->strides[d], factor))
                return false;
        }
    }
    return add_term(&line->base, value->base, factor);
}

/* Gives the step's result a strided value, unless that leaves its type's range. */
NPU_INLINE bool set_strided(struct pe_machine *m, const struct pe_step *step, struct line line,
                            uint64_t origins)
{
    const struct pe_register *shape = &m->registers[step->result];
    struct pe_value *result = &m->values[step->result];
    struct bounds bounds;

    if (!find_bounds(line, shape, &bounds) ||
        (shape->size == 4 && (bounds.low < INT32_MIN || bounds.high > INT32_MAX)))
        return false;
    result->varying = varying_of(line);
    result->form = PE_STRIDED;
    result->borrowed = false;
    result->base = line.base;
    result->origins = origins;
    EACH_AXIS (d) {
        result->strides[d] = line.strides[d];
    }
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
NPU_INLINE bool divide(struct bounds bounds, int64_t divisor, bool wants_rest, struct line *a)
{
    if (divisor <= 0 || bounds.low < 0 || bounds.low / divisor != bounds.high / divisor)
        return false;
    if (wants_rest)
        a->base -= bounds.low / divisor * divisor;
    else
        *a = (struct line){.base = bounds.low / divisor};
    return true;
}

NPU_INLINE bool compute_strided(unsigned int opcode, const struct pe_value *a,
                                const struct pe_value *b, const struct pe_register *shape,
                                struct line *out_line)
{
    *out_line = opcode == NPU_BC_MUL || opcode == NPU_BC_SHL ? (struct line){0} : line_of(a);
    switch (opcode) {
    case NPU_BC_ADD:
        return add_scaled(out_line, b, 1);
    case NPU_BC_SUB:
        return add_scaled(out_line, b, -1);
    case NPU_BC_MUL:
        return !(a->varying && b->varying) &&
               add_scaled(out_line, b->varying ? b : a, b->varying ? a->base : b->base);
    case NPU_BC_SHL:
        return !b->varying && (uint64_t)b->base < 31 && add_scaled(out_line, a, 1LL << b->base);
    case NPU_BC_MIN:
    case NPU_BC_MAX: {
        struct bounds first = bounds_of(a, shape), second = bounds_of(b, shape);

        *out_line = line_of((first.high <= second.low) == (opcode == NPU_BC_MIN) ? a : b);
        return first.high <= second.low || second.high <= first.low;
    }
    default:
        return !b->varying && divide(bounds_of(a, shape), b->base,
                                     opcode == NPU_BC_REM || opcode == NPU_BC_REMU, out_line);
    }
}

static enum pe_outcome run_integer(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *a = &m->values[step->sources[0]], *b = &m->values[step->sources[1]];
    const struct pe_register *shape = &m->registers[step->result];
    struct line line;
    uint64_t bits;

    if (!(a->varying | b->varying) && compute_uniform(step->map.opcode, a->base, b->base, &bits))
        return pe_set_uniform(m, step->result, pe_sign_extend(bits, shape->size));
    if (a->form == PE_STRIDED && b->form == PE_STRIDED &&
        compute_strided(step->map.opcode, a, b, shape, &line) && set_strided(m, step, line, 0))
        return PE_NEXT;
    return npu_pe_map(m, step);
}

static enum pe_outcome run_addptr(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *index = &m->values[step->sources[0]];
    const struct pe_value *pointer = &m->values[step->sources[2]];
    struct line line = line_of(pointer);

    if (!(index->varying | pointer->varying)) {
        uint64_t origins = pointer->origins, scale = m->values[step->sources[1]].base;

        pe_set_uniform(m, step->result, (int64_t)(pointer->base + index->base * scale));
        m->values[step->result].origins = origins;
        return PE_NEXT;
    }
    if (index->form == PE_STRIDED && pointer->form == PE_STRIDED &&
        add_scaled(&line, index, m->values[step->sources[1]].base) &&
        set_strided(m, step, line, pointer->origins))
        return PE_NEXT;
    return npu_pe_map(m, step);
}

/* Gives the result a + b * factor, unless the general rule is needed. */
NPU_INLINE bool add_rows(struct pe_machine *m, const struct pe_step *step, const struct pe_value *a,
                         const struct pe_value *b, int64_t factor, uint64_t origins)
{
    struct line line = {a->base, {a->strides[0]}};

    return a->form == PE_STRIDED && b->form == PE_STRIDED &&
           add_term(&line.strides[0], b->strides[0], factor) &&
           add_term(&line.base, b->base, factor) && set_strided(m, step, line, origins);
}

/* With at most one axis, these two need far fewer checks. */
static enum pe_outcome run_add_row(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *a = &m->values[step->sources[0]], *b = &m->values[step->sources[1]];

    return add_rows(m, step, a, b, 1, 0) ? PE_NEXT : run_integer(m, step);
}

static enum pe_outcome run_addptr_row(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *index = &m->values[step->sources[0]];
    const struct pe_value *pointer = &m->values[step->sources[2]];
    int64_t scale = m->values[step->sources[1]].base;

    return add_rows(m, step, pointer, index, scale, pointer->origins) ? PE_NEXT
                                                                      : run_addptr(m, step);
}

static enum pe_outcome run_cast(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *value = &m->values[step->sources[0]];

    if (value->form == PE_STRIDED &&
        (!step->map.is_unsigned || bounds_of(value, &m->registers[step->result]).low >= 0) &&
        set_strided(m, step, line_of(value), 0))
        return PE_NEXT;
    return npu_pe_map(m, step);
}

/* Where base + index * stride, which crosses 0 along the axis, is negative. */
static struct pe_value negative_part(int64_t base, int64_t stride, int axis, uint32_t size)
{
    uint64_t distance = npu_magnitude(base), step = npu_magnitude(stride);
    struct pe_value box = {.varying = 1U << axis, .form = PE_BOX};

    box.low[axis] = base < 0 ? 0 : distance / step + 1;
    box.high[axis] = base < 0 ? (distance - 1) / step + 1 : size;
    return box;
}

/* a < b, or a <= b: the sources of the other comparisons have been exchanged. */
static enum pe_outcome run_less(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_value *a = &m->values[step->sources[0]], *b = &m->values[step->sources[1]];
    const struct pe_register *shape = &m->registers[step->result];
    int or_equal = (step->map.opcode - NPU_BC_LT) % 2;
    struct line gap = line_of(a);
    struct bounds bounds;

    if (a->form != PE_STRIDED || b->form != PE_STRIDED ||
        (step->map.is_unsigned && (bounds_of(a, shape).low < 0 || bounds_of(b, shape).low < 0)) ||
        !add_scaled(&gap, b, -1) || !add_term(&gap.base, or_equal, -1) ||
        !find_bounds(gap, shape, &bounds))
        return npu_pe_map(m, step);
    if (bounds.high < 0 || bounds.low >= 0)
        return pe_set_uniform(m, step->result, bounds.high < 0);

    uint32_t varying = varying_of(gap);
    int axis = __builtin_ctz(varying);

    if (varying != 1U << axis)
        return npu_pe_map(m, step);
    /* The other strides are 0. */
    m->values[step->result] =
        negative_part(gap.base, gap.strides[0] | gap.strides[1] | gap.strides[2] | gap.strides[3],
                      axis, shape->dims[axis]);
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

    if (takes_words && registers[step->result].rank <= 1 &&
        (opcode == NPU_BC_ADD || opcode == NPU_BC_ADDPTR))
        return opcode == NPU_BC_ADD ? run_add_row : run_addptr_row;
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
