// SPDX-License-Identifier: MIT
/* The suppression file: lines of KIND:PATTERN. */
#include <string.h>

#include "check/state.h"

#define MAX_FILE_SIZE (1 << 20)
#define BLANKS        " \t"
#define ANY_KIND      FINDING_KINDS

static struct suppression {
    enum finding_kind kind;
    const char *pattern;
} * suppressions;
static size_t count, capacity;

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    for (size_t length = strlen(text); length && strchr(BLANKS, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static npu_status parse_kind(const char *name, enum finding_kind *out_kind)
{
    char names[256] = "*";

    *out_kind = ANY_KIND;
    for (enum finding_kind kind = 0; kind < FINDING_KINDS; kind++) {
        size_t length = strlen(names);

        if (strcasecmp(name, checker_kind_names[kind]) == 0)
            *out_kind = kind;
        snprintf(names + length, sizeof(names) - length, ", %s", checker_kind_names[kind]);
    }
    if (*out_kind == ANY_KIND && strcmp(name, "*") != 0)
        return npu_invalid("the kind is \"%.64s\", not one of: %s", name, names);
    return NPU_OK;
}

static npu_status parse_line(char *line)
{
    struct suppression new;

    /* A comment starts a line, or follows a blank. */
    for (char *at = line; (at = strchr(at, '#')); at++) {
        if (at == line || strchr(BLANKS, at[-1])) {
            *at = '\0';
            break;
        }
    }
    if (!*trim(line))
        return NPU_OK;

    const char *kind = trim(strsep(&line, ":"));

    if (!line || !*trim(line))
        return npu_invalid("it is not KIND:PATTERN, such as race:train.py");
    NPU_TRY(parse_kind(kind, &new.kind));
    NPU_TRY_ALLOC(new.pattern = npu_intern(trim(line)));
    NPU_TRY_ALLOC(npu_array_grow(&suppressions, &capacity, count, sizeof(new)));
    suppressions[count++] = new;
    return NPU_OK;
}

npu_status checker_load_suppressions(const char *path)
{
    NPU_AUTO_FREE char *text = NULL;
    size_t size;

    NPU_TRY(npu_read_text(path, MAX_FILE_SIZE, &text, &size));
    if (strlen(text) != size)
        return npu_invalid("it has NUL bytes: save it as UTF-8, not as UTF-16");
    count = 0;
    for (size_t at = 0, number = 1; at < size; number++) {
        char *line = text + at;
        size_t length = strcspn(line, "\r\n");

        at += length + (strncmp(line + length, "\r\n", 2) == 0 ? 2 : 1);
        line[length] = '\0';
        NPU_TRY_AS(parse_line(line), "line %zu", number);
    }
    return NPU_OK;
}

/* Whether the text has the pattern's pieces, between its stars, in that order. */
static bool matches(const char *pattern, const char *text)
{
    while (text && *(pattern += strspn(pattern, "*"))) {
        size_t length = strcspn(pattern, "*");

        text = memmem(text, strlen(text), pattern, length);
        text = text ? text + length : NULL;
        pattern += length;
    }
    return text != NULL;
}

static bool matches_stack(const char *pattern, const struct checker_stack *stack)
{
    checker_stack_resolve(stack);
    for (size_t i = 0; stack && i < stack->depth; i++) {
        const struct frame *frame = &stack->frames[i];

        if (matches(pattern, frame->function) || matches(pattern, frame->file) ||
            matches(pattern, frame->module))
            return true;
    }
    return false;
}

static bool matches_finding(const char *pattern, const struct finding *finding)
{
    if (matches(pattern, ""))
        return true;
    for (const struct part *part = finding->parts; part < finding->parts + finding->count; part++) {
        const struct origin *origin = &part->origin;

        if (matches(pattern, origin->name) || matches(pattern, origin->label) ||
            matches_stack(pattern, origin->stack) || matches_stack(pattern, origin->captured_at))
            return true;
    }
    return false;
}

bool checker_is_suppressed(const struct finding *finding)
{
    for (size_t i = 0; i < count; i++)
        if ((suppressions[i].kind == ANY_KIND || suppressions[i].kind == finding->kind) &&
            matches_finding(suppressions[i].pattern, finding))
            return true;
    return false;
}
