// SPDX-License-Identifier: MIT
/*
 * Streams that wait for words which nobody is left to write. Any thread could still write one, so
 * this is certain only once all of the program's threads sleep in libnpu.
 */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "check/state.h"

#define THREAD_NAME_SIZE 17

static struct checker_sleeper *sleepers;

void checker_add_sleeper(struct checker_sleeper *sleeper, struct checker_moment moment)
{
    const struct checker_stack *stack = checker_stack_here();

    CHECKER_ENTER();
    *sleeper = (struct checker_sleeper){sleepers, moment, stack};
    sleepers = sleeper;
}

void checker_remove_sleeper(const struct checker_sleeper *sleeper)
{
    struct checker_sleeper **link = &sleepers;

    CHECKER_ENTER();
    while (*link != sleeper)
        link = &(*link)->next;
    *link = sleeper->next;
}

static void read_thread_name(int folder, const char *thread, char out_name[THREAD_NAME_SIZE])
{
    char path[NAME_MAX + sizeof("/comm")];

    snprintf(path, sizeof(path), "%s/comm", thread);

    NPU_AUTO_CLOSE int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, out_name, THREAD_NAME_SIZE - 1);

    out_name[length > 0 ? length : 0] = '\0';
}

/* The library and the model name their threads npu-*. The program's inherit the process's name. */
static size_t count_native_threads(void)
{
    char process[THREAD_NAME_SIZE], name[THREAD_NAME_SIZE];
    DIR *threads = opendir("/proc/self/task");
    size_t count = 0;

    if (!threads)
        return SIZE_MAX;
    read_thread_name(dirfd(threads), "..", process);
    for (const struct dirent *thread; (thread = readdir(threads));) {
        if (thread->d_name[0] == '.')
            continue;
        read_thread_name(dirfd(threads), thread->d_name, name);
        count += strncmp(name, "npu-", 4) != 0 || strcmp(name, process) == 0;
    }
    closedir(threads);
    return count;
}

static bool all_threads_sleep(void)
{
    size_t count = 0;

    for (const struct checker_sleeper *sleeper = sleepers; sleeper; sleeper = sleeper->next)
        count += checker_head(sleeper->moment.timeline) < sleeper->moment.position;
    return count && count >= (checker_language.count_threads ? checker_language.count_threads()
                                                             : count_native_threads());
}

const struct checker_sleeper *checker_sole_sleeper(void)
{
    return sleepers && !sleepers->next && all_threads_sleep() ? sleepers : NULL;
}

/* Another process can write shared or registered memory. */
static bool is_private(uint64_t address)
{
    const struct area *area = checker_find_plot(address).area;

    return area && !area->share && area->kind != CHECKER_BORROWED &&
           (area->device >= 0 || area->kind == CHECKER_GUARDED);
}

/* Fills in the waits for words too, in the order of the stall's words. */
static bool find_stall(struct checker_stall *stall, const struct action *waits[CHECKER_STALL_WORDS])
{
    stall->state = stall->count = 0;
    checker_for_each_timeline (timeline) {
        const struct action *first = STAILQ_FIRST(&timeline->deferred);
        uint64_t head = checker_head(timeline);

        if (head >= *timeline->tail)
            continue;
        if (!first || head < first->start)
            return false;
        stall->state = checker_mix(checker_mix(stall->state, head), *timeline->tail);
        if (first->awaited.timeline)
            continue;
        if (first->type != &checker_word_wait || !is_private(first->word.packet.address) ||
            stall->count == CHECKER_STALL_WORDS)
            return false;
        waits[stall->count] = first;
        stall->words[stall->count++] = (struct checker_word){
            timeline->stream.device, first->word.packet.address, first->word.packet.width, 0};
    }
    return stall->count && all_threads_sleep();
}

bool checker_find_stall(struct checker_stall *out_stall)
{
    const struct action *waits[CHECKER_STALL_WORDS];

    CHECKER_ENTER();
    return find_stall(out_stall, waits);
}

/* The first store to the word that is held up, or NULL. */
static const struct access *find_held_store(uint64_t address)
{
    const struct action *action;

    checker_for_each_timeline (timeline)
        STAILQ_FOREACH (action, &timeline->deferred, link)
            for (size_t i = 0; i < action->count; i++)
                if (action->accesses[i]->flags & ACCESS_WRITES &&
                    action->accesses[i]->box.low <= address &&
                    address < action->accesses[i]->box.high)
                    return action->accesses[i];
    return NULL;
}

bool checker_confirm_stall(const struct checker_stall *stall)
{
    const struct action *waits[CHECKER_STALL_WORDS];
    struct finding finding = {.kind = FINDING_DEADLOCK};
    struct checker_stall again;

    CHECKER_ENTER();
    if (!find_stall(&again, waits) || again.state != stall->state)
        return false;
    for (size_t i = 0; i < stall->count; i++) {
        const struct checker_word *word = &stall->words[i];
        const struct access *store = find_held_store(word->address);

        if (checker_word_ends_wait(&waits[i]->word.packet, word->found))
            return false;
        finding_add(&finding, (struct part){PART_WAIT, false, word->address, word->width,
                                            waits[i]->word.origin});
        if (store)
            finding_add(&finding, (struct part){.role = PART_HELD, .origin = store->origin});
    }
    finding_add(&finding, (struct part){.role = PART_WAIT, .origin.stack = sleepers->stack});
    FINDING_SAY(finding.summary, "the host waits for streams that wait for words, and nobody who "
                                 "could write those words is free to");
    FINDING_SAY(finding.mend, "write each word ahead of the waits that hold its write up");
    return checker_report(&finding);
}
