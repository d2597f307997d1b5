// SPDX-License-Identifier: MIT
/* A finding as text, and as JSON. Documentation/guide/checker.md describes both. */
#include <inttypes.h>

#include "base/json_string.h"
#include "check/state.h"

#define JSON_VERSION 1
#define FRAMES_SHOWN 16
#define RULE         "==================\n"

const char *const checker_kind_names[FINDING_KINDS] = {
    [FINDING_RACE] = "race",
    [FINDING_REUSE] = "reuse",
    [FINDING_USE_AFTER_FREE] = "use-after-free",
    [FINDING_OVERRUN] = "overrun",
    [FINDING_HOST_RACE] = "host-race",
    [FINDING_UNINITIALIZED] = "uninitialized",
    [FINDING_KERNEL_RACE] = "kernel-race",
    [FINDING_LEAK] = "leak",
    [FINDING_DEADLOCK] = "deadlock",
};

static const struct {
    const char *name;
    const char *heading;
} roles[] = {
    [PART_READ] = {"read", "Read"},
    [PART_WRITE] = {"write", "Write"},
    [PART_LAUNCH] = {"launch", "Launch"},
    [PART_WAIT] = {"wait", "Wait"},
    [PART_HELD] = {"held", "Work that is held up"},
    [PART_ALLOCATION] = {"allocation", "Allocation"},
    [PART_FREE] = {"free", "Its free"},
    [PART_SOURCE] = {"source", "Allocation of the memory that was copied"},
};

struct stream_name checker_name_stream(const struct origin *origin)
{
    struct stream_name name = {"the host"};
    int length = 0;

    if (origin->stream.is_default)
        length = sprintf(name.text, "the default stream of device %d", origin->stream.device);
    else if (origin->stream.id)
        length = sprintf(name.text, "stream %" PRIu64 " of device %d", origin->stream.id,
                         origin->stream.device);
    if (origin->pid)
        snprintf(name.text + length, sizeof(name.text) - length, " in process %d", origin->pid);
    return name;
}

/* A name must not be able to start a line, or to steer a terminal. */
static void put_plain(FILE *file, const char *text)
{
    for (; *text; text++)
        fputc((uint8_t)*text < ' ' || *text == 0x7f ? '?' : *text, file);
}

static void put_stack(FILE *file, const struct checker_stack *stack)
{
    for (size_t i = 0; i < npu_min(stack->depth, FRAMES_SHOWN); i++) {
        const struct frame *frame = &stack->frames[i];

        fprintf(file, "    #%zu ", i);
        put_plain(file, frame->function ? frame->function : "?");
        if (frame->file) {
            fputc(' ', file);
            put_plain(file, frame->file);
            fprintf(file, ":%d", frame->line);
        } else if (frame->module) {
            fputs(" (", file);
            put_plain(file, frame->module);
            fprintf(file, "+%#" PRIx64 ")", frame->offset);
        }
        fputc('\n', file);
    }
    if (stack->depth > FRAMES_SHOWN)
        fprintf(file, "    and %zu more\n", stack->depth - FRAMES_SHOWN);
}

static const char *operator_of(const struct origin *origin)
{
    return origin->label ? origin->label : origin->name;
}

static void put_part(FILE *file, const struct part *part)
{
    const struct origin *origin = &part->origin;

    if (part->is_earlier)
        fprintf(file, "  Earlier %s", roles[part->role].name);
    else
        fprintf(file, "  %s", roles[part->role].heading);
    if (part->address)
        fprintf(file, " %s %" PRIu64 " byte%s at %#" PRIx64, part->role == PART_WAIT ? "for" : "of",
                part->size, part->size == 1 ? "" : "s", part->address);
    if (operator_of(origin)) {
        fputs(" by ", file);
        put_plain(file, operator_of(origin));
    }
    if (origin->stream.id || part->role < PART_LAUNCH || part->role == PART_WAIT)
        fprintf(file, " on %s", checker_name_stream(origin).text);
    fputs(":\n", file);
    put_stack(file, origin->stack);
    if (origin->captured_at) {
        fputs("  It replays a graph, and was captured at:\n", file);
        put_stack(file, origin->captured_at);
    }
}

static void put_text(FILE *file, const struct finding *finding)
{
    fprintf(file, RULE "NPU checker: %s: ", checker_kind_names[finding->kind]);
    put_plain(file, finding->summary);
    fprintf(file, " (pid %d)\n", getpid());
    for (size_t i = 0; i < finding->count; i++)
        put_part(file, &finding->parts[i]);
    fputs("  To mend it, ", file);
    put_plain(file, finding->mend);
    fputs(".\n" RULE, file);
}

/* NULL becomes null. */
static void put_member(FILE *file, const char *separator, const char *key, const char *text)
{
    fprintf(file, "%s\"%s\":", separator, key);
    if (text)
        npu_json_put_string(file, text, SIZE_MAX);
    else
        fputs("null", file);
}

static void put_json_stack(FILE *file, const char *key, const struct checker_stack *stack)
{
    fprintf(file, ",\"%s\":[", key);
    for (const struct frame *frame = stack->frames; frame < stack->frames + stack->depth; frame++) {
        put_member(file, frame == stack->frames ? "{" : ",{", "function", frame->function);
        put_member(file, ",", "file", frame->file);
        fprintf(file, ",\"line\":%d", frame->line);
        if (frame->module) {
            put_member(file, ",", "module", frame->module);
            fprintf(file, ",\"offset\":%" PRIu64, frame->offset);
        }
        fputc('}', file);
    }
    fputc(']', file);
}

static void put_json_part(FILE *file, const struct part *part)
{
    const struct origin *origin = &part->origin;

    put_member(file, "{", "role", roles[part->role].name);
    put_member(file, ",", "operator", operator_of(origin));
    fprintf(file, ",\"pid\":%d", origin->pid ? origin->pid : getpid());
    if (origin->stream.id)
        fprintf(file, ",\"device\":%d,\"stream\":%" PRIu64, origin->stream.device,
                origin->stream.id);
    if (part->address)
        fprintf(file, ",\"address\":%" PRIu64 ",\"size\":%" PRIu64, part->address, part->size);
    put_json_stack(file, "stack", origin->stack);
    if (origin->captured_at)
        put_json_stack(file, "captured_at", origin->captured_at);
    fputc('}', file);
}

static void put_json(FILE *file, const struct finding *finding)
{
    fprintf(file, "{\"version\":%d,\"pid\":%d", JSON_VERSION, getpid());
    put_member(file, ",", "kind", checker_kind_names[finding->kind]);
    put_member(file, ",", "summary", finding->summary);
    put_member(file, ",", "mend", finding->mend);
    fputs(",\"parts\":[", file);
    for (size_t i = 0; i < finding->count; i++) {
        fputs(i ? "," : "", file);
        put_json_part(file, &finding->parts[i]);
    }
    fputs("]}\n", file);
}

static char *format(const struct finding *finding, void (*put)(FILE *, const struct finding *))
{
    char *text = NULL;
    size_t size;
    FILE *file = checker_require(open_memstream(&text, &size));

    for (size_t i = 0; i < finding->count; i++) {
        checker_stack_resolve(finding->parts[i].origin.stack);
        checker_stack_resolve(finding->parts[i].origin.captured_at);
    }
    put(file, finding);
    return checker_require(fclose(file) ? NULL : text);
}

char *checker_format_text(const struct finding *finding)
{
    return format(finding, put_text);
}

char *checker_format_json(const struct finding *finding)
{
    return format(finding, put_json);
}
