/* SPDX-License-Identifier: MIT */
/*
 * The device as its firmware sees it: the RV64IM core's address map, and the registers of the units
 * around it. The core has no privilege levels and takes no interrupts. Any exception halts it in
 * NPU_CORE_CRASHED, and WFI returns once NPU_IO_NEXT has something to report, or sooner.
 */
#ifndef NPU_CORE_H
#define NPU_CORE_H

#define NPU_CORE_RAM_SIZE  0x400000   /* at 0, zeroed at boot */
#define NPU_CORE_CODE_SIZE 0x40000    /* the part of it that can be executed */
#define NPU_CORE_SHARED    0x10000000 /* struct npu_shared */
#define NPU_CORE_PACKET    0x20000000 /* the selected queue's packet, read-only */
#define NPU_CORE_IO        0x30000000 /* 64-bit registers, indexed by enum npu_io */

#ifndef __ASSEMBLER__

/*
 * Using a register in the wrong state, such as one of a queue that does not exist, is an access
 * fault of the core. A mistake of the queue's user is not: it sets the queue's NPU_IO_FAULT.
 */
enum npu_io {
    NPU_IO_NEXT,      /* r: pops a queue that needs a look (perhaps in vain), or an NPU_NEXT_* */
    NPU_IO_TIME,      /* r */
    NPU_IO_TIMER,     /* w: the time at which to report NPU_NEXT_TIMER, once */
    NPU_IO_READY,     /* w: enters NPU_CORE_READY */
    NPU_IO_INTERRUPT, /* w: raises this vector */
    NPU_IO_ADDRESS,   /* w: the operand of the registers marked (A) */

    /* The selected context. */
    NPU_IO_CONTEXT,         /* w: selects */
    NPU_IO_CONTEXT_CREATE,  /* r: (A) is the root table; 0 if it failed */
    NPU_IO_CONTEXT_DESTROY, /* w: its queues must be gone */
    NPU_IO_INVALIDATE,      /* w: drops translations of this many bytes from (A) */
    NPU_IO_ENGINE_TIME,     /* r: ns that it has used of engine (A) */
    NPU_IO_FP_FLAGS,        /* rw */
    NPU_IO_TLB_HITS,        /* r */
    NPU_IO_TLB_MISSES,      /* r */

    /* The selected queue, and its fetch unit. */
    NPU_IO_QUEUE,        /* w: selects */
    NPU_IO_RING_CONTEXT, /* w: for QUEUE_CREATE, the address space of ring and control block */
    NPU_IO_RING,         /* w: for QUEUE_CREATE */
    NPU_IO_RING_SIZE,    /* w: for QUEUE_CREATE */
    NPU_IO_QUEUE_CREATE, /* r: in the selected context, control block at (A); an npu_reply_status */
    NPU_IO_QUEUE_DESTROY,  /* w */
    NPU_IO_FETCH,          /* r: copies the next packet; its header, or 0 if none or on a fault */
    NPU_IO_RETIRE,         /* w: moves past the packet and this many more bytes */
    NPU_IO_CALL,           /* w: moves into the buffer at (A); its size | flags << 32 */
    NPU_IO_DEPTH,          /* r: calls in progress */
    NPU_IO_REMAINING,      /* r: bytes submitted after the packet, in its ring or buffer */
    NPU_IO_HEAD,           /* r */
    NPU_IO_PACKET_ADDRESS, /* r */
    NPU_IO_PACKET_BYTES,   /* r: how much of the packet was fetched */
    NPU_IO_FAULT,          /* r: an npu_fault_reason; sticky */
    NPU_IO_FAULT_ADDRESS,  /* r */

    /* Memory at (A) in the selected queue's context. Accesses must be aligned. */
    NPU_IO_WORD32,          /* rw */
    NPU_IO_WORD64,          /* rw */
    NPU_IO_SEMAPHORE,       /* rw: a write wakes sleepers, like the next two */
    NPU_IO_SEMAPHORE_ADD,   /* w */
    NPU_IO_SEMAPHORE_MAX,   /* w */
    NPU_IO_WATCH_SEMAPHORE, /* w: reports the queue once the semaphore reaches this value */
    NPU_IO_WATCH_TIME,      /* w: reports the queue at this time; a queue has one watch */

    /* The selected queue's engine command. The queue is reported when it stops running. */
    NPU_IO_DISPATCH,    /* r: validates the packet, and runs it if it is small; an npu_job_state */
    NPU_IO_JOB_ENGINE,  /* r */
    NPU_IO_JOB_START,   /* w: from NPU_JOB_PAUSED; its engine must be free */
    NPU_IO_JOB_PREEMPT, /* w: start no more tiles */
    NPU_IO_JOB_STATE,   /* r: any answer but NPU_JOB_RUNNING frees the engine */
    NPU_IO_JOB_TILES,   /* r: tiles executing now */
    NPU_IO_ABORT,       /* w: resets the engine if the queue has one; drops its command and watch */
};

#define NPU_NEXT_NONE    0x10000
#define NPU_NEXT_MAILBOX 0x10001
#define NPU_NEXT_TIMER   0x10002

enum npu_job_state {
    NPU_JOB_DONE,
    NPU_JOB_PAUSED,
    NPU_JOB_RUNNING,
    NPU_JOB_FAULT,
    NPU_JOB_RETRY, /* dispatch again when the queue is reported */
};

#endif
#endif
