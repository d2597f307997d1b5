// SPDX-License-Identifier: GPL-2.0-only
/**
 * DOC: Waiting on semaphores
 *
 * Any device may signal a semaphore, and its interrupt does not say which. So
 * all devices' waiters share one wait queue. To spare them a stampede, the waker
 * looks at each semaphore that is in host memory, and wakes only those that are
 * due. Device memory can be read only where it is possible to sleep.
 */

#include <linux/highmem.h>
#include <linux/hrtimer.h>
#include <linux/sched/signal.h>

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
};

static DECLARE_WAIT_QUEUE_HEAD(npu_waiters);

/* Safe in any context. */
void npu_wait_wake(void)
{
	if (wq_has_sleeper(&npu_waiters))
		wake_up_all(&npu_waiters);
}

static bool npu_waiter_host_due(struct npu_waiter *waiter)
{
	void *page = kmap_local_page(waiter->bo->pages[waiter->offset >> PAGE_SHIFT]);
	struct npu_semaphore *semaphore = page + offset_in_page(waiter->offset);
	bool due = READ_ONCE(semaphore->value) >= waiter->args->value ||
		   READ_ONCE(semaphore->epoch) != waiter->args->epoch;

	kunmap_local(page);
	return due;
}

/* Returns 1 if the wait is over, 0 if not, or an error. */
static int npu_waiter_device_due(struct npu_waiter *waiter)
{
	struct npu_device *ndev = to_npu_device(npu_bo_gem(waiter->bo)->dev);
	int ret = -ENODEV;

	if (npu_io_begin(ndev)) {
		void __iomem *at = ndev->vram.cpu + npu_bo_address(waiter->bo, waiter->offset);
		u64 value = readq(at + offsetof(struct npu_semaphore, value));
		u32 epoch = readl(at + offsetof(struct npu_semaphore, epoch));

		ret = value >= waiter->args->value || epoch != waiter->args->epoch;
		/* What an absent device reads is not a signal. */
		if (ret && !npu_is_present(ndev))
			ret = -ENODEV;
	}
	npu_io_end(ndev);

	return ret;
}

static bool npu_waiter_cancelled(struct npu_waiter *waiter)
{
	return READ_ONCE(waiter->ctx->info.state) != DRM_NPU_STATE_OK ||
	       READ_ONCE(waiter->ctx->stops) != waiter->stops;
}

static int npu_waiter_wake(struct wait_queue_entry *entry, unsigned int mode, int sync, void *key)
{
	struct npu_waiter *waiter = container_of(entry, struct npu_waiter, entry);

	if (waiter->bo->pages && !npu_waiter_host_due(waiter) && !npu_waiter_cancelled(waiter))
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

static int npu_waiter_wait(struct npu_waiter *waiter)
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

		npu_waiter_sleep(waiter);
	}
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
	if (waiter.bo->placement == DRM_NPU_PLACEMENT_IMPORTED) {
		ret = -EOPNOTSUPP;
	} else {
		init_waitqueue_func_entry(&waiter.entry, npu_waiter_wake);
		waiter.entry.private = current;
		add_wait_queue(&npu_waiters, &waiter.entry);
		/* Pairs with wq_has_sleeper() in npu_wait_wake(). */
		smp_mb();
		ret = npu_waiter_wait(&waiter);
		remove_wait_queue(&npu_waiters, &waiter.entry);
	}

	npu_bo_put(bo);
	return ret;
}

int npu_ioctl_wake(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_device *ndev = to_npu_device(drm);
	struct drm_npu_wake *args = data;

	if (args->pad || !args->flags || args->flags & ~(DRM_NPU_WAKE_HOST | DRM_NPU_WAKE_DEVICE))
		return -EINVAL;

	if (args->flags & DRM_NPU_WAKE_HOST)
		npu_wait_wake();

	/* Any doorbell will do: at worst its queue is looked at in vain. */
	if (args->flags & DRM_NPU_WAKE_DEVICE) {
		if (npu_io_begin(ndev))
			npu_ring_doorbell(ndev, 0, NPU_DOORBELL_WAKE);
		npu_io_end(ndev);
	}

	return 0;
}
