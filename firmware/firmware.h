/* SPDX-License-Identifier: MIT */
/*
 * The firmware is one loop. Queues take turns at the front end, which runs control packets and
 * small engine commands on the spot. A queue with a large command moves to its engine's run list,
 * and comes back when the command is done. A blocked queue is on no list until the hardware reports
 * it.
 */
#ifndef FIRMWARE_H
#define FIRMWARE_H

#include <stdbool.h>

#include "fifo.h"
#include "io.h"
#include "npu_pagetable.h"
#include "npu_regs.h"

/* Run lists: one for each engine, and the front end's. */
#define FRONT_END     NPU_ENGINE_COUNT
#define RUNLIST_COUNT (NPU_ENGINE_COUNT + 1)

/* One context's queues of one level on one run list. Shares take turns, however many queues each
 * has. */
struct share {
    struct link link;
    unsigned int waiting;
    struct fifo ranks[NPU_HW_PRIORITY_COUNT];
};

struct context {
    struct link link; /* while its fault waits for room in the event ring */
    bool exists;
    bool stopped;
    uint16_t id;
    uint64_t cookie;
    struct queue *queues;
    struct share shares[NPU_HW_PRIORITY_COUNT][RUNLIST_COUNT];
    struct npu_fault_event fault;
};

enum queue_state {
    QUEUE_FREE,
    QUEUE_ASLEEP,  /* empty or blocked: until the hardware reports it */
    QUEUE_WAITING, /* on a run list */
    QUEUE_RUNNING, /* on an engine */
    QUEUE_STOPPED,
};

struct queue {
    struct link link;
    struct context *context;
    struct queue *sibling;
    struct share *shares; /* its context's, at its level */
    uint64_t header;      /* of a packet that blocked, to be tried again; else 0 */
    uint64_t since;       /* when that packet first blocked; else 0 */
    uint16_t id;
    uint8_t state;
    uint8_t runlist; /* the last that it joined */
    uint8_t level;
    uint8_t rank;
    bool fenced;
};

/* runlist.c */
void runlist_add(unsigned int runlist, struct queue *queue, bool first);
void runlist_remove(struct queue *queue);
struct queue *runlist_take(unsigned int runlist);

enum rivalry {
    RIVAL_NONE,
    RIVAL_EQUAL, /* another context at the same level */
    RIVAL_ABOVE,
};

enum rivalry runlist_rival(unsigned int runlist, const struct queue *queue);

/* frontend.c */
void frontend_notice(struct queue *queue);
bool frontend_run(void);
void frontend_pause(bool pause);

/* packet.c: the selected queue's packet. */
enum outcome {
    OUTCOME_NEXT, /* the queue has moved on */
    OUTCOME_BLOCKED,
    OUTCOME_ENGINE, /* the command needs its engine */
    OUTCOME_FAULT,  /* the context has stopped */
};

enum outcome packet_run(struct queue *queue, uint64_t header);

/* engine.c */
void engine_submit(struct queue *queue);
void engine_notice(struct queue *queue);
void engine_release(struct queue *queue);
void engine_schedule(void);

/* context.c */
extern struct queue queues[NPU_HW_QUEUES];

struct context *context_find(unsigned int id);
enum npu_reply_status context_create(const struct npu_request *request);
void context_destroy(struct context *context);
void context_stop(struct context *context);
enum npu_reply_status queue_create(struct context *context, const struct npu_request *request);
void queue_destroy(struct queue *queue);
const struct queue *queue_find_half_done(void);

/* fault.c */
void fault_raise(struct queue *queue, enum npu_fault_reason reason, uint64_t address);
bool fault_check(struct queue *queue);
void fault_flush(void);
void fault_forget(struct context *context);

/* mailbox.c */
void mailbox_serve(void);

/* memory.c: both sides are 8-byte aligned, and may be windows. */
void copy_words(volatile void *to, const volatile void *from, size_t size);

/* log.c: knows %s, and %lu and %lx for 64-bit numbers. */
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);

#endif
