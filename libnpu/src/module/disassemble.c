// SPDX-License-Identifier: MIT
/* Writes an image as text. Assembling the text of an image that came from text gives that image. */
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>

#include "module/module.h"

struct writer {
    FILE *out;
    const struct npu_bc_image *image;
    bool *is_declared; /* for each register */
    bool *is_target;   /* for each instruction, and the end */
};

static void write_string(const struct writer *w, uint32_t offset)
{
    fputc('"', w->out);
    for (const char *at = w->image->strings + offset; *at; at++) {
        unsigned char c = *at;

        if (c < ' ' || c > '~')
            fprintf(w->out, "\\x%02x", c);
        else
            fprintf(w->out, "%s%c", c == '"' || c == '\\' ? "\\" : "", c);
    }
    fputc('"', w->out);
}

/* With as few digits as give the same bits back. */
static void write_real(const struct writer *w, uint64_t bits)
{
    char text[32];
    double value;

    memcpy(&value, &bits, sizeof(value));
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof(text), "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    fputs(text, w->out);
}

static void write_register(const struct writer *w, const struct npu_bc_register *reg,
                           bool may_declare)
{
    bool *is_declared = &w->is_declared[reg - w->image->registers];

    if (reg->kind == NPU_BC_LITERAL) {
        if (npu_hw_type_is_float(reg->type))
            write_real(w, reg->value);
        else
            fprintf(w->out, "%" PRId64, (int64_t)reg->value);
        fprintf(w->out, ":%s", npu_bc_type_name(reg->type));
        return;
    }
    fprintf(w->out, "%%%s", w->image->strings + reg->name);
    if (!may_declare || *is_declared)
        return;
    *is_declared = true;
    fprintf(w->out, ": %s", npu_bc_type_name(reg->type));
    for (unsigned int d = 0; d < reg->rank; d++)
        fprintf(w->out, "%s%u", d ? ", " : "[", w->image->dims[reg->dims + d]);
    fputs(reg->rank ? "]" : "", w->out);
}

static void write_instruction(const struct writer *w, const struct npu_bc_instruction *in)
{
    const struct npu_bc_operation *operation = npu_bc_operation(in->opcode);
    const char *suffix = npu_bc_suffix(operation->suffixes, in->suffix), *gap = " ";

    for (unsigned int i = 0; i < in->results; i++) {
        write_register(w, npu_bc_result(w->image, in, i), true);
        fputs(i + 1 < in->results ? ", " : " = ", w->out);
    }
    fprintf(w->out, "%s%.*s", operation->name, (int)strcspn(suffix, " "), suffix);
    for (unsigned int i = 0; i < in->sources; i++, gap = ", ") {
        fputs(gap, w->out);
        write_register(w, npu_bc_source(w->image, in, i), false);
    }
    fputs(operation->immediate == NPU_BC_NOTHING ? "" : gap, w->out);
    if (operation->immediate == NPU_BC_TEXT)
        write_string(w, in->immediate);
    else if (operation->immediate != NPU_BC_NOTHING)
        fprintf(w->out, "%s%u", operation->immediate == NPU_BC_LABEL ? "L" : "", in->immediate);
    fputc('\n', w->out);
}

static void write_code(const struct writer *w)
{
    const struct npu_bc_instruction *code = w->image->instructions;
    uint32_t count = w->image->header.instruction_count;
    int indent = 4;

    for (uint32_t i = 0; i < count; i++)
        if (npu_bc_operation(code[i].opcode)->immediate == NPU_BC_LABEL)
            w->is_target[code[i].immediate] = true;
    for (uint32_t i = 0; i <= count; i++) {
        if (w->is_target[i])
            fprintf(w->out, "L%u:\n", i);
        if (i == count)
            break;
        indent += code[i].opcode == NPU_BC_BODY ? 4 : 0;
        if (!i || code[i].file != code[i - 1].file || code[i].line != code[i - 1].line) {
            fprintf(w->out, "%*sloc ", indent, "");
            write_string(w, code[i].file);
            fprintf(w->out, ", %u\n", code[i].line);
        }
        fprintf(w->out, "%*s", indent, "");
        write_instruction(w, &code[i]);
        indent -= code[i].opcode == NPU_BC_YIELD ? 4 : 0;
    }
}

static void write_module(const struct writer *w)
{
    const struct npu_bc_header *header = &w->image->header;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL), before = uselocale(plain);

    fprintf(w->out, "npu-module %u\nkernel %s(", header->version, w->image->strings + header->name);
    for (uint32_t i = 0; i < header->parameter_count; i++) {
        fputs(i ? ", " : "", w->out);
        write_register(w, &w->image->registers[i], true);
    }
    fputs(")\n", w->out);
    write_code(w);
    uselocale(before);
    freelocale(plain);
}

npu_status npu_module_disassemble(const void *image, size_t size, char **out_text)
{
    NPU_AUTO_FREE void *data = NULL;
    NPU_AUTO_FREE char *text = NULL;
    struct npu_bc_image parts;
    size_t length;

    NPU_REQUIRE_POINTER(image);
    NPU_REQUIRE_POINTER(out_text);
    NPU_TRY(npu_image_copy(image, size, &data, &parts));

    NPU_AUTO_FREE bool *marks =
        calloc(parts.header.register_count + parts.header.instruction_count + 1, sizeof(bool));

    NPU_TRY_ALLOC(marks);

    struct writer writer = {open_memstream(&text, &length), &parts, marks,
                            marks + parts.header.register_count};

    NPU_TRY_ALLOC(writer.out);
    write_module(&writer);

    bool is_whole = !ferror(writer.out);

    NPU_TRY_ALLOC(!fclose(writer.out) && is_whole);
    *out_text = NPU_STEAL(text);
    return NPU_OK;
}
