// SPDX-License-Identifier: MIT
/* What a kernel has to say: faults, races, assertions and printed lines. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "programmable/programmable.h"

#define FILE_SHOWN 240 /* bytes at the end of a path */
#define LINE_SIZE  2048
#define PRINT_PART 256

/* Text that is cut off when it is full, and then ends with "...". */
struct text {
    char *data;
    size_t size, length;
};

/* Whether a byte continues a UTF-8 character, so that no cut may come before it. */
static bool continues(char byte)
{
    return (byte & 0xc0) == 0x80;
}

static __attribute__((format(printf, 2, 0))) void append_list(struct text *text, const char *format,
                                                              va_list arguments)
{
    int length = vsnprintf(text->data + text->length, text->size - text->length, format, arguments);

    text->length += NPU_MAX(length, 0);
    if (text->length < text->size)
        return;
    text->length = text->size - sizeof("...");
    while (text->length && continues(text->data[text->length]))
        text->length--;
    memcpy(text->data + text->length, "...", sizeof("..."));
    text->length += strlen("...");
}

static __attribute__((format(printf, 2, 3))) void append(struct text *text, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    append_list(text, format, arguments);
    va_end(arguments);
}

static void append_source(struct text *text, const struct pe_machine *m)
{
    const struct npu_bc_image *image = &m->launch->image;
    const struct npu_bc_instruction *in = &image->instructions[m->frame->pc];
    const char *file = image->strings + in->file;
    size_t hidden = strlen(file) - npu_min(strlen(file), FILE_SHOWN);

    while (hidden && continues(file[hidden]))
        hidden++;
    append(text, "kernel %.100s, ", image->strings + image->header.name);
    if (*file)
        append(text, "%s%s:%u", hidden ? "..." : "", file + hidden, in->line);
    else
        append(text, "line %u", in->line);
}

static void append_program(struct text *text, const uint32_t program[3])
{
    append(text, "(%u, %u, %u)", program[0], program[1], program[2]);
}

enum pe_outcome npu_pe_fail(struct pe_machine *m, const char *format, ...)
{
    struct pe_launch *launch = m->launch;
    struct text text = {launch->report, sizeof(launch->report), 0};
    va_list arguments;

    pthread_mutex_lock(&launch->lock);
    if (m->frame->instance < launch->failed) {
        launch->failed = m->frame->instance;
        append_source(&text, m);
        append(&text, ", program ");
        append_program(&text, m->frame->program);
        append(&text, ": ");
        va_start(arguments, format);
        append_list(&text, format, arguments);
        va_end(arguments);
    }
    pthread_mutex_unlock(&launch->lock);
    return PE_FAULT;
}

void npu_pe_name_address(const struct pe_launch *launch, unsigned int buffer, uint64_t address,
                         char *text, size_t size)
{
    const struct npu_bc_image *image = &launch->image;
    int64_t offset = (int64_t)(address - npu_module_buffers(launch->packet)[buffer].address);
    unsigned int argument = 0;

    while (image->registers[argument].type != NPU_BC_PTR || buffer--)
        argument++;
    snprintf(text, size, "offset %" PRId64 " of argument %u (%.100s)", offset, argument,
             image->strings + image->registers[argument].name);
}

void npu_pe_report_race(struct pe_machine *m, uint64_t other, unsigned int buffer, uint64_t address)
{
    char report[NPU_MODULE_REPORT_SIZE], place[160];
    struct text text = {report, sizeof(report), 0};
    struct pe_launch *launch = m->launch;
    uint32_t program[3];

    if (launch->has_raced)
        return;
    launch->has_raced = true;
    npu_pe_locate(launch->packet, other, program);
    npu_pe_name_address(launch, buffer, address, place, sizeof(place));
    append_source(&text, m);
    append(&text, ": programs ");
    append_program(&text, program);
    append(&text, " and ");
    append_program(&text, m->frame->program);
    append(&text, " store different values at %s, with no atomic operation between them", place);
    npu_span_write(&launch->spans[PE_SPAN_LOG], offsetof(struct npu_module_log, race), report,
                   text.length + 1);
}

/* "(3, 12)". With is_padded, each index is as wide as its axis's last. */
static void append_index(struct text *text, const struct pe_register *shape, uint32_t position,
                         bool is_padded)
{
    uint32_t inner = shape->count;

    append(text, "(");
    for (unsigned int d = 0; d < shape->rank; d++) {
        int width = is_padded ? snprintf(NULL, 0, "%u", shape->dims[d] - 1) : 0;

        inner /= shape->dims[d];
        append(text, "%s%*u", d ? ", " : "", width, position / inner % shape->dims[d]);
    }
    append(text, ")");
}

enum pe_outcome npu_pe_assert(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->sources[0]];
    const struct pe_value *value = &m->values[step->sources[0]];
    char place[160] = "";
    struct text text = {place, sizeof(place), 0};
    uint32_t position = 0;

    if (!value->varying && value->base)
        return PE_NEXT;

    const int32_t *holds = (const int32_t *)pe_whole(m, step->sources[0]);

    while (position < shape->count && holds[position])
        position++;
    if (position == shape->count)
        return PE_NEXT;
    if (shape->rank) {
        append(&text, " at index ");
        append_index(&text, shape, position, false);
    }
    return npu_pe_fail(m, "an assertion failed%s: %s", place,
                       m->launch->image.strings + step->in->immediate);
}

static void append_element(struct text *text, const uint8_t *element, unsigned int type,
                           enum npu_bc_notation notation)
{
    unsigned int size = npu_hw_type_size(type);
    uint64_t bits = 0;
    double real;

    memcpy(&bits, element, size);
    if (notation == NPU_BC_BITS || type == NPU_BC_PTR) {
        append(text, "0x%0*" PRIx64, (int)(2 * size), bits);
    } else if (npu_hw_type_is_float(type)) {
        npu_convert(&real, NPU_HW_F64, &bits, type, 1);
        append(text, "%f", real);
    } else if (notation == NPU_BC_UNSIGNED) {
        append(text, "%" PRIu64, bits);
    } else {
        append(text, "%" PRId64, pe_sign_extend(bits, size));
    }
}

static void print_line(struct pe_machine *m, const struct pe_step *step, uint32_t position)
{
    struct pe_launch *launch = m->launch;
    const struct npu_span *log = &launch->spans[PE_SPAN_LOG];
    uint64_t offset = sizeof(struct npu_module_log) + launch->printed;
    char line[LINE_SIZE];
    struct text text = {line, sizeof(line), 0};

    append(&text, "pid ");
    append_program(&text, m->frame->program);
    if (step->in->sources) {
        append(&text, " idx ");
        append_index(&text, &m->registers[step->sources[0]], position, true);
    }
    append(&text, "%s", launch->image.strings + step->in->immediate);
    if (step->in->sources) {
        const struct pe_register *reg = &m->registers[step->sources[0]];

        append_element(&text, pe_whole(m, step->sources[0]) + (size_t)position * reg->size,
                       reg->type, step->in->suffix);
    }
    append(&text, "\n");
    if (offset + text.length >= log->size) {
        launch->dropped++;
        return;
    }
    npu_span_write(log, offset, line, text.length + 1);
    launch->printed += text.length;
}

enum pe_outcome npu_pe_print(struct pe_machine *m, const struct pe_step *step)
{
    struct pe_launch *launch = m->launch;
    uint32_t count = step->in->sources ? m->registers[step->sources[0]].count : 1;
    uint32_t position = m->frame->progress, end = NPU_MIN(count, position + PRINT_PART);

    if (!launch->packet->log_size)
        return PE_NEXT;
    for (; position < end && !launch->dropped; position++)
        print_line(m, step, position);
    if (launch->dropped) {
        launch->dropped += count - position;
        end = count;
    }

    const uint64_t counts[] = {launch->printed, launch->dropped};

    npu_span_write(&launch->spans[PE_SPAN_LOG], 0, counts, sizeof(counts));
    return pe_has_more(m, end, count) ? PE_AGAIN : PE_NEXT;
}
