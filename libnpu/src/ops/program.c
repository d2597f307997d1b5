/* SPDX-License-Identifier: MIT */
/* A program's graph: its leaves, its types, and its life. */
#include "ops/program.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for values that turn out unused, within a search for repeats that stays quick. */
#define MAX_NODES 4096

npu_status npu_program_create(const char *name, npu_program **out_program)
{
    npu_program *program;

    NPU_REQUIRE_POINTER(out_program);
    *out_program = NULL;
    NPU_REQUIRE_POINTER(name);

    name = npu_intern(name);
    program = name ? calloc(1, sizeof(*program)) : NULL;
    NPU_TRY_ALLOC(program);
    program->name = name;
    *out_program = program;
    return NPU_OK;
}

void npu_program_destroy(npu_program *program)
{
    if (program)
        free(program->nodes);
    free(program);
}

npu_value npu_program_mistake(npu_program *program, npu_status status, const char *format, ...)
{
    va_list arguments;

    if (program->status != NPU_OK)
        return 0;
    program->status = status;
    va_start(arguments, format);
    vsnprintf(program->mistake, sizeof(program->mistake), format, arguments);
    va_end(arguments);
    return 0;
}

bool npu_program_ready(npu_program *program, const npu_value *values, unsigned int count)
{
    if (!program || program->finished || program->status != NPU_OK)
        return false;
    for (unsigned int i = 0; i < count; i++) {
        if (!values[i] || values[i] > program->node_count ||
            program->nodes[values[i] - 1].opcode == NPU_VOP_STORE)
            return npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT,
                                       "%u is not one of its values", values[i]);
    }
    return true;
}

static bool same_node(const struct npu_node *a, const struct npu_node *b)
{
    return a->opcode == b->opcode && a->type == b->type && a->detail == b->detail &&
           a->origin == b->origin && a->literal == b->literal && a->number == b->number &&
           !memcmp(a->sources, b->sources, sizeof(a->sources));
}

static npu_value add_node(npu_program *program, struct npu_node node)
{
    if (!npu_program_ready(program, node.sources, npu_vop_sources(node.opcode)))
        return 0;
    for (unsigned int i = 0; i < program->node_count; i++) {
        if (same_node(&program->nodes[i], &node))
            return i + 1;
    }
    if (program->node_count == MAX_NODES)
        return npu_program_mistake(program, NPU_ERROR_LIMIT, "it has more than %d values",
                                   MAX_NODES);
    if (!npu_array_grow(&program->nodes, &program->node_capacity, program->node_count,
                        sizeof(node)))
        return npu_program_mistake(program, NPU_ERROR_OUT_OF_MEMORY, "out of host memory");
    program->nodes[program->node_count] = node;
    return ++program->node_count;
}

static bool check_type(npu_program *program, npu_dtype type)
{
    return npu_program_ready(program, NULL, 0) &&
           ((unsigned int)type < NPU_DTYPE_COUNT ||
            npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT, "type %d is unknown",
                                (int)type));
}

static bool check_number(npu_program *program, const char *what, int number, int lowest, int end)
{
    return npu_program_ready(program, NULL, 0) &&
           ((number >= lowest && number < end) ||
            npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT, "%s is %d, not %d to %d", what,
                                number, lowest, end - 1));
}

npu_dtype npu_program_type(npu_program *program, npu_value value)
{
    const struct npu_node *node;

    if (!npu_program_ready(program, &value, 1))
        return NPU_I32;
    node = &program->nodes[value - 1];
    return npu_vop_is_comparison(node->opcode) ? NPU_I32 : node->type;
}

static npu_value add_leaf(npu_program *program, enum npu_origin origin, int64_t number,
                          npu_dtype type, unsigned int detail)
{
    return add_node(program,
                    (struct npu_node){
                        .opcode = origin >= NPU_FROM_SCALAR ? NPU_VOP_IMMEDIATE : NPU_VOP_LOAD,
                        .type = npu_vector_register_type(type),
                        .detail = detail,
                        .origin = origin,
                        .number = number,
                    });
}

npu_value npu_program_input(npu_program *program, int index, npu_dtype type)
{
    if (!check_type(program, type) ||
        !check_number(program, "an input's index", index, 0, NPU_PROGRAM_MAX_TENSORS))
        return 0;
    return add_leaf(program, NPU_FROM_INPUT, index, type, type == NPU_BOOL);
}

npu_value npu_program_scalar(npu_program *program, int index, npu_dtype type)
{
    if (!check_type(program, type) ||
        !check_number(program, "a scalar's index", index, 0, NPU_PROGRAM_MAX_SCALARS))
        return 0;
    if (type == NPU_BOOL)
        return npu_program_truth(program, add_leaf(program, NPU_FROM_SCALAR, index, NPU_F64, 0));
    return add_leaf(program, NPU_FROM_SCALAR, index, type, 0);
}

static npu_value add_literal(npu_program *program, int64_t bits, npu_dtype own, npu_dtype least)
{
    return add_node(program, (struct npu_node){.opcode = NPU_VOP_IMMEDIATE,
                                               .type = least,
                                               .detail = own,
                                               .origin = NPU_FROM_CONSTANT,
                                               .literal = true,
                                               .number = bits});
}

npu_value npu_program_float(npu_program *program, double value)
{
    return add_literal(program, npu_scalar_float(value).value.i64, NPU_F64, NPU_F32);
}

npu_value npu_program_int(npu_program *program, int64_t value)
{
    return add_literal(program, value, NPU_I64, value == (int32_t)value ? NPU_I32 : NPU_I64);
}

npu_value npu_program_index(npu_program *program)
{
    return add_leaf(program, NPU_FROM_INDEX, 0, NPU_I64, 0);
}

npu_value npu_program_row_index(npu_program *program)
{
    return add_leaf(program, NPU_FROM_ROW_INDEX, 0, NPU_I64, 0);
}

npu_value npu_program_coordinate(npu_program *program, int dim)
{
    if (!check_number(program, "a coordinate's dim", dim, -NPU_MAX_DIMS, NPU_MAX_DIMS))
        return 0;
    return add_leaf(program, NPU_FROM_COORDINATE, dim, NPU_I64, 0);
}

npu_value npu_program_row_length(npu_program *program)
{
    return add_leaf(program, NPU_FROM_ROW_LENGTH, 0, NPU_I64, NPU_I64);
}

npu_value npu_program_cast(npu_program *program, npu_value value, npu_dtype type)
{
    struct npu_node node;

    if (!check_type(program, type) || !npu_program_ready(program, &value, 1))
        return 0;
    if (type == NPU_BOOL)
        return npu_program_truth(program, value);

    node = program->nodes[value - 1];
    if (node.literal)
        value = add_leaf(program, NPU_FROM_CONSTANT, node.number, type, node.detail);
    if (npu_program_type(program, value) == type)
        return value;
    return add_node(program, (struct npu_node){.opcode = NPU_VOP_CAST,
                                               .type = npu_vector_register_type(type),
                                               .detail = type,
                                               .sources = {value}});
}

npu_dtype npu_program_promote(npu_program *program, npu_value *values, unsigned int count,
                              npu_dtype at_least)
{
    npu_dtype type = at_least;

    /* A literal's type is the least that it needs. */
    for (unsigned int i = 0; i < count; i++)
        type = npu_vector_wider(type, npu_program_type(program, values[i]));
    for (unsigned int i = 0; i < count; i++)
        values[i] = npu_program_cast(program, values[i], type);
    return type;
}

npu_value npu_program_emit(npu_program *program, enum npu_vector_opcode opcode, npu_value a,
                           npu_value b, npu_value c)
{
    return add_node(program, (struct npu_node){.opcode = opcode,
                                               .type = npu_program_type(program, a),
                                               .sources = {a, b, c}});
}

double npu_program_literal(npu_program *program, npu_value value)
{
    npu_scalar number;

    if (!npu_program_ready(program, &value, 1) || !program->nodes[value - 1].literal)
        return NAN;
    number.value.i64 = program->nodes[value - 1].number;
    return program->nodes[value - 1].detail == NPU_F64 ? number.value.f64
                                                       : (double)number.value.i64;
}

/* A literal at its full precision. */
static npu_value exact(npu_program *program, npu_value value)
{
    const struct npu_node *node = &program->nodes[value - 1];

    return node->literal ? npu_program_cast(program, value, node->detail) : value;
}

npu_value npu_program_truth(npu_program *program, npu_value value)
{
    const struct npu_node *node;

    if (!npu_program_ready(program, &value, 1))
        return 0;
    node = &program->nodes[value - 1];
    if (npu_vop_is_comparison(node->opcode) || (node->opcode == NPU_VOP_LOAD && node->detail))
        return value;
    value = exact(program, value);
    return npu_program_binary(program, NPU_OP_NE, value, npu_program_int(program, 0));
}

npu_value npu_program_bitcast(npu_program *program, npu_value value)
{
    static const uint8_t other[NPU_DTYPE_COUNT] = {[NPU_I32] = NPU_F32,
                                                   [NPU_F32] = NPU_I32,
                                                   [NPU_I64] = NPU_F64,
                                                   [NPU_F64] = NPU_I64,
                                                   [NPU_U64] = NPU_F64};
    npu_dtype type = npu_program_promote(program, &value, 1, NPU_I32);

    return add_node(
        program,
        (struct npu_node){.opcode = NPU_VOP_BITCAST, .type = other[type], .sources = {value}});
}

static npu_value as_index(npu_program *program, npu_value value, const char *what)
{
    if (npu_dtype_is_float(npu_program_type(program, value)))
        return npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT, "%s is a float", what);
    return npu_program_cast(program, value, NPU_I64);
}

npu_value npu_program_lookup(npu_program *program, int index, npu_value offset, npu_dtype type)
{
    npu_value value;

    if (!check_type(program, type) ||
        !check_number(program, "a table's index", index, 0, NPU_PROGRAM_MAX_TENSORS))
        return 0;
    value =
        add_node(program, (struct npu_node){
                              .opcode = NPU_VOP_LOOKUP,
                              .type = type == NPU_BOOL ? NPU_F64 : npu_vector_register_type(type),
                              .origin = NPU_FROM_TABLE,
                              .sources = {as_index(program, offset, "a lookup's offset")},
                              .number = index,
                          });
    return type == NPU_BOOL ? npu_program_truth(program, value) : value;
}

npu_value npu_program_check_index(npu_program *program, npu_value index, npu_value limit)
{
    index = as_index(program, index, "a checked index");
    return npu_program_emit(program, NPU_VOP_CHECK, index,
                            as_index(program, limit, "an index's limit"), 0);
}

void npu_program_output(npu_program *program, int index, npu_value value)
{
    if (!check_number(program, "an output's index", index, 0, NPU_PROGRAM_MAX_TENSORS) ||
        !npu_program_ready(program, &value, 1))
        return;
    for (unsigned int i = 0; i < program->node_count; i++) {
        if (program->nodes[i].opcode == NPU_VOP_STORE && program->nodes[i].number == index)
            npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT, "output %d is stored twice",
                                index);
    }
    value = exact(program, value);
    add_node(program, (struct npu_node){.opcode = NPU_VOP_STORE,
                                        .type = npu_program_type(program, value),
                                        .origin = NPU_FROM_OUTPUT,
                                        .sources = {value},
                                        .number = index});
}

npu_status npu_program_finish(npu_program *program)
{
    NPU_REQUIRE_POINTER(program);
    if (program->finished)
        return npu_fail(NPU_ERROR_INVALID_STATE, "npu_program_finish: %s is finished already",
                        program->name);
    if (program->status == NPU_OK)
        npu_program_assemble(program);
    if (program->status != NPU_OK)
        return npu_fail(program->status, "npu_program_finish: %s: %s", program->name,
                        program->mistake);

    free(program->nodes);
    program->nodes = NULL;
    program->finished = true;
    return NPU_OK;
}
