// SPDX-License-Identifier: MIT
/* What the core waits for: doorbells, semaphores, timers and engines. It spins briefly, then
 * sleeps. */
#include "device.h"

#define SPIN_NS      50000
#define BUSY_SPIN_NS 600000 /* while workers finish a command's last tiles */
/* Without workers, small packets may keep the core from a large command for this long. */
#define HELP_EVERY_NS 500000
/* How often to look at semaphores beyond the number that one sleep can wait for. */
#define OVERFLOW_POLL_NS 1000000
/* Empty queues whose tails are polled until the core sleeps. Each adds to every look for work. */
#define HOT_QUEUES 4

void npu_core_wake(struct npu_model *model)
{
    if (__atomic_exchange_n(&model->asleep, 0, __ATOMIC_SEQ_CST))
        npu_futex_wake(&model->asleep);
}

void npu_core_alert(struct npu_model *model, unsigned int attention)
{
    model->attention |= attention;
    npu_core_wake(model);
}

void npu_core_report(struct npu_model *model, unsigned int queue)
{
    __atomic_fetch_or(&model->reported.words[queue / 64], 1ULL << queue % 64, __ATOMIC_SEQ_CST);
    __atomic_fetch_or(&model->reported.summary, 1ULL << queue / 64, __ATOMIC_SEQ_CST);
    npu_core_wake(model);
}

/* The same from the core's own thread. */
static void report(struct npu_queue *queue)
{
    struct npu_queue_set *taken = &queue->model->taken;

    taken->words[queue->id / 64] |= 1ULL << queue->id % 64;
    taken->summary |= 1ULL << queue->id / 64;
}

static void stop_polling(struct npu_queue *queue)
{
    TAILQ_REMOVE(&queue->model->hot, queue, hot_link);
    queue->model->hot_count--;
    queue->hot = false;
}

/* Leaves the oldest hot queue to its doorbell again. */
static void cool(struct npu_model *model)
{
    struct npu_queue *queue = TAILQ_FIRST(&model->hot);

    stop_polling(queue);
    npu_queue_ask_for_doorbell(queue);
    if (npu_queue_has_packets(queue))
        report(queue);
}

/* The queue is not hot: its fetch began by cancelling that. */
void npu_watch_tail(struct npu_queue *queue)
{
    struct npu_model *model = queue->model;

    if (model->hot_count == HOT_QUEUES)
        cool(model);
    TAILQ_INSERT_TAIL(&model->hot, queue, hot_link);
    model->hot_count++;
    queue->hot = true;
}

void npu_watch_cancel(struct npu_queue *queue)
{
    if (queue->hot)
        stop_polling(queue);
    if (queue->watching)
        LIST_REMOVE(queue, watch_link);
    queue->watching = false;
}

static void watch(struct npu_queue *queue, bool time, uint64_t address, uint64_t target)
{
    if (!queue->watching)
        LIST_INSERT_HEAD(&queue->model->watches, queue, watch_link);
    queue->watching = true;
    queue->watch_time = time;
    queue->watch_address = address;
    queue->watch_target = target;
}

void npu_watch_semaphore(struct npu_queue *queue, uint64_t address, uint64_t target)
{
    watch(queue, false, address, target);
}

void npu_watch_time(struct npu_queue *queue, uint64_t time)
{
    watch(queue, true, 0, time);
}

void npu_semaphore_notify(struct npu_model *model, struct npu_semaphore *semaphore, uint64_t value)
{
    if (!npu_sleepers_due(__atomic_load_n(&semaphore->sleepers, __ATOMIC_SEQ_CST), value))
        return;

    uint64_t sleepers = __atomic_exchange_n(&semaphore->sleepers, 0, __ATOMIC_SEQ_CST);

    __atomic_fetch_add(&semaphore->epoch, 1, __ATOMIC_SEQ_CST);
    npu_futex_wake(&semaphore->epoch);
    if (sleepers & NPU_SLEEPER_HOST)
        npu_device_interrupt(model, NPU_IRQ_PROGRESS);
}

static bool watch_is_due(struct npu_queue *queue, uint64_t now)
{
    if (queue->watch_time)
        return now >= queue->watch_target;

    struct npu_semaphore *semaphore = npu_queue_access(queue, queue->watch_address, true);

    return !semaphore ||
           __atomic_load_n(&semaphore->value, __ATOMIC_SEQ_CST) >= queue->watch_target;
}

static void poll_watches(struct npu_model *model, uint64_t now)
{
    for (struct npu_queue *queue = LIST_FIRST(&model->watches), *next; queue; queue = next) {
        next = LIST_NEXT(queue, watch_link);
        if (watch_is_due(queue, now)) {
            npu_watch_cancel(queue);
            report(queue);
        }
    }
}

/* Gathers every queue that needs a look into model->taken. */
static void poll_queues(struct npu_model *model, uint64_t now)
{
    if (__atomic_load_n(&model->reported.summary, __ATOMIC_SEQ_CST)) {
        uint64_t summary = __atomic_exchange_n(&model->reported.summary, 0, __ATOMIC_SEQ_CST);

        for (; summary; summary &= summary - 1) {
            unsigned int i = __builtin_ctzll(summary);

            model->taken.words[i] |=
                __atomic_exchange_n(&model->reported.words[i], 0, __ATOMIC_SEQ_CST);
            model->taken.summary |= (uint64_t)(model->taken.words[i] != 0) << i;
        }
    }
    for (struct npu_queue *queue = TAILQ_FIRST(&model->hot), *next; queue; queue = next) {
        next = TAILQ_NEXT(queue, hot_link);
        if (npu_queue_has_packets(queue)) {
            stop_polling(queue);
            report(queue);
        }
    }
    poll_watches(model, now);
}

static unsigned int pop(struct npu_queue_set *set)
{
    unsigned int i = __builtin_ctzll(set->summary);
    unsigned int bit = __builtin_ctzll(set->words[i]);

    set->words[i] &= set->words[i] - 1;
    if (!set->words[i])
        set->summary &= set->summary - 1;
    return i * 64 + bit;
}

uint64_t npu_core_next(struct npu_model *model)
{
    if (model->attention & NPU_ATTENTION_MAILBOX) {
        model->attention &= ~NPU_ATTENTION_MAILBOX;
        if (model->injecting)
            npu_inject_count(model, 0, true);
        return model->attention & NPU_ATTENTION_STOP ? NPU_NEXT_NONE : NPU_NEXT_MAILBOX;
    }
    if (model->taken.summary)
        return pop(&model->taken);

    /* The clock is dear enough to leave alone when nothing depends on it. */
    bool timed = model->timer != NPU_NEVER || model->engines_busy || !LIST_EMPTY(&model->watches);
    uint64_t host_now = timed ? npu_now() : 0;
    uint64_t now = timed ? npu_clock_at(model, host_now) : 0;

    if (timed && now >= model->timer) {
        model->timer = NPU_NEVER;
        return NPU_NEXT_TIMER;
    }
    if (model->threads == 1 && model->engines_busy && host_now - model->helped_at > HELP_EVERY_NS)
        npu_jobs_help(model);
    poll_queues(model, now);
    return model->taken.summary ? pop(&model->taken) : NPU_NEXT_NONE;
}

static bool has_news(struct npu_model *model, uint64_t now)
{
    poll_queues(model, now);
    return model->attention || model->taken.summary || now >= model->timer;
}

/* Joins a semaphore's sleepers, and returns the futex that their waking changes. */
static struct futex_waitv join_sleepers(struct npu_model *model, struct npu_semaphore *semaphore,
                                        uint64_t target)
{
    uint32_t epoch = __atomic_load_n(&semaphore->epoch, __ATOMIC_SEQ_CST);
    uint64_t old = __atomic_load_n(&semaphore->sleepers, __ATOMIC_SEQ_CST);

    /* A guest that keeps changing the word only wakes us: the epoch that we then expect is wrong.
     */
    if (!__atomic_compare_exchange_n(&semaphore->sleepers, &old,
                                     npu_sleepers_join(old, target, NPU_SLEEPER_DEVICE), false,
                                     __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        epoch--;
    npu_bus_wrote(&model->bus, semaphore, sizeof(*semaphore));
    return (struct futex_waitv){
        .val = epoch, .uaddr = (uintptr_t)&semaphore->epoch, .flags = FUTEX_32};
}

/* When the device's clock will show a time, by npu_now(). */
static uint64_t host_time(const struct npu_model *model, uint64_t time)
{
    uint64_t now = npu_now();
    uint64_t lag = now - npu_clock_at(model, now);

    return time < NPU_NEVER - lag ? time + lag : NPU_NEVER;
}

static void sleep_once(struct npu_model *model, uint64_t now)
{
    struct futex_waitv words[FUTEX_WAITV_MAX];
    unsigned int count = 1;
    uint64_t deadline = model->timer;
    struct npu_queue *queue;

    words[0] =
        (struct futex_waitv){.val = 1, .uaddr = (uintptr_t)&model->asleep, .flags = FUTEX_32};
    __atomic_exchange_n(&model->asleep, 1, __ATOMIC_SEQ_CST);
    while (model->hot_count)
        cool(model);
    LIST_FOREACH (queue, &model->watches, watch_link) {
        uint64_t until = queue->watch_time ? queue->watch_target : now + OVERFLOW_POLL_NS;
        struct npu_semaphore *semaphore =
            queue->watch_time ? NULL : npu_queue_access(queue, queue->watch_address, true);

        if (semaphore && count < FUTEX_WAITV_MAX)
            words[count++] = join_sleepers(model, semaphore, queue->watch_target);
        else if (until < deadline)
            deadline = until;
    }
    if (!has_news(model, now) && !npu_jobs_have_work(model))
        npu_futex_wait(words, count, host_time(model, deadline));
    __atomic_store_n(&model->asleep, 0, __ATOMIC_RELAXED);
}

/* WFI. The spin is timed by the host's clock, which never stops. */
void npu_core_idle(struct npu_model *model)
{
    uint64_t now = npu_now();

    for (uint64_t start = now; !has_news(model, npu_clock_at(model, now)); now = npu_now()) {
        if (npu_jobs_help(model))
            start = model->helped_at;
        else if (now - start < (model->engines_busy ? BUSY_SPIN_NS : SPIN_NS))
            npu_relax(now - start);
        else
            sleep_once(model, npu_clock_at(model, now));
    }
}
