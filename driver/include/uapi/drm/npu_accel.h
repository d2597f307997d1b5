/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
#ifndef _NPU_ACCEL_H_
#define _NPU_ACCEL_H_

#include "drm.h"

#if defined(__cplusplus)
extern "C" {
#endif

/**
 * DOC: Rules for change
 *
 * - Ioctls, enumerators, flags and fields are only ever appended. Zero in a new
 *   input field selects the old behaviour.
 * - Padding, unknown flags and fields that the driver does not know must be 0,
 *   or the call fails with EINVAL. Padding in results reads as 0.
 * - Structures are a multiple of 8 bytes and have no implicit padding.
 * - Arrays carry a count and a stride, and query results a size.
 * - Each addition raises the driver's minor version.
 *
 * Packets, queue control blocks, semaphores and the reasons for faults belong to
 * the hardware, and are defined in npu_packet.h. Registers and doorbells are in
 * npu_regs.h. Both are installed beside this file, which compiles without them.
 *
 * DOC: Common errors
 *
 * EINVAL: a bad argument. ENOENT: no such handle or queue. EFAULT: a bad
 * pointer. ENXIO: the call needs a context and the file has none.
 * EOPNOTSUPP: not in this context's mode. EDQUOT: past one of the user's
 * limits. ENOSPC: the device has no memory, context or queue left.
 * ECANCELED: the context or queue has stopped; see DRM_NPU_QUERY_CONTEXT.
 * ENODEV: the device is gone. No call fails with EAGAIN.
 *
 * DOC: Limits
 *
 * A file's charges go to the real user who opened it, and all of that user's
 * files share each limit. Pinned memory is counted over all devices, and the
 * rest for each device.
 */

#define DRM_NPU_QUERY			0x00
#define DRM_NPU_CONTEXT_CREATE		0x01
#define DRM_NPU_CONTEXT_RESET		0x02
#define DRM_NPU_BO_CREATE		0x03
#define DRM_NPU_BO_USERPTR		0x04
#define DRM_NPU_BO_INFO			0x05
#define DRM_NPU_VM_BIND			0x06
#define DRM_NPU_QUEUE_CREATE		0x07
#define DRM_NPU_QUEUE_DESTROY		0x08
#define DRM_NPU_SUBMIT			0x09
#define DRM_NPU_WAIT			0x0a
#define DRM_NPU_WAKE			0x0b
#define DRM_NPU_INJECT			0x0c

#define DRM_IOCTL_NPU_QUERY \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_NPU_QUERY, struct drm_npu_query)
#define DRM_IOCTL_NPU_CONTEXT_CREATE \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_NPU_CONTEXT_CREATE, struct drm_npu_context_create)
#define DRM_IOCTL_NPU_CONTEXT_RESET \
	DRM_IOW(DRM_COMMAND_BASE + DRM_NPU_CONTEXT_RESET, struct drm_npu_context_reset)
#define DRM_IOCTL_NPU_BO_CREATE \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_NPU_BO_CREATE, struct drm_npu_bo_create)
#define DRM_IOCTL_NPU_BO_USERPTR \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_NPU_BO_USERPTR, struct drm_npu_bo_userptr)
#define DRM_IOCTL_NPU_BO_INFO \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_NPU_BO_INFO, struct drm_npu_bo_info)
#define DRM_IOCTL_NPU_VM_BIND \
	DRM_IOW(DRM_COMMAND_BASE + DRM_NPU_VM_BIND, struct drm_npu_vm_bind)
#define DRM_IOCTL_NPU_QUEUE_CREATE \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_NPU_QUEUE_CREATE, struct drm_npu_queue_create)
#define DRM_IOCTL_NPU_QUEUE_DESTROY \
	DRM_IOW(DRM_COMMAND_BASE + DRM_NPU_QUEUE_DESTROY, struct drm_npu_queue_destroy)
#define DRM_IOCTL_NPU_SUBMIT \
	DRM_IOW(DRM_COMMAND_BASE + DRM_NPU_SUBMIT, struct drm_npu_submit)
#define DRM_IOCTL_NPU_WAIT \
	DRM_IOW(DRM_COMMAND_BASE + DRM_NPU_WAIT, struct drm_npu_wait)
#define DRM_IOCTL_NPU_WAKE \
	DRM_IOW(DRM_COMMAND_BASE + DRM_NPU_WAKE, struct drm_npu_wake)
#define DRM_IOCTL_NPU_INJECT \
	DRM_IOW(DRM_COMMAND_BASE + DRM_NPU_INJECT, struct drm_npu_inject)

/** enum drm_npu_query_type - What DRM_IOCTL_NPU_QUERY returns */
enum drm_npu_query_type {
	/** @DRM_NPU_QUERY_DEVICE: struct drm_npu_device_info */
	DRM_NPU_QUERY_DEVICE,
	/** @DRM_NPU_QUERY_USAGE: struct drm_npu_usage */
	DRM_NPU_QUERY_USAGE,
	/** @DRM_NPU_QUERY_CONTEXT: struct drm_npu_context_info; needs a context */
	DRM_NPU_QUERY_CONTEXT,
};

/** struct drm_npu_query - Argument of DRM_IOCTL_NPU_QUERY */
struct drm_npu_query {
	/** @type: enum drm_npu_query_type */
	__u32 type;
	/**
	 * @size: In: bytes at @pointer; any past the driver's structure are
	 * zeroed. Out: the size of the driver's structure.
	 */
	__u32 size;
	/** @pointer: Where the result goes. If it and @size are 0, only @size is set. */
	__u64 pointer;
};

/** struct drm_npu_device_info - Properties of the device, and the user's limits */
struct drm_npu_device_info {
	/** @uuid: Identifies the device. */
	__u8 uuid[16];
	/** @firmware_version: For people; NUL-terminated. */
	char firmware_version[32];
	/** @pci_address: Such as "0000:01:00.0"; NUL-terminated. */
	char pci_address[16];
	/** @hw_revision: The hardware's revision. */
	__u32 hw_revision;
	/** @api_major: Version of the packet format. */
	__u16 api_major;
	/** @api_minor: Rises with each compatible addition to it. */
	__u16 api_minor;
	/** @memory_size: Bytes of device memory. */
	__u64 memory_size;
	/** @va_start: The lowest address that can be bound. */
	__u64 va_start;
	/** @va_end: One past the highest. */
	__u64 va_end;
	/** @page_size: Sizes, offsets and addresses are multiples of this. */
	__u32 page_size;
	/** @huge_page_size: Addresses and offsets aligned to this translate faster. */
	__u32 huge_page_size;
	/** @threads: Tiles that the device runs at once. */
	__u32 threads;
	/** @max_queues: The limit on queues. */
	__u32 max_queues;
	/** @max_memory: The limit on device memory, page tables included, in bytes. */
	__u64 max_memory;
	/** @max_pinned: The limit on host and user-pointer objects, in bytes. */
	__u64 max_pinned;
	/** @max_mappings: The limit on bound ranges. */
	__u32 max_mappings;
	/** @job_timeout_ms: How long a job of a new fenced queue may run. */
	__u32 job_timeout_ms;
};

/** struct drm_npu_usage - Counters of the device and of this file */
struct drm_npu_usage {
	/** @memory_free: Bytes of device memory that nobody has. */
	__u64 memory_free;
	/** @time_ns: The clock of the device's timestamps. */
	__u64 time_ns;
	/** @busy_ns: How much of that time a command was running. */
	__u64 busy_ns;
	/** @file_memory: Device memory charged to this file. */
	__u64 file_memory;
	/** @file_pinned: Host memory charged to this file. */
	__u64 file_pinned;
	/** @file_queues: This file's queues. */
	__u32 file_queues;
	/** @contexts: Everyone's contexts. */
	__u32 contexts;
	/** @queues: Everyone's queues. */
	__u32 queues;
	/** @resets: Device resets since the driver was bound. */
	__u32 resets;
};

/** enum drm_npu_mode - How a context submits work */
enum drm_npu_mode {
	/** @DRM_NPU_MODE_FENCED: By DRM_IOCTL_NPU_SUBMIT, which yields dma-fences. */
	DRM_NPU_MODE_FENCED,
	/** @DRM_NPU_MODE_DIRECT: By its own rings and doorbells. It may wait on memory. */
	DRM_NPU_MODE_DIRECT,
};

/**
 * enum drm_npu_state - A context's health
 *
 * It only ever rises, until DRM_IOCTL_NPU_CONTEXT_RESET.
 */
enum drm_npu_state {
	/** @DRM_NPU_STATE_OK: Running. */
	DRM_NPU_STATE_OK,
	/** @DRM_NPU_STATE_QUEUE_LOST: A job timed out. Its queue has stopped; the others run. */
	DRM_NPU_STATE_QUEUE_LOST,
	/** @DRM_NPU_STATE_FAULTED: The context did something wrong. All its queues have stopped. */
	DRM_NPU_STATE_FAULTED,
	/** @DRM_NPU_STATE_DEVICE_RESET: The device was reset or halted, and work was lost. */
	DRM_NPU_STATE_DEVICE_RESET,
	/** @DRM_NPU_STATE_GONE: The device is gone, and every ioctl fails with ENODEV. */
	DRM_NPU_STATE_GONE,
};

/** enum drm_npu_cause - Why a context left DRM_NPU_STATE_OK */
enum drm_npu_cause {
	/** @DRM_NPU_CAUSE_NONE: It has not. */
	DRM_NPU_CAUSE_NONE,
	/** @DRM_NPU_CAUSE_FAULT: The firmware reported a fault, which has a reason. */
	DRM_NPU_CAUSE_FAULT,
	/** @DRM_NPU_CAUSE_JOB_TIMEOUT: A fenced job ran for too long. */
	DRM_NPU_CAUSE_JOB_TIMEOUT,
	/** @DRM_NPU_CAUSE_FIRMWARE_CRASH: The device's processor trapped. */
	DRM_NPU_CAUSE_FIRMWARE_CRASH,
	/** @DRM_NPU_CAUSE_FIRMWARE_HANG: The firmware stopped answering, or answered nonsense. */
	DRM_NPU_CAUSE_FIRMWARE_HANG,
	/** @DRM_NPU_CAUSE_BUS_ERROR: PCIe reported an uncorrectable error. */
	DRM_NPU_CAUSE_BUS_ERROR,
	/** @DRM_NPU_CAUSE_REQUESTED: An administrator reset the device, or the file its context. */
	DRM_NPU_CAUSE_REQUESTED,
	/** @DRM_NPU_CAUSE_REMOVED: The device was unplugged or unbound, or would not restart. */
	DRM_NPU_CAUSE_REMOVED,
	/** @DRM_NPU_CAUSE_SUSPEND: A packet would not end for system sleep. Since version 1.1. */
	DRM_NPU_CAUSE_SUSPEND,
};

#define DRM_NPU_FAULT_PACKET_BYTES	208

/**
 * struct drm_npu_context_info - A context's state, and the first thing that went wrong
 *
 * @queue is set for DRM_NPU_CAUSE_FAULT and DRM_NPU_CAUSE_JOB_TIMEOUT, as is
 * @packet_address, which for a time-out is the job's buffer.
 */
struct drm_npu_context_info {
	/** @mode: enum drm_npu_mode */
	__u32 mode;
	/** @state: enum drm_npu_state */
	__u32 state;
	/** @cause: enum drm_npu_cause */
	__u32 cause;
	/** @reason: For DRM_NPU_CAUSE_FAULT, the hardware's enum npu_fault_reason. */
	__u32 reason;
	/** @queue: The guilty queue's id, or 0 if it is unknown. */
	__u32 queue;
	/** @packet_bytes: How much of @packet is filled. */
	__u32 packet_bytes;
	/** @address: The address, or the detail that @reason names. */
	__u64 address;
	/** @ring_position: A direct queue's head at the fault. */
	__u64 ring_position;
	/** @packet_address: Where the packet was fetched from. */
	__u64 packet_address;
	/** @packet: The start of the packet. */
	__u8 packet[DRM_NPU_FAULT_PACKET_BYTES];
};

/**
 * struct drm_npu_status - A page that shows a context's health without a system call
 *
 * It changes before any fence signals an error, and stays readable after the
 * device is gone.
 */
struct drm_npu_status {
	/** @state: enum drm_npu_state */
	__u32 state;
	/** @cause: enum drm_npu_cause */
	__u32 cause;
};

/**
 * struct drm_npu_context_create - Argument of DRM_IOCTL_NPU_CONTEXT_CREATE
 *
 * Gives the file its address space, which lasts until the file is closed. A
 * second call fails with EEXIST. Queries and buffer objects need no context.
 */
struct drm_npu_context_create {
	/** @mode: enum drm_npu_mode */
	__u32 mode;
	/** @flags: Must be 0. */
	__u32 flags;
	/** @status_offset: Out: mmap() offset of a struct drm_npu_status; shared, read-only. */
	__u64 status_offset;
};

/**
 * struct drm_npu_context_reset - Argument of DRM_IOCTL_NPU_CONTEXT_RESET
 *
 * Aborts the context's work, destroys its queues and returns it to
 * DRM_NPU_STATE_OK. Objects, their contents and their bindings stay. If the
 * device is being reset, the call waits for that.
 */
struct drm_npu_context_reset {
	/** @flags: Must be 0. */
	__u32 flags;
	/** @pad: Must be 0. */
	__u32 pad;
};

/** enum drm_npu_placement - Where an object's memory is */
enum drm_npu_placement {
	/** @DRM_NPU_PLACEMENT_DEVICE: Device memory. */
	DRM_NPU_PLACEMENT_DEVICE,
	/** @DRM_NPU_PLACEMENT_HOST: Pinned, coherent host memory. */
	DRM_NPU_PLACEMENT_HOST,
	/** @DRM_NPU_PLACEMENT_USERPTR: The process's own pages. */
	DRM_NPU_PLACEMENT_USERPTR,
	/** @DRM_NPU_PLACEMENT_PEER: Imported: another NPU's device memory. */
	DRM_NPU_PLACEMENT_PEER,
	/** @DRM_NPU_PLACEMENT_IMPORTED: Imported: any other dma-buf. */
	DRM_NPU_PLACEMENT_IMPORTED,
};

/**
 * struct drm_npu_bo_create - Argument of DRM_IOCTL_NPU_BO_CREATE
 *
 * The object reads as zero, and can be shared through PRIME. It lives for as
 * long as a handle, a binding, a mapping or a dma-buf refers to it. Importing
 * one object twice into a file gives the same handle, which one close ends.
 */
struct drm_npu_bo_create {
	/** @size: In bytes; a multiple of the page size. */
	__u64 size;
	/** @placement: DRM_NPU_PLACEMENT_DEVICE or DRM_NPU_PLACEMENT_HOST. */
	__u32 placement;
	/** @flags: Must be 0. */
	__u32 flags;
	/** @mmap_offset: Out: for mmap() with MAP_SHARED, from the object's start. */
	__u64 mmap_offset;
	/** @handle: Out: the GEM handle. */
	__u32 handle;
	/** @pad: Must be 0. */
	__u32 pad;
};

/* The device may only read the object. */
#define DRM_NPU_BO_READ_ONLY		(1U << 0)

/**
 * struct drm_npu_bo_userptr - Argument of DRM_IOCTL_NPU_BO_USERPTR
 *
 * Pins the pages that are in the range now. They count against the user's limit
 * (EDQUOT) and against RLIMIT_MEMLOCK (ENOMEM). The object can be neither
 * mapped nor exported: register the range with each device. A range that cannot
 * be pinned, such as another object's mapping, fails with EFAULT.
 */
struct drm_npu_bo_userptr {
	/** @pointer: Page-aligned. */
	__u64 pointer;
	/** @size: A multiple of the page size. */
	__u64 size;
	/** @flags: DRM_NPU_BO_READ_ONLY, or 0. */
	__u32 flags;
	/** @handle: Out: the GEM handle. */
	__u32 handle;
};

/** struct drm_npu_bo_info - Argument of DRM_IOCTL_NPU_BO_INFO */
struct drm_npu_bo_info {
	/** @handle: The GEM handle. */
	__u32 handle;
	/** @pad: Must be 0. */
	__u32 pad;
	/** @size: Out: in bytes. */
	__u64 size;
	/**
	 * @mmap_offset: Out: as in struct drm_npu_bo_create. It is 0 for a user
	 * pointer, and for an import from another device: map the dma-buf.
	 */
	__u64 mmap_offset;
	/** @placement: Out: enum drm_npu_placement */
	__u32 placement;
	/** @flags: Out: DRM_NPU_BO_READ_ONLY, or 0. */
	__u32 flags;
};

/** enum drm_npu_bind_op - What DRM_IOCTL_NPU_VM_BIND does */
enum drm_npu_bind_op {
	/** @DRM_NPU_BIND_MAP: Binds part of an object to a free range, or fails with EEXIST. */
	DRM_NPU_BIND_MAP,
	/**
	 * @DRM_NPU_BIND_UNMAP: Removes every binding in the range, which must
	 * not cut through one. On return the device has stopped using them, and
	 * work that still refers to them faults. Only @address and @size are set.
	 */
	DRM_NPU_BIND_UNMAP,
};

/* Writes fault. A read-only object needs this flag, or binding fails with EACCES. */
#define DRM_NPU_BIND_READ_ONLY		(1U << 0)

/**
 * struct drm_npu_vm_bind - Argument of DRM_IOCTL_NPU_VM_BIND
 *
 * Synchronous, and allowed in a context that has stopped. A failure changes
 * nothing.
 */
struct drm_npu_vm_bind {
	/** @op: enum drm_npu_bind_op */
	__u32 op;
	/** @flags: DRM_NPU_BIND_READ_ONLY, or 0. */
	__u32 flags;
	/** @handle: The object. */
	__u32 handle;
	/** @pad: Must be 0. */
	__u32 pad;
	/** @offset: Into the object. */
	__u64 offset;
	/** @address: In the context's address space. */
	__u64 address;
	/** @size: In bytes. */
	__u64 size;
};

/**
 * enum drm_npu_priority - A queue's priority
 *
 * A fenced queue is ranked against everyone's, and a high one needs
 * CAP_SYS_NICE (EACCES). A direct queue is ranked only among its context's.
 */
enum drm_npu_priority {
	/** @DRM_NPU_PRIORITY_LOW: Yields to the others. */
	DRM_NPU_PRIORITY_LOW,
	/** @DRM_NPU_PRIORITY_NORMAL: The usual one. */
	DRM_NPU_PRIORITY_NORMAL,
	/** @DRM_NPU_PRIORITY_HIGH: Preempts the others. */
	DRM_NPU_PRIORITY_HIGH,
};

/**
 * struct drm_npu_queue_create - Argument of DRM_IOCTL_NPU_QUEUE_CREATE
 *
 * A direct queue's ring and control block are in memory that the caller has
 * bound, and it starts at the head found there. In fenced mode the kernel owns
 * them, and @ring, @ring_size and @control must be 0.
 */
struct drm_npu_queue_create {
	/** @priority: enum drm_npu_priority */
	__u32 priority;
	/** @flags: Must be 0. */
	__u32 flags;
	/** @ring: Device address; page-aligned. */
	__u64 ring;
	/** @ring_size: A power of two from NPU_RING_MIN_SIZE to NPU_RING_MAX_SIZE. */
	__u64 ring_size;
	/** @control: Device address of a struct npu_queue_control, aligned to its size. */
	__u64 control;
	/**
	 * @doorbell_offset: Out, in direct mode: mmap() offset of the doorbell's
	 * page; shared, and not inherited by fork(). Once the queue or the
	 * device is gone, writes to it do nothing.
	 */
	__u64 doorbell_offset;
	/** @id: Out: names the queue in this file; never 0. */
	__u32 id;
	/** @pad: Must be 0. */
	__u32 pad;
};

/**
 * struct drm_npu_queue_destroy - Argument of DRM_IOCTL_NPU_QUEUE_DESTROY
 *
 * Aborts the queue's work. Unfinished jobs signal with ECANCELED.
 */
struct drm_npu_queue_destroy {
	/** @id: The queue. */
	__u32 id;
	/** @pad: Must be 0. */
	__u32 pad;
};

/* Signal the syncobj when the job ends. Without it, the job waits for the syncobj. */
#define DRM_NPU_SYNC_SIGNAL		(1U << 0)

/** struct drm_npu_sync - A syncobj that a job waits for or signals */
struct drm_npu_sync {
	/** @handle: The syncobj. One that is waited for must have a fence already. */
	__u32 handle;
	/** @flags: DRM_NPU_SYNC_SIGNAL, or 0. */
	__u32 flags;
	/** @point: On its timeline, or 0 for a binary syncobj. */
	__u64 point;
};

#define DRM_NPU_MAX_SYNCS		1024
#define DRM_NPU_MAX_PENDING_JOBS	4096

/* The buffer holds only engine packets; see NPU_CALL_CHAIN. */
#define DRM_NPU_SUBMIT_CHAIN		(1U << 0)

/**
 * struct drm_npu_submit - Argument of DRM_IOCTL_NPU_SUBMIT; fenced mode only
 *
 * Runs a buffer of packets as a CALL packet does, so the buffer may call once
 * more. It must stay bound until the job ends. A queue's jobs run in order, and
 * the call sleeps while DRM_NPU_MAX_PENDING_JOBS of them are unfinished. There
 * is no implicit synchronisation on shared objects.
 *
 * A job's fence always signals. Its error is EIO after a fault, ETIMEDOUT after
 * a time-out, ENODEV if the device went, and otherwise ECANCELED.
 */
struct drm_npu_submit {
	/** @queue: The queue's id. */
	__u32 queue;
	/** @flags: DRM_NPU_SUBMIT_CHAIN, or 0. */
	__u32 flags;
	/** @address: Device address of the packets; 8-byte aligned. 0 if @size is. */
	__u64 address;
	/** @size: Their bytes; a multiple of 8. With 0 the job only waits and signals. */
	__u32 size;
	/** @pad: Must be 0. */
	__u32 pad;
	/** @syncs: Pointer to an array of struct drm_npu_sync. */
	__u64 syncs;
	/** @sync_count: Its length; at most DRM_NPU_MAX_SYNCS. */
	__u32 sync_count;
	/** @sync_stride: Bytes from one element to the next. */
	__u32 sync_stride;
};

/**
 * struct drm_npu_wait - Argument of DRM_IOCTL_NPU_WAIT; either mode
 *
 * The sleep in the protocol of struct npu_semaphore, as FUTEX_WAIT would be: the
 * caller reads the epoch and joins the sleepers first. The driver only reads the
 * semaphore, which any device or process may signal.
 *
 * Returns 0 once the semaphore has reached @value or its epoch is not @epoch.
 * Otherwise it fails with ETIME at the deadline, and with ECANCELED or ENODEV as
 * soon as the context is not DRM_NPU_STATE_OK.
 */
struct drm_npu_wait {
	/**
	 * @address: Device address of the semaphore; 32-byte aligned. It must be
	 * bound (EFAULT), and not to another driver's dma-buf (EOPNOTSUPP).
	 */
	__u64 address;
	/** @value: The target. */
	__u64 value;
	/** @deadline_ns: On CLOCK_MONOTONIC. 0 polls, and INT64_MAX waits for ever. */
	__s64 deadline_ns;
	/** @epoch: What the caller read before it joined the sleepers. */
	__u32 epoch;
	/** @flags: Must be 0. */
	__u32 flags;
};

/* Wake callers of DRM_IOCTL_NPU_WAIT, on any device, whose semaphores have changed. */
#define DRM_NPU_WAKE_HOST		(1U << 0)
/* Make every device look at the semaphores that it sleeps on. */
#define DRM_NPU_WAKE_DEVICE		(1U << 1)

/** struct drm_npu_wake - Argument of DRM_IOCTL_NPU_WAKE, for after the CPU signals */
struct drm_npu_wake {
	/** @flags: DRM_NPU_WAKE_HOST, DRM_NPU_WAKE_DEVICE or both. */
	__u32 flags;
	/** @pad: Must be 0. */
	__u32 pad;
};

/** enum drm_npu_inject_kind - Faults on demand */
enum drm_npu_inject_kind {
	/** @DRM_NPU_INJECT_CLEAR: Disarms the scope's faults, and ends its slowness. */
	DRM_NPU_INJECT_CLEAR,
	/** @DRM_NPU_INJECT_ENGINE_HANG: An engine command never ends. */
	DRM_NPU_INJECT_ENGINE_HANG,
	/** @DRM_NPU_INJECT_MEMORY_ERROR: An engine command meets an uncorrectable error. */
	DRM_NPU_INJECT_MEMORY_ERROR,
	/** @DRM_NPU_INJECT_SLOW: Each engine command takes @arg microseconds longer. */
	DRM_NPU_INJECT_SLOW,
	/** @DRM_NPU_INJECT_FIRMWARE_CRASH: The processor traps. Device-wide, as are the rest. */
	DRM_NPU_INJECT_FIRMWARE_CRASH,
	/** @DRM_NPU_INJECT_FIRMWARE_HANG: The processor stops, and tells nobody. */
	DRM_NPU_INJECT_FIRMWARE_HANG,
	/** @DRM_NPU_INJECT_LOST_INTERRUPT: The next @arg interrupts, at least 1, are dropped. */
	DRM_NPU_INJECT_LOST_INTERRUPT,
	/** @DRM_NPU_INJECT_DEVICE_GONE: The device falls off the bus. */
	DRM_NPU_INJECT_DEVICE_GONE,
};

/** enum drm_npu_inject_scope - Whose packets count, and suffer */
enum drm_npu_inject_scope {
	/** @DRM_NPU_SCOPE_CONTEXT: This file's context, until it is reset. */
	DRM_NPU_SCOPE_CONTEXT,
	/** @DRM_NPU_SCOPE_DEVICE: Everyone's. The file needs no context. */
	DRM_NPU_SCOPE_DEVICE,
	/** @DRM_NPU_SCOPE_CLIENT: The context of the file that @client names (ENOENT). */
	DRM_NPU_SCOPE_CLIENT,
};

/* Limit on @arg of DRM_NPU_INJECT_SLOW: ten seconds. */
#define DRM_NPU_INJECT_MAX_SLOW_US	10000000

/**
 * struct drm_npu_inject - Argument of DRM_IOCTL_NPU_INJECT
 *
 * A device-wide kind, or any scope but DRM_NPU_SCOPE_CONTEXT, needs
 * CAP_SYS_ADMIN (EPERM). A driver that was built without
 * CONFIG_DRM_ACCEL_NPU_FAULT_INJECTION refuses every call with EOPNOTSUPP.
 */
struct drm_npu_inject {
	/** @kind: enum drm_npu_inject_kind */
	__u32 kind;
	/** @scope: enum drm_npu_inject_scope */
	__u32 scope;
	/** @after: Packets that pass unharmed first. With 0 a device-wide kind strikes now. */
	__u64 after;
	/** @arg: For the kinds that name it; otherwise 0. */
	__u64 arg;
	/** @client: For DRM_NPU_SCOPE_CLIENT, a drm-client-id from fdinfo; otherwise 0. */
	__u64 client;
};

#if defined(__cplusplus)
}
#endif

#endif /* _NPU_ACCEL_H_ */
