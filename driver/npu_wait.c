// SPDX-License-Identifier: GPL-2.0-only
/**
 * DOC: Waiting on semaphores
 *
 * An interrupt does not say which semaphore was signalled, so it concerns every
 * waiter whose semaphore the device can reach:
 *
 * - Most objects are private to their device. Their waiters are on the device's
 *   own queue, which its interrupt handler wakes.
 * - Any device may reach a user pointer, or an object that has been imported.
 *   Their waiters share one queue, which is left to the interrupts' threads.
 *
 * To spare waiters a stampede, the waker looks at each semaphore that is in host
 * memory, and wakes only those that are due. Device memory can be read only where
 * it is possible to sleep.
 */

#include <linux/highmem.h>
#include <linux/hrtimer.h>
#include <linux/sched/signal.h>

#include <drm/drm_managed.h>

#include "npu_bo.h"
#include "npu_context.h"
#include "npu_device.h"
#include "npu_file.h"
#include "npu_wait.h"

struct npu_waiter {
	struct wait_queue_entry entry;
	struct npu_context *ctx;
	unsigned int stops;
	const struct drm_npu_wait *args;
	/* The object that the semaphore is really in, which may be another device's. */
	struct npu_bo *bo;
	u64 offset;
	/* Which queue it is on. */
	bool shared;
};

static DECLARE_WAIT_QUEUE_HEAD(npu_shared_waiters);

/* Every device. The CPU can signal any semaphore, and says so through any of them. */
static LIST_HEAD(npu_wait_devices);
static DEFINE_SPINLOCK(npu_wait_devices_lock);

static void npu_wait_wake_queue(wait_queue_head_t *queue)
{
	if (wq_has_sleeper(queue))
		wake_up_all(queue);
}

/* Safe in any context. Returns true if npu_wait_wake_shared() has work too. */
bool npu_wait_wake_private(struct npu_device *ndev)
{
	npu_wait_wake_queue(&ndev->waiters);
	return wq_has_sleeper(&npu_shared_waiters);
}

void npu_wait_wake_shared(void)
{
	npu_wait_wake_queue(&npu_shared_waiters);
}

/* Makes everyone look again who may be waiting for the device, or on it. */
void npu_wait_wake(struct npu_device *ndev)
{
	if (npu_wait_wake_private(ndev))
		npu_wait_wake_shared();
}

static void npu_wait_wake_all(void)
{
	struct npu_device *ndev;

	scoped_guard(spinlock, &npu_wait_devices_lock) {
		list_for_each_entry(ndev, &npu_wait_devices, wait_link)
			npu_wait_wake_queue(&ndev->waiters);
	}
	npu_wait_wake_shared();
}

/* Another device is about to reach the object, so its waiters move to the shared queue. */
void npu_wait_share(struct npu_bo *bo)
{
	WRITE_ONCE(bo->shared, true);
	npu_wait_wake_queue(&to_npu_device(npu_bo_gem(bo)->dev)->waiters);
}

static void npu_wait_release(struct drm_device *drm, void *data)
{
	guard(spinlock)(&npu_wait_devices_lock);

	list_del(&to_npu_device(drm)->wait_link);
}

int npu_wait_init(struct npu_device *ndev)
{
	init_waitqueue_head(&ndev->waiters);
	scoped_guard(spinlock, &npu_wait_devices_lock)
		list_add(&ndev->wait_link, &npu_wait_devices);

	return drmm_add_action_or_reset(&ndev->drm, npu_wait_release, NULL);
}

static bool npu_waiter_host_due(struct npu_waiter *waiter)
{
	void *page = kmap_local_page(waiter->bo->pages[waiter->offset >> PAGE_SHIFT]);
	struct npu_semaphore *semaphore = page + offset_in_page(waiter->offset);
	bool due = le64_to_cpu(READ_ONCE(semaphore->value)) >= waiter->args->value ||
		   le32_to_cpu(READ_ONCE(semaphore->epoch)) != waiter->args->epoch;

	kunmap_local(page);
	return due;
}

/* Returns 1 if the wait is over, 0 if not, or an error. */
static int npu_waiter_device_due(struct npu_waiter *waiter)
{
	struct npu_device *ndev = to_npu_device(npu_bo_gem(waiter->bo)->dev);
	void __iomem *at = ndev->vram.cpu + npu_bo_address(waiter->bo, waiter->offset);
	int idx, ret;

	if (!npu_io_enter(ndev, &idx))
		return -ENODEV;

	ret = readq(at + offsetof(struct npu_semaphore, value)) >= waiter->args->value ||
	      readl(at + offsetof(struct npu_semaphore, epoch)) != waiter->args->epoch;
	/* What an absent device reads is not a signal. */
	if (ret && !npu_is_present(ndev))
		ret = -ENODEV;

	npu_io_exit(ndev, idx);
	return ret;
}

static bool npu_waiter_must_move(struct npu_waiter *waiter)
{
	return READ_ONCE(waiter->bo->shared) != waiter->shared;
}

static bool npu_waiter_cancelled(struct npu_waiter *waiter)
{
	return READ_ONCE(waiter->ctx->info.state) != DRM_NPU_STATE_OK ||
	       READ_ONCE(waiter->ctx->stops) != waiter->stops;
}

static int npu_waiter_wake(struct wait_queue_entry *entry, unsigned int mode, int sync, void *key)
{
	struct npu_waiter *waiter = container_of(entry, struct npu_waiter, entry);

	if (waiter->bo->pages && !npu_waiter_host_due(waiter) && !npu_waiter_cancelled(waiter) &&
	    !npu_waiter_must_move(waiter))
		return 0;

	return woken_wake_function(entry, mode, sync, key);
}

/* As wait_woken(), but to a deadline and with a high-resolution timer. */
static void npu_waiter_sleep(struct npu_waiter *waiter)
{
	ktime_t deadline = ns_to_ktime(waiter->args->deadline_ns);

	set_current_state(TASK_INTERRUPTIBLE);
	if (!(READ_ONCE(waiter->entry.flags) & WQ_FLAG_WOKEN))
		schedule_hrtimeout_range(deadline == KTIME_MAX ? NULL : &deadline,
					 current->timer_slack_ns, HRTIMER_MODE_ABS);
	__set_current_state(TASK_RUNNING);

	/* Pairs with woken_wake_function(): the next look sees the change, or the flag is set. */
	smp_store_mb(waiter->entry.flags, waiter->entry.flags & ~WQ_FLAG_WOKEN);
}

/* Returns -EAGAIN if the waiter is on the wrong queue. */
static int npu_waiter_loop(struct npu_waiter *waiter)
{
	int ret;

	for (;;) {
		ret = waiter->bo->pages ? npu_waiter_host_due(waiter) :
					  npu_waiter_device_due(waiter);
		if (ret)
			return min(ret, 0);
		if (npu_waiter_cancelled(waiter))
			return npu_context_error(waiter->ctx) ?: -ECANCELED;
		if (ktime_get_ns() >= waiter->args->deadline_ns)
			return -ETIME;
		if (signal_pending(current))
			return -ERESTARTSYS;
		if (npu_waiter_must_move(waiter))
			return -EAGAIN;

		npu_waiter_sleep(waiter);
	}
}

static int npu_waiter_wait(struct npu_waiter *waiter)
{
	wait_queue_head_t *queue;
	int ret;

	init_waitqueue_func_entry(&waiter->entry, npu_waiter_wake);
	waiter->entry.private = current;

	do {
		waiter->shared = READ_ONCE(waiter->bo->shared);
		queue = waiter->shared ? &npu_shared_waiters : &waiter->ctx->ndev->waiters;
		add_wait_queue(queue, &waiter->entry);
		/* Pairs with wq_has_sleeper() in the wakers. */
		smp_mb();
		ret = npu_waiter_loop(waiter);
		remove_wait_queue(queue, &waiter->entry);
	} while (ret == -EAGAIN);

	return ret;
}

int npu_ioctl_wait(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_waiter waiter = { .ctx = npu_file_context(file), .args = data };
	const struct drm_npu_wait *args = data;
	struct npu_bo *bo;
	int ret;

	if (args->flags || args->deadline_ns < 0 ||
	    !IS_ALIGNED(args->address, sizeof(struct npu_semaphore)) ||
	    !npu_vm_range_valid(args->address, sizeof(struct npu_semaphore)))
		return -EINVAL;
	if (!waiter.ctx)
		return -ENXIO;

	waiter.stops = READ_ONCE(waiter.ctx->stops);
	bo = npu_vm_lookup(waiter.ctx->vm, args->address, &waiter.offset);
	if (!bo)
		return -EFAULT;

	waiter.bo = bo->source ?: bo;
	if (waiter.bo->placement == DRM_NPU_PLACEMENT_IMPORTED)
		ret = -EOPNOTSUPP;
	else
		ret = npu_waiter_wait(&waiter);

	npu_bo_put(bo);
	return ret;
}

int npu_ioctl_wake(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_device *ndev = to_npu_device(drm);
	struct drm_npu_wake *args = data;
	int idx;

	if (args->pad || !args->flags || args->flags & ~(DRM_NPU_WAKE_HOST | DRM_NPU_WAKE_DEVICE))
		return -EINVAL;

	if (args->flags & DRM_NPU_WAKE_HOST)
		npu_wait_wake_all();

	/* Any doorbell will do: at worst its queue is looked at in vain. */
	if (args->flags & DRM_NPU_WAKE_DEVICE && npu_io_enter(ndev, &idx)) {
		npu_ring_doorbell(ndev, 0, NPU_DOORBELL_WAKE);
		npu_io_exit(ndev, idx);
	}

	return 0;
}
