// SPDX-License-Identifier: MIT
/* Each plot's recent accesses, and the races of new ones with them. */
#include "check/state.h"

/* Past this many in a plot, the older half is forgotten. */
#define MAX_ACCESSES 1024

void checker_access_put(struct access *access)
{
    if (--access->references)
        return;
    checker_allocation_put(access->allocation);
    free(access);
}

/* The access to the block's earlier tenant, if the two belong to different ones. */
static const struct access *find_stale(const struct access *a, const struct access *b)
{
    if (!a->allocation || !b->allocation || a->allocation == b->allocation ||
        (a->flags | b->flags) & ACCESS_STRAYS)
        return NULL;
    return a->allocation->serial < b->allocation->serial ? a : b;
}

static bool surely_meets(const struct access *exact, const struct access *vague)
{
    return !(exact->flags & ACCESS_PARTLY) && box_covers(&exact->box, &vague->box, 0, UINT64_MAX);
}

bool checker_conflicts(const struct access *a, const struct access *b)
{
    if (!((a->flags | b->flags) & ACCESS_WRITES) || a->flags & b->flags & ACCESS_WORD)
        return false;
    /* The pool may put any two tenants together, so their bytes need not meet in this run. */
    if ((a->flags | b->flags) & ACCESS_PARTLY && !find_stale(a, b))
        return a->flags & ACCESS_PARTLY ? surely_meets(b, a) : surely_meets(a, b);
    return box_overlaps(&a->box, &b->box);
}

bool checker_supersedes(const struct access *later, const struct access *earlier, uint64_t low,
                        uint64_t high)
{
    /* A word's stores are kept for the waits that they may end. */
    if (later->flags & ACCESS_WORD || earlier->flags & ~later->flags & ACCESS_WRITES ||
        later->flags & ~earlier->flags & ACCESS_PARTLY)
        return false;
    return box_covers(&later->box, &earlier->box, low, high);
}

static const char *verb_of(const struct access *access)
{
    return access->flags & ACCESS_WRITES ? "write" : "read";
}

static void explain_reuse(struct finding *finding, const struct access *stale,
                          const struct access *fresh)
{
    const struct stream_name user = checker_name_stream(&stale->origin);

    finding->kind = FINDING_REUSE;
    FINDING_SAY(finding->summary, "a freed block is used again while %s may still %s it", user.text,
                verb_of(stale));
    if (stale->origin.stream.id != stale->allocation->origin.stream.id)
        FINDING_SAY(finding->mend, "call %s for %s before the block is freed",
                    checker_language.record_stream, user.text);
    else
        FINDING_SAY(finding->mend, "make %s wait for %s after the new allocation, with %s",
                    checker_name_stream(&fresh->origin).text, user.text,
                    checker_language.wait_stream);
    finding_add_allocation(finding, stale->allocation);
    finding_add_allocation(finding, fresh->allocation);
}

/* False if it is suppressed. */
static bool report_race(const struct access *access, const struct access *earlier)
{
    const struct stream_name first = checker_name_stream(&earlier->origin);
    const struct stream_name second = checker_name_stream(&access->origin);
    const struct access *stale = find_stale(access, earlier);
    struct finding finding = {.kind = FINDING_RACE};

    finding_add_access(&finding, access, false);
    finding_add_access(&finding, earlier, true);
    if (!access->moment.timeline) {
        finding.kind = FINDING_HOST_RACE;
        FINDING_SAY(finding.summary, "the host %ss pinned memory that queued work may still %s",
                    verb_of(access), verb_of(earlier));
        FINDING_SAY(finding.mend, "wait for %s before the host's %s, with %s", first.text,
                    verb_of(access), checker_language.synchronize);
        finding_add_allocation(&finding, earlier->allocation);
    } else if (stale && stale->allocation->origin.stream.id) {
        explain_reuse(&finding, stale, stale == access ? earlier : access);
    } else {
        FINDING_SAY(finding.summary, "nothing orders a %s and a %s of the same memory",
                    verb_of(earlier), verb_of(access));
        FINDING_SAY(finding.mend, "make %s wait for %s before the %s, with %s", second.text,
                    first.text, verb_of(access),
                    earlier->flags & ACCESS_COLLECTIVE ? checker_language.wait_collective
                                                       : checker_language.wait_stream);
        finding_add_allocation(&finding, access->allocation);
    }
    return checker_report(&finding);
}

static void keep(struct plot *plot, struct access *access)
{
    if (plot->count == MAX_ACCESSES) {
        plot->count /= 2;
        for (size_t i = 0; i < plot->count; i++) {
            checker_access_put(plot->accesses[i]);
            plot->accesses[i] = plot->accesses[plot->count + i];
        }
    }
    CHECKER_GROW(plot->accesses, plot->capacity, plot->count);
    plot->accesses[plot->count++] = access;
    access->references++;
}

/* Drops the accesses for which is_spent() says so, and those that can meet no new one. */
static inline void sift(struct plot *plot,
                        bool (*is_spent)(const struct plot *, const struct access *, const void *),
                        const void *key)
{
    size_t kept = 0;

    for (size_t i = 0; i < plot->count; i++) {
        struct access *access = plot->accesses[i];

        if (checker_is_known(access->moment) || access->box.low >= plot->end ||
            is_spent(plot, access, key))
            checker_access_put(access);
        else
            plot->accesses[kept++] = access;
    }
    plot->count = kept;
}

/* An access that has been reported goes too, so that one missing wait gives one report. */
static bool meet(const struct plot *plot, const struct access *earlier, const void *key)
{
    const struct access *access = key;

    if (earlier->box.low >= access->box.high || access->box.low >= earlier->box.high ||
        earlier->moment.timeline->capture_id != access->moment.timeline->capture_id)
        return false;
    if (checker_precedes(earlier->moment, access->moment.timeline))
        return checker_supersedes(access, earlier, plot->start, plot->end);
    return checker_conflicts(access, earlier) && report_race(access, earlier);
}

void checker_add_access(struct access *access)
{
    for (struct plot_walk at = {.low = access->box.low, .high = access->box.high};
         checker_next_plot(&at);) {
        sift(at.plot, meet, access);
        keep(at.plot, access);
    }
}

bool checker_check_host(const struct access *access)
{
    bool found = false;

    for (struct plot_walk at = {.low = access->box.low, .high = access->box.high};
         checker_next_plot(&at);) {
        /* The latest is enough, and the host may poll a word. */
        for (size_t i = at.plot->count; i-- && !found;) {
            const struct access *earlier = at.plot->accesses[i];

            found = !checker_is_known(earlier->moment) && !earlier->moment.timeline->capture_id &&
                    !(earlier->flags & ACCESS_WORD) && checker_conflicts(access, earlier);
            if (found)
                report_race(access, earlier);
        }
    }
    return found;
}

void checker_inherit(struct plot *to, const struct plot *from)
{
    for (size_t i = 0; i < from->count; i++) {
        struct access *access = from->accesses[i];
        bool skip = checker_is_known(access->moment) || access->box.low >= to->end ||
                    access->box.high <= to->start;

        for (size_t j = 0; !skip && access->box.low < from->start && j < to->count; j++)
            skip = to->accesses[j] == access;
        if (!skip)
            keep(to, access);
    }
}

static bool is_behind(const struct plot *plot, const struct access *access, const void *clock)
{
    (void)plot;
    return access->moment.position <= clock_get(clock, access->moment.timeline->index);
}

void checker_excuse(uint64_t low, uint64_t high, struct checker_moment moment)
{
    NPU_AUTO_FREE struct clock *clock = NULL;

    clock_include(&clock, moment);
    for (struct plot_walk at = {.low = low, .high = high}; clock && checker_next_plot(&at);)
        sift(at.plot, is_behind, clock);
}

static bool is_finished(const struct plot *plot, const struct access *access, const void *key)
{
    (void)plot;
    (void)key;
    return checker_head(access->moment.timeline) >= access->moment.position;
}

void checker_forget_finished(struct plot *plot)
{
    sift(plot, is_finished, NULL);
}
