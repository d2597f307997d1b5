/* SPDX-License-Identifier: MIT */
/*
 * One device. Its core has a thread, and that thread alone owns the contexts and queues, so a
 * packet's path takes no lock. The host's threads and the workers reach it only through the atomic
 * fields below, but for the host's hold on it (hold.c). The guest chooses the firmware, so the
 * units trust it no more than they do packets.
 */
#ifndef NPU_DEVICE_H
#define NPU_DEVICE_H

#include "cpu.h"
#include "mmu.h"
#include "npu_mailbox.h"
#include "npu_regs.h"
#include "os.h"
#include "thread_pool.h"

#define NPU_CACHE_LINE 64

struct npu_context {
    struct npu_mmu mmu;
    unsigned int id;
    unsigned int users; /* queues that run in it or have their ring in it */
    unsigned int fp_flags;
    uint64_t engine_ns[NPU_ENGINE_COUNT];
};

/* Where the fetch unit reads: a position in the ring, or an address in a called buffer. */
struct npu_frame {
    uint64_t position;
    uint64_t end;
    uint64_t resume; /* the position after a call in progress */
    bool chain;
};

struct npu_workspace {
    void *data;
    size_t size;
};

/* What fault injection does to a command. */
struct npu_injected_faults {
    bool hang;
    bool memory_error;
    uint64_t delay_ns;
};

enum npu_queue_phase {
    NPU_PHASE_EMPTY,    /* no packet */
    NPU_PHASE_FETCHED,  /* one that can be run or retired */
    NPU_PHASE_PREPARED, /* a command that waits for its engine */
    NPU_PHASE_ON_ENGINE,
};

struct npu_queue {
    struct npu_model *model;
    struct npu_context *context;
    unsigned int id;
    enum npu_queue_phase phase;
    struct npu_fault fault;

    /* The fetch unit. */
    struct npu_context *ring_context;
    uint64_t control;
    uint64_t ring;
    uint64_t ring_size;
    unsigned int depth;
    struct npu_frame frames[NPU_CALL_DEPTH + 1];
    unsigned int packet_bytes;
    bool interrupt_due;

    /* The watch unit. */
    bool hot; /* it has run dry, and its tail is polled */
    TAILQ_ENTRY(npu_queue) hot_link;
    bool watching;
    LIST_ENTRY(npu_queue) watch_link;
    uint64_t watch_address; /* of a semaphore, unless watch_time */
    uint64_t watch_target;
    bool watch_time;

    /* The command. */
    enum npu_engine_id engine;
    struct npu_injected_faults injected;
    uint64_t slow_until;
    uint64_t generation; /* of the MMU, when the spans were translated */
    uint64_t started_at;
    bool held;                /* stopped by npu_jobs_hold() */
    bool writes_due;          /* tiles may have run since the host was told of their writes */
    atomic_bool wrote_beyond; /* to bus memory outside its spans */
    struct npu_workspace workspace;
    struct npu_run_table runs;
    struct npu_task task;

    union {
        struct npu_packet_header header;
        _Alignas(NPU_CACHE_LINE) uint8_t bytes[NPU_PACKET_MAX_SIZE];
    } packet;
    struct npu_job job;
};

/* Reasons for the core to look up, in npu_model.attention. */
#define NPU_ATTENTION_MAILBOX (1U << 0)
#define NPU_ATTENTION_HALT    (1U << 1)
#define NPU_ATTENTION_CRASH   (1U << 2)
#define NPU_ATTENTION_LOCKUP  (1U << 3)
#define NPU_ATTENTION_GONE    (1U << 4)
#define NPU_ATTENTION_HOLD    (1U << 5)
#define NPU_ATTENTION_DEBUG   (1U << 6) /* gdb has stopped the core, or let it go on */
#define NPU_ATTENTION_STOP    (~(NPU_ATTENTION_MAILBOX | NPU_ATTENTION_HOLD | NPU_ATTENTION_DEBUG))

#define NPU_QUEUE_WORDS (NPU_HW_QUEUES / 64)

/* A set of queues: bit N of summary says that words[N] may have members. */
struct npu_queue_set {
    uint64_t summary;
    uint64_t words[NPU_QUEUE_WORDS];
};

struct npu_model {
    struct npu_model_config config;
    unsigned int threads;
    LIST_ENTRY(npu_model) link;
    pthread_t thread;
    struct npu_gdb *gdb; /* or NULL; changes only while the core is off */

    /* The host's registers, and the core's starting and stopping. */
    pthread_mutex_t control_lock; /* held for a whole register write */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool running; /* from a boot until the thread has cleaned up */
    bool quit;
    bool paused;
    bool standing_by;
    unsigned int holds;
    atomic_bool gone;
    atomic_uint state;
    _Atomic uint64_t image_address, image_size, zero_address;
    _Atomic uint64_t crash_cause, crash_pc, crash_value;

    /* How far the device's clock is behind npu_now() or, while it is stopped, minus its time. */
    _Atomic int64_t clock_lag;
    pthread_mutex_t clock_lock;
    unsigned int clock_stops;

    /* Fault injection; the list is under lock. */
    _Atomic uint64_t inject_context, inject_after, inject_arg;
    LIST_HEAD(, npu_injection) injections;
    atomic_bool injecting; /* the list is not empty */
    _Atomic uint64_t interrupts_to_lose;

    /* How other threads get the core's attention. */
    _Alignas(NPU_CACHE_LINE) atomic_uint attention;
    uint32_t asleep;               /* a futex */
    struct npu_queue_set reported; /* by atomic accesses */

    _Alignas(NPU_CACHE_LINE) uint64_t shared[NPU_SHARED_SIZE / 8];

    /* The rest is the core thread's, but that the host reads busy_clock. */
    _Atomic int64_t busy_clock; /* the busy time; while an engine runs, less npu_clock() */
    struct npu_cpu *cpu;
    void *scratch;
    struct npu_bus bus;
    struct npu_queue_set taken;  /* reports on their way to the firmware */
    TAILQ_HEAD(, npu_queue) hot; /* the last queues to run dry, oldest first */
    unsigned int hot_count;
    LIST_HEAD(, npu_queue) watches;
    uint64_t timer;

    struct npu_queue *engines[NPU_ENGINE_COUNT];
    unsigned int engine_count; /* that the firmware knows */
    unsigned int engines_busy;
    unsigned int next_to_help;
    uint64_t helped_at;
    size_t workspace_bytes;
    struct npu_workspace spare_workspace;

    /* The firmware's operand registers. */
    struct npu_queue *queue; /* NULL unless queue_id exists */
    uint64_t queue_id, context_id, address, ring_context, ring, ring_size;

    struct npu_context *contexts[NPU_HW_CONTEXTS];
    struct npu_queue *queues[NPU_HW_QUEUES];
};

/* device.c: the first three are for the host's threads, with control_lock. */
void npu_device_reset(struct npu_model *model);
void npu_device_unplug(struct npu_model *model);
void npu_device_boot(struct npu_model *model);
void npu_device_set_state(struct npu_model *model, enum npu_core_state state);
void npu_device_interrupt(struct npu_model *model, unsigned int vector);

/* hold.c: for any thread, but that only the core's stands by. Stops of the clock are counted. */
void npu_clock_stop(struct npu_model *model);
void npu_clock_start(struct npu_model *model);
void npu_core_stand_by(struct npu_model *model);
void npu_device_set_paused(struct npu_model *model, bool paused);
void npu_device_revoke(struct npu_model *model, uint64_t first, uint64_t last);

/* The device's time, at a time that npu_now() has just given. */
static inline uint64_t npu_clock_at(const struct npu_model *model, uint64_t now)
{
    int64_t lag = model->clock_lag;

    return lag < 0 ? (uint64_t)-lag : now - (uint64_t)lag;
}

static inline uint64_t npu_clock(const struct npu_model *model)
{
    return npu_clock_at(model, npu_now());
}

/* image.c: checks a firmware file and copies its payload to ram. */
bool npu_image_load(const uint8_t *file, uint64_t size, uint8_t *ram,
                    unsigned int *out_engine_count);

/* regs.c: the register BAR. */
uint64_t npu_regs_read(struct npu_model *model, uint64_t offset, unsigned int size);
void npu_regs_write(struct npu_model *model, uint64_t offset, uint64_t value, unsigned int size);
/* An access to the shared window from either side. False if it is outside or misaligned. */
bool npu_shared_read(struct npu_model *model, uint64_t offset, unsigned int size, uint64_t *value);
bool npu_shared_write(struct npu_model *model, uint64_t offset, unsigned int size, uint64_t value);

/* io.c: the core's accesses beyond its RAM. */
bool npu_io_load(void *opaque, uint64_t address, unsigned int size, uint64_t *value);
bool npu_io_store(void *opaque, uint64_t address, unsigned int size, uint64_t value);

/* queue.c: contexts, queues and the fetch unit. */
bool npu_context_create(struct npu_model *model, unsigned int id, uint64_t root);
void npu_context_destroy(struct npu_model *model, struct npu_context *context);
enum npu_reply_status npu_queue_create(struct npu_model *model, struct npu_context *context);
void npu_queue_destroy(struct npu_queue *queue);
void npu_queue_fail(struct npu_queue *queue, enum npu_fault_reason reason, uint64_t address);
/* An aligned object of at most a page in the queue's context, or NULL after failing the queue. */
void *npu_queue_access(struct npu_queue *queue, uint64_t address, bool write);
bool npu_queue_has_packets(struct npu_queue *queue);
/* Tells the host to ring when it next moves the tail. It may just have moved it without ringing. */
void npu_queue_ask_for_doorbell(struct npu_queue *queue);
bool npu_queue_fetch(struct npu_queue *queue);
uint64_t npu_queue_remaining(const struct npu_queue *queue);
uint64_t npu_queue_packet_address(const struct npu_queue *queue);
void npu_queue_retire(struct npu_queue *queue, uint64_t skip);
void npu_queue_call(struct npu_queue *queue, uint64_t address, uint32_t size, bool chain);

/* job.c: engine commands. */
enum npu_job_state npu_job_dispatch(struct npu_queue *queue);
void npu_job_start(struct npu_queue *queue);
void npu_job_preempt(struct npu_queue *queue);
enum npu_job_state npu_job_collect(struct npu_queue *queue);
void npu_job_abort(struct npu_queue *queue);
/* Stops the running commands of one context, or with NULL of all, until they are released. */
void npu_jobs_hold(struct npu_model *model, const struct npu_context *context);
void npu_jobs_release(struct npu_model *model);
/* Drops translations, holding the context's commands still meanwhile. */
void npu_jobs_invalidate(struct npu_model *model, struct npu_context *context, uint64_t start,
                         uint64_t size);
bool npu_jobs_help(struct npu_model *model);
bool npu_jobs_have_work(const struct npu_model *model);

/* watch.c: what the core waits for. The first three are for any thread. */
void npu_core_wake(struct npu_model *model);
void npu_core_alert(struct npu_model *model, unsigned int attention);
void npu_core_report(struct npu_model *model, unsigned int queue);
uint64_t npu_core_next(struct npu_model *model);
void npu_core_idle(struct npu_model *model);
void npu_watch_tail(struct npu_queue *queue);
void npu_watch_semaphore(struct npu_queue *queue, uint64_t address, uint64_t target);
void npu_watch_time(struct npu_queue *queue, uint64_t time);
void npu_watch_cancel(struct npu_queue *queue);
/* Wakes the sleepers of a semaphore that has just been given this value. */
void npu_semaphore_notify(struct npu_model *model, struct npu_semaphore *semaphore, uint64_t value);

/* inject.c */
bool npu_inject_arm(struct npu_model *model, uint64_t kind);
void npu_inject_clear(struct npu_model *model, unsigned int context);
/* Counts one of the context's packets or, with mailbox, a request. */
void npu_inject_count(struct npu_model *model, unsigned int context, bool mailbox);
/* What is to befall the context's next engine command. */
struct npu_injected_faults npu_inject_take(struct npu_model *model, unsigned int context);

#endif
