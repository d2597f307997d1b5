// SPDX-License-Identifier: MIT
/* The map of memory: areas, their plots, and the allocations that live or have lived in them. */
#include <inttypes.h>
#include <string.h>

#include "check/state.h"

_Thread_local bool checker_is_internal;

static struct area **areas; /* in order */
static size_t area_count, area_capacity;
static uint64_t last_serial;
static _Atomic bool ignores_leaks;

/* The index of the first item of a sorted array that ends beyond the address, or count. */
#define SEARCH(items, count, address)                                                              \
    ({                                                                                             \
        size_t low_ = 0;                                                                           \
        for (size_t high_ = (count); low_ < high_;) {                                              \
            size_t middle_ = (low_ + high_) / 2;                                                   \
            if ((items)[middle_]->end <= (address))                                                \
                low_ = middle_ + 1;                                                                \
            else                                                                                   \
                high_ = middle_;                                                                   \
        }                                                                                          \
        low_;                                                                                      \
    })

bool checker_next_plot(struct plot_walk *walk)
{
    uint64_t from = walk->plot ? walk->plot->end : walk->low;

    if (from >= walk->high)
        return false;
    if (walk->plot && from < walk->area->end) {
        walk->index++;
    } else {
        size_t index = SEARCH(areas, area_count, from);

        if (index == area_count || areas[index]->start >= walk->high)
            return false;
        walk->area = areas[index];
        walk->index = SEARCH(walk->area->plots, walk->area->count, from);
    }
    walk->plot = walk->area->plots[walk->index];
    return true;
}

struct plot_walk checker_find_plot(uint64_t address)
{
    struct plot_walk walk = {.low = address, .high = address + 1};

    checker_next_plot(&walk);
    return walk;
}

struct allocation *checker_allocation_get(struct allocation *allocation)
{
    if (allocation)
        allocation->references++;
    return allocation;
}

void checker_allocation_put(struct allocation *allocation)
{
    if (!allocation || --allocation->references)
        return;
    free(allocation->written);
    free(allocation);
}

static void settle_in(struct plot *plot, uint64_t size, struct origin origin, bool is_opaque)
{
    checker_allocation_put(plot->tenant);
    plot->tenant = checker_require(malloc(sizeof(*plot->tenant)));
    *plot->tenant = (struct allocation){.references = 1,
                                        .serial = ++last_serial,
                                        .start = plot->start,
                                        .size = size,
                                        .origin = origin,
                                        .is_opaque = is_opaque,
                                        .unwritten = is_opaque ? 0 : size};
}

static struct plot *insert_plot(struct area *area, size_t index, uint64_t start, uint64_t end)
{
    struct plot *plot = checker_require(malloc(sizeof(*plot)));

    *plot = (struct plot){.start = start, .end = end};
    CHECKER_GROW(area->plots, area->capacity, area->count);
    memmove(&area->plots[index + 1], &area->plots[index], (area->count++ - index) * sizeof(plot));
    return area->plots[index] = plot;
}

static void destroy_plot(struct plot *plot)
{
    for (size_t i = 0; i < plot->count; i++)
        checker_access_put(plot->accesses[i]);
    checker_allocation_put(plot->tenant);
    free(plot->accesses);
    free(plot);
}

void checker_add_area(const void *base, size_t size, int device, enum checker_area_kind kind)
{
    const struct origin origin = {.stack = checker_stack_here(), .stream.device = device};
    struct area *area = checker_require(malloc(sizeof(*area)));

    CHECKER_ENTER();
    size_t index = SEARCH(areas, area_count, (uintptr_t)base);

    *area = (struct area){
        .start = (uintptr_t)base, .end = (uintptr_t)base + size, .device = device, .kind = kind};
    insert_plot(area, 0, area->start, area->end);
    if (kind < CHECKER_SEGMENT)
        settle_in(area->plots[0], size, origin, true);
    CHECKER_GROW(areas, area_capacity, area_count);
    memmove(&areas[index + 1], &areas[index], (area_count++ - index) * sizeof(area));
    areas[index] = area;
}

void checker_remove_area(const void *base)
{
    CHECKER_ENTER();
    size_t index = SEARCH(areas, area_count, (uintptr_t)base);

    if (index == area_count || areas[index]->start != (uintptr_t)base)
        return;

    NPU_AUTO_FREE struct area *area = areas[index];

    memmove(&areas[index], &areas[index + 1], (--area_count - index) * sizeof(area));
    checker_lift_traps(area->start, area->end);
    if (area->share)
        checker_share_close(area);
    for (size_t i = 0; i < area->count; i++)
        destroy_plot(area->plots[i]);
    free(area->plots);
}

/* Has a plot start at the address, and returns its index. */
static size_t split(struct area *area, uint64_t address)
{
    size_t index = SEARCH(area->plots, area->count, address);

    if (index == area->count || area->plots[index]->start == address)
        return index;

    struct plot *before = area->plots[index];
    struct plot *after = insert_plot(area, index + 1, address, before->end);

    before->end = address;
    after->tenant = checker_allocation_get(before->tenant);
    checker_inherit(after, before);
    return index + 1;
}

void checker_add_block(const void *base, size_t size, struct checker_timeline *home, bool of_graph)
{
    const struct checker_stack *stack = checker_stack_here();

    CHECKER_ENTER();
    struct area *area = checker_find_plot((uintptr_t)base).area;
    size_t first = split(area, (uintptr_t)base), end = split(area, (uintptr_t)base + size);
    struct plot *plot = area->plots[first];

    plot->end = (uintptr_t)base + size;
    for (size_t i = first + 1; i < end; i++) {
        checker_inherit(plot, area->plots[i]);
        destroy_plot(area->plots[i]);
    }
    if (end > first + 1) {
        memmove(&area->plots[first + 1], &area->plots[end], (area->count - end) * sizeof(plot));
        area->count -= end - first - 1;
    }
    settle_in(plot, size, (struct origin){.stack = stack, .stream = home->stream}, of_graph);
}

void checker_free_block(const void *base)
{
    const struct checker_stack *stack = checker_stack_here();

    CHECKER_ENTER();
    struct allocation *allocation = checker_find_plot((uintptr_t)base).plot->tenant;

    allocation->freed_at = stack;
    checker_make_opaque(allocation);
}

void checker_forget_contents(void)
{
    for (struct plot_walk at = {.high = UINT64_MAX}; checker_next_plot(&at);)
        if (at.plot->tenant)
            checker_make_opaque(at.plot->tenant);
}

static void excuse(struct action *action, enum action_mood mood)
{
    (void)mood;
    checker_excuse(action->range.low, action->range.high, action->moment);
}

void checker_hold_range(const void *base, size_t size, struct checker_moment moment)
{
    static const struct action_type type = {.run = excuse};

    CHECKER_ENTER();
    if (checker_has_run(moment)) {
        checker_excuse((uintptr_t)base, (uintptr_t)base + size, moment);
        return;
    }

    struct action *action = checker_action(&type, moment, 0);

    action->range.low = (uintptr_t)base;
    action->range.high = (uintptr_t)base + size;
    checker_submit(action);
}

void npu_checker_note_reuse(const void *pointer, size_t size)
{
    if (!checker_on)
        return;

    const struct origin origin = {.stack = checker_stack_here(), .stream.device = -1};

    CHECKER_ENTER();
    const struct plot_walk at = checker_find_plot((uintptr_t)pointer);

    if (!at.plot || at.area->device >= 0 || at.area->start != (uintptr_t)pointer)
        return;
    /* No finished access is still deferred: entering has run those. */
    checker_forget_finished(at.plot);
    checker_lift_traps(at.area->start, at.area->end);
    settle_in(at.plot, npu_min(size, at.area->end - at.area->start), origin, true);
}

void npu_checker_ignore_leaks(void)
{
    ignores_leaks = true;
}

static int compare_origins(const void *a, const void *b)
{
    const struct allocation *first = *(struct allocation *const *)a;
    const struct allocation *second = *(struct allocation *const *)b;
    uint64_t x = first->origin.stack->hash, y = second->origin.stack->hash;

    return x != y ? (x > y) - (x < y) : (first->serial > second->serial) * 2 - 1;
}

static void report_leak(const struct allocation *first, size_t count, uint64_t bytes)
{
    struct finding finding = {.kind = FINDING_LEAK};

    FINDING_SAY(finding.summary, "%" PRIu64 " bytes in %zu allocation%s were never freed", bytes,
                count, count == 1 ? "" : "s");
    FINDING_SAY(finding.mend, "call %s before the program ends",
                first->origin.stream.id ? "npu_pool_free()" : "npu_memory_free()");
    finding_add_allocation(&finding, first);
    checker_report(&finding);
}

void checker_report_leaks(void)
{
    NPU_AUTO_FREE struct allocation **live = NULL;
    size_t count = 0, capacity = 0;

    for (struct plot_walk at = {.high = UINT64_MAX}; !ignores_leaks && checker_next_plot(&at);) {
        if (!at.plot->tenant || at.plot->tenant->freed_at || at.area->kind == CHECKER_BORROWED)
            continue;
        CHECKER_GROW(live, capacity, count);
        live[count++] = at.plot->tenant;
    }
    if (count)
        qsort(live, count, sizeof(*live), compare_origins);
    for (size_t first = 0, end = 0; first < count; first = end) {
        uint64_t bytes = 0;

        while (end < count && live[end]->origin.stack == live[first]->origin.stack)
            bytes += live[end++]->size;
        report_leak(live[first], end - first, bytes);
    }
}
