/* SPDX-License-Identifier: MIT */
/*
 * DOC: How the checker works
 *
 * Each stream is a timeline, whose vector clock says how far into the other timelines it has
 * waited. Each packet's operands become accesses, which are kept with the memory that they touch.
 * A new access races with a kept one if they share a byte, one of them writes, and the kept one is
 * behind neither the new one's clock nor the host's.
 *
 * The host has one clock for all of its threads, since their locks and queues cannot be seen from
 * here. All later work comes after what the host has waited for, so such an access is dropped.
 *
 * Work is mostly checked as it is queued. But a wait for a word, a callback or another rank may be
 * ended by something that the program has not queued yet. So a timeline is a queue of actions, and
 * those behind such a wait are deferred until it is known what ended it.
 *
 * Where the checker cannot tell, it reports nothing.
 *
 * Everything in this header is used under checker_lock, unless its comment says otherwise.
 */
#ifndef NPU_CHECK_STATE_H
#define NPU_CHECK_STATE_H

#include <stdio.h>
#include <sys/queue.h>

#include "check/box.h"
#include "check/checker.h"
#include "npu_packet.h"

/* start.c */

extern pthread_mutex_t checker_lock;
extern npu_checker_language checker_language;
/* Random, and so different from every other process's. */
extern uint64_t checker_process;

/* Takes the lock until the end of the scope, and catches up with the devices. */
#define CHECKER_ENTER()                                                                            \
    NPU_GUARD(&checker_lock);                                                                      \
    checker_settle()

/* Returns its argument. If that is NULL, memory has run out, and it ends the process. */
void *checker_require(void *allocated);
/* Makes room for one more element in an array that holds count. */
#define CHECKER_GROW(array, capacity, count)                                                       \
    checker_require(npu_array_grow(&(array), &(capacity), count, sizeof(*(array))) ? (array) : NULL)

static inline uint64_t checker_mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 29;
}

/* stack.c, which needs no lock, and symbols.c */

#define STACK_MAX_DEPTH 64

struct checker_stack {
    struct checker_stack *next; /* in its bucket */
    uint64_t hash;
    bool has_symbols;
    size_t depth;
    struct frame {
        const char *function; /* each string may be NULL */
        const char *file;
        int line;
        const char *module; /* of a native frame */
        uint64_t offset;
    } frames[];
};

/* For a signal's handler: the stack of the code that was interrupted. */
const struct checker_stack *checker_stack_interrupted(void);
/* Lets another process rebuild as many of the innermost frames as fit. */
void checker_stack_pack(const struct checker_stack *stack, char *text, size_t size);
const struct checker_stack *checker_stack_unpack(const char *text, size_t size);
/* Gives the native frames their names and lines. */
void checker_stack_resolve(const struct checker_stack *stack);

/* Who did something, and where in the program. */
struct origin {
    const char *name;  /* libnpu's, or NULL */
    const char *label; /* the framework's, or NULL */
    const struct checker_stack *stack;
    const struct checker_stack *captured_at; /* for a replay */
    struct checker_stream stream;            /* its id is 0 for the host */
    int pid;                                 /* of another process, or else 0 */
};

/* clock.c */

/* A position for each timeline, by its index. NULL is all zeros. */
struct clock {
    size_t count;
    uint64_t at[];
};

/* In place of a timeline: the time up to which other processes' signals have been waited for. */
#define CLOCK_OUTSIDE 0

struct checker_timeline {
    size_t index;
    struct checker_stream stream;
    const uint64_t *head;
    const _Atomic uint64_t *tail;
    uint64_t capture_id;           /* or 0 */
    _Atomic uint64_t captured_end; /* a captured timeline's head and tail */
    uint64_t known;                /* how far the host has waited for it */

    /* Each wait that the host has not passed, with the clock from there on. */
    struct step {
        uint64_t position;
        struct clock *clock;
    } * steps;
    size_t step_count;
    size_t step_capacity;

    STAILQ_HEAD(, action) deferred;
    struct checker_timeline *next_watched; /* among those with deferred actions or flags */
    bool is_watched;

    /* Words that it writes to host memory, where the host may be polling them. */
    uint64_t first_flag_start;
    uint64_t last_flag_start;
    uint64_t last_flag_end;

    uint64_t last_signal; /* that other processes can wait for */
    uint64_t last_gate;   /* a wait that another process may end at any later time */
};

extern struct checker_timeline **checker_timelines;
extern size_t checker_timeline_end;

#define checker_for_each_timeline(timeline)                                                        \
    for (struct checker_timeline *timeline = checker_timeline_at(1); timeline;                     \
         timeline = checker_timeline_at(timeline->index + 1))

static inline struct checker_timeline *checker_timeline_at(size_t index)
{
    return index < checker_timeline_end ? checker_timelines[index] : NULL;
}

static inline uint64_t checker_head(const struct checker_timeline *timeline)
{
    return timeline->head ? __atomic_load_n(timeline->head, __ATOMIC_ACQUIRE) : *timeline->tail;
}

static inline uint64_t clock_get(const struct clock *clock, size_t index)
{
    return clock && index < clock->count ? clock->at[index] : 0;
}

/* Of the timeline's latest action that has run. It lacks the timeline's own position. */
static inline const struct clock *clock_now(const struct checker_timeline *timeline)
{
    return timeline->step_count ? timeline->steps[timeline->step_count - 1].clock : NULL;
}

static inline bool checker_is_known(struct checker_moment moment)
{
    return !moment.timeline || moment.position <= moment.timeline->known;
}

/* Whether the moment comes before whatever the timeline does next. */
static inline bool checker_precedes(struct checker_moment moment,
                                    const struct checker_timeline *timeline)
{
    return moment.timeline == timeline || checker_is_known(moment) ||
           moment.position <= clock_get(clock_now(timeline), moment.timeline->index);
}

void clock_raise(struct clock **clock, size_t index, uint64_t value);
/* Adds the moment and all that comes before it, as far as that is known. The caller frees it. */
void clock_include(struct clock **clock, struct checker_moment moment);
/* From the position on, the timeline comes after the clock, which this takes over. */
void clock_add_step(struct checker_timeline *timeline, uint64_t position, struct clock *clock);
/* The host has waited for the moment, which no deferred action comes before. */
void clock_inform_host(struct checker_moment moment);

/* memory.c */

struct allocation {
    size_t references;
    uint64_t serial;
    uint64_t start;
    uint64_t size;
    struct origin origin;                 /* its stream is a block's own */
    const struct checker_stack *freed_at; /* NULL while it lives */

    bool is_opaque;     /* writes to it may go unseen, so it counts as written */
    uint64_t unwritten; /* bytes */
    uint64_t *written;  /* a bit for each byte, or NULL if all are alike */
    const struct checker_stack *copied_from; /* where its unwritten bytes were first allocated */
};

/* A range of an area, whose history outlasts its tenants. */
struct plot {
    uint64_t start;
    uint64_t end;
    struct allocation *tenant; /* the latest, or NULL */
    struct access **accesses;  /* oldest first */
    size_t count;
    size_t capacity;
};

struct area {
    uint64_t start;
    uint64_t end;
    int device;
    enum checker_area_kind kind;
    struct plot **plots; /* in order, with no gaps */
    size_t count;
    size_t capacity;
    struct share *share; /* or NULL */
};

/* Visits the plots that meet a range. It starts as {low, high}. */
struct plot_walk {
    uint64_t low;
    uint64_t high;
    struct area *area;
    struct plot *plot;
    size_t index;
};

bool checker_next_plot(struct plot_walk *walk);
/* The walk at the plot that holds the address. Its plot is NULL if none does. */
struct plot_walk checker_find_plot(uint64_t address);
struct allocation *checker_allocation_get(struct allocation *allocation);
void checker_allocation_put(struct allocation *allocation);
/* Every block counts as written from now on. */
void checker_forget_contents(void);
void checker_report_leaks(void);

/* history.c */

enum access_flags {
    ACCESS_READS = 1 << 0,
    ACCESS_WRITES = 1 << 1,
    ACCESS_PARTLY = 1 << 2,   /* it touches some bytes of the box, and nobody knows which */
    ACCESS_COMPUTES = 1 << 3, /* with what it reads, as opposed to moving it */
    ACCESS_WORD = 1 << 4,     /* it is an atomic store of value */
    ACCESS_COLLECTIVE = 1 << 5,
    ACCESS_STRAYS = 1 << 6, /* outside its allocation */
};

struct access {
    unsigned int references;
    unsigned int flags;
    struct checker_moment moment;  /* no timeline for the host */
    struct allocation *allocation; /* or NULL */
    uint64_t value;
    struct origin origin;
    struct box box;
};

void checker_access_put(struct access *access);
/* Whether the two certainly share a byte that one of them writes. */
bool checker_conflicts(const struct access *a, const struct access *b);
/* Whether whatever would race with earlier, from low to high, would also race with later. */
bool checker_supersedes(const struct access *later, const struct access *earlier, uint64_t low,
                        uint64_t high);
/* Reports the races of a stream's access, and keeps it. */
void checker_add_access(struct access *access);
/* Reports the races of the host's access, and tells whether it had any. */
bool checker_check_host(const struct access *access);
/* Adds those of from's accesses that still matter to to. */
void checker_inherit(struct plot *to, const struct plot *from);
/* Drops the range's accesses that come before the moment. */
void checker_excuse(uint64_t low, uint64_t high, struct checker_moment moment);
/* Drops the accesses that the devices have finished, whether or not the host has waited. */
void checker_forget_finished(struct plot *plot);

/* written.c */

/* Which elements a copy takes where. */
struct transfer {
    uint64_t address[2]; /* to and from */
    size_t element_size[2];
    size_t ndim;
    uint64_t shape[NPU_HW_MAX_DIMS];
    int64_t strides[2][NPU_HW_MAX_DIMS];
};

void checker_make_opaque(struct allocation *allocation);
/* Reports arithmetic on bytes that were never written. */
void checker_check_written(const struct access *access);
void checker_mark_written(const struct access *access);
/* In place of that, for a copy. With no transfer, it is not known which elements it takes. */
void checker_copy_written(const struct access *to, const struct access *from,
                          const struct transfer *transfer);

/* order.c */

enum action_mood {
    ACTION_AT_ONCE,
    ACTION_DEFERRED,
    ACTION_ABANDONED, /* its device has failed, so there is nothing to report */
};

struct action_type {
    /* NULL if it always is. Even if not, it runs once the device has passed it and no other can. */
    bool (*is_ready)(const struct action *action);
    void (*run)(struct action *action, enum action_mood mood);
    /* In place of run, for a wait: adds what it has waited for to the clock. */
    void (*join)(const struct action *action, struct clock **clock);
};

struct action {
    STAILQ_ENTRY(action) link;
    const struct action_type *type;
    struct checker_moment moment; /* where it ends */
    uint64_t start;
    struct checker_moment awaited; /* if it waits for a moment */
    union {
        uint64_t time;
        struct {
            uint64_t low, high;
        } range;
        struct {
            uint64_t group, number;
            int rank;
            struct checker_link link;
        } call;
        struct {
            struct npu_packet_word packet;
            struct origin origin;
        } word;
        struct {
            bool is_copy; /* from the second access to the first */
            bool has_transfer;
            struct transfer transfer;
        } packet;
    };
    size_t count;
    struct access *accesses[];
};

/* The position of something that ends length bytes after the tail. */
struct checker_moment checker_advance(struct checker_timeline *timeline, size_t length);
/* With room for that many accesses. */
struct action *checker_action(const struct action_type *type, struct checker_moment moment,
                              size_t accesses);
/* Takes the action over, and runs or defers it. */
void checker_submit(struct action *action);
/* Whether all the actions up to the moment have run. */
bool checker_has_run(struct checker_moment moment);
void checker_settle(void);
/* The host can poll for the moment, and may see it as soon as the head has reached start. */
void checker_note_flag(struct checker_moment moment, uint64_t start);

static inline bool checker_is_passed(const struct action *action)
{
    return checker_head(action->moment.timeline) >= action->moment.position;
}

/* words.c */

extern const struct action_type checker_word_wait;

bool checker_word_ends_wait(const struct npu_packet_word *wait, uint64_t value);

/* host.c */

/* Has the CPU fault if it touches the access's pages before the host has waited for it. */
void checker_set_trap(const struct area *area, const struct access *access);
void checker_lift_traps(uint64_t low, uint64_t high);
void checker_lift_passed_traps(void);
void checker_lift_traps_in_child(void);

/* shared.c */

void checker_share_access(struct area *area, const struct access *access);
void checker_share_close(struct area *area);
/* Other processes can wait for the moment: through libnpu, or unseen by polling. */
void checker_share_signal(struct checker_moment moment, bool unseen);
/* Withdraws what the host has passed, and what other processes had signalled by that time. */
void checker_share_retire(uint64_t time);

/* ranks.c */

void checker_add_call(const struct checker_call *call, struct checker_moment moment,
                      const struct origin *origin);

/* stall.c */

/* The program's only thread, if it sleeps, or else NULL. */
const struct checker_sleeper *checker_sole_sleeper(void);

/* report.c, format.c and suppress.c */

enum finding_kind {
    FINDING_RACE,
    FINDING_REUSE,
    FINDING_USE_AFTER_FREE,
    FINDING_OVERRUN,
    FINDING_HOST_RACE,
    FINDING_UNINITIALIZED,
    FINDING_KERNEL_RACE,
    FINDING_LEAK,
    FINDING_DEADLOCK,
    FINDING_KINDS,
};

enum part_role {
    PART_READ,
    PART_WRITE,
    PART_LAUNCH,
    PART_WAIT,
    PART_HELD, /* behind a wait */
    /* Those from here on say where the memory came from. */
    PART_ALLOCATION,
    PART_FREE,
    PART_SOURCE,
};

#define FINDING_MAX_PARTS 8
#define FINDING_TEXT_SIZE 512

struct finding {
    enum finding_kind kind;
    uint64_t detail; /* tells apart findings whose parts are alike */
    char summary[FINDING_TEXT_SIZE];
    char mend[FINDING_TEXT_SIZE];
    size_t count;
    struct part {
        enum part_role role;
        bool is_earlier;
        uint64_t address; /* or 0 */
        uint64_t size;
        struct origin origin;
    } parts[FINDING_MAX_PARTS];
};

#define FINDING_SAY(field, ...) snprintf(field, FINDING_TEXT_SIZE, __VA_ARGS__)

extern const char *const checker_kind_names[FINDING_KINDS];

struct stream_name {
    char text[80];
};

/* Such as "stream 3 of device 0". */
struct stream_name checker_name_stream(const struct origin *origin);
/* Returns the text, which the caller frees. */
char *checker_format_text(const struct finding *finding);
char *checker_format_json(const struct finding *finding);

/* Parts beyond the limit are left out. */
void finding_add(struct finding *finding, struct part part);
void finding_add_access(struct finding *finding, const struct access *access, bool is_earlier);
/* NULL is accepted. */
void finding_add_allocation(struct finding *finding, const struct allocation *allocation);
/* Prints it, unless it is a repeat. False if it is suppressed. */
bool checker_report(const struct finding *finding);
npu_status checker_reports_start(bool stop_at_first);
/* Ends the process if it has findings. */
void checker_reports_finish(void);

npu_status checker_load_suppressions(const char *path);
bool checker_is_suppressed(const struct finding *finding);

#endif
