/* SPDX-License-Identifier: MIT */
/* An image in the making, and the names in it. A failure's message does not name the line. */
#ifndef NPU_MODULE_BUILDER_H
#define NPU_MODULE_BUILDER_H

#include "module/token.h"

#define NPU_UNDEFINED UINT32_MAX

/* Start from zeros. The header counts what each array holds. */
struct npu_builder {
    struct npu_bc_header header;
    struct npu_bc_register *registers;
    struct npu_bc_instruction *instructions;
    uint32_t *dims;
    uint16_t *operands;
    char *strings;
    uint32_t *lines; /* of each instruction, in the text */
    size_t capacities[6];
    void *symbols; /* for tsearch() */
};

enum npu_symbol_kind {
    NPU_SYMBOL_REGISTER,
    NPU_SYMBOL_LABEL,
    NPU_SYMBOL_LITERAL,
    NPU_SYMBOL_STRING,
};

struct npu_symbol {
    enum npu_symbol_kind kind;
    struct npu_word key;
    uint32_t value; /* NPU_UNDEFINED at first */
};

void npu_builder_destroy(struct npu_builder *builder);

/* Finds or adds a symbol, which lasts as long as the builder. */
npu_status npu_builder_symbol(struct npu_builder *builder, enum npu_symbol_kind kind,
                              struct npu_word key, struct npu_symbol **out_symbol);

/* Equal strings share an offset, and equal literals a register. */
npu_status npu_builder_string(struct npu_builder *builder, struct npu_word text,
                              uint32_t *out_offset);
npu_status npu_builder_literal(struct npu_builder *builder, unsigned int type, uint64_t value,
                               uint16_t *out_register);

/* Adds the register that a symbol is to name. */
npu_status npu_builder_register(struct npu_builder *builder, struct npu_symbol *symbol,
                                enum npu_bc_kind kind, const struct npu_shape *shape);
struct npu_shape npu_builder_shape(const struct npu_builder *builder, unsigned int reg);

/* operands has the instruction's results and then its sources. */
npu_status npu_builder_instruction(struct npu_builder *builder, struct npu_bc_instruction in,
                                   const uint16_t *operands, uint32_t line);

/* The caller frees the image. Its registers all lie at 0, in the largest tile memory. */
npu_status npu_builder_finish(struct npu_builder *builder, void **out_data,
                              struct npu_bc_image *out_image);

#endif
