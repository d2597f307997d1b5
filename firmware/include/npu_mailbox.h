/* SPDX-License-Identifier: MIT */
/* What the host and the firmware say to each other through the shared window. */
#ifndef NPU_MAILBOX_H
#define NPU_MAILBOX_H

#include "npu_packet.h"

#define NPU_API_MAJOR 1
#define NPU_API_MINOR 1

/* The first minor version whose firmware can schedule the programmable engine. */
#define NPU_API_MINOR_PROGRAMMABLE 1

enum npu_command {
    NPU_CMD_PING = 1,        /* the heartbeat */
    NPU_CMD_CONTEXT_CREATE,  /* context, .create */
    NPU_CMD_CONTEXT_DESTROY, /* context; aborts and destroys its queues too */
    NPU_CMD_CONTEXT_STOP,    /* context; aborts its work for good, as a fault does, with no event */
    NPU_CMD_CONTEXT_QUERY,   /* context; replies with engine times and fp_flags */
    NPU_CMD_QUEUE_CREATE,    /* context, .queue; starts at the head found in its control block */
    NPU_CMD_QUEUE_DESTROY,   /* context, .queue.id; aborts its work */
    NPU_CMD_INVALIDATE,      /* context, .range; answered once no tile can use an old translation */
    NPU_CMD_PAUSE,           /* start no more packets; NPU_REPLY_BUSY until none is half done */
    NPU_CMD_RESUME,
};

enum npu_reply_status {
    NPU_REPLY_OK,
    NPU_REPLY_UNKNOWN,   /* no such command */
    NPU_REPLY_INVALID,   /* a bad field, or an id that is taken or free */
    NPU_REPLY_NO_MEMORY, /* the model's host is out of memory */
    NPU_REPLY_BUSY,
};

/*
 * A queue's level ranks it against everyone's, and contexts take turns within a level. Its rank
 * orders it only among its own context's queues of that level.
 */
enum npu_hw_priority {
    NPU_HW_PRIORITY_LOW,
    NPU_HW_PRIORITY_NORMAL,
    NPU_HW_PRIORITY_HIGH,
    NPU_HW_PRIORITY_COUNT,
};

/* Ring and control block are in context 0, and packets that wait on memory are refused. */
#define NPU_QUEUE_FENCED (1U << 0)

struct npu_request {
    uint32_t sequence; /* not 0, and not the previous request's */
    uint16_t command;
    uint16_t context;
    union {
        struct {
            uint64_t root;   /* the top page table's offset in device memory */
            uint64_t cookie; /* returned in events: tells a context from its id's earlier owners */
            uint64_t fp_flags; /* to start with; for a context that is being restored */
        } create;
        struct {
            uint16_t id;
            uint8_t level;
            uint8_t rank;
            uint32_t flags;
            uint64_t control;   /* address of a struct npu_queue_control, aligned to its size */
            uint64_t ring;      /* page-aligned */
            uint64_t ring_size; /* a power of two, NPU_RING_MIN_SIZE to NPU_RING_MAX_SIZE */
        } queue;
        struct {
            uint64_t start;
            uint64_t size;
        } range;
        uint64_t words[7];
    };
};

struct npu_reply {
    uint32_t sequence; /* the request's; written last */
    uint32_t status;
    union {
        struct {
            uint64_t engine_ns[NPU_ENGINE_PROGRAMMABLE];
            uint64_t fp_flags;
            uint64_t programmable_ns; /* 0 from a firmware that lacks that engine */
        };
        uint64_t words[7];
    };
};

static inline uint64_t *npu_reply_engine_ns(struct npu_reply *reply, unsigned int engine)
{
    return engine == NPU_ENGINE_PROGRAMMABLE ? &reply->programmable_ns : &reply->engine_ns[engine];
}

#define NPU_EVENT_PACKET_BYTES 208

/* A context's first fault. All its queues have stopped, and stay so until it is destroyed. */
struct npu_fault_event {
    uint64_t cookie;
    uint16_t context;
    uint16_t queue;
    uint32_t reason;         /* enum npu_fault_reason */
    uint64_t address;        /* or the detail that the reason names */
    uint64_t ring_position;  /* the queue's head */
    uint64_t packet_address; /* in the ring, or in a called buffer */
    uint32_t packet_bytes;   /* how much of the packet follows; 0 if it could not be fetched */
    uint32_t reserved;
    uint8_t packet[NPU_EVENT_PACKET_BYTES];
};

#define NPU_EVENT_SLOTS 64
#define NPU_LOG_SIZE    0x4000

/*
 * One request at a time: fill it in, write NPU_REG_MAILBOX, and wait for its sequence in the reply.
 * Counters run freely and index modulo the size. While the event ring is full the firmware holds
 * events back; it tries again after each request.
 */
struct npu_shared {
    struct npu_request request;
    struct npu_reply reply;
    uint32_t event_write; /* the firmware's */
    uint32_t event_read;  /* the host's */
    uint32_t log_write;   /* the firmware's; old text is overwritten */
    uint32_t reserved[29];
    struct npu_fault_event events[NPU_EVENT_SLOTS];
    char log[NPU_LOG_SIZE];
};

#endif
