// SPDX-License-Identifier: MIT
#include "thread_pool.h"

#include <errno.h>
#include <stdlib.h>

#include "os.h"

/* How long an idle worker spins: commands come in runs, and a wake-up costs as much as a tile. */
#define SPIN_NS      60000
#define BUSY_SPIN_NS 600000 /* while a task is between phases, or in its last tiles */

struct worker {
    pthread_t thread;
    void *scratch;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work;
    pthread_cond_t stopped;
    TAILQ_HEAD(, npu_task) tasks; /* the started ones, in turn */
    atomic_uint task_count;
    atomic_uint epoch; /* rises with new work, for workers that spin without the lock */
    bool quit;

    pthread_mutex_t users_lock;
    unsigned int users;
    unsigned int worker_count;
    struct worker workers[NPU_THREAD_POOL_MAX_THREADS];
} pool = {
    .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
    .work = PTHREAD_COND_INITIALIZER,
    .stopped = PTHREAD_COND_INITIALIZER,
    .tasks = TAILQ_HEAD_INITIALIZER(pool.tasks),
    .users_lock = PTHREAD_MUTEX_INITIALIZER,
};

static bool has_tiles(const struct npu_task *task)
{
    return task->next_tile < task->tiles && !task->job->fault;
}

/* Work is a tile, or ending a phase that has none left. */
static void update_work(struct npu_task *task)
{
    atomic_store_explicit(&task->has_work, task->started && (has_tiles(task) || !task->executing),
                          memory_order_relaxed);
}

static void offer_work(void)
{
    pool.epoch++;
    pthread_cond_broadcast(&pool.work);
}

static void withdraw(struct npu_task *task)
{
    if (task->started) {
        TAILQ_REMOVE(&pool.tasks, task, link);
        pool.task_count--;
    }
    task->started = false;
}

static void leave_lock(struct npu_task *task)
{
    task->executing++;
    update_work(task);
    pthread_mutex_unlock(&pool.lock);
}

static void regain_lock(struct npu_task *task)
{
    pthread_mutex_lock(&pool.lock);
    task->executing--;
}

static void end_phase(struct npu_task *task)
{
    bool more = task->engine->advance && !task->job->fault;

    if (more) {
        leave_lock(task);
        more = task->engine->advance(task->job);
        regain_lock(task);
    }
    if (!more) {
        task->finished = true;
        withdraw(task);
        return;
    }
    task->next_tile = 0;
    task->tiles = task->job->tiles;
    update_work(task);
    if (task->tiles > 1)
        offer_work();
    task->notify(task, false);
}

/* Does one piece of a task's work. Called with the lock, which it drops meanwhile. */
static void step(struct npu_task *task, void *scratch)
{
    if (has_tiles(task)) {
        uint64_t tile = task->next_tile++;

        leave_lock(task);
        task->engine->run(task->job, tile, scratch);
        regain_lock(task);
    }
    if (!task->executing && !has_tiles(task))
        end_phase(task);
    update_work(task);
    if (!task->executing && !task->started) {
        pthread_cond_broadcast(&pool.stopped);
        task->notify(task, true);
    }
}

static struct npu_task *take_turn(void)
{
    struct npu_task *task;

    TAILQ_FOREACH (task, &pool.tasks, link) {
        if (!task->has_work)
            continue;
        TAILQ_REMOVE(&pool.tasks, task, link);
        TAILQ_INSERT_TAIL(&pool.tasks, task, link);
        break;
    }
    return task;
}

static void wait_for_work(void)
{
    unsigned int epoch = pool.epoch;

    pthread_mutex_unlock(&pool.lock);
    for (uint64_t start = npu_now(), last_busy = start, now = start;
         pool.epoch == epoch && now - last_busy < SPIN_NS && now - start < BUSY_SPIN_NS;
         now = npu_now()) {
        if (pool.task_count)
            last_busy = now;
        npu_relax(now - start);
    }
    pthread_mutex_lock(&pool.lock);
    if (pool.epoch == epoch)
        pthread_cond_wait(&pool.work, &pool.lock);
}

static void *worker_main(void *scratch)
{
    pthread_mutex_lock(&pool.lock);
    while (!pool.quit) {
        struct npu_task *task = take_turn();

        if (task)
            step(task, scratch);
        else
            wait_for_work();
    }
    pthread_mutex_unlock(&pool.lock);
    return NULL;
}

static void stop_workers(void)
{
    pthread_mutex_lock(&pool.lock);
    pool.quit = true;
    offer_work();
    pthread_mutex_unlock(&pool.lock);
    while (pool.worker_count) {
        struct worker *worker = &pool.workers[--pool.worker_count];

        pthread_join(worker->thread, NULL);
        free(worker->scratch);
    }
    pool.quit = false;
}

static int start_workers(unsigned int threads)
{
    while (pool.worker_count + 1 < threads && pool.worker_count + 1 < NPU_THREAD_POOL_MAX_THREADS) {
        struct worker *worker = &pool.workers[pool.worker_count];

        worker->scratch = npu_alloc_large(NPU_TILE_SCRATCH_SIZE);

        int error = worker->scratch ? npu_thread_start(&worker->thread, "npu-worker", worker_main,
                                                       worker->scratch)
                                    : ENOMEM;

        if (error) {
            free(worker->scratch);
            stop_workers();
            return error;
        }
        pool.worker_count++;
    }
    return 0;
}

int npu_thread_pool_get(unsigned int threads)
{
    pthread_mutex_lock(&pool.users_lock);

    int error = pool.users ? 0 : start_workers(threads ? threads : npu_cpu_count());
    int result = error ? -error : (int)pool.worker_count + 1;

    pool.users += !error;
    pthread_mutex_unlock(&pool.users_lock);
    return result;
}

void npu_thread_pool_put(void)
{
    pthread_mutex_lock(&pool.users_lock);
    if (--pool.users == 0)
        stop_workers();
    pthread_mutex_unlock(&pool.users_lock);
}

void npu_task_init(struct npu_task *task)
{
    task->next_tile = 0;
    task->tiles = task->job->tiles;
    task->finished = false;
}

void npu_task_start(struct npu_task *task)
{
    pthread_mutex_lock(&pool.lock);
    if (!task->started && !task->finished) {
        task->started = true;
        TAILQ_INSERT_TAIL(&pool.tasks, task, link);
        pool.task_count++;
        update_work(task);
        offer_work();
    }
    pthread_mutex_unlock(&pool.lock);
}

void npu_task_stop(struct npu_task *task, bool wait)
{
    pthread_mutex_lock(&pool.lock);
    withdraw(task);
    update_work(task);
    if (!task->executing)
        task->notify(task, true);
    while (wait && task->executing)
        pthread_cond_wait(&pool.stopped, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

struct npu_task_status npu_task_status(struct npu_task *task)
{
    pthread_mutex_lock(&pool.lock);

    struct npu_task_status status = {task->executing, task->started, task->finished};

    pthread_mutex_unlock(&pool.lock);
    return status;
}

bool npu_task_help(struct npu_task *task, void *scratch)
{
    if (!task->has_work)
        return false;
    pthread_mutex_lock(&pool.lock);

    bool has_work = task->has_work;

    if (has_work)
        step(task, scratch);
    pthread_mutex_unlock(&pool.lock);
    return has_work;
}
