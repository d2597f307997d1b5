// SPDX-License-Identifier: MIT
/* Timelines: their actions, their waits for each other, and the host's waits for them. */
#include "check/state.h"

/* In a program that never waits, the host is taken to have passed what lies this far back. */
#define MAX_STEPS 4096

static size_t timeline_capacity;
static struct checker_timeline *watched;
static _Thread_local bool ignores_waits;

static struct checker_timeline *add_timeline(void)
{
    struct checker_timeline *timeline = checker_require(calloc(1, sizeof(*timeline)));

    timeline->index = checker_timeline_end ? checker_timeline_end : CLOCK_OUTSIDE + 1;
    STAILQ_INIT(&timeline->deferred);
    CHECKER_GROW(checker_timelines, timeline_capacity, timeline->index);
    checker_timelines[timeline->index] = timeline;
    checker_timeline_end = timeline->index + 1;
    return timeline;
}

void checker_add_stream(struct checker_timeline **timeline, struct checker_stream stream,
                        const uint64_t *head, const _Atomic uint64_t *tail)
{
    CHECKER_ENTER();
    if (!*timeline) {
        *timeline = add_timeline();
        (*timeline)->head = head;
        (*timeline)->tail = tail;
    }
    (*timeline)->stream = stream;
}

void checker_begin_capture(struct checker_timeline **captured, const struct checker_timeline *real,
                           uint64_t capture_id)
{
    CHECKER_ENTER();
    if (!*captured) {
        *captured = add_timeline();
        (*captured)->tail = &(*captured)->captured_end;
    }
    (*captured)->stream = real->stream;
    (*captured)->capture_id = capture_id;
}

void checker_end_capture(struct checker_timeline *captured)
{
    CHECKER_ENTER();
    clock_inform_host(checker_end_of(captured));
}

struct checker_moment checker_end_of(struct checker_timeline *timeline)
{
    return (struct checker_moment){timeline, *timeline->tail};
}

struct checker_moment checker_advance(struct checker_timeline *timeline, size_t length)
{
    if (timeline->capture_id)
        return (struct checker_moment){timeline, ++timeline->captured_end};
    if (npu_unlikely(timeline->step_count >= MAX_STEPS))
        clock_inform_host((struct checker_moment){
            timeline, npu_min(checker_head(timeline), timeline->steps[MAX_STEPS / 2].position)});
    return (struct checker_moment){timeline, *timeline->tail + length};
}

struct action *checker_action(const struct action_type *type, struct checker_moment moment,
                              size_t accesses)
{
    struct action *action =
        checker_require(malloc(sizeof(*action) + accesses * sizeof(struct access *)));

    action->type = type;
    action->moment = moment;
    action->start = *moment.timeline->tail;
    action->awaited = (struct checker_moment){0};
    action->count = 0;
    return action;
}

static void watch(struct checker_timeline *timeline)
{
    if (timeline->is_watched)
        return;
    timeline->is_watched = true;
    timeline->next_watched = watched;
    watched = timeline;
}

static bool is_ready(const struct action *action)
{
    return !action->type->is_ready || action->type->is_ready(action);
}

static void run(struct action *action, enum action_mood mood)
{
    if (action->type->run)
        action->type->run(action, mood);
    if (action->type->join && mood != ACTION_ABANDONED) {
        struct clock *clock = NULL;

        action->type->join(action, &clock);
        clock_add_step(action->moment.timeline, action->moment.position, clock);
    }
    for (size_t i = 0; i < action->count; i++)
        checker_access_put(action->accesses[i]);
    free(action);
}

void checker_submit(struct action *action)
{
    struct checker_timeline *timeline = action->moment.timeline;

    if (timeline->capture_id || (STAILQ_EMPTY(&timeline->deferred) && is_ready(action))) {
        run(action, ACTION_AT_ONCE);
        return;
    }
    STAILQ_INSERT_TAIL(&timeline->deferred, action, link);
    watch(timeline);
}

bool checker_has_run(struct checker_moment moment)
{
    const struct action *first = STAILQ_FIRST(&moment.timeline->deferred);

    return !first || first->moment.position > moment.position;
}

static void run_first(struct checker_timeline *timeline, enum action_mood mood)
{
    struct action *first = STAILQ_FIRST(&timeline->deferred);

    STAILQ_REMOVE_HEAD(&timeline->deferred, link);
    run(first, mood);
}

/* Returns whether any action ran. */
static bool run_deferred(void)
{
    struct checker_timeline *last_resort = NULL;
    bool ran = false;

    for (struct checker_timeline *timeline = watched; timeline; timeline = timeline->next_watched) {
        const struct action *first;

        while ((first = STAILQ_FIRST(&timeline->deferred))) {
            /* In this order, or one that has only just become ready would count as stuck. */
            bool is_passed = checker_is_passed(first);

            if (!is_ready(first)) {
                if (is_passed && (!last_resort || !first->awaited.timeline))
                    last_resort = timeline;
                break;
            }
            run_first(timeline, ACTION_DEFERRED);
            ran = true;
        }
    }
    if (!ran && last_resort)
        run_first(last_resort, ACTION_DEFERRED);
    return ran || last_resort;
}

void checker_note_flag(struct checker_moment moment, uint64_t start)
{
    struct checker_timeline *timeline = moment.timeline;

    if (timeline->last_flag_end <= timeline->known || start < timeline->first_flag_start)
        timeline->first_flag_start = start;
    if (moment.position > timeline->last_flag_end) {
        timeline->last_flag_start = start;
        timeline->last_flag_end = moment.position;
    }
    watch(timeline);
    /* Whoever polls may then pass pages to the kernel, where no trap can be lifted. */
    checker_lift_traps(0, UINT64_MAX);
}

static void pass_flags(struct checker_timeline *timeline)
{
    uint64_t head = checker_head(timeline);

    if (timeline->last_flag_end > timeline->known && head >= timeline->first_flag_start)
        clock_inform_host((struct checker_moment){
            timeline, head >= timeline->last_flag_start ? timeline->last_flag_end : head});
}

void checker_settle(void)
{
    while (watched && run_deferred())
        ;
    for (struct checker_timeline **link = &watched, *timeline; (timeline = *link);) {
        pass_flags(timeline);
        timeline->is_watched =
            !STAILQ_EMPTY(&timeline->deferred) || timeline->last_flag_end > timeline->known;
        if (timeline->is_watched)
            link = &timeline->next_watched;
        else
            *link = timeline->next_watched;
    }
}

static bool awaited_has_run(const struct action *action)
{
    return checker_has_run(action->awaited);
}

static void join_awaited(const struct action *action, struct clock **clock)
{
    clock_include(clock, action->awaited);
}

static void add_wait(struct checker_moment end, uint64_t start, struct checker_moment awaited)
{
    static const struct action_type type = {awaited_has_run, .join = join_awaited};
    struct action *action = checker_action(&type, end, 0);

    action->start = start;
    action->awaited = awaited;
    checker_submit(action);
}

bool checker_wait(struct checker_timeline *timeline, uint64_t start, struct checker_moment moment)
{
    CHECKER_ENTER();
    if (checker_precedes(moment, timeline))
        return false;
    add_wait(checker_advance(timeline, 1), start, moment);
    return true;
}

static void join_outside(const struct action *action, struct clock **clock)
{
    clock_raise(clock, CLOCK_OUTSIDE, action->time);
}

/* A remote record may stand for any signal so far, also for one of this process's own. */
bool checker_wait_outside(struct checker_timeline *timeline, uint64_t start)
{
    static const struct action_type type = {.join = join_outside};

    CHECKER_ENTER();
    struct checker_moment end = checker_advance(timeline, 1);
    struct action *action = checker_action(&type, end, 0);

    action->time = npu_now();
    checker_submit(action);
    checker_for_each_timeline (other) {
        struct checker_moment signal = {other, other->last_signal};

        if (!checker_precedes(signal, timeline))
            add_wait(end, start, signal);
    }
    return true;
}

/* The function may wait for anything that the host can. */
void checker_add_callback(struct checker_timeline *timeline)
{
    static const struct action_type type = {.is_ready = checker_is_passed};

    CHECKER_ENTER();
    checker_submit(checker_action(&type, checker_advance(timeline, 1), 0));
}

void checker_signal_outside(struct checker_moment moment, bool has_descriptor)
{
    CHECKER_ENTER();
    if (checker_is_known(moment))
        return;
    if (moment.position > moment.timeline->last_signal)
        moment.timeline->last_signal = moment.position;
    checker_share_signal(moment, has_descriptor);
    if (has_descriptor)
        checker_note_flag(moment, moment.position);
}

bool npu_checker_ignore_waits(bool ignore)
{
    bool before = ignores_waits;

    ignores_waits = ignore;
    return before;
}

void checker_host_passed(struct checker_moment moment)
{
    if (ignores_waits)
        return;
    CHECKER_ENTER();
    clock_inform_host(moment);
}

void checker_host_passed_outside(void)
{
    if (ignores_waits)
        return;
    CHECKER_ENTER();
    checker_for_each_timeline (timeline)
        clock_inform_host((struct checker_moment){
            timeline, npu_min(timeline->last_signal, checker_head(timeline))});
    checker_share_retire(npu_now());
}

void checker_abandon(int device)
{
    CHECKER_ENTER();
    checker_for_each_timeline (timeline) {
        if (timeline->stream.device != device || timeline->capture_id)
            continue;
        while (!STAILQ_EMPTY(&timeline->deferred))
            run_first(timeline, ACTION_ABANDONED);
        clock_inform_host(checker_end_of(timeline));
    }
}
