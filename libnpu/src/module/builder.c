// SPDX-License-Identifier: MIT
#include "module/builder.h"

#include <search.h>
#include <string.h>

enum {
    REGISTERS,
    INSTRUCTIONS,
    DIMS,
    OPERANDS,
    STRINGS,
    LINES,
};

#define APPEND(builder, which, array, count, value)                                                \
    do {                                                                                           \
        NPU_TRY_ALLOC(npu_array_grow(&(builder)->array, &(builder)->capacities[which],             \
                                     (builder)->header.count, sizeof(*(builder)->array)));         \
        (builder)->array[(builder)->header.count++] = (value);                                     \
    } while (0)

void npu_builder_destroy(struct npu_builder *builder)
{
    free(builder->registers);
    free(builder->instructions);
    free(builder->dims);
    free(builder->operands);
    free(builder->strings);
    free(builder->lines);
    tdestroy(builder->symbols, free);
}

static int compare_symbols(const void *first, const void *second)
{
    const struct npu_symbol *a = first, *b = second;

    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    if (a->key.length != b->key.length)
        return a->key.length - b->key.length;
    return memcmp(a->key.text, b->key.text, a->key.length);
}

npu_status npu_builder_symbol(struct npu_builder *builder, enum npu_symbol_kind kind,
                              struct npu_word key, struct npu_symbol **out_symbol)
{
    struct npu_symbol wanted = {kind, key, NPU_UNDEFINED};
    struct npu_symbol **found = tfind(&wanted, &builder->symbols, compare_symbols);

    if (found) {
        *out_symbol = *found;
        return NPU_OK;
    }

    NPU_AUTO_FREE struct npu_symbol *symbol = malloc(sizeof(*symbol) + key.length);

    NPU_TRY_ALLOC(symbol);
    *symbol = wanted;
    symbol->key.text = memcpy(symbol + 1, key.text, key.length);
    NPU_TRY_ALLOC(tsearch(symbol, &builder->symbols, compare_symbols));
    *out_symbol = NPU_STEAL(symbol);
    return NPU_OK;
}

static npu_status check_size(const struct npu_builder *builder)
{
    if (npu_bc_image_size(&builder->header) <= NPU_BC_MAX_IMAGE)
        return NPU_OK;
    return npu_fail(NPU_ERROR_LIMIT, "the image is over the limit of %u MiB",
                    NPU_BC_MAX_IMAGE >> 20);
}

npu_status npu_builder_string(struct npu_builder *builder, struct npu_word text,
                              uint32_t *out_offset)
{
    struct npu_symbol *symbol;

    NPU_TRY(npu_builder_symbol(builder, NPU_SYMBOL_STRING, text, &symbol));
    if (symbol->value == NPU_UNDEFINED) {
        symbol->value = builder->header.string_bytes;
        for (int i = 0; i <= text.length; i++)
            APPEND(builder, STRINGS, strings, string_bytes, i < text.length ? text.text[i] : 0);
    }
    *out_offset = symbol->value;
    return check_size(builder);
}

static npu_status add_register(struct npu_builder *builder, struct npu_symbol *symbol,
                               struct npu_bc_register reg)
{
    if (builder->header.register_count == NPU_BC_MAX_REGISTERS)
        return npu_fail(NPU_ERROR_LIMIT, "there are more than %d registers and literals",
                        NPU_BC_MAX_REGISTERS);
    symbol->value = builder->header.register_count;
    APPEND(builder, REGISTERS, registers, register_count, reg);
    return check_size(builder);
}

npu_status npu_builder_literal(struct npu_builder *builder, unsigned int type, uint64_t value,
                               uint16_t *out_register)
{
    const uint64_t key[] = {type, value};
    struct npu_symbol *symbol;

    NPU_TRY(npu_builder_symbol(builder, NPU_SYMBOL_LITERAL,
                               (struct npu_word){(const char *)key, sizeof(key)}, &symbol));
    if (symbol->value == NPU_UNDEFINED)
        NPU_TRY(add_register(
            builder, symbol,
            (struct npu_bc_register){.value = value, .type = type, .kind = NPU_BC_LITERAL}));
    *out_register = symbol->value;
    return NPU_OK;
}

npu_status npu_builder_register(struct npu_builder *builder, struct npu_symbol *symbol,
                                enum npu_bc_kind kind, const struct npu_shape *shape)
{
    struct npu_bc_register reg = {
        .dims = builder->header.dim_count, .type = shape->type, .rank = shape->rank, .kind = kind};

    NPU_TRY(npu_builder_string(builder, symbol->key, &reg.name));
    for (unsigned int d = 0; d < shape->rank; d++)
        APPEND(builder, DIMS, dims, dim_count, shape->dims[d]);
    return add_register(builder, symbol, reg);
}

struct npu_shape npu_builder_shape(const struct npu_builder *builder, unsigned int index)
{
    const struct npu_bc_register *reg = &builder->registers[index];
    struct npu_shape shape = {.type = reg->type, .rank = reg->rank};

    for (unsigned int d = 0; d < shape.rank; d++)
        shape.dims[d] = builder->dims[reg->dims + d];
    return shape;
}

npu_status npu_builder_instruction(struct npu_builder *builder, struct npu_bc_instruction in,
                                   const uint16_t *operands, uint32_t line)
{
    uint32_t index = builder->header.instruction_count;

    if (index == NPU_BC_MAX_INSTRUCTIONS)
        return npu_fail(NPU_ERROR_LIMIT, "there are more than %d instructions",
                        NPU_BC_MAX_INSTRUCTIONS);
    NPU_TRY_ALLOC(
        npu_array_grow(&builder->lines, &builder->capacities[LINES], index, sizeof(line)));
    builder->lines[index] = line;
    in.operands = builder->header.operand_count;
    for (unsigned int i = 0; i < in.results + in.sources; i++)
        APPEND(builder, OPERANDS, operands, operand_count, operands[i]);
    APPEND(builder, INSTRUCTIONS, instructions, instruction_count, in);
    return check_size(builder);
}

npu_status npu_builder_finish(struct npu_builder *builder, void **out_data,
                              struct npu_bc_image *out_image)
{
    struct npu_bc_header *header = &builder->header;
    const struct {
        const void *data;
        size_t size;
    } parts[] = {
        {header, sizeof(*header)},
        {builder->registers, header->register_count * sizeof(*builder->registers)},
        {builder->instructions, header->instruction_count * sizeof(*builder->instructions)},
        {builder->dims, header->dim_count * sizeof(*builder->dims)},
        {builder->operands, header->operand_count * sizeof(*builder->operands)},
        {builder->strings, header->string_bytes},
    };
    uint8_t *data = malloc(npu_bc_image_size(header)), *at = data;

    NPU_TRY_ALLOC(data);
    header->magic = NPU_BC_MAGIC;
    header->version = NPU_BC_VERSION;
    header->tile_bytes = NPU_BC_MAX_TILE_BYTES;
    for (size_t i = 0; i < NPU_COUNT_OF(parts); i++) {
        if (parts[i].size)
            at = mempcpy(at, parts[i].data, parts[i].size);
    }
    npu_bc_open(data, at - data, out_image);
    *out_data = data;
    return NPU_OK;
}
