/* SPDX-License-Identifier: MIT */
/*
 * Which images are valid. libnpu asks in order to explain a mistake, and the engine because it
 * trusts nobody. In a valid image every index is in range, every register lies in tile memory, and
 * every operation has the types and shapes that the reference demands.
 *
 * Each check returns NULL, or what is wrong.
 */
#ifndef NPU_BYTECODE_VERIFY_H
#define NPU_BYTECODE_VERIFY_H

#include <string.h>

#include "npu_bytecode.h"

#define NPU_BC_NOWHERE UINT32_MAX

struct npu_bc_verifier {
    const struct npu_bc_image *image;
    uint32_t index;                          /* of the instruction at fault, or NPU_BC_NOWHERE */
    const struct npu_bc_instruction *in;     /* that instruction */
    const struct npu_bc_instruction *opener; /* the fold or scan whose body it is in, or NULL */
};

#define NPU_BC_DEMAND(condition, problem)                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return problem;                                                                        \
    } while (0)

#define NPU_BC_PASS_ON(check)                                                                      \
    do {                                                                                           \
        const char *problem_ = (check);                                                            \
        if (problem_)                                                                              \
            return problem_;                                                                       \
    } while (0)

static inline const char *npu_bc_check_strings(const struct npu_bc_image *image)
{
    const struct npu_bc_header *header = &image->header;

    NPU_BC_DEMAND(header->name < header->string_bytes && !image->strings[header->string_bytes - 1],
                  "its strings are damaged");
    for (size_t at = 0, length; at < header->string_bytes; at += length + 1) {
        length = strlen(image->strings + at);
        NPU_BC_DEMAND(length <= NPU_BC_MAX_STRING, "a string is too long");
    }
    return NULL;
}

static inline const char *npu_bc_check_register(const struct npu_bc_image *image, uint32_t index)
{
    const struct npu_bc_header *header = &image->header;
    const struct npu_bc_register *reg = &image->registers[index];
    uint64_t count = 1;

    NPU_BC_DEMAND(npu_bc_type_name(reg->type) && reg->kind < NPU_BC_KIND_COUNT && !reg->reserved &&
                      reg->name < header->string_bytes &&
                      (reg->kind == NPU_BC_PARAMETER) == (index < header->parameter_count),
                  "a register is damaged");
    NPU_BC_DEMAND(reg->rank <= (reg->kind == NPU_BC_VARIABLE ? NPU_BC_MAX_RANK : 0) &&
                      (uint64_t)reg->dims + reg->rank <= header->dim_count,
                  "a register's shape is damaged");
    for (unsigned int d = 0; d < reg->rank; d++) {
        count *= image->dims[reg->dims + d];
        NPU_BC_DEMAND(count && count <= NPU_BC_MAX_ELEMENTS, "a tile is empty, or too large");
    }
    NPU_BC_DEMAND(reg->offset % NPU_BC_ALIGNMENT == 0 &&
                      (uint64_t)reg->offset + npu_bc_bytes(image, reg) <= header->tile_bytes,
                  "a register lies outside the tile memory");
    return NULL;
}

static inline const char *npu_bc_check_counts(const struct npu_bc_instruction *in)
{
    const struct npu_bc_operation *operation = npu_bc_operation(in->opcode);
    const char *signature = operation->signature;
    size_t required = strcspn(signature, "?*");

    required -= signature[required] == '*';
    NPU_BC_DEMAND(in->sources >= required, "it has too few operands");
    NPU_BC_DEMAND(!in->sources || npu_bc_letter(signature, in->sources - 1),
                  "it has too many operands");
    switch (in->opcode) {
    case NPU_BC_FOLD:
    case NPU_BC_SCAN:
        NPU_BC_DEMAND(in->sources <= NPU_BC_MAX_FOLDED, "it has more than 16 tiles");
        NPU_BC_DEMAND(in->results == in->sources, "it needs a result for each tile");
        return NULL;
    case NPU_BC_BODY:
        return NULL;
    case NPU_BC_ATOMIC:
    case NPU_BC_CAS:
        NPU_BC_DEMAND(in->results <= 1, "it has at most one result");
        return NULL;
    default:
        NPU_BC_DEMAND(in->results == !!operation->types,
                      operation->types ? "it needs one result" : "it has no result");
        return NULL;
    }
}

/* Everything that it takes to look at an instruction's registers. */
static inline const char *npu_bc_check_fields(const struct npu_bc_image *image,
                                              const struct npu_bc_instruction *in,
                                              uint32_t first_operand)
{
    const struct npu_bc_header *header = &image->header;
    const uint32_t limits[] = {
        [NPU_BC_NOTHING] = 1,
        [NPU_BC_AXIS] = NPU_BC_MAX_RANK,
        [NPU_BC_LABEL] = header->instruction_count + 1,
        [NPU_BC_TEXT] = header->string_bytes,
    };
    unsigned int count = in->results + in->sources;

    NPU_BC_DEMAND(in->opcode < NPU_BC_OPCODE_COUNT &&
                      npu_bc_suffix(npu_bc_operation(in->opcode)->suffixes, in->suffix),
                  "its operation is unknown");
    NPU_BC_DEMAND(in->operands == first_operand && first_operand + count <= header->operand_count &&
                      in->file < header->string_bytes,
                  "it is damaged");
    NPU_BC_DEMAND(in->immediate < limits[npu_bc_operation(in->opcode)->immediate],
                  "its axis, label or text is out of range");
    for (unsigned int i = 0; i < count; i++)
        NPU_BC_DEMAND(image->operands[in->operands + i] < header->register_count, "it is damaged");
    return npu_bc_check_counts(in);
}

static inline const char *npu_bc_check_source_type(const struct npu_bc_image *image,
                                                   const struct npu_bc_instruction *in,
                                                   unsigned int index)
{
    const struct npu_bc_operation *operation = npu_bc_operation(in->opcode);
    const struct npu_bc_register *source = npu_bc_source(image, in, index);

    switch (npu_bc_letter(operation->signature, index)) {
    case 'r':
        NPU_BC_DEMAND(source->type == npu_bc_result(image, in, 0)->type,
                      "an operand does not have the result's element type");
        break;
    case 's':
        NPU_BC_DEMAND(npu_bc_is_in(source->type, operation->types), "it does not take that type");
        NPU_BC_DEMAND(source->type ==
                          npu_bc_source(image, in, strcspn(operation->signature, "s"))->type,
                      "its operands differ in type");
        break;
    case 'b':
        NPU_BC_DEMAND(source->type == NPU_HW_BOOL, "its mask or condition is not an i1");
        break;
    case 'p':
        NPU_BC_DEMAND(source->type == NPU_BC_PTR, "its first operand is not a ptr");
        break;
    case 'k':
        NPU_BC_DEMAND(source->kind == NPU_BC_LITERAL && source->type == NPU_HW_I64,
                      "its scale or axis is not an i64 literal");
        break;
    case 'i':
        NPU_BC_DEMAND(npu_bc_is_in(source->type, NPU_BC_INTEGERS), "an operand is not an integer");
        break;
    case 'n':
        NPU_BC_DEMAND(source->type != NPU_BC_PTR, "it does not take a ptr");
        break;
    default:
        break;
    }
    return NULL;
}

static inline const char *npu_bc_check_types(const struct npu_bc_verifier *v)
{
    const struct npu_bc_instruction *in = v->in;
    const struct npu_bc_operation *operation = npu_bc_operation(in->opcode);

    for (unsigned int i = 0; i < in->sources; i++) {
        NPU_BC_DEMAND(v->opener || npu_bc_source(v->image, in, i)->kind != NPU_BC_LANE,
                      "it reads a register that belongs to a body");
        NPU_BC_PASS_ON(npu_bc_check_source_type(v->image, in, i));
    }
    for (unsigned int i = 0; i < in->results; i++) {
        const struct npu_bc_register *result = npu_bc_result(v->image, in, i);

        NPU_BC_DEMAND(result->kind >= NPU_BC_VARIABLE, "a parameter cannot be assigned");
        NPU_BC_DEMAND((result->kind == NPU_BC_LANE) == !!v->opener,
                      "a register cannot be assigned both inside and outside a body");
        if (npu_bc_is_comparison(in->opcode))
            NPU_BC_DEMAND(result->type == NPU_HW_BOOL, "its result is not an i1");
        else
            NPU_BC_DEMAND(npu_bc_is_in(result->type, operation->types),
                          "its result cannot have that type");
    }
    return NULL;
}

static inline uint32_t npu_bc_dim(const struct npu_bc_image *image,
                                  const struct npu_bc_register *reg, unsigned int axis)
{
    return image->dims[reg->dims + axis];
}

static inline bool npu_bc_repeats_to(const struct npu_bc_image *image,
                                     const struct npu_bc_register *small,
                                     const struct npu_bc_register *large)
{
    bool fits = !small->rank || small->rank == large->rank;

    for (unsigned int d = 0; fits && d < small->rank; d++)
        fits = npu_bc_dim(image, small, d) == 1 ||
               npu_bc_dim(image, small, d) == npu_bc_dim(image, large, d);
    return fits;
}

/* Whether two registers have one shape, but for the axis, which may be NPU_BC_NOWHERE. */
static inline bool npu_bc_agree(const struct npu_bc_image *image, const struct npu_bc_register *a,
                                const struct npu_bc_register *b, uint32_t axis)
{
    bool same = a->rank == b->rank;

    for (unsigned int d = 0; same && d < a->rank; d++)
        same = d == axis || npu_bc_dim(image, a, d) == npu_bc_dim(image, b, d);
    return same;
}

/* The register whose shape an elementwise operation, a load, a store or an atomic works in. */
static inline const struct npu_bc_register *npu_bc_extent(const struct npu_bc_image *image,
                                                          const struct npu_bc_instruction *in)
{
    if (in->results)
        return npu_bc_result(image, in, 0);

    const struct npu_bc_register *pointer = npu_bc_source(image, in, 0);
    const struct npu_bc_register *value =
        npu_bc_source(image, in, in->opcode == NPU_BC_CAS ? 2 : 1);

    return npu_bc_repeats_to(image, value, pointer) ? pointer : value;
}

static inline const char *npu_bc_check_repeats(const struct npu_bc_image *image,
                                               const struct npu_bc_instruction *in)
{
    for (unsigned int i = 0; i < in->sources; i++)
        NPU_BC_DEMAND(
            npu_bc_repeats_to(image, npu_bc_source(image, in, i), npu_bc_extent(image, in)),
            "an operand's shape does not fit");
    return NULL;
}

static inline const char *npu_bc_check_map(const struct npu_bc_image *image,
                                           const struct npu_bc_instruction *in)
{
    unsigned int type = npu_bc_result(image, in, 0)->type;
    bool is_cast = in->opcode == NPU_BC_CAST || in->opcode == NPU_BC_CASTU;

    NPU_BC_DEMAND(!in->suffix || npu_bc_is_in(type, is_cast ? NPU_BC_FLOATS : NPU_BC_REALS),
                  "that type has no choice of rounding");
    NPU_BC_DEMAND(in->opcode != NPU_BC_BITCAST ||
                      npu_bc_type_bits(type) == npu_bc_type_bits(npu_bc_source(image, in, 0)->type),
                  "the two types differ in width");
    NPU_BC_DEMAND(in->opcode != NPU_BC_ADDPTR ||
                      npu_bc_source(image, in, 2)->value <= NPU_BC_MAX_SCALE,
                  "its scale is not from 0 to 2^20");
    return npu_bc_check_repeats(image, in);
}

static inline const char *npu_bc_check_permute(const struct npu_bc_image *image,
                                               const struct npu_bc_instruction *in)
{
    const struct npu_bc_register *result = npu_bc_result(image, in, 0);
    const struct npu_bc_register *source = npu_bc_source(image, in, 0);
    uint32_t seen = 0;

    NPU_BC_DEMAND(result->rank == source->rank && in->sources == 1 + source->rank,
                  "it must name each axis once");
    for (unsigned int d = 0; d < source->rank; d++) {
        uint64_t axis = npu_bc_source(image, in, 1 + d)->value;

        NPU_BC_DEMAND(axis < source->rank && !(seen >> axis & 1), "it must name each axis once");
        NPU_BC_DEMAND(npu_bc_dim(image, result, d) == npu_bc_dim(image, source, axis),
                      "its result has the wrong shape");
        seen |= 1U << axis;
    }
    return NULL;
}

/* slice, concat and gather. */
static inline const char *npu_bc_check_along(const struct npu_bc_image *image,
                                             const struct npu_bc_instruction *in)
{
    const struct npu_bc_register *result = npu_bc_result(image, in, 0);
    const struct npu_bc_register *a = npu_bc_source(image, in, 0), *b = npu_bc_source(image, in, 1);
    uint32_t axis = in->immediate;
    bool fits;

    NPU_BC_DEMAND(axis < a->rank, "the tile has no such axis");
    NPU_BC_DEMAND(npu_bc_agree(image, result, a, axis), "its result has the wrong shape");
    if (in->opcode == NPU_BC_SLICE)
        fits = !b->rank && npu_bc_dim(image, result, axis) <= npu_bc_dim(image, a, axis);
    else if (in->opcode == NPU_BC_GATHER)
        fits = npu_bc_agree(image, result, b, NPU_BC_NOWHERE);
    else
        fits = npu_bc_agree(image, result, b, axis) &&
               npu_bc_dim(image, result, axis) ==
                   npu_bc_dim(image, a, axis) + npu_bc_dim(image, b, axis);
    return fits ? NULL : "an operand's shape does not fit";
}

static inline const char *npu_bc_check_shaping(const struct npu_bc_image *image,
                                               const struct npu_bc_instruction *in)
{
    const struct npu_bc_register *result = npu_bc_result(image, in, 0);

    switch (in->opcode) {
    case NPU_BC_PROGRAM_ID:
    case NPU_BC_PROGRAM_COUNT:
        NPU_BC_DEMAND(in->immediate < 3, "a grid has the axes 0, 1 and 2");
        return result->rank ? "its result is not a scalar" : NULL;
    case NPU_BC_IOTA:
        return in->immediate < result->rank ? NULL : "the tile has no such axis";
    case NPU_BC_RESHAPE:
        NPU_BC_DEMAND(npu_bc_count(image, result) ==
                          npu_bc_count(image, npu_bc_source(image, in, 0)),
                      "the two shapes differ in their number of elements");
        return NULL;
    case NPU_BC_PERMUTE:
        return npu_bc_check_permute(image, in);
    case NPU_BC_HISTOGRAM:
        NPU_BC_DEMAND(result->rank == 1, "its result is not a vector");
        NPU_BC_DEMAND(in->sources == 1 || npu_bc_repeats_to(image, npu_bc_source(image, in, 1),
                                                            npu_bc_source(image, in, 0)),
                      "an operand's shape does not fit");
        return NULL;
    default:
        return npu_bc_check_along(image, in);
    }
}

/* reduce, cumsum, fold and scan. */
static inline const char *npu_bc_check_reduction(const struct npu_bc_image *image,
                                                 const struct npu_bc_instruction *in)
{
    const struct npu_bc_register *first = npu_bc_source(image, in, 0);
    unsigned int dropped = in->opcode == NPU_BC_REDUCE || in->opcode == NPU_BC_FOLD;

    NPU_BC_DEMAND(in->immediate < first->rank, "the tile has no such axis");
    NPU_BC_DEMAND(in->opcode != NPU_BC_REDUCE ||
                      (in->suffix != NPU_BC_MOV &&
                       npu_bc_is_in(first->type, npu_bc_operation(in->suffix)->types)),
                  "it cannot combine that type in that way");
    for (unsigned int i = 0; i < in->sources; i++) {
        const struct npu_bc_register *result = npu_bc_result(image, in, i);
        const struct npu_bc_register *source = npu_bc_source(image, in, i);

        NPU_BC_DEMAND(npu_bc_agree(image, source, first, NPU_BC_NOWHERE),
                      "its tiles differ in shape");
        NPU_BC_DEMAND(result->type == source->type, "a result does not have its tile's type");
        NPU_BC_DEMAND(result->rank + dropped == first->rank, "its result has the wrong shape");
        for (unsigned int d = 0; d < result->rank; d++)
            NPU_BC_DEMAND(npu_bc_dim(image, result, d) ==
                              npu_bc_dim(image, first, d + (dropped && d >= in->immediate)),
                          "its result has the wrong shape");
    }
    return NULL;
}

static inline const char *npu_bc_check_dot(const struct npu_bc_image *image,
                                           const struct npu_bc_instruction *in)
{
    const struct npu_bc_register *result = npu_bc_result(image, in, 0);
    const struct npu_bc_register *a = npu_bc_source(image, in, 0), *b = npu_bc_source(image, in, 1);
    unsigned int kinds =
        npu_bc_is_in(result->type, NPU_BC_FLOATS) ? NPU_BC_FLOATS : NPU_BC_INTEGERS;
    unsigned int last = result->rank - 1;

    NPU_BC_DEMAND(npu_bc_is_in(a->type, kinds) && npu_bc_is_in(b->type, kinds),
                  "it mixes integers and floats");
    NPU_BC_DEMAND((result->rank == 2 || result->rank == 3) &&
                      npu_bc_agree(image, result, a, last) &&
                      npu_bc_agree(image, result, b, last - 1) &&
                      npu_bc_dim(image, a, last) == npu_bc_dim(image, b, last - 1) &&
                      npu_bc_repeats_to(image, npu_bc_source(image, in, 2), result),
                  "the shapes are not [M, K], [K, N] and [M, N]");
    return NULL;
}

static inline const char *npu_bc_check_memory(const struct npu_bc_image *image,
                                              const struct npu_bc_instruction *in)
{
    const struct npu_bc_register *extent = npu_bc_extent(image, in);

    if (in->opcode == NPU_BC_LOAD_BLOCK || in->opcode == NPU_BC_STORE_BLOCK) {
        NPU_BC_DEMAND(extent->rank <= NPU_BC_BLOCK_RANK, "a block has at most 4 axes");
        NPU_BC_DEMAND(in->sources == 2 + 3 * extent->rank,
                      "it needs a stride and two bounds for each axis");
        for (unsigned int i = 0; i < in->sources; i++)
            NPU_BC_DEMAND(i == 1 || !npu_bc_source(image, in, i)->rank,
                          "its pointer, strides and bounds must be scalars");
    } else if (in->opcode == NPU_BC_ATOMIC || in->opcode == NPU_BC_CAS) {
        const unsigned int missing = 1U << NPU_BC_MUL | 1U << NPU_BC_MINNUM | 1U << NPU_BC_MAXNUM;
        unsigned int type = npu_bc_source(image, in, 1)->type;

        NPU_BC_DEMAND(!(missing >> in->suffix & 1) &&
                          npu_bc_is_in(type, npu_bc_operation(in->suffix)->types),
                      "it cannot combine that type in that way");
        NPU_BC_DEMAND(!in->results || extent->type == type,
                      "its result does not have the value's type");
    }
    return npu_bc_check_repeats(image, in);
}

static inline const char *npu_bc_check_in_body(struct npu_bc_verifier *v)
{
    const struct npu_bc_instruction *in = v->in, *opener = v->opener;
    bool is_first = in == opener + 1;

    NPU_BC_DEMAND(is_first == (in->opcode == NPU_BC_BODY),
                  is_first ? "a fold or scan must be followed by body" : "bodies do not nest");
    if (!is_first && in->opcode != NPU_BC_YIELD) {
        NPU_BC_DEMAND(in - opener <= NPU_BC_MAX_BODY + 1, "a body has at most 256 instructions");
        return npu_bc_check_map(v->image, in);
    }
    NPU_BC_DEMAND(in->results + in->sources == (is_first ? 2 : 1) * opener->sources,
                  is_first ? "it needs two results for each tile"
                           : "it needs a value for each tile");
    for (unsigned int i = 0; i < in->results + in->sources; i++) {
        const struct npu_bc_register *reg = npu_bc_result(v->image, in, i);

        NPU_BC_DEMAND(!reg->rank &&
                          reg->type == npu_bc_source(v->image, opener, i % opener->sources)->type,
                      "a value is not a scalar of its tile's type");
    }
    v->opener = is_first ? opener : NULL;
    return NULL;
}

static inline bool npu_bc_is_in_body(const struct npu_bc_image *image, uint32_t index)
{
    const struct npu_bc_instruction *in = &image->instructions[index];

    return index < image->header.instruction_count &&
           (in->opcode == NPU_BC_YIELD ||
            (in->results && npu_bc_result(image, in, 0)->kind == NPU_BC_LANE));
}

static inline const char *npu_bc_check_instruction(struct npu_bc_verifier *v)
{
    const struct npu_bc_instruction *in = v->in;
    const struct npu_bc_operation *operation = npu_bc_operation(in->opcode);

    NPU_BC_DEMAND(v->opener || (in->opcode != NPU_BC_BODY && in->opcode != NPU_BC_YIELD),
                  "it belongs to no fold or scan");
    NPU_BC_DEMAND(!v->opener || operation->family == NPU_BC_MAP || in->opcode == NPU_BC_BODY ||
                      in->opcode == NPU_BC_YIELD,
                  "a body holds only elementwise operations, and ends with yield");
    NPU_BC_PASS_ON(npu_bc_check_types(v));
    if (v->opener)
        return npu_bc_check_in_body(v);
    switch (operation->family) {
    case NPU_BC_MAP:
        return npu_bc_check_map(v->image, in);
    case NPU_BC_SHAPING:
        return npu_bc_check_shaping(v->image, in);
    case NPU_BC_MEMORY:
        return npu_bc_check_memory(v->image, in);
    case NPU_BC_REDUCING:
        if (in->opcode == NPU_BC_FOLD || in->opcode == NPU_BC_SCAN)
            v->opener = in;
        return in->opcode == NPU_BC_DOT ? npu_bc_check_dot(v->image, in)
                                        : npu_bc_check_reduction(v->image, in);
    default:
        if (operation->immediate != NPU_BC_LABEL)
            return NULL;
        NPU_BC_DEMAND(!in->sources || !npu_bc_source(v->image, in, 0)->rank,
                      "its condition is not a scalar");
        return npu_bc_is_in_body(v->image, in->immediate) ? "it jumps into a body" : NULL;
    }
}

static inline const char *npu_bc_check_header(const struct npu_bc_image *image)
{
    const struct npu_bc_header *header = &image->header;
    unsigned int pointers = 0;

    NPU_BC_DEMAND(header->instruction_count <= NPU_BC_MAX_INSTRUCTIONS &&
                      header->register_count <= NPU_BC_MAX_REGISTERS &&
                      header->parameter_count <= header->register_count &&
                      header->parameter_count <= NPU_MODULE_MAX_ARGUMENTS,
                  "it has too many instructions, registers or parameters");
    NPU_BC_PASS_ON(npu_bc_check_strings(image));
    for (uint32_t i = 0; i < header->register_count; i++) {
        NPU_BC_PASS_ON(npu_bc_check_register(image, i));
        pointers += i < header->parameter_count && image->registers[i].type == NPU_BC_PTR;
    }
    NPU_BC_DEMAND(pointers <= NPU_MODULE_MAX_BUFFERS, "it has too many pointer parameters");
    NPU_BC_DEMAND(header->tile_bytes <= NPU_BC_MAX_TILE_BYTES, "it needs too much tile memory");
    return NULL;
}

static inline const char *npu_bc_check_code(struct npu_bc_verifier *v)
{
    const struct npu_bc_image *image = v->image;
    uint32_t count = image->header.instruction_count, operand = 0;

    NPU_BC_PASS_ON(npu_bc_check_header(image));
    for (v->index = 0; v->index < count; v->index++) {
        v->in = &image->instructions[v->index];
        NPU_BC_PASS_ON(npu_bc_check_fields(image, v->in, operand));
        operand += v->in->results + v->in->sources;
    }
    for (v->index = 0; v->index < count; v->index++) {
        v->in = &image->instructions[v->index];
        NPU_BC_PASS_ON(npu_bc_check_instruction(v));
    }
    if (!v->opener)
        return NULL;
    v->index = (uint32_t)(v->opener - image->instructions);
    return "its body has no yield";
}

/* NULL for a valid image. *out_index becomes the instruction at fault, or NPU_BC_NOWHERE. */
static inline const char *npu_bc_verify(const struct npu_bc_image *image, uint32_t *out_index)
{
    struct npu_bc_verifier verifier = {.image = image, .index = NPU_BC_NOWHERE};
    const char *problem = npu_bc_check_code(&verifier);

    *out_index = verifier.index;
    return problem;
}

#endif
