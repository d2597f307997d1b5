// SPDX-License-Identifier: MIT
/* Stacks. Each is stored once, under a hash that is much cheaper to get than its frames. */
#include <execinfo.h>
#include <gnu/libc-version.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>

#include "check/state.h"

#define BUCKETS      16384
#define MAX_STACKS   (1 << 17)
#define NATIVE_DEPTH 48

static struct checker_stack *_Atomic buckets[BUCKETS];
static _Atomic size_t stack_count;
/* Stands for each stack beyond the limit. */
static const struct checker_stack unknown = {.has_symbols = true};

struct builder {
    size_t depth;
    struct frame frames[STACK_MAX_DEPTH];
};

static const struct checker_stack *find(uint64_t hash)
{
    const struct checker_stack *stack = buckets[hash % BUCKETS];

    while (stack && stack->hash != hash)
        stack = stack->next;
    return stack || stack_count < MAX_STACKS ? stack : &unknown;
}

/* Two threads may store one stack at once. Reports go by the hash, so that does no harm. */
static const struct checker_stack *store(uint64_t hash, const struct builder *builder)
{
    size_t size = builder->depth * sizeof(struct frame);
    struct checker_stack *stack = checker_require(malloc(sizeof(*stack) + size));

    *stack = (struct checker_stack){buckets[hash % BUCKETS], hash, false, builder->depth};
    memcpy(stack->frames, builder->frames, size);
    while (!atomic_compare_exchange_weak(&buckets[hash % BUCKETS], &stack->next, stack))
        ;
    stack_count++;
    return stack;
}

static const char *keep(const char *text)
{
    return text && *text ? checker_require((char *)npu_intern(text)) : NULL;
}

static void add_frame(const char *function, const char *file, int line, void *user)
{
    struct builder *builder = user;

    if (builder->depth < STACK_MAX_DEPTH)
        builder->frames[builder->depth++] =
            (struct frame){.function = keep(function), .file = keep(file), .line = line};
}

/* The frame's offset is an address until its module has been found. */
static int locate(struct dl_phdr_info *info, size_t size, void *user)
{
    struct frame *frame = user;
    char program[PATH_MAX] = "";

    (void)size;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++) {
        if (part->p_type != PT_LOAD ||
            frame->offset - info->dlpi_addr - part->p_vaddr >= part->p_memsz)
            continue;
        if (*info->dlpi_name || readlink("/proc/self/exe", program, sizeof(program) - 1) > 0)
            frame->module = keep(*program ? program : info->dlpi_name);
        frame->offset -= info->dlpi_addr;
        return 1;
    }
    return 0;
}

static struct frame native_frame(uintptr_t address)
{
    struct frame frame = {.offset = address};

    dl_iterate_phdr(locate, &frame);
    return frame;
}

/* A thread begins in libc. The main one has one frame before that, the program's entry point. */
static void drop_beginning(struct builder *builder)
{
    const char *libc = native_frame((uintptr_t)gnu_get_libc_version).module;

    if (builder->depth > 2 && builder->frames[builder->depth - 2].module == libc)
        builder->depth--;
    while (builder->depth > 1 && builder->frames[builder->depth - 1].module == libc)
        builder->depth--;
}

static bool is_libnpus(const void *address)
{
    /* The linker's names for the start of this library and the end of its code. */
    extern const char __ehdr_start[] __attribute__((visibility("hidden")));
    extern const char _etext[] __attribute__((visibility("hidden")));

    return (uintptr_t)address - (uintptr_t)__ehdr_start <
           (uintptr_t)_etext - (uintptr_t)__ehdr_start;
}

static const struct checker_stack *native_stack(bool is_interrupted)
{
    void *addresses[NATIVE_DEPTH];
    int count = backtrace(addresses, NATIVE_DEPTH), first = 0;
    uint64_t hash = 0;

    /* A sanitizer's backtrace() comes before libnpu's frames, and a signal's return after them. */
    while (first < count && !is_libnpus(addresses[first]))
        first++;
    while (first < count && is_libnpus(addresses[first]))
        first++;
    first += is_interrupted;
    /* However many frames were libnpu's, a deep stack is cut at the same place. */
    count = (int)npu_min(count, first + NATIVE_DEPTH / 2);
    for (int i = first; i < count; i++)
        hash = checker_mix(hash, (uintptr_t)addresses[i]);

    const struct checker_stack *stack = find(hash);

    if (stack)
        return stack;

    struct builder builder = {0};

    /* A return address belongs to the instruction after the call. */
    for (int i = first; i < count; i++)
        builder.frames[builder.depth++] =
            native_frame((uintptr_t)addresses[i] - (i > first || !is_interrupted));
    drop_beginning(&builder);
    return store(hash, &builder);
}

static const struct checker_stack *current_stack(bool is_interrupted)
{
    uint64_t hash = checker_language.identify_stack ? checker_language.identify_stack() : 0;

    if (!hash)
        return native_stack(is_interrupted);

    const struct checker_stack *stack = find(hash);

    if (stack)
        return stack;

    struct builder builder = {0};

    checker_language.describe_stack(add_frame, &builder);
    return store(hash, &builder);
}

const struct checker_stack *checker_stack_here(void)
{
    return current_stack(false);
}

const struct checker_stack *checker_stack_interrupted(void)
{
    return current_stack(true);
}

/* A frame is four strings: its line and offset, function, file and module. An empty one ends it. */
void checker_stack_pack(const struct checker_stack *stack, char *text, size_t size)
{
    size_t used = 0;

    for (const struct frame *frame = stack->frames; frame < stack->frames + stack->depth; frame++) {
        size_t length =
            (size_t)snprintf(text + used, size - used, "%d %" PRIu64 "%c%s%c%s%c%s", frame->line,
                             frame->offset, 0, frame->function ? frame->function : "", 0,
                             frame->file ? frame->file : "", 0, frame->module ? frame->module : "");

        if (used + length + 1 >= size)
            break;
        used += length + 1;
    }
    memset(text + used, 0, size - used);
}

/* Returns the string at *at, or an empty one if it does not end in time, and moves past it. */
static const char *next_string(const char *text, size_t size, size_t *at)
{
    const char *string = text + *at, *end = memchr(string, 0, size - *at);

    *at = end ? (size_t)(end - text) + 1 : size;
    return end ? string : "";
}

const struct checker_stack *checker_stack_unpack(const char *text, size_t size)
{
    struct builder builder = {0};
    uint64_t hash = 0;

    for (size_t i = 0; i < size; i++)
        hash = checker_mix(hash, (uint8_t)text[i]);

    const struct checker_stack *stack = find(hash);
    const char *numbers;
    char *offset;

    if (stack)
        return stack;
    for (size_t at = 0;
         builder.depth < STACK_MAX_DEPTH && *(numbers = next_string(text, size, &at));) {
        struct frame *frame = &builder.frames[builder.depth++];

        frame->line = (int)strtol(numbers, &offset, 10);
        frame->offset = strtoull(offset, NULL, 10);
        frame->function = keep(next_string(text, size, &at));
        frame->file = keep(next_string(text, size, &at));
        frame->module = keep(next_string(text, size, &at));
    }
    return store(hash, &builder);
}
