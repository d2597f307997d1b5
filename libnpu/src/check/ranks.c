// SPDX-License-Identifier: MIT
/*
 * Collectives and messages: the order that they give to ranks in this process, and the circles in
 * which ranks wait for each other.
 *
 * Each rank numbers its calls, so each knows which call of a peer it needs. A call that has lasted
 * a while sends that peer a probe. If the peer's call cannot begin before another of its calls has
 * ended, the probe goes on to the peers that this one needs. A probe that comes back has proved a
 * deadlock, however slow any rank is.
 */
#include <string.h>

#include "check/state.h"

/* Each later pause is twice as long, so that probes never fill a stopped rank's socket. */
#define FIRST_PAUSE_NS (100 * NPU_MS)
/* A finished call is kept for ranks in this process that have not queued theirs yet. */
#define KEPT_CALLS  1024
#define MAX_LETTERS 1024

struct call {
    TAILQ_ENTRY(call) link;
    uint64_t id;
    struct checker_link with;
    uint64_t number;
    uint64_t start;
    struct checker_moment end;
    struct origin origin;
    uint64_t probe_at; /* 0 until it has been seen to run */
    uint64_t pause;
    uint64_t last_probe; /* that it has passed on */
};

struct checker_member {
    LIST_ENTRY(checker_member) link;
    uint64_t group;
    char name[64];
    int rank;
    int rank_count;
    TAILQ_HEAD(, call) calls; /* oldest first */
    size_t call_count;
    struct checker_letter *letters;
    size_t letter_count;
    size_t letter_capacity;
    uint64_t numbers[]; /* of the next call, by channel */
};

static LIST_HEAD(, checker_member) members;
static uint64_t last_id;

static size_t channel_of(struct checker_link link)
{
    return link.kind == CHECKER_COLLECTIVE ? 0 : 1 + 2 * link.peer + (link.kind == CHECKER_RECEIVE);
}

/* The peer's channel that matches a link of that rank. */
static size_t opposite_channel(unsigned int kind, int rank)
{
    return kind == CHECKER_COLLECTIVE ? 0 : 1 + 2 * rank + (kind != CHECKER_RECEIVE);
}

struct checker_member *checker_join(uint64_t group, const char *name, int rank, int rank_count)
{
    struct checker_member *member =
        checker_require(calloc(1, sizeof(*member) + (1 + 2 * rank_count) * sizeof(uint64_t)));

    member->group = group;
    snprintf(member->name, sizeof(member->name), "%s", name);
    member->rank = rank;
    member->rank_count = rank_count;
    TAILQ_INIT(&member->calls);
    CHECKER_ENTER();
    LIST_INSERT_HEAD(&members, member, link);
    return member;
}

static void drop_first_call(struct checker_member *member)
{
    struct call *call = TAILQ_FIRST(&member->calls);

    TAILQ_REMOVE(&member->calls, call, link);
    member->call_count--;
    free(call);
}

void checker_host_passed_calls(const struct checker_member *member)
{
    const struct call *call;

    CHECKER_ENTER();
    TAILQ_FOREACH (call, &member->calls, link)
        clock_inform_host(call->end);
}

void checker_leave(struct checker_member *member)
{
    CHECKER_ENTER();
    LIST_REMOVE(member, link);
    while (member->call_count)
        drop_first_call(member);
    free(member->letters);
    free(member);
}

static struct call *find_call(const struct checker_member *member, size_t channel, uint64_t number)
{
    struct call *call;

    TAILQ_FOREACH (call, &member->calls, link)
        if (call->number == number && channel_of(call->with) == channel)
            break;
    return call;
}

static bool has_begun(const struct call *call)
{
    return checker_head(call->end.timeline) >= call->start;
}

static bool has_ended(const struct call *call)
{
    return checker_is_known(call->end) || checker_head(call->end.timeline) >= call->end.position;
}

static bool involves(struct checker_link link, int rank)
{
    return link.kind == CHECKER_COLLECTIVE || link.peer == rank;
}

/* Adds the starts of the peers' calls in this process. False if one of them is not known yet. */
static bool include_peers(const struct action *action, struct clock **clock)
{
    size_t channel = opposite_channel(action->call.link.kind, action->call.rank);
    const struct checker_member *peer;
    bool is_complete = true;

    LIST_FOREACH (peer, &members, link) {
        if (peer->group != action->call.group || peer->rank == action->call.rank ||
            !involves(action->call.link, peer->rank))
            continue;

        const struct call *call = find_call(peer, channel, action->call.number);

        is_complete &= peer->numbers[channel] > action->call.number;
        if (call) {
            const struct checker_moment start = {call->end.timeline, call->start};

            is_complete &= checker_has_run(start);
            clock_include(clock, start);
        }
    }
    return is_complete;
}

static bool peers_have_come(const struct action *action)
{
    NPU_AUTO_FREE struct clock *clock = NULL;

    return include_peers(action, &clock);
}

static void join_peers(const struct action *action, struct clock **clock)
{
    include_peers(action, clock);
}

static void add_link(struct checker_member *member, struct checker_link link,
                     struct checker_moment end, const struct origin *origin)
{
    static const struct action_type type = {peers_have_come, .join = join_peers};
    struct call *call = checker_require(malloc(sizeof(*call)));

    *call = (struct call){.id = checker_process + ++last_id,
                          .with = link,
                          .number = member->numbers[channel_of(link)]++,
                          .start = *end.timeline->tail,
                          .end = end,
                          .origin = *origin};
    TAILQ_INSERT_TAIL(&member->calls, call, link);
    member->call_count++;
    if (link.kind != CHECKER_COLLECTIVE && link.kind != CHECKER_RECEIVE)
        return;

    struct action *action = checker_action(&type, end, 0);

    action->call.group = member->group;
    action->call.number = call->number;
    action->call.rank = member->rank;
    action->call.link = link;
    end.timeline->last_gate = end.position;
    checker_submit(action);
}

void checker_add_call(const struct checker_call *call, struct checker_moment moment,
                      const struct origin *origin)
{
    struct checker_member *member = call->member;

    for (const struct call *first;
         (first = TAILQ_FIRST(&member->calls)) &&
         (checker_is_known(first->end) || (member->call_count > KEPT_CALLS && has_ended(first)));)
        drop_first_call(member);
    checker_share_signal(moment, false);
    for (size_t i = 0; i < call->link_count; i++)
        add_link(member, call->links[i], moment, origin);
}

static void extend_path(char path[CHECKER_PATH_SIZE], const struct checker_member *member,
                        const struct call *call, int peer)
{
    size_t length = strnlen(path, CHECKER_PATH_SIZE - 1);

    if ((size_t)snprintf(path + length, CHECKER_PATH_SIZE - length,
                         "%srank %d waits for rank %d in %s (%s)", length ? ", " : "", member->rank,
                         peer, call->origin.name, member->name) >= CHECKER_PATH_SIZE - length)
        memcpy(path + CHECKER_PATH_SIZE - sizeof("..."), "...", sizeof("..."));
}

/* Sends the letter on to each peer that the call needs. */
static void pass_on(struct checker_member *member, struct call *call, struct checker_letter letter)
{
    bool is_buffered = call->with.kind == CHECKER_BUFFERED_SEND;

    call->last_probe = letter.probe.serial;
    if (call->with.kind == CHECKER_REMOTE_SEND || (is_buffered && !call->number))
        return;
    letter.probe.kind = call->with.kind;
    letter.probe.number = call->number - is_buffered;
    for (int peer = 0; peer < member->rank_count && member->letter_count < MAX_LETTERS; peer++) {
        if (peer == member->rank || !involves(call->with, peer))
            continue;
        CHECKER_GROW(member->letters, member->letter_capacity, member->letter_count);
        letter.rank = peer;
        member->letters[member->letter_count] = letter;
        extend_path(member->letters[member->letter_count++].path, member, call, peer);
    }
}

static void start_probes(struct checker_member *member)
{
    uint64_t now = npu_now();
    struct call *call;

    TAILQ_FOREACH (call, &member->calls, link) {
        if (!has_begun(call) || has_ended(call) || now < call->probe_at)
            continue;
        if (call->probe_at)
            pass_on(member, call,
                    (struct checker_letter){.probe.call = call->id,
                                            .probe.serial = checker_process + ++last_id});
        call->pause = call->pause ? 2 * call->pause : FIRST_PAUSE_NS;
        call->probe_at = now + call->pause;
    }
}

bool checker_take_letter(struct checker_member *member, struct checker_letter *out_letter)
{
    CHECKER_ENTER();
    if (!member->letter_count)
        start_probes(member);
    if (!member->letter_count)
        return false;
    *out_letter = member->letters[--member->letter_count];
    return true;
}

static bool report_circle(const struct call *stuck, struct part held, const char *path)
{
    struct finding finding = {.kind = FINDING_DEADLOCK};

    FINDING_SAY(finding.summary, "ranks wait for each other in a circle: %s", path);
    FINDING_SAY(finding.mend, "have all ranks make their calls in one order, and put sends and "
                              "receives that must run together in one group or batch");
    finding_add(&finding, (struct part){.role = PART_WAIT, .origin = stuck->origin});
    finding_add(&finding, held);
    return checker_report(&finding);
}

/* Passes the letter on through the running calls that come before the moment. */
static bool follow(struct checker_letter *letter, struct checker_moment moment, struct part held)
{
    NPU_AUTO_FREE struct clock *before = NULL;
    struct checker_member *member;
    struct call *call;

    clock_include(&before, moment);
    LIST_FOREACH (member, &members, link) {
        TAILQ_FOREACH (call, &member->calls, link) {
            if (call->end.position > clock_get(before, call->end.timeline->index) ||
                !has_begun(call) || has_ended(call))
                continue;
            if (call->id == letter->probe.call)
                return report_circle(call, held, letter->path);
            if (call->last_probe != letter->probe.serial)
                pass_on(member, call, *letter);
        }
    }
    return false;
}

bool checker_deliver(struct checker_member *member, struct checker_letter *letter)
{
    size_t channel = opposite_channel(letter->probe.kind, letter->rank);

    letter->path[CHECKER_PATH_SIZE - 1] = '\0';
    CHECKER_ENTER();
    if (member->numbers[channel] <= letter->probe.number) {
        const struct checker_sleeper *host = checker_sole_sleeper();

        return host && follow(letter, host->moment,
                              (struct part){.role = PART_WAIT, .origin.stack = host->stack});
    }

    const struct call *needed = find_call(member, channel, letter->probe.number);

    return needed && !has_begun(needed) && !has_ended(needed) &&
           follow(letter, (struct checker_moment){needed->end.timeline, needed->start},
                  (struct part){.role = PART_HELD, .origin = needed->origin});
}
