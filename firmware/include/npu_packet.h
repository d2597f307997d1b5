/* SPDX-License-Identifier: MIT */
/*
 * Queues, semaphores, and the packets that the firmware runs itself. Each engine's packets have a
 * header of their own, npu_packet_ENGINE.h. Addresses are the context's virtual addresses. Reserved
 * fields and unknown flags must be 0.
 */
#ifndef NPU_PACKET_H
#define NPU_PACKET_H

#include "npu_types.h"

/*
 * A counter that can be slept on; 32-byte aligned. A store wakes nobody, so both sides follow this
 * protocol, with sequentially consistent accesses:
 *
 * To sleep until value >= target: read epoch; with a compare-and-swap, lower the threshold in
 * sleepers to target and add your NPU_SLEEPER_* bit; look at value again; sleep while epoch stands.
 *
 * After changing value: if npu_sleepers_due(), swap sleepers with 0, increment epoch, and wake
 * those whose bits were set. The device wakes a futex on epoch, and raises NPU_IRQ_PROGRESS for the
 * host. The host wakes a device with NPU_DOORBELL_WAKE, or with that futex where it shares its
 * kernel.
 */
struct npu_semaphore {
    npu_le64 value;
    npu_le64 sleepers; /* 0, or the lowest target << 2 | NPU_SLEEPER_* */
    npu_le32 epoch;
    npu_le32 reserved[3];
};

#define NPU_SLEEPER_HOST   1ULL
#define NPU_SLEEPER_DEVICE 2ULL
#define NPU_SLEEPER_BITS   3ULL

/* What sleepers becomes when one more joins. */
static inline uint64_t npu_sleepers_join(uint64_t sleepers, uint64_t target, uint64_t who)
{
    uint64_t threshold = target >> 62 ? ~NPU_SLEEPER_BITS : target << 2;

    if (sleepers && (sleepers & ~NPU_SLEEPER_BITS) < threshold)
        return sleepers | who;
    return threshold | (sleepers & NPU_SLEEPER_BITS) | who;
}

static inline int npu_sleepers_due(uint64_t sleepers, uint64_t value)
{
    return sleepers && value >= sleepers >> 2;
}

/*
 * A queue runs the packets of its ring one after another. Positions count bytes and never wrap; a
 * packet may wrap round the ring's end. The head is the queue's completion counter: it passes a
 * packet once all of that packet's effects are visible.
 */
struct npu_queue_control {
    npu_le64 tail;  /* the host's; ring the doorbell after moving it */
    npu_le32 watch; /* NPU_WATCH_*; starts as 0 */
    npu_le32 reserved0[13];
    struct npu_semaphore head; /* the device's */
    npu_le64 reserved1[4];
};

/*
 * A host may always ring, but need not while the device is bound to read the tail again. Both sides
 * use sequentially consistent accesses:
 *
 * The host stores the tail, then reads watch. If that is ON, it is done. If it is OFF, the host
 * stores ON and then rings. If it is anything else, the host only rings.
 *
 * The device stores OFF, then reads the tail once more, before it leaves a queue to its doorbell.
 */
#define NPU_WATCH_OFF 1
#define NPU_WATCH_ON  2

#define NPU_RING_MIN_SIZE 0x1000
#define NPU_RING_MAX_SIZE 0x1000000

enum npu_engine_id {
    NPU_ENGINE_DMA,
    NPU_ENGINE_CUBE,
    NPU_ENGINE_VECTOR,
    NPU_ENGINE_INDEX,
    NPU_ENGINE_RANDOM,
    NPU_ENGINE_PROGRAMMABLE,
    NPU_ENGINE_COUNT,
};

enum npu_packet_type {
    NPU_PACKET_NOP = 1, /* of any size */
    NPU_PACKET_CALL,
    NPU_PACKET_SKIP,
    NPU_PACKET_SIGNAL,
    NPU_PACKET_WAIT,
    NPU_PACKET_WRITE,
    NPU_PACKET_POLL,
    NPU_PACKET_TIMESTAMP,
    NPU_PACKET_STATUS,
    NPU_PACKET_DELAY,
};

/* Each engine has 16 packet types. */
#define NPU_PACKET_ENGINE_TYPE(engine, op) (((engine) + 1) << 4 | (op))
#define NPU_PACKET_ENGINE(type)            (((type) >> 4) - 1)

#define NPU_PACKET_MAX_SIZE  4096
#define NPU_PACKET_INTERRUPT (1U << 0) /* raise NPU_IRQ_PROGRESS once the head has passed it */

struct npu_packet_header {
    uint8_t type;
    uint8_t flags;
    npu_le16 size; /* with the header; a multiple of 8 */
    npu_le32 tag;  /* the submitter's own; comes back in a fault report */
};

/* Runs the packets in a buffer, which may itself call once more. */
struct npu_packet_call {
    struct npu_packet_header header;
    npu_le64 address; /* 8-byte aligned */
    npu_le32 size;
    npu_le32 flags;
};

#define NPU_CALL_DEPTH 2
/* The buffer holds only engine packets, which the fetch unit feeds to the engines by itself. */
#define NPU_CALL_CHAIN (1U << 0)

enum npu_hw_compare {
    NPU_HW_COMPARE_EQ,
    NPU_HW_COMPARE_NE,
    NPU_HW_COMPARE_GE,  /* unsigned */
    NPU_HW_COMPARE_AND, /* memory & value is not 0 */
    NPU_HW_COMPARE_COUNT,
};

/*
 * Packets on an aligned word of plain memory.
 * WRITE stores value. POLL blocks until the comparison holds; nobody wakes it, so it notices within
 * about a millisecond. SKIP passes over the next skip bytes of packets if the comparison holds.
 */
struct npu_packet_word {
    struct npu_packet_header header;
    npu_le64 address;
    npu_le64 value;
    uint8_t width;   /* 4 or 8 */
    uint8_t compare; /* 0 in WRITE */
    npu_le16 reserved;
    npu_le32 skip; /* SKIP only; they must have been submitted together with it */
};

enum npu_signal_mode {
    NPU_SIGNAL_SET,
    NPU_SIGNAL_ADD,
    NPU_SIGNAL_MAX,
};

enum npu_wait_mode {
    NPU_WAIT_REACH, /* until the semaphore is at least value */
    NPU_WAIT_TAKE,  /* the same, then subtract value; for a semaphore with one waiter */
};

/* SIGNAL and WAIT, on a struct npu_semaphore in writable memory. */
struct npu_packet_semaphore {
    struct npu_packet_header header;
    npu_le64 address;
    npu_le64 value;
    npu_le32 mode;
    npu_le32 reserved;
};

/* TIMESTAMP stores NPU_REG_TIME; STATUS stores a struct npu_context_status. 8-byte aligned. */
struct npu_packet_report {
    struct npu_packet_header header;
    npu_le64 address;
    npu_le32 flags;
    npu_le32 reserved;
};

#define NPU_STATUS_CLEAR (1U << 0) /* STATUS: clear fp_flags after storing them */

#define NPU_FP_INVALID  (1U << 0)
#define NPU_FP_DIVIDE   (1U << 1)
#define NPU_FP_OVERFLOW (1U << 2)

struct npu_context_status {
    npu_le64 fp_flags; /* NPU_FP_*, sticky */
    npu_le64 tlb_hits;
    npu_le64 tlb_misses;
    npu_le64 reserved;
};

/* Blocks the queue for a while, holding no engine. */
struct npu_packet_delay {
    struct npu_packet_header header;
    npu_le64 nanoseconds; /* at most NPU_DELAY_MAX */
};

#define NPU_DELAY_MAX 3600000000000ULL

/* Element types of the engines' operands. */
enum npu_hw_type {
    NPU_HW_BOOL,
    NPU_HW_U8,
    NPU_HW_I8,
    NPU_HW_I16,
    NPU_HW_I32,
    NPU_HW_I64,
    NPU_HW_F16,
    NPU_HW_BF16,
    NPU_HW_F32,
    NPU_HW_F64,
    NPU_HW_U16,
    NPU_HW_U32,
    NPU_HW_U64,
    NPU_HW_F8E4M3, /* no infinity; the magnitude 0x7f is NaN */
    NPU_HW_F8E5M2,
    NPU_HW_TYPE_COUNT,
};

#define NPU_HW_MAX_DIMS 8

static inline unsigned int npu_hw_type_size(unsigned int type)
{
    return (unsigned int)(0x118428422842111ULL >> (4 * type)) & 15;
}

static inline unsigned int npu_hw_type_is_float(unsigned int type)
{
    return (type >= NPU_HW_F16 && type <= NPU_HW_F64) || type >= NPU_HW_F8E4M3;
}

/* Whether it has negative values, as every float does. */
static inline unsigned int npu_hw_type_is_signed(unsigned int type)
{
    return type > NPU_HW_U8 && (type < NPU_HW_U16 || type > NPU_HW_U64);
}

/* Why a context stopped. The comments say what the report's address holds. */
enum npu_fault_reason {
    NPU_FAULT_NONE,
    NPU_FAULT_UNMAPPED,     /* the address */
    NPU_FAULT_READ_ONLY,    /* the address */
    NPU_FAULT_BUS,          /* the address, whose page is not memory */
    NPU_FAULT_BAD_RING,     /* the tail */
    NPU_FAULT_BAD_PACKET,   /* the offset of the offending field in the packet */
    NPU_FAULT_FORBIDDEN,    /* 0: a wait on memory in a fenced queue */
    NPU_FAULT_INDEX,        /* the index that is out of range */
    NPU_FAULT_NO_WORKSPACE, /* the bytes wanted */
    NPU_FAULT_MEMORY_ERROR, /* the address of the uncorrectable error */
    NPU_FAULT_ENGINE_HANG,  /* the engine, which missed its preemption deadline and was reset */
    NPU_FAULT_PROGRAM,      /* the address of a text that says what a module's kernel did */
    NPU_FAULT_REASON_COUNT,
};

#endif
