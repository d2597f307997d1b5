// SPDX-License-Identifier: MIT
/* Reads a module's text, a line at a time. The verifier then judges the types and shapes. */
#include <stdio.h>

#include "module/builder.h"
#include "module/module.h"
#include "npu_bytecode_verify.h"

#define MAX_TEXT     (16U << 20)
#define MAX_LABELS   4096
#define MAX_OPERANDS (2 * NPU_BC_MAX_FOLDED) /* on either side of an instruction */
#define NO_TYPE      NPU_HW_TYPE_COUNT

struct assembler {
    struct npu_builder builder;
    struct npu_cursor cursor;
    uint32_t line;
    enum {
        WANTS_VERSION,
        WANTS_KERNEL,
        WANTS_CODE
    } stage;

    bool has_location;
    uint32_t file, source_line;

    /* Until the end, a jump's immediate is an index into these. */
    struct label {
        struct npu_word name;
        uint32_t target;
    } labels[MAX_LABELS];
    uint32_t label_count;

    uint32_t opener; /* the fold or scan whose body this is, or NPU_UNDEFINED */

    /* Each pair is a result, and the register that stands in for it until the instruction ends. */
    uint16_t moves[MAX_OPERANDS][2];
    unsigned int move_count;
};

/* A result or a source, as it is written. */
struct operand {
    struct npu_word word;
    bool is_register;
    struct npu_shape shape; /* its type is NO_TYPE if the text gives none */
};

struct statement {
    struct npu_bc_instruction in;
    struct operand results[MAX_OPERANDS], sources[MAX_OPERANDS + 1];
    uint16_t operands[2 * MAX_OPERANDS + 1];
};

static npu_status read_operand(struct npu_cursor *cursor, struct operand *operand)
{
    operand->is_register = npu_accept(cursor, '%');
    operand->shape = (struct npu_shape){.type = NO_TYPE};
    NPU_TRY(npu_read_word(cursor, !operand->is_register,
                          operand->is_register ? "a register's name" : "an operand",
                          &operand->word));
    return npu_accept(cursor, ':') ? npu_read_shape(cursor, &operand->shape) : NPU_OK;
}

static npu_status read_text(struct assembler *as, uint32_t *out_offset)
{
    char text[NPU_BC_MAX_STRING + 1];

    NPU_TRY(npu_read_string(&as->cursor, text));
    return npu_builder_string(&as->builder, (struct npu_word){text, (int)strlen(text)}, out_offset);
}

static npu_status read_version(struct assembler *as)
{
    static const char wanted[] = "\"npu-module 1\"";
    struct npu_cursor start = as->cursor;
    struct npu_word word;
    uint32_t version;

    NPU_TRY(npu_read_word(&as->cursor, true, wanted, &word));
    if (!npu_word_is(word, "npu-module"))
        return npu_unexpected(&start, wanted);
    NPU_TRY(npu_read_word(&as->cursor, true, "a version", &word));
    NPU_TRY(npu_parse_count(word, UINT32_MAX, "the version", &version));
    if (version != NPU_BC_VERSION)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED, "the version is %u, and this release reads %d",
                        version, NPU_BC_VERSION);
    as->stage = WANTS_KERNEL;
    return NPU_OK;
}

static npu_status read_parameter(struct assembler *as, unsigned int *pointers)
{
    struct npu_symbol *symbol;
    struct operand operand;

    if (npu_peek(&as->cursor) != '%')
        return npu_unexpected(&as->cursor, "a parameter, such as \"%x: ptr\"");
    NPU_TRY(read_operand(&as->cursor, &operand));
    NPU_TRY(npu_builder_symbol(&as->builder, NPU_SYMBOL_REGISTER, operand.word, &symbol));
    if (symbol->value != NPU_UNDEFINED)
        return npu_invalid("there are two parameters %%%.*s", NPU_SHOWN(operand.word));
    if (operand.shape.type == NO_TYPE || operand.shape.rank)
        return npu_invalid("the parameter %%%.*s needs a scalar type", NPU_SHOWN(operand.word));
    *pointers += operand.shape.type == NPU_BC_PTR;
    if (++as->builder.header.parameter_count > NPU_MODULE_MAX_ARGUMENTS ||
        *pointers > NPU_MODULE_MAX_BUFFERS)
        return npu_fail(NPU_ERROR_LIMIT, "a kernel has at most %d parameters, and %d pointers",
                        NPU_MODULE_MAX_ARGUMENTS, NPU_MODULE_MAX_BUFFERS);
    return npu_builder_register(&as->builder, symbol, NPU_BC_PARAMETER, &operand.shape);
}

static npu_status read_kernel(struct assembler *as)
{
    static const char wanted[] = "\"kernel NAME(...)\"";
    struct npu_cursor start = as->cursor;
    unsigned int pointers = 0;
    struct npu_word word;

    NPU_TRY(npu_read_word(&as->cursor, false, wanted, &word));
    if (!npu_word_is(word, "kernel"))
        return npu_unexpected(&start, wanted);
    NPU_TRY(npu_read_word(&as->cursor, false, "the kernel's name", &word));
    NPU_TRY(npu_builder_string(&as->builder, (struct npu_word){"", 0}, &as->file));
    NPU_TRY(npu_builder_string(&as->builder, word, &as->builder.header.name));
    NPU_TRY(npu_expect(&as->cursor, '('));
    as->stage = WANTS_CODE;
    if (npu_accept(&as->cursor, ')'))
        return NPU_OK;
    do {
        NPU_TRY(read_parameter(as, &pointers));
    } while (npu_accept(&as->cursor, ','));
    return npu_expect(&as->cursor, ')');
}

static npu_status read_location(struct assembler *as)
{
    struct npu_word word;

    as->has_location = true;
    NPU_TRY(read_text(as, &as->file));
    NPU_TRY(npu_expect(&as->cursor, ','));
    NPU_TRY(npu_read_word(&as->cursor, true, "a line number", &word));
    return npu_parse_count(word, UINT32_MAX, "the line", &as->source_line);
}

static npu_status find_label(struct assembler *as, struct npu_word name, uint32_t *out_index)
{
    struct npu_symbol *symbol;

    NPU_TRY(npu_builder_symbol(&as->builder, NPU_SYMBOL_LABEL, name, &symbol));
    if (symbol->value == NPU_UNDEFINED) {
        if (as->label_count == MAX_LABELS)
            return npu_fail(NPU_ERROR_LIMIT, "there are more than %d labels", MAX_LABELS);
        symbol->value = as->label_count++;
        as->labels[symbol->value] = (struct label){name, NPU_UNDEFINED};
    }
    *out_index = symbol->value;
    return NPU_OK;
}

static npu_status define_label(struct assembler *as, struct npu_word name)
{
    uint32_t index;

    NPU_TRY(find_label(as, name, &index));
    if (as->labels[index].target != NPU_UNDEFINED)
        return npu_invalid("the label %.*s is defined twice", NPU_SHOWN(name));
    as->labels[index].target = as->builder.header.instruction_count;
    return NPU_OK;
}

static npu_status find_operation(struct npu_word word, struct npu_bc_instruction *in)
{
    const char *dot = memchr(word.text, '.', word.length), *suffix;
    struct npu_word name = {word.text, dot ? (int)(dot - word.text) : word.length};
    struct npu_word rest = {word.text + name.length, word.length - name.length};

    for (in->opcode = 0; in->opcode < NPU_BC_OPCODE_COUNT; in->opcode++) {
        const struct npu_bc_operation *operation = npu_bc_operation(in->opcode);

        if (!npu_word_is(name, operation->name))
            continue;
        for (in->suffix = 0; (suffix = npu_bc_suffix(operation->suffixes, in->suffix));
             in->suffix++)
            if (npu_word_is(rest, suffix))
                return NPU_OK;
        suffix = operation->suffixes + (operation->suffixes[0] == ' ');
        return npu_invalid("there is no operation \"%.*s\"; the suffixes of %s are: %s",
                           NPU_SHOWN(word), operation->name, *suffix ? suffix : "none");
    }
    return npu_invalid("there is no operation \"%.*s\"", NPU_SHOWN(word));
}

/* Reads the sources, and the axis, label or text that follows them. */
static npu_status read_sources(struct assembler *as, struct statement *s)
{
    static const char *const names[] = {
        [NPU_BC_AXIS] = "an axis", [NPU_BC_LABEL] = "a label", [NPU_BC_TEXT] = "a string"};
    const struct npu_bc_operation *operation = npu_bc_operation(s->in.opcode);

    for (bool more = npu_peek(&as->cursor); more; more = npu_accept(&as->cursor, ',')) {
        if (operation->immediate == NPU_BC_TEXT && npu_peek(&as->cursor) == '"')
            return read_text(as, &s->in.immediate);
        if (s->in.sources > MAX_OPERANDS)
            return npu_invalid("%s: it has too many operands", operation->name);
        NPU_TRY(read_operand(&as->cursor, &s->sources[s->in.sources++]));
    }
    if (npu_peek(&as->cursor))
        return npu_unexpected(&as->cursor, "\",\"");
    if (operation->immediate == NPU_BC_NOTHING)
        return NPU_OK;
    if (operation->immediate == NPU_BC_TEXT || !s->in.sources ||
        s->sources[s->in.sources - 1].is_register)
        return npu_invalid("%s: it must end with %s", operation->name, names[operation->immediate]);

    struct npu_word last = s->sources[--s->in.sources].word;

    if (operation->immediate == NPU_BC_LABEL)
        return find_label(as, last, &s->in.immediate);
    return npu_parse_count(last, NPU_BC_MAX_RANK - 1, "the axis", &s->in.immediate);
}

/* Finds a register, or declares it if it is a result. Completes the operand's shape. */
static npu_status resolve_register(struct assembler *as, struct operand *operand, bool is_result,
                                   uint16_t *out_register)
{
    const struct npu_shape *given = &operand->shape;
    bool is_in_body = as->opener != NPU_UNDEFINED;
    struct npu_symbol *symbol;

    NPU_TRY(npu_builder_symbol(&as->builder, NPU_SYMBOL_REGISTER, operand->word, &symbol));
    if (symbol->value == NPU_UNDEFINED) {
        if (!is_result || given->type == NO_TYPE)
            return npu_invalid("%%%.*s has not been declared%s", NPU_SHOWN(operand->word),
                               is_result ? ": its first assignment needs a type" : "");
        if (is_in_body && given->rank)
            return npu_invalid("a body holds only scalars, and ends with yield");
        NPU_TRY(npu_builder_register(&as->builder, symbol,
                                     is_in_body ? NPU_BC_LANE : NPU_BC_VARIABLE, given));
    }

    struct npu_shape shape = npu_builder_shape(&as->builder, symbol->value);

    if (given->type != NO_TYPE && memcmp(given, &shape, sizeof(shape)) != 0)
        return npu_invalid("%%%.*s was declared with another type", NPU_SHOWN(operand->word));
    operand->shape = shape;
    *out_register = symbol->value;
    return NPU_OK;
}

/* The type that a source's place demands, or NO_TYPE. */
static unsigned int infer_type(const struct assembler *as, const struct statement *s,
                               unsigned int index)
{
    const char *signature = npu_bc_operation(s->in.opcode)->signature;
    const struct npu_builder *builder = &as->builder;
    unsigned int result = s->in.results ? s->results[0].shape.type : NO_TYPE;

    if (s->in.opcode == NPU_BC_YIELD && as->opener != NPU_UNDEFINED) {
        const struct npu_bc_instruction *opener = &builder->instructions[as->opener];

        if (index < opener->results)
            return builder->registers[builder->operands[opener->operands + index]].type;
    }
    switch (npu_bc_letter(signature, index)) {
    case 'r':
        return result;
    case 's':
        for (unsigned int i = 0; i < s->in.sources; i++)
            if (npu_bc_letter(signature, i) == 's' && s->sources[i].shape.type != NO_TYPE)
                return s->sources[i].shape.type;
        return npu_bc_is_comparison(s->in.opcode) ? NO_TYPE : result;
    case 'b':
        return NPU_HW_BOOL;
    case 'p':
        return NPU_BC_PTR;
    case 'n':
    case 'v':
        return NO_TYPE;
    default:
        return NPU_HW_I64;
    }
}

static npu_status resolve_literal(struct assembler *as, struct statement *s, unsigned int index)
{
    const struct operand *operand = &s->sources[index];
    bool is_count = npu_bc_letter(npu_bc_operation(s->in.opcode)->signature, index) == 'k';
    unsigned int type = operand->shape.type;
    uint64_t value;

    if (type == NO_TYPE || (is_count && npu_bc_is_in(type, NPU_BC_INTEGERS)))
        type = infer_type(as, s, index);
    if (type == NO_TYPE || operand->shape.rank)
        return npu_invalid("the literal %.*s needs a scalar type, as in 1:i32",
                           NPU_SHOWN(operand->word));
    NPU_TRY(npu_parse_literal(operand->word, type, &value));
    return npu_builder_literal(&as->builder, type, value, &s->operands[s->in.results + index]);
}

/* Only elementwise operations, and the sums of a dot, can overwrite a tile while they read it. */
static bool overwrites_source(const struct statement *s, unsigned int result)
{
    unsigned int sources = s->in.opcode == NPU_BC_DOT ? npu_min(s->in.sources, 2) : s->in.sources;
    bool found = false;

    for (unsigned int i = 0; i < sources; i++)
        found |= s->sources[i].is_register && s->operands[s->in.results + i] == s->operands[result];
    return found && s->results[result].shape.rank &&
           npu_bc_operation(s->in.opcode)->family != NPU_BC_MAP;
}

static npu_status add_stand_in(struct assembler *as, struct statement *s, unsigned int result)
{
    struct npu_symbol *symbol;
    uint32_t number = as->builder.header.register_count;

    do {
        char name[32];
        int length = snprintf(name, sizeof(name), "$result%u", number++);

        NPU_TRY(npu_builder_symbol(&as->builder, NPU_SYMBOL_REGISTER,
                                   (struct npu_word){name, length}, &symbol));
    } while (symbol->value != NPU_UNDEFINED);
    NPU_TRY(npu_builder_register(&as->builder, symbol, NPU_BC_VARIABLE, &s->results[result].shape));
    as->moves[as->move_count][0] = s->operands[result];
    as->moves[as->move_count++][1] = s->operands[result] = symbol->value;
    return NPU_OK;
}

static npu_status resolve_operands(struct assembler *as, struct statement *s)
{
    for (unsigned int i = 0; i < s->in.sources; i++)
        if (s->sources[i].is_register)
            NPU_TRY(resolve_register(as, &s->sources[i], false, &s->operands[s->in.results + i]));
    for (unsigned int i = 0; i < s->in.results; i++) {
        NPU_TRY(resolve_register(as, &s->results[i], true, &s->operands[i]));
        if (as->opener == NPU_UNDEFINED && overwrites_source(s, i))
            NPU_TRY(add_stand_in(as, s, i));
    }

    const char *problem = npu_bc_check_counts(&s->in);

    if (problem)
        return npu_invalid("%s: %s", npu_bc_operation(s->in.opcode)->name, problem);
    for (unsigned int i = 0; i < s->in.sources; i++)
        if (!s->sources[i].is_register)
            NPU_TRY(resolve_literal(as, s, i));
    return NPU_OK;
}

static npu_status emit(struct assembler *as, struct npu_bc_instruction in, const uint16_t *operands)
{
    in.file = as->file;
    in.line = as->has_location ? as->source_line : as->line;
    return npu_builder_instruction(&as->builder, in, operands, as->line);
}

static npu_status read_instruction(struct assembler *as, struct statement *s, struct npu_word name)
{
    const struct npu_bc_instruction move = {.opcode = NPU_BC_MOV, .results = 1, .sources = 1};

    NPU_TRY(find_operation(name, &s->in));
    NPU_TRY(read_sources(as, s));
    NPU_TRY(resolve_operands(as, s));
    if (s->in.opcode == NPU_BC_FOLD || s->in.opcode == NPU_BC_SCAN)
        as->opener = as->builder.header.instruction_count;
    else if (s->in.opcode == NPU_BC_YIELD)
        as->opener = NPU_UNDEFINED;
    NPU_TRY(emit(as, s->in, s->operands));
    while (as->move_count && as->opener == NPU_UNDEFINED)
        NPU_TRY(emit(as, move, as->moves[--as->move_count]));
    return NPU_OK;
}

static npu_status read_code(struct assembler *as)
{
    struct statement s;
    struct npu_word word;

    s.in = (struct npu_bc_instruction){0};
    for (bool more = npu_peek(&as->cursor) == '%'; more; more = npu_accept(&as->cursor, ',')) {
        if (npu_peek(&as->cursor) != '%' || s.in.results == MAX_OPERANDS)
            return npu_unexpected(&as->cursor, "one of at most 32 results");
        NPU_TRY(read_operand(&as->cursor, &s.results[s.in.results++]));
    }
    if (s.in.results)
        NPU_TRY(npu_expect(&as->cursor, '='));
    NPU_TRY(npu_read_word(&as->cursor, false, "an operation", &word));
    if (!s.in.results && npu_accept(&as->cursor, ':'))
        return define_label(as, word);
    if (!s.in.results && npu_word_is(word, "loc"))
        return read_location(as);
    if (npu_word_is(word, "kernel"))
        return npu_invalid("a module holds only one kernel");
    return read_instruction(as, &s, word);
}

static npu_status read_line(struct assembler *as)
{
    if (memchr(as->cursor.at, 0, as->cursor.end - as->cursor.at))
        return npu_invalid("there is a NUL byte; the text must be UTF-8, not UTF-16");
    if (!npu_peek(&as->cursor))
        return NPU_OK;
    NPU_TRY(as->stage == WANTS_VERSION  ? read_version(as)
            : as->stage == WANTS_KERNEL ? read_kernel(as)
                                        : read_code(as));
    return npu_peek(&as->cursor) ? npu_unexpected(&as->cursor, "the end of the line") : NPU_OK;
}

static npu_status read_lines(struct assembler *as, const char *text, const char *end)
{
    static const char mark[] = "\xef\xbb\xbf";

    if (end - text >= 3 && memcmp(text, mark, 3) == 0)
        text += 3;
    for (as->line = 1;; as->line++) {
        as->cursor = (struct npu_cursor){text, text};
        while (as->cursor.end < end && *as->cursor.end != '\n' && *as->cursor.end != '\r')
            as->cursor.end++;
        text = as->cursor.end;
        NPU_TRY(read_line(as));
        if (text == end)
            break;
        text += 1 + (end - text > 1 && text[0] == '\r' && text[1] == '\n');
    }
    if (as->stage == WANTS_CODE)
        return NPU_OK;
    return npu_invalid("the text ends before \"%s\"",
                       as->stage == WANTS_KERNEL ? "kernel NAME(...)" : "npu-module 1");
}

static npu_status resolve_labels(struct assembler *as)
{
    for (uint32_t i = 0; i < as->builder.header.instruction_count; i++) {
        struct npu_bc_instruction *in = &as->builder.instructions[i];

        if (npu_bc_operation(in->opcode)->immediate != NPU_BC_LABEL)
            continue;
        as->line = as->builder.lines[i];
        if (as->labels[in->immediate].target == NPU_UNDEFINED)
            return npu_invalid("there is no label %.*s", NPU_SHOWN(as->labels[in->immediate].name));
        in->immediate = as->labels[in->immediate].target;
    }
    return NPU_OK;
}

/* A failure concerns as->line. */
static npu_status assemble(struct assembler *as, const char *text, size_t size, void **out_image)
{
    NPU_AUTO_FREE void *data = NULL;
    struct npu_bc_image image;
    uint32_t index;

    as->opener = NPU_UNDEFINED;
    NPU_TRY(read_lines(as, text, text + size));
    NPU_TRY(resolve_labels(as));
    NPU_TRY(npu_builder_finish(&as->builder, &data, &image));

    const char *problem = npu_bc_verify(&image, &index);
    npu_status status =
        problem ? npu_invalid("%s", problem) : npu_image_lay_out(data, &image, &index);

    if (status == NPU_OK)
        *out_image = NPU_STEAL(data);
    if (status == NPU_OK || index == NPU_BC_NOWHERE)
        return status;
    as->line = as->builder.lines[index];
    return npu_fail(status, "%s: %s", npu_bc_operation(image.instructions[index].opcode)->name,
                    npu_last_error());
}

npu_status npu_module_assemble(const char *text, size_t size, void **out_image, size_t *out_size)
{
    NPU_REQUIRE_POINTER(text);
    NPU_REQUIRE_POINTER(out_image);
    NPU_REQUIRE_POINTER(out_size);
    if (size > MAX_TEXT)
        return npu_fail(NPU_ERROR_LIMIT, "a module's text of %zu bytes is over the limit of %u MiB",
                        size, MAX_TEXT >> 20);

    NPU_AUTO_FREE struct assembler *as = calloc(1, sizeof(*as));

    NPU_TRY_ALLOC(as);

    npu_status status = assemble(as, text, size, out_image);

    if (status == NPU_OK)
        *out_size = npu_bc_image_size(&as->builder.header);
    else
        npu_set_error("line %u of the module: %s", as->line, npu_last_error());
    npu_builder_destroy(&as->builder);
    return status;
}
