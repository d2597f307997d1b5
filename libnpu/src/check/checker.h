/* SPDX-License-Identifier: MIT */
/*
 * What the runtime and the collectives tell the checker. They call it only while checker_on is set.
 *
 * The checker follows the order that a program has asked for, not the one in which the device
 * happens to run. So the runtime tells it of the program's waits, and never of its own, such as a
 * wait for room in a ring.
 *
 * It has one lock, which is taken last, and it never calls the layers above. A call that queues
 * something on a timeline is made under the stream's lock, just before the stream's tail moves.
 */
#ifndef NPU_CHECK_CHECKER_H
#define NPU_CHECK_CHECKER_H

#include <npu/checker.h>

#include "base/support.h"

struct checker_member;
struct checker_stack;
struct checker_timeline;

/* A position in a stream, as in struct npu_point. With no timeline it has always been reached. */
struct checker_moment {
    struct checker_timeline *timeline;
    uint64_t position;
};

/* start.c */

extern bool checker_on;

/* Reads the environment, before the first device is opened. */
npu_status checker_start(void);
void checker_set_language(const npu_checker_language *language);

/* order.c */

struct checker_stream {
    uint64_t id;
    int device;
    bool is_default;
};

/* Gives a new stream a timeline, unless its struct has one from an earlier stream. */
void checker_add_stream(struct checker_timeline **timeline, struct checker_stream stream,
                        const uint64_t *head, const _Atomic uint64_t *tail);
/* A captured stream's work goes on a second timeline, and meets only that of the same capture. */
void checker_begin_capture(struct checker_timeline **captured, const struct checker_timeline *real,
                           uint64_t capture_id);
void checker_end_capture(struct checker_timeline *captured);
struct checker_moment checker_end_of(struct checker_timeline *timeline);

/*
 * The stream has queued a wait from start on, or has found it needless. If these return true, the
 * caller must queue a packet, so that the stream has a position after the wait.
 */
bool checker_wait(struct checker_timeline *timeline, uint64_t start, struct checker_moment moment);
bool checker_wait_outside(struct checker_timeline *timeline, uint64_t start);
void checker_add_callback(struct checker_timeline *timeline);
/* Other processes can wait for the moment. If it has a descriptor, anyone can poll that unseen. */
void checker_signal_outside(struct checker_moment moment, bool has_descriptor);

/* The program has been told that a moment, or another process's record, has been reached. */
void checker_host_passed(struct checker_moment moment);
void checker_host_passed_outside(void);
/* The device has failed, and none of its queued work will run. */
void checker_abandon(int device);

/* memory.c */

enum checker_area_kind {
    CHECKER_ALLOCATION,
    CHECKER_GUARDED,  /* a pinned allocation that the device reaches without the CPU's mapping */
    CHECKER_BORROWED, /* imported, registered or mapped, and so no leak */
    CHECKER_SEGMENT,
    CHECKER_PRIVATE_SEGMENT,
};

/* While it is set, this thread's new memory is the library's own, and gets no area. */
extern _Thread_local bool checker_is_internal;

/* device is -1 for host memory. What lies in no area is not checked. */
void checker_add_area(const void *base, size_t size, int device, enum checker_area_kind kind);
void checker_remove_area(const void *base);
/* A graph's blocks change hands at each replay, so nothing is known of their contents. */
void checker_add_block(const void *base, size_t size, struct checker_timeline *home, bool of_graph);
void checker_free_block(const void *base);
/* The pool hands the range out again only after the moment. */
void checker_hold_range(const void *base, size_t size, struct checker_moment moment);

/* launch.c */

/* A rank's share of a collective, or one message. */
struct checker_link {
    enum {
        CHECKER_COLLECTIVE,
        CHECKER_RECEIVE,
        CHECKER_SEND,          /* it ends only once its receive has begun */
        CHECKER_BUFFERED_SEND, /* it ends only once the receive before its own has begun */
        CHECKER_REMOTE_SEND,   /* the network may hold it for any time */
    } kind;
    int peer;
};

/* A launch that works together with other ranks. */
struct checker_call {
    struct checker_member *member;
    const struct checker_link *links;
    size_t link_count;
    const void *packets; /* all of them, even if the launch only calls them */
    size_t size;
};

/* What the checker knows of a launch beyond its packets. A graph keeps it for each replay. */
struct checker_note {
    const struct checker_call *call;
    const struct checker_stack *captured_at;
    bool writes_elsewhere; /* it is a kernel that may write through pointers that it loads */
};

struct checker_launch {
    const char *name;
    const char *label; /* or NULL */
    const void *packets;
    size_t size;
    struct checker_note note;
};

/* The launch ends length bytes after the tail. Returns what a graph is to keep. */
struct checker_note checker_launch(struct checker_timeline *timeline,
                                   const struct checker_launch *launch, size_t length);
/* Two instances of a kernel have written one address. stack is the launch's. */
void checker_kernel_race(const char *text, const struct checker_stack *stack);

/* host.c */

void checker_host_access(const npu_host_access *access);
/* For a thread that blocks all signals, and is about to run the program's code. */
void checker_allow_traps(void);

/* stack.c */

/* The calling thread's stack. It lasts as long as the process. */
const struct checker_stack *checker_stack_here(void);

/* report.c */

bool checker_get_finding(size_t index, npu_finding *out_finding);

/* shared.c: the processes that share memory also share a log of their accesses to it */

/* The log's descriptor, which stays the checker's, or -1 if the pointer is in no area. */
int checker_export(const void *pointer);
/* fd stays the caller's. */
void checker_import(const void *base, int fd);

/* ranks.c */

/* A question that travels along the ranks' waits. If it comes back, they wait in a circle. */
struct checker_probe {
    uint64_t call;   /* that sent it first */
    uint64_t serial; /* different each time that it does */
    uint64_t number; /* of the call that the sender needs, among those of its kind */
    uint32_t kind;   /* the sender's struct checker_link's */
};

#define CHECKER_PATH_SIZE 300

struct checker_letter {
    int rank;
    struct checker_probe probe;
    char path[CHECKER_PATH_SIZE];
};

/* One rank of a communicator. All of its ranks, and no others, give the same group. */
struct checker_member *checker_join(uint64_t group, const char *name, int rank, int rank_count);
/* The host has waited for all of the member's calls. */
void checker_host_passed_calls(const struct checker_member *member);
void checker_leave(struct checker_member *member);
/* Takes the next letter that the member is to send. Call it several times a second. */
bool checker_take_letter(struct checker_member *member, struct checker_letter *out_letter);
/* True if the letter, from that rank, has closed a circle, which its path then describes. */
bool checker_deliver(struct checker_member *member, struct checker_letter *letter);

/* stall.c */

/* A thread of the program that waits with no time-out. */
struct checker_sleeper {
    struct checker_sleeper *next;
    struct checker_moment moment;
    const struct checker_stack *stack;
};

void checker_add_sleeper(struct checker_sleeper *sleeper, struct checker_moment moment);
void checker_remove_sleeper(const struct checker_sleeper *sleeper);

#define CHECKER_STALL_WORDS 16

/* All threads sleep, and all busy streams wait, in the end for these words. */
struct checker_stall {
    uint64_t state;
    size_t count;
    struct checker_word {
        int device;
        uint64_t address;
        size_t width;
        uint64_t found; /* for the runtime to read from memory */
    } words[CHECKER_STALL_WORDS];
};

bool checker_find_stall(struct checker_stall *out_stall);
/* Reports a deadlock, and returns true, if nothing has moved and no word ends its wait. */
bool checker_confirm_stall(const struct checker_stall *stall);

#endif
