// SPDX-License-Identifier: MIT
/* Vector clocks: the timelines' and the host's. */
#include <string.h>

#include "check/state.h"

struct checker_timeline **checker_timelines;
size_t checker_timeline_end;

void clock_raise(struct clock **clock, size_t index, uint64_t value)
{
    size_t count = *clock ? (*clock)->count : 0;

    if (value <= clock_get(*clock, index))
        return;
    if (index >= count) {
        *clock = checker_require(realloc(*clock, sizeof(**clock) + (index + 1) * sizeof(uint64_t)));
        memset((*clock)->at + count, 0, (index - count) * sizeof(uint64_t));
        (*clock)->count = index + 1;
    }
    (*clock)->at[index] = value;
}

static void join(struct clock **clock, const struct clock *other)
{
    for (size_t index = other ? other->count : 0; index--;)
        clock_raise(clock, index, other->at[index]);
}

static size_t count_steps_up_to(struct checker_moment moment)
{
    size_t count = moment.timeline->step_count;

    while (count && moment.timeline->steps[count - 1].position > moment.position)
        count--;
    return count;
}

void clock_include(struct clock **clock, struct checker_moment moment)
{
    const struct action *action;

    if (checker_is_known(moment) || moment.position <= clock_get(*clock, moment.timeline->index))
        return;

    size_t steps = count_steps_up_to(moment);

    clock_raise(clock, moment.timeline->index, moment.position);
    if (steps)
        join(clock, moment.timeline->steps[steps - 1].clock);
    STAILQ_FOREACH (action, &moment.timeline->deferred, link)
        if (action->moment.position <= moment.position)
            clock_include(clock, action->awaited);
}

void clock_add_step(struct checker_timeline *timeline, uint64_t position, struct clock *clock)
{
    if (!clock)
        return;
    join(&clock, clock_now(timeline));
    CHECKER_GROW(timeline->steps, timeline->step_capacity, timeline->step_count);
    timeline->steps[timeline->step_count++] = (struct step){position, clock};
}

/* Returns whether the host may have passed a gate. */
static bool pass(struct checker_timeline *timeline, uint64_t position)
{
    size_t passed = count_steps_up_to((struct checker_moment){timeline, position});
    bool had_gate = timeline->last_gate > timeline->known;

    if (position <= timeline->known)
        return false;
    timeline->known = position;
    for (size_t i = 0; i < passed; i++)
        free(timeline->steps[i].clock);
    timeline->step_count -= passed;
    if (passed)
        memmove(timeline->steps, timeline->steps + passed,
                timeline->step_count * sizeof(*timeline->steps));
    return had_gate;
}

void clock_inform_host(struct checker_moment moment)
{
    NPU_AUTO_FREE struct clock *clock = NULL;
    bool passed_gate = false;

    clock_include(&clock, moment);
    if (!clock)
        return;
    for (size_t index = CLOCK_OUTSIDE + 1; index < clock->count; index++)
        if (clock->at[index])
            passed_gate |= pass(checker_timelines[index], clock->at[index]);
    checker_lift_passed_traps();
    checker_share_retire(passed_gate ? npu_now() : clock->at[CLOCK_OUTSIDE]);
}
