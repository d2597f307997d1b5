// SPDX-License-Identifier: GPL-2.0-only
/*
 * Queues. A queue is live from its creation until it is stopped, for whatever
 * reason; after that only its ids remain, until the process destroys it.
 */

#include <linux/capability.h>

#include "npu_context.h"
#include "npu_coredump.h"
#include "npu_device.h"
#include "npu_file.h"
#include "npu_job.h"
#include "npu_pm.h"
#include "npu_queue.h"
#include "npu_recovery.h"
#include "npu_trace.h"

static const u8 npu_hw_priorities[] = {
	[DRM_NPU_PRIORITY_LOW] = NPU_HW_PRIORITY_LOW,
	[DRM_NPU_PRIORITY_NORMAL] = NPU_HW_PRIORITY_NORMAL,
	[DRM_NPU_PRIORITY_HIGH] = NPU_HW_PRIORITY_HIGH,
};

static bool npu_queue_is_live(struct npu_queue *queue)
{
	return !list_empty(&queue->link);
}

/* For a queue whose work the hardware has stopped. Unfinished jobs get the error. */
void npu_queue_stop(struct npu_queue *queue, int job_error)
{
	struct npu_device *ndev = queue->ctx->ndev;

	lockdep_assert_held(&ndev->hw_lock);

	if (!npu_queue_is_live(queue))
		return;

	trace_npu_queue_stop(queue, job_error);
	list_del_init(&queue->link);
	if (queue->ring)
		npu_ring_stop(queue->ring, job_error);
	else
		npu_pm_put(ndev);
}

/* Aborts the queue's work: by itself, with its context's, or with everyone's. */
static void npu_queue_abort(struct npu_queue *queue, int job_error)
{
	struct npu_context *ctx = queue->ctx;
	struct npu_request request = npu_fw_request(NPU_CMD_QUEUE_DESTROY, ctx->id);

	request.queue.id = cpu_to_le16(queue->hw_id);
	if (ctx->loaded && npu_fw_call(ctx->ndev, &request, NULL) && ctx->loaded)
		npu_context_abort(ctx, DRM_NPU_STATE_FAULTED, DRM_NPU_CAUSE_FIRMWARE_HANG);

	queue->aborted = true;
	npu_queue_stop(queue, job_error);
}

void npu_queue_time_out(struct npu_queue *queue, u64 job_address)
{
	struct npu_context *ctx = queue->ctx;

	dev_info_ratelimited(ctx->ndev->drm.dev, "%s[%d]: a job on queue %u timed out\n",
			     ctx->process, ctx->pid, queue->id);

	if (npu_context_degrade(ctx, DRM_NPU_STATE_QUEUE_LOST, DRM_NPU_CAUSE_JOB_TIMEOUT)) {
		ctx->info.queue = queue->id;
		ctx->info.packet_address = job_address;
		npu_coredump_context(ctx);
	}

	npu_queue_abort(queue, -ETIMEDOUT);
}

int npu_queue_load_all(struct npu_context *ctx)
{
	struct npu_queue *queue;
	int ret;

	list_for_each_entry(queue, &ctx->live_queues, link) {
		ret = npu_fw_call(ctx->ndev, &queue->create, NULL);
		if (ret)
			return ret;

		npu_ring_doorbell(ctx->ndev, queue->hw_id, NPU_DOORBELL_WORK);
	}

	return 0;
}

static int npu_queue_start(struct npu_queue *queue)
{
	struct npu_context *ctx = queue->ctx;
	struct npu_device *ndev = ctx->ndev;
	int ret;

	ret = npu_hw_begin(ndev);
	if (ret)
		return ret;

	ret = npu_context_error(ctx) ?: npu_fw_call(ndev, &queue->create, NULL);
	if (ret) {
		/* The firmware may know of a fault that the driver has yet to hear of. */
		npu_recovery_poll(ndev);
		ret = npu_context_error(ctx) ?: ret;
	} else {
		list_add_tail(&queue->link, &ctx->live_queues);
		if (!queue->ring)
			npu_pm_get_awake(ndev);
		trace_npu_queue_start(queue, 0);
	}

	npu_hw_end(ndev);
	return ret;
}

/* The firmware must not know of the queue. */
static void npu_queue_free(struct npu_queue *queue)
{
	struct npu_device *ndev = queue->ctx->ndev;

	if (queue->ring)
		npu_ring_destroy(queue->ring);
	if (queue->doorbell)
		npu_page_destroy(queue->doorbell);

	ida_free(&ndev->queue_ids, queue->hw_id);
	atomic_dec(&ndev->queue_count);
	npu_quota_uncharge(queue->quota, 1);
	kfree(queue);
}

/* For a context that has been unloaded. */
void npu_queue_destroy_all(struct npu_context *ctx)
{
	struct npu_queue *queue;
	unsigned long id;

	lockdep_assert_held(&ctx->lock);

	xa_for_each(&ctx->queues, id, queue) {
		xa_erase(&ctx->queues, id);
		npu_queue_free(queue);
	}
}

static struct npu_queue *npu_queue_alloc(struct npu_context *ctx, struct npu_quota *quota)
{
	struct npu_device *ndev = ctx->ndev;
	struct npu_queue *queue;
	int ret;

	queue = kzalloc_obj(*queue, GFP_KERNEL_ACCOUNT);
	if (!queue)
		return ERR_PTR(-ENOMEM);

	ret = npu_quota_charge(quota, 1);
	if (ret)
		goto err_free;

	ret = ida_alloc_max(&ndev->queue_ids, NPU_HW_QUEUES - 1, GFP_KERNEL);
	if (ret < 0)
		goto err_uncharge;

	atomic_inc(&ndev->queue_count);
	queue->ctx = ctx;
	queue->quota = quota;
	queue->hw_id = ret;
	queue->create = npu_fw_request(NPU_CMD_QUEUE_CREATE, ctx->id);
	queue->create.queue.id = cpu_to_le16(queue->hw_id);
	INIT_LIST_HEAD(&queue->link);
	return queue;

err_uncharge:
	npu_quota_uncharge(quota, 1);
err_free:
	kfree(queue);
	return ERR_PTR(ret);
}

static int npu_queue_init_fenced(struct npu_queue *queue, struct drm_file *file,
				 struct drm_npu_queue_create *args)
{
	struct npu_file *nfile = file->driver_priv;
	struct npu_ring *ring;

	queue->create.queue.level = npu_hw_priorities[args->priority];
	queue->create.queue.rank = NPU_HW_PRIORITY_NORMAL;
	queue->create.queue.flags = cpu_to_le32(NPU_QUEUE_FENCED);

	ring = npu_ring_create(queue, &nfile->memory);
	if (IS_ERR(ring))
		return PTR_ERR(ring);

	queue->ring = ring;
	args->doorbell_offset = 0;
	return 0;
}

static int npu_queue_init_direct(struct npu_queue *queue, struct drm_file *file,
				 struct drm_npu_queue_create *args)
{
	struct npu_page *doorbell;

	queue->create.queue.level = NPU_HW_PRIORITY_NORMAL;
	queue->create.queue.rank = npu_hw_priorities[args->priority];
	queue->create.queue.control = cpu_to_le64(args->control);
	queue->create.queue.ring = cpu_to_le64(args->ring);
	queue->create.queue.ring_size = cpu_to_le64(args->ring_size);

	doorbell = npu_page_create_doorbell(queue->ctx->ndev, file, queue->hw_id);
	if (IS_ERR(doorbell))
		return PTR_ERR(doorbell);

	queue->doorbell = doorbell;
	args->doorbell_offset = npu_page_mmap_offset(doorbell);
	return 0;
}

static int npu_queue_check(struct npu_context *ctx, const struct drm_npu_queue_create *args)
{
	if (args->flags || args->pad || args->priority > DRM_NPU_PRIORITY_HIGH)
		return -EINVAL;
	if (!ctx)
		return -ENXIO;

	if (ctx->fenced) {
		if (args->ring || args->ring_size || args->control)
			return -EINVAL;
		if (args->priority == DRM_NPU_PRIORITY_HIGH && !capable(CAP_SYS_NICE))
			return -EACCES;
		return 0;
	}

	/* Whether they are bound is for the MMU to say, since that can change at any time. */
	if (args->ring_size < NPU_RING_MIN_SIZE || args->ring_size > NPU_RING_MAX_SIZE ||
	    !is_power_of_2(args->ring_size) || !IS_ALIGNED(args->ring, NPU_PAGE_SIZE) ||
	    !npu_vm_range_valid(args->ring, args->ring_size) ||
	    !IS_ALIGNED(args->control, sizeof(struct npu_queue_control)) ||
	    !npu_vm_range_valid(args->control, sizeof(struct npu_queue_control)))
		return -EINVAL;

	return 0;
}

int npu_ioctl_queue_create(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_context *ctx = npu_file_context(file);
	struct npu_file *nfile = file->driver_priv;
	struct drm_npu_queue_create *args = data;
	struct npu_queue *queue;
	int ret;

	ret = npu_queue_check(ctx, args);
	if (ret)
		return ret;

	guard(mutex)(&ctx->lock);

	queue = npu_queue_alloc(ctx, &nfile->queues);
	if (IS_ERR(queue))
		return PTR_ERR(queue);

	ret = ctx->fenced ? npu_queue_init_fenced(queue, file, args) :
			    npu_queue_init_direct(queue, file, args);
	if (ret)
		goto err_free;

	/* Only reserved for now: submissions must not find a queue that has not started. */
	ret = xa_alloc_cyclic(&ctx->queues, &queue->id, NULL, xa_limit_31b, &ctx->next_queue_id,
			      GFP_KERNEL_ACCOUNT);
	if (ret < 0)
		goto err_free;

	ret = npu_queue_start(queue);
	if (ret)
		goto err_release_id;

	xa_store(&ctx->queues, queue->id, queue, GFP_KERNEL);
	args->id = queue->id;
	return 0;

err_release_id:
	xa_release(&ctx->queues, queue->id);
err_free:
	npu_queue_free(queue);
	return ret;
}

int npu_ioctl_queue_destroy(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_context *ctx = npu_file_context(file);
	struct drm_npu_queue_destroy *args = data;
	struct npu_queue *queue;

	if (args->pad)
		return -EINVAL;
	if (!ctx)
		return -ENXIO;

	guard(mutex)(&ctx->lock);

	queue = xa_erase(&ctx->queues, args->id);
	if (!queue)
		return -ENOENT;

	scoped_guard(mutex, &ctx->ndev->hw_lock) {
		if (!queue->aborted)
			npu_queue_abort(queue, -ECANCELED);
		/* A fault names its queue by an id that is about to be free. */
		npu_recovery_poll(ctx->ndev);
	}

	npu_queue_free(queue);
	return 0;
}
