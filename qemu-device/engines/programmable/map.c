// SPDX-License-Identifier: MIT
/* Elementwise operations on dense values, with the vector engine's kernels. */
#include "programmable/programmable.h"
#include "vector/vector.h"

#define PART_COST  (200000 * NPU_COST_UNIT)
#define PLAIN_COST 4
#define MIN_ROW    8 /* elements, for a kernel that works by rows to pay */

#define SAME(name) [NPU_BC_##name] = NPU_VOP_##name

/* The vector engine's opcode for each operation that it has, once the operands are in its order. */
/* clang-format off */
static const uint8_t vector_opcodes[NPU_BC_OPCODE_COUNT] = {
    SAME(ADD), SAME(SUB), SAME(MUL), SAME(DIV), SAME(REM), SAME(MIN), SAME(MAX), SAME(NEG),
    SAME(ABS), SAME(AND), SAME(OR), SAME(XOR), SAME(SHL), SAME(SHR), SAME(SELECT), SAME(POW),
    SAME(ATAN2), SAME(HYPOT), SAME(COPYSIGN), SAME(NEXTAFTER), SAME(SQRT), SAME(FLOOR), SAME(CEIL),
    SAME(TRUNC), SAME(CBRT), SAME(EXP), SAME(EXP2), SAME(EXPM1), SAME(LOG), SAME(LOG2), SAME(LOG10),
    SAME(LOG1P), SAME(SIN), SAME(COS), SAME(TAN), SAME(ASIN), SAME(ACOS), SAME(ATAN), SAME(SINH),
    SAME(COSH), SAME(TANH), SAME(ASINH), SAME(ACOSH), SAME(ATANH), SAME(ERF), SAME(ERFC),
    SAME(LGAMMA), SAME(J0), SAME(J1), SAME(Y0), SAME(Y1), SAME(SIGMOID),
    SAME(EQ), SAME(NE), SAME(LT), SAME(LE),
    [NPU_BC_GT] = NPU_VOP_LT,      [NPU_BC_GE] = NPU_VOP_LE,
    [NPU_BC_LTU] = NPU_VOP_LT,     [NPU_BC_LEU] = NPU_VOP_LE,
    [NPU_BC_GTU] = NPU_VOP_LT,     [NPU_BC_GEU] = NPU_VOP_LE,
    [NPU_BC_MINU] = NPU_VOP_MIN,   [NPU_BC_MAXU] = NPU_VOP_MAX,
    [NPU_BC_DIVU] = NPU_VOP_DIV,   [NPU_BC_REMU] = NPU_VOP_REM,
    [NPU_BC_FMA] = NPU_VOP_MULADD, [NPU_BC_ADDPTR] = NPU_VOP_MULADD,
    [NPU_BC_RINT] = NPU_VOP_ROUND,
};
/* clang-format on */

static bool is_unsigned(unsigned int opcode)
{
    return opcode == NPU_BC_MINU || opcode == NPU_BC_MAXU || opcode == NPU_BC_DIVU ||
           opcode == NPU_BC_REMU || opcode == NPU_BC_SHRU || opcode == NPU_BC_CASTU ||
           (opcode >= NPU_BC_LTU && opcode <= NPU_BC_GEU);
}

/* Whether the result's bits follow from the operands' bits, whatever their sign. */
static bool is_bitwise(unsigned int opcode)
{
    return (opcode >= NPU_BC_AND && opcode <= NPU_BC_SELECT) || opcode == NPU_BC_EQ ||
           opcode == NPU_BC_NE;
}

static unsigned int lane_for(unsigned int opcode, unsigned int type)
{
    bool is_wide = npu_hw_type_size(type) == 8;

    if (npu_hw_type_is_float(type))
        return is_wide ? NPU_HW_F64 : NPU_HW_F32;
    /* The vector engine's kernels have signs, but for 64 bits. Ours know their own. */
    if (is_unsigned(opcode) && vector_opcodes[opcode] && npu_hw_type_size(type) >= 4)
        return is_wide ? NPU_HW_U64 : NPU_HW_I64;
    return is_wide ? NPU_HW_I64 : NPU_HW_I32;
}

static bool is_held_as_lane(const struct pe_map *map, unsigned int type)
{
    return npu_bc_held_size(type) == npu_hw_type_size(map->lane) &&
           (type != NPU_HW_BOOL || map->is_unsigned);
}

struct pe_map npu_pe_plan_map(unsigned int opcode, unsigned int rounding, const uint8_t from[3],
                              unsigned int to)
{
    struct pe_map map = {
        .opcode = opcode,
        .rounding = rounding,
        .arity = strlen(npu_bc_operation(opcode)->signature),
        .from = {from[0], from[1], from[2]},
        .to = to,
        .is_unsigned = is_unsigned(opcode) || is_bitwise(opcode),
    };

    if (opcode == NPU_BC_MOV || (opcode >= NPU_BC_CAST && opcode <= NPU_BC_BITCAST))
        return map;
    /* A choice keeps every bit, which a float's conversion would not. */
    if (opcode == NPU_BC_SELECT && npu_bc_held_size(to) < 4)
        map.from[0] = map.from[1] = map.to = npu_hw_type_size(to) == 1 ? NPU_HW_I8 : NPU_HW_I16;
    map.lane = lane_for(opcode, opcode == NPU_BC_ADDPTR ? to : map.from[0]);
    if (opcode == NPU_BC_SELECT)
        map.from[2] = map.lane; /* the kernel takes its condition as it is held */
    map.kernel = vector_opcodes[opcode]
                     ? npu_map_kernel(vector_opcodes[opcode], map.lane)
                     : NPU_SIMD_PICK(npu_pe_kernels)->map[opcode][npu_lane_of(map.lane)];
    map.direct = !rounding;
    for (unsigned int i = 0; i < map.arity; i++)
        map.direct &= is_held_as_lane(&map, map.from[i]);
    return map;
}

static void apply_widened(const struct pe_map *map, void *out, const void *const in[3],
                          size_t count)
{
    _Alignas(64) uint64_t buffers[3][PE_STRIP];
    const void *wide[3] = {0};

    for (unsigned int i = 0; i < map->arity; i++)
        wide[i] = npu_pe_widen(buffers[i], map->lane, in[i], map->from[i], map->is_unsigned, count);
    if (npu_bc_is_comparison(map->opcode) || is_held_as_lane(map, map->to)) {
        map->kernel(out, wide[0], wide[1], wide[2], count);
    } else {
        map->kernel(buffers[0], wide[0], wide[1], wide[2], count);
        npu_pe_narrow(out, map->to, buffers[0], map->lane, count);
    }
}

void npu_pe_apply(const struct pe_map *map, void *out, const void *const in[3], size_t count)
{
    static const unsigned int modes[] = {[NPU_BC_TOWARDS_ZERO] = _MM_ROUND_TOWARD_ZERO,
                                         [NPU_BC_UP] = _MM_ROUND_UP,
                                         [NPU_BC_DOWN] = _MM_ROUND_DOWN};

    if (map->direct) {
        map->kernel(out, in[0], in[1], in[2], count);
        return;
    }
    if (map->rounding)
        _MM_SET_ROUNDING_MODE(modes[map->rounding]);
    if (map->kernel)
        apply_widened(map, out, in, count);
    else if (map->opcode == NPU_BC_CAST || map->opcode == NPU_BC_CASTU)
        npu_pe_cast(map, out, in[0], count);
    else
        memmove(out, in[0], count * npu_bc_held_size(map->to));
    if (map->rounding)
        _MM_SET_ROUNDING_MODE(_MM_ROUND_NEAREST);
}

static void order_sources(struct pe_step *step)
{
    uint16_t *s = step->sources, first = s[0];

    switch (step->in->opcode) {
    case NPU_BC_GT:
    case NPU_BC_GE:
    case NPU_BC_GTU:
    case NPU_BC_GEU:
        s[0] = s[1];
        s[1] = first;
        break;
    case NPU_BC_SELECT: /* a, b, the condition */
    case NPU_BC_ADDPTR: /* the index * the scale + the pointer */
        s[0] = s[1];
        s[1] = s[2];
        s[2] = first;
        break;
    default:
        break;
    }
}

/* In units of NPU_COST_UNIT, for an element. */
static unsigned int cost_of(const struct pe_map *map)
{
    static const uint16_t own_costs[NPU_BC_OPCODE_COUNT] = {
        [NPU_BC_ROUND] = 4 * NPU_COST_UNIT,   [NPU_BC_REMAINDER] = 50 * NPU_COST_UNIT,
        [NPU_BC_TGAMMA] = 60 * NPU_COST_UNIT, [NPU_BC_JN] = 400 * NPU_COST_UNIT,
        [NPU_BC_YN] = 400 * NPU_COST_UNIT,
    };
    unsigned int opcode = vector_opcodes[map->opcode];
    unsigned int cost = opcode ? npu_vector_opcodes[opcode].cost : own_costs[map->opcode];

    /* That of a float's remainder would make all index arithmetic look slow. */
    if (opcode == NPU_VOP_REM && !npu_hw_type_is_float(map->to))
        cost = npu_vector_opcodes[NPU_VOP_DIV].cost;
    return cost + (map->direct ? 1 : PLAIN_COST);
}

void npu_pe_decode_map(const struct pe_register *registers, struct pe_step *step)
{
    const struct npu_bc_instruction *in = step->in;
    const struct pe_register *result = &registers[step->result];
    unsigned int opcode = vector_opcodes[in->opcode];
    uint8_t from[3] = {0};

    order_sources(step);
    for (unsigned int i = 0; i < in->sources; i++)
        from[i] = registers[step->sources[i]].type;
    step->map = npu_pe_plan_map(in->opcode, in->suffix, from, result->type);
    if (step->map.direct && opcode <= NPU_VOP_DIV)
        step->by_row = NPU_SIMD_PICK(npu_row_kernels)->by_row[opcode][npu_lane_of(step->map.lane)];
    step->cost = (uint64_t)result->count * cost_of(&step->map) / NPU_COST_UNIT;
    step->part = npu_divide_up(PART_COST / cost_of(&step->map), PE_STRIP) * PE_STRIP;
    step->releases = result->count > step->part;
    step->run = npu_pe_choose_rule(registers, step);
}

/* For a * b + c or a with b, where b, and perhaps c, have one value for each row of a. */
static bool run_by_rows(const struct pe_step *step, const struct pe_value *const values[3],
                        const struct pe_range *all, uint8_t *out)
{
    const struct pe_value *a = values[0], *b = values[1], *c = values[2];
    const struct pe_register *shape = all->shape;
    unsigned int opcode = step->map.opcode;
    uint64_t factors[PE_STRIP], addends[PE_STRIP];

    if (!pe_is_dense(a, all->varying) && opcode != NPU_BC_SUB && opcode != NPU_BC_DIV) {
        a = values[1];
        b = values[0];
    }

    bool c_by_row = c && !pe_is_dense(c, all->varying);
    struct pe_range rows = {shape, b->varying | (c_by_row ? c->varying : 0), 0, 0};
    uint32_t column_axes = all->varying & ~rows.varying, columns = pe_count(shape, column_axes);

    rows.count = pe_count(shape, rows.varying);
    if (!pe_is_dense(a, all->varying) || rows.varying >= (column_axes & -column_axes) ||
        columns < MIN_ROW || rows.count > PE_STRIP)
        return false;

    const void *factor = pe_fetch(b, shape->size, &rows, factors);

    if (c_by_row)
        NPU_SIMD_PICK(npu_row_kernels)
            ->affine[npu_lane_of(step->map.lane)](out, a->data, factor,
                                                  pe_fetch(c, shape->size, &rows, addends),
                                                  rows.count, columns);
    else
        step->by_row(out, a->data, factor, c ? c->data : NULL, rows.count, columns);
    return true;
}

static void run_in_strips(const struct pe_machine *m, const struct pe_step *step,
                          const struct pe_value *const values[3], const struct pe_range *part,
                          uint8_t *out)
{
    _Alignas(64) uint64_t buffers[3][PE_STRIP];
    struct pe_range strip = *part;
    const void *in[3] = {0};

    for (uint32_t end = part->first + part->count; strip.first < end; strip.first += PE_STRIP) {
        strip.count = NPU_MIN(end - strip.first, PE_STRIP);
        for (unsigned int i = 0; i < step->map.arity; i++) {
            if (values[i]->varying || !in[i])
                in[i] =
                    pe_fetch(values[i], m->registers[step->sources[i]].size, &strip, buffers[i]);
        }
        npu_pe_apply(&step->map, out + (size_t)strip.first * part->shape->size, in, strip.count);
    }
}

static uint64_t origins_of(const struct pe_step *step, const struct pe_value *const values[3])
{
    if (step->map.opcode == NPU_BC_SELECT)
        return pe_join_origins(values[0], values[1]);
    return step->map.opcode == NPU_BC_ADDPTR ? values[2]->origins : 0;
}

enum pe_outcome npu_pe_map(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->result];
    const struct pe_value *values[3] = {0};
    const void *in[3] = {0};
    uint32_t varying = 0;

    for (unsigned int i = 0; i < step->map.arity; i++) {
        values[i] = &m->values[step->sources[i]];
        varying |= values[i]->varying;
    }

    uint8_t *out = pe_target(m, step->result, varying);
    uint64_t origins = origins_of(step, values);
    uint32_t count = pe_count(shape, varying), first = m->frame->progress;
    struct pe_range part = {shape, varying, first, NPU_MIN(count - first, step->part)};
    bool is_plain = part.count == count && (step->map.direct || count <= PE_STRIP);

    for (unsigned int i = 0; i < step->map.arity; i++) {
        /* A result may take the place of an operand only if their elements line up. */
        if (values[i]->form == PE_DENSE && values[i]->data == out &&
            values[i]->varying != varying && m->registers[step->sources[i]].count == shape->count)
            npu_pe_spread(m, step->sources[i], varying);
        is_plain &= !varying || pe_is_dense(values[i], varying);
        in[i] = varying ? values[i]->data : (const void *)&values[i]->base;
    }
    if (is_plain)
        npu_pe_apply(&step->map, out, in, count);
    else if (!step->by_row || part.count < count || !run_by_rows(step, values, &part, out))
        run_in_strips(m, step, values, &part, out);
    if (pe_has_more(m, first + part.count, count))
        return PE_AGAIN;
    return pe_commit(m, step->result, varying, origins);
}
