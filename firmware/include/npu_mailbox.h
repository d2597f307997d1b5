/* SPDX-License-Identifier: MIT */
/* What the host and the firmware say to each other through the shared window. */
#ifndef NPU_MAILBOX_H
#define NPU_MAILBOX_H

#include "npu_packet.h"

#define NPU_API_MAJOR 1
#define NPU_API_MINOR 2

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
    npu_le32 sequence; /* not 0, and not the previous request's */
    npu_le16 command;
    npu_le16 context;
    union {
        struct {
            npu_le64 root;   /* the top page table's offset in device memory */
            npu_le64 cookie; /* returned in events: tells a context from its id's earlier owners */
            npu_le64 fp_flags; /* to start with; for a context that is being restored */
        } create;
        struct {
            npu_le16 id;
            uint8_t level;
            uint8_t rank;
            npu_le32 flags;
            npu_le64 control;   /* address of a struct npu_queue_control, aligned to its size */
            npu_le64 ring;      /* page-aligned */
            npu_le64 ring_size; /* a power of two, NPU_RING_MIN_SIZE to NPU_RING_MAX_SIZE */
        } queue;
        struct {
            npu_le64 start;
            npu_le64 size;
        } range;
        npu_le64 words[7];
    };
};

struct npu_reply {
    npu_le32 sequence; /* the request's; written last */
    npu_le32 status;
    union {
        struct {
            npu_le64 engine_ns[NPU_ENGINE_PROGRAMMABLE];
            npu_le64 fp_flags;
            npu_le64 programmable_ns; /* 0 from a firmware that lacks that engine */
        };
        /* With PAUSE's NPU_REPLY_BUSY: one that has a packet half done; 0 from older firmware. */
        npu_le64 busy_context;
        npu_le64 words[7];
    };
};

static inline npu_le64 *npu_reply_engine_ns(struct npu_reply *reply, unsigned int engine)
{
    return engine == NPU_ENGINE_PROGRAMMABLE ? &reply->programmable_ns : &reply->engine_ns[engine];
}

#define NPU_EVENT_PACKET_BYTES 208

/* A context's first fault. All its queues have stopped, and stay so until it is destroyed. */
struct npu_fault_event {
    npu_le64 cookie;
    npu_le16 context;
    npu_le16 queue;
    npu_le32 reason;         /* enum npu_fault_reason */
    npu_le64 address;        /* or the detail that the reason names */
    npu_le64 ring_position;  /* the queue's head */
    npu_le64 packet_address; /* in the ring, or in a called buffer */
    npu_le32 packet_bytes;   /* how much of the packet follows; 0 if it could not be fetched */
    npu_le32 reserved;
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
    npu_le32 event_write; /* the firmware's */
    npu_le32 event_read;  /* the host's */
    npu_le32 log_write;   /* the firmware's; old text is overwritten */
    npu_le32 reserved[29];
    struct npu_fault_event events[NPU_EVENT_SLOTS];
    char log[NPU_LOG_SIZE];
};

#endif
