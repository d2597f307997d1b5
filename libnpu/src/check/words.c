// SPDX-License-Identifier: MIT
/*
 * Waits for a word in memory. The host can change the word unseen, so only the device's progress
 * shows that such a wait has ended. The word's history then tells which stream has ended it.
 */
#include "check/state.h"

bool checker_word_ends_wait(const struct npu_packet_word *wait, uint64_t value)
{
    switch (wait->compare) {
    case NPU_HW_COMPARE_EQ:
        return value == wait->value;
    case NPU_HW_COMPARE_NE:
        return value != wait->value;
    case NPU_HW_COMPARE_GE:
        return value >= wait->value;
    default:
        return value & wait->value;
    }
}

static bool writes_word(const struct access *access, const struct action *wait)
{
    const struct npu_packet_word *packet = &wait->word.packet;
    const struct box word = box_of_range(packet->address, packet->address + packet->width);

    return access->flags & ACCESS_WRITES && !checker_is_known(access->moment) &&
           access->moment.timeline->capture_id == wait->moment.timeline->capture_id &&
           box_overlaps(&access->box, &word);
}

/* Adds the writes that may have ended the wait, and tells whether there are any. */
static bool include_writers(const struct action *wait, struct clock **clock)
{
    const struct npu_packet_word *packet = &wait->word.packet;
    const struct plot *plot = checker_find_plot(packet->address).plot;
    const struct access *latest = NULL;
    bool found = false;

    for (size_t i = plot ? plot->count : 0; i--;) {
        const struct access *access = plot->accesses[i];

        if (!writes_word(access, wait))
            continue;

        bool has_value = access->flags & ACCESS_WORD && access->box.low == packet->address &&
                         access->box.run == packet->width;

        if (has_value && !checker_word_ends_wait(packet, access->value))
            continue;
        found = true;
        /* Of a stream's rising count, the first value that is enough ends the wait. */
        if (has_value &&
            (!latest || (access->moment.timeline == latest->moment.timeline &&
                         packet->compare == NPU_HW_COMPARE_GE && access->value < latest->value)))
            latest = access;
        else
            clock_include(clock, access->moment);
    }
    if (latest)
        clock_include(clock, latest->moment);
    return found;
}

/* Whether another stream has written the word in an action that is still deferred. */
static bool has_deferred_writer(const struct action *wait)
{
    const struct action *action;

    checker_for_each_timeline (timeline) {
        STAILQ_FOREACH (action, &timeline->deferred, link) {
            if (timeline == wait->moment.timeline || checker_head(timeline) < action->start)
                break;
            for (size_t i = 0; i < action->count; i++)
                if (writes_word(action->accesses[i], wait))
                    return true;
        }
    }
    return false;
}

static bool is_ready(const struct action *wait)
{
    NPU_AUTO_FREE struct clock *writers = NULL;

    return checker_is_passed(wait) &&
           (include_writers(wait, &writers) || !has_deferred_writer(wait));
}

static void join_writers(const struct action *wait, struct clock **clock)
{
    include_writers(wait, clock);
}

const struct action_type checker_word_wait = {is_ready, .join = join_writers};
