/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_DEVICE_H
#define NPU_DEVICE_H

#include <linux/cleanup.h>
#include <linux/completion.h>
#include <linux/idr.h>
#include <linux/io-64-nonatomic-hi-lo.h>
#include <linux/pci.h>
#include <linux/rwsem.h>
#include <linux/workqueue.h>

#include <drm/drm_device.h>
#include <drm/drm_print.h>
#include <drm/npu_accel.h>

#include "npu_compat.h"
#include "npu_fw.h"
#include "npu_pgtable.h"
#include "npu_regs.h"

/* Context 0, which holds the fenced queues' rings, sees all device memory from here. */
#define NPU_KERNEL_VA	BIT_ULL(46)

/**
 * struct npu_limits - What each user may have; read as a file is opened
 * @memory: Bytes of device memory, or 0 for all of it.
 * @pinned: Bytes of host memory, on all devices together.
 * @queues: Queues.
 * @job_timeout_ms: How long a fenced job may run; read as its queue is created.
 */
struct npu_limits {
	u64 memory;
	u64 pinned;
	u64 queues;
	u64 job_timeout_ms;
};

/** struct npu_device - One NPU. It lasts as long as its files and dma-bufs. */
struct npu_device {
	/** @drm: The base class. */
	struct drm_device drm;
	/** @regs: The register BAR. */
	void __iomem *regs;
	/** @doorbells: The doorbell BAR. */
	void __iomem *doorbells;
	/** @doorbell_phys: Its address. */
	phys_addr_t doorbell_phys;
	/** @vram_phys: The memory BAR's address. */
	phys_addr_t vram_phys;
	/** @vram: Device memory. */
	struct npu_vram vram;
	/** @kernel_pgt: Context 0's page tables. */
	struct npu_pgtable kernel_pgt;
	/** @pci_state: Configuration space as probe left it, for use after a bus reset. */
	struct pci_saved_state *pci_state;

	/** @uuid: From the registers. */
	u8 uuid[16];
	/** @revision: From the registers. */
	u32 revision;
	/** @threads: From the registers. */
	u32 threads;
	/** @limits: Set through sysfs. */
	struct npu_limits limits;
	/** @memory_accounts: Each user's device memory; see npu_quota.c. */
	struct list_head memory_accounts;
	/** @queue_accounts: Each user's queues. */
	struct list_head queue_accounts;
	/** @binding_accounts: Each user's bound ranges. */
	struct list_head binding_accounts;

	/** @reset_sem: Held for reading by users of the BARs that do not hold @hw_lock. */
	struct rw_semaphore reset_sem;
	/** @unblocked: Woken when @blocked clears or @gone is set. */
	wait_queue_head_t unblocked;

	/**
	 * @hw_lock: Serialises the mailbox, and protects the firmware's state
	 * and the driver's record of it: the fields down to @coredump, and the
	 * health of contexts and queues. Fences depend on it, so nothing may
	 * allocate memory while holding it.
	 */
	struct mutex hw_lock;
	/** @fw: The firmware. */
	struct npu_fw fw;
	/** @asleep: Power management wants the core halted. */
	bool asleep;
	/** @blocked: A bit for each reset in progress, during which no BAR decodes. */
	unsigned long blocked;
	/** @gone: The device will never work again. */
	bool gone;
	/** @contexts: Every struct npu_context. */
	struct list_head contexts;
	/** @last_cookie: Tells each context loaded from all before it. */
	u64 last_cookie;
	/** @resets: How often all work has been lost. */
	u32 resets;
	/** @coredump: Space for a dump, set aside beforehand. */
	struct npu_coredump *coredump;

	/** @context_ids: Hardware context ids. */
	struct ida context_ids;
	/** @queue_ids: Hardware queue ids. */
	struct ida queue_ids;
	/** @context_count: How many of @context_ids are taken. */
	atomic_t context_count;
	/** @queue_count: How many of @queue_ids are taken. */
	atomic_t queue_count;

	/** @job_lock: Protects @busy_rings and the rings; taken by the interrupt handler. */
	spinlock_t job_lock;
	/** @busy_rings: Fenced queues with jobs on the device. */
	struct list_head busy_rings;

	/** @waiters: Those whose semaphores no other device can signal; see npu_wait.c. */
	wait_queue_head_t waiters;
	/** @wait_link: In the list through which the CPU wakes every device's @waiters. */
	struct list_head wait_link;

	/** @dma_lock: Protects @dma_bos. */
	struct mutex dma_lock;
	/** @dma_bos: Objects with DMA mappings, which must not outlast the driver's binding. */
	struct list_head dma_bos;

	/** @monitor: Handles events, checks the heartbeat, and restarts the firmware. */
	struct delayed_work monitor;
	/** @unplug_work: Withdraws a device that is gone from user space and from its peers. */
	struct work_struct unplug_work;
	/** @probed: Keeps @unplug_work from overtaking registration. */
	struct completion probed;
};

/* Runs the monitors, job schedulers and time-outs. It is frozen during system sleep. */
extern struct workqueue_struct *npu_wq;
/* Runs what waits for work on npu_wq. */
extern struct workqueue_struct *npu_retire_wq;

static inline struct npu_device *to_npu_device(struct drm_device *drm)
{
	return container_of(drm, struct npu_device, drm);
}

static inline bool npu_is_gone(const struct npu_device *ndev)
{
	return READ_ONCE(ndev->gone);
}

static inline u64 npu_read(struct npu_device *ndev, u32 reg)
{
	return readq(ndev->regs + reg);
}

static inline void npu_write(struct npu_device *ndev, u32 reg, u64 value)
{
	writeq(value, ndev->regs + reg);
}

static inline void npu_ring_doorbell(struct npu_device *ndev, u32 queue, u32 value)
{
	writel(value, ndev->doorbells + queue * NPU_DOORBELL_STRIDE);
}

static inline bool npu_is_present(struct npu_device *ndev)
{
	return upper_32_bits(npu_read(ndev, NPU_REG_ID)) == NPU_HW_MAGIC;
}

int npu_device_init(struct npu_device *ndev);
void npu_device_fini(struct npu_device *ndev);
void npu_device_lose(struct npu_device *ndev);
void npu_device_block(struct npu_device *ndev, enum drm_npu_cause cause);
void npu_device_unblock(struct npu_device *ndev, enum drm_npu_cause cause);

void npu_reset_exclude(struct npu_device *ndev);
DEFINE_GUARD(npu_no_reset, struct npu_device *, npu_reset_exclude(_T), up_read(&_T->reset_sem))

bool npu_io_enter(struct npu_device *ndev, int *idx);
void npu_io_exit(struct npu_device *ndev, int idx);
int npu_hw_begin(struct npu_device *ndev);
void npu_hw_end(struct npu_device *ndev);

#endif
