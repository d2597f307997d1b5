// SPDX-License-Identifier: GPL-2.0-only
/**
 * DOC: Fenced submission
 *
 * The firmware shares the engines out, so each fenced queue has a scheduler of
 * its own, which only resolves dependencies, feeds the ring and keeps time. A job
 * is one packet in the ring, and is done when the head has passed it.
 *
 * A stopped ring takes no more from the hardware. Its remaining jobs still go
 * through the scheduler, in order and after their dependencies, and fail as they
 * come out. So a ring has three lifetimes:
 *
 * - its hardware, until npu_ring_destroy();
 * - its scheduler, until its last job has been freed (users);
 * - its memory, until its last fence has been (ref), since the scheduler's
 *   fences look at their scheduler for a name.
 */

#include <linux/dma-fence.h>
#include <linux/module.h>

#include <drm/drm_drv.h>

#include "npu_compat.h"
#include "npu_context.h"
#include "npu_device.h"
#include "npu_file.h"
#include "npu_job.h"
#include "npu_pm.h"
#include "npu_queue.h"
#include "npu_recovery.h"
#include "npu_sync.h"
#include "npu_trace.h"

/* The ring's memory: the packets, then the control block. */
#define NPU_RING_BYTES		NPU_RING_MIN_SIZE
#define NPU_RING_JOBS		(NPU_RING_BYTES / sizeof(struct npu_packet_call))
#define NPU_RING_CONTROL(member) (NPU_RING_BYTES + offsetof(struct npu_queue_control, member))

/* How long destruction waits for failed jobs to drain, before leaving them to it. */
#define NPU_RING_DRAIN_MS	20

struct npu_ring {
	struct npu_device *ndev;
	struct drm_gpu_scheduler sched;
	struct drm_sched_entity entity;
	struct kref ref;
	refcount_t users;
	struct work_struct retire_work;
	struct completion retired;
	u64 fence_context;

	/* Keeps jobs in the order of their fences. */
	struct mutex submit_lock;
	/* Jobs that have not been freed; submitters wait on @room. */
	atomic_t job_count;
	wait_queue_head_t room;

	/* The rest is under job_lock. @error is also set under hw_lock. */
	int error;
	/* Valid until @error is set. */
	struct npu_queue *queue;
	struct npu_vram_alloc memory;
	void __iomem *cpu;
	u64 tail;
	/* Fences of the jobs in the ring, oldest first. */
	struct list_head fences;
	/* When the oldest of them became so, in jiffies. */
	unsigned long oldest_since;
	/* In the device's busy_rings while there are any. */
	struct list_head busy_link;
};

/* Its sequence number is the ring position after its job. */
struct npu_fence {
	struct dma_fence base;
	/* Its own, since it may outlive the device. */
	spinlock_t lock;
	struct npu_ring *ring;
	struct list_head link;
};

struct npu_job {
	struct drm_sched_job base;
	struct npu_ring *ring;
	/* Initialised only as the job runs. */
	struct npu_fence *fence;
	struct npu_packet_call packet;
};

static struct npu_job *to_npu_job(struct drm_sched_job *job)
{
	return container_of(job, struct npu_job, base);
}

static void npu_ring_release(struct kref *ref)
{
	struct npu_ring *ring = container_of(ref, struct npu_ring, ref);

	kfree(ring);
	module_put(THIS_MODULE);
}

static void npu_ring_retire(struct npu_ring *ring)
{
	/* drm_sched_fini() cancels this last, after the workers that it may queue. */
	cancel_delayed_work_sync(&ring->sched.work_tdr);
	drm_sched_entity_fini(&ring->entity);
	drm_sched_fini(&ring->sched);
	mutex_destroy(&ring->submit_lock);
	drm_dev_put(&ring->ndev->drm);
}

static void npu_ring_retire_work(struct work_struct *work)
{
	struct npu_ring *ring = container_of(work, struct npu_ring, retire_work);

	npu_ring_retire(ring);
	complete(&ring->retired);
	kref_put(&ring->ref, npu_ring_release);
}

static void npu_ring_put_user(struct npu_ring *ring)
{
	/* The caller may be one of the scheduler's workers, which retiring waits for. */
	if (refcount_dec_and_test(&ring->users))
		queue_work(npu_retire_wq, &ring->retire_work);
}

static const char *npu_fence_name(struct dma_fence *fence)
{
	return KBUILD_MODNAME;
}

static void npu_fence_release(struct dma_fence *base)
{
	struct npu_ring *ring = container_of(base, struct npu_fence, base)->ring;

	dma_fence_free(base);
	kref_put(&ring->ref, npu_ring_release);
}

static const struct dma_fence_ops npu_fence_ops = {
	.use_64bit_seqno = true,
	.get_driver_name = npu_fence_name,
	.get_timeline_name = npu_fence_name,
	.release = npu_fence_release,
};

static void npu_fence_signal(struct npu_fence *fence, int error)
{
	trace_npu_job_done(&fence->base, error);
	if (error)
		dma_fence_set_error(&fence->base, error);
	dma_fence_signal(&fence->base);
}

/* Signals the fences up to a position in the ring. */
static void npu_ring_signal(struct npu_ring *ring, u64 position, int error)
{
	struct npu_fence *fence, *next;

	lockdep_assert_held(&ring->ndev->job_lock);

	list_for_each_entry_safe(fence, next, &ring->fences, link) {
		if (fence->base.seqno > position)
			return;

		ring->oldest_since = jiffies;
		list_del(&fence->link);
		npu_fence_signal(fence, error);
		dma_fence_put(&fence->base);
	}
	list_del_init(&ring->busy_link);
}

static void npu_ring_progress(struct npu_ring *ring)
{
	u64 head = readq(ring->cpu + NPU_RING_CONTROL(head.value));

	/* Anything else, such as the ones that an absent device reads, finishes nothing. */
	if (head <= ring->tail)
		npu_ring_signal(ring, head, 0);
}

/* Signals the fences of all finished jobs. Safe in any context. */
void npu_job_progress(struct npu_device *ndev)
{
	struct npu_ring *ring, *next;

	guard(spinlock_irqsave)(&ndev->job_lock);

	list_for_each_entry_safe(ring, next, &ndev->busy_rings, busy_link)
		npu_ring_progress(ring);
}

static bool npu_ring_is_overdue(struct npu_ring *ring)
{
	lockdep_assert_held(&ring->ndev->job_lock);

	return !list_empty(&ring->fences) &&
	       time_after_eq(jiffies, ring->oldest_since + ring->sched.timeout);
}

/* The scheduler's own timer is not enough: it starts anew with each job that enters the ring. */
void npu_job_expire(struct npu_device *ndev)
{
	struct npu_ring *ring;

	guard(spinlock_irqsave)(&ndev->job_lock);

	list_for_each_entry(ring, &ndev->busy_rings, busy_link) {
		if (npu_ring_is_overdue(ring))
			drm_sched_fault(&ring->sched);
	}
}

/* For a ring whose work the hardware has stopped. */
void npu_ring_stop(struct npu_ring *ring, int error)
{
	lockdep_assert_held(&ring->ndev->hw_lock);
	guard(spinlock_irqsave)(&ring->ndev->job_lock);

	WRITE_ONCE(ring->error, error);
	ring->queue = NULL;
	if (!list_empty(&ring->fences))
		npu_ring_progress(ring);
	npu_ring_signal(ring, U64_MAX, error);
}

static void npu_ring_write(struct npu_ring *ring, const struct npu_packet_call *packet)
{
	u64 words[sizeof(*packet) / sizeof(u64)];
	int i;

	memcpy(words, packet, sizeof(words));
	for (i = 0; i < ARRAY_SIZE(words); i++, ring->tail += sizeof(u64))
		writeq_relaxed(words[i], ring->cpu + (ring->tail & (NPU_RING_BYTES - 1)));

	/* The memory is write-combined: the packet before the tail, the tail before the bell. */
	wmb();
	writeq_relaxed(ring->tail, ring->cpu + NPU_RING_CONTROL(tail));
	wmb(); /* See above. */
	npu_ring_doorbell(ring->ndev, ring->queue->hw_id, NPU_DOORBELL_WORK);
}

static struct dma_fence *npu_job_run(struct drm_sched_job *sched_job)
{
	struct npu_job *job = to_npu_job(sched_job);
	struct npu_fence *fence = job->fence;
	struct npu_ring *ring = job->ring;

	guard(spinlock_irqsave)(&ring->ndev->job_lock);

	kref_get(&ring->ref);
	fence->ring = ring;
	spin_lock_init(&fence->lock);
	dma_fence_init(&fence->base, &npu_fence_ops, &fence->lock, ring->fence_context,
		       ring->tail + sizeof(job->packet));
	trace_npu_job_run(&fence->base, ring->error);

	if (ring->error) {
		ring->tail = fence->base.seqno;
		npu_fence_signal(fence, ring->error);
	} else {
		if (list_empty(&ring->fences)) {
			ring->oldest_since = jiffies;
			list_add_tail(&ring->busy_link, &ring->ndev->busy_rings);
		}
		dma_fence_get(&fence->base);
		list_add_tail(&fence->link, &ring->fences);
		npu_ring_write(ring, &job->packet);
	}

	return dma_fence_get(&fence->base);
}

static bool npu_job_is_overdue(struct npu_job *job)
{
	guard(spinlock_irqsave)(&job->ring->ndev->job_lock);

	return !dma_fence_is_signaled(&job->fence->base) && npu_ring_is_overdue(job->ring);
}

static enum drm_gpu_sched_stat npu_job_timed_out(struct drm_sched_job *sched_job)
{
	struct drm_gpu_scheduler *sched = sched_job->sched;
	struct npu_job *job = to_npu_job(sched_job);
	struct npu_device *ndev = job->ring->ndev;
	bool signalling;

	drm_sched_wqueue_stop(sched);

	signalling = dma_fence_begin_signalling();
	scoped_guard(mutex, &ndev->hw_lock) {
		/* The job may be blameless, with an interrupt lost or the firmware dead. */
		npu_recovery_poll(ndev);
		npu_job_progress(ndev);
		if (npu_job_is_overdue(job))
			npu_queue_time_out(job->ring->queue, job->packet.address);
	}
	dma_fence_end_signalling(signalling);

	/*
	 * Hand it back, to be freed once its fence has signalled.
	 * drm_sched_stop() would do that, but would fail the jobs behind it too.
	 */
	scoped_guard(spinlock, &sched->job_list_lock)
		list_add(&sched_job->list, &sched->pending_list);
	drm_sched_wqueue_start(sched);

	return DRM_GPU_SCHED_STAT_NOMINAL;
}

static void npu_ring_leave(struct npu_ring *ring)
{
	atomic_dec(&ring->job_count);
	wake_up(&ring->room);
	npu_ring_put_user(ring);
}

static void npu_job_free(struct drm_sched_job *sched_job)
{
	struct npu_job *job = to_npu_job(sched_job);
	struct npu_ring *ring = job->ring;

	drm_sched_job_cleanup(sched_job);
	dma_fence_put(&job->fence->base);
	kfree(job);
	npu_pm_put(ring->ndev);
	npu_ring_leave(ring);
}

static const struct drm_sched_backend_ops npu_sched_ops = {
	.run_job = npu_job_run,
	.timedout_job = npu_job_timed_out,
	.free_job = npu_job_free,
};

static int npu_ring_init_sched(struct npu_ring *ring)
{
	struct npu_device *ndev = ring->ndev;
	const struct drm_sched_init_args args = {
		.ops = &npu_sched_ops,
		.submit_wq = npu_wq,
		.timeout_wq = npu_wq,
		.num_rqs = 1,
		.credit_limit = NPU_RING_JOBS,
		.timeout = msecs_to_jiffies(READ_ONCE(ndev->limits.job_timeout_ms)),
		.name = KBUILD_MODNAME,
		.dev = ndev->drm.dev,
	};
	struct drm_gpu_scheduler *sched = &ring->sched;
	int ret;

	ret = drm_sched_init(sched, &args);
	if (ret)
		return ret;

	ret = drm_sched_entity_init(&ring->entity, DRM_SCHED_PRIORITY_KERNEL, &sched, 1, NULL);
	if (ret)
		drm_sched_fini(sched);

	return ret;
}

static void npu_ring_free_memory(struct npu_ring *ring)
{
	npu_io_begin(ring->ndev);
	npu_vram_free(&ring->ndev->vram, &ring->memory);
	npu_io_end(ring->ndev);
}

/* Also puts the ring's addresses in the request that creates the queue. */
struct npu_ring *npu_ring_create(struct npu_queue *queue, struct npu_quota *quota)
{
	struct npu_device *ndev = queue->ctx->ndev;
	struct npu_ring *ring;
	u64 offset;
	int ret;

	ring = kzalloc(sizeof(*ring), GFP_KERNEL_ACCOUNT);
	if (!ring)
		return ERR_PTR(-ENOMEM);

	ring->ndev = ndev;
	ret = npu_vram_alloc(&ndev->vram, &ring->memory, 2 * NPU_RING_BYTES, quota,
			     NPU_VRAM_KERNEL);
	if (ret)
		goto err_free;

	ret = npu_ring_init_sched(ring);
	if (ret)
		goto err_free_memory;

	/* If the device has gone by now, the queue will not start and this is never used. */
	offset = npu_vram_offset(&ring->memory);
	ring->cpu = READ_ONCE(ndev->vram.cpu) + offset;
	ring->queue = queue;
	ring->fence_context = dma_fence_context_alloc(1);
	kref_init(&ring->ref);
	refcount_set(&ring->users, 1);
	INIT_WORK(&ring->retire_work, npu_ring_retire_work);
	init_completion(&ring->retired);
	mutex_init(&ring->submit_lock);
	init_waitqueue_head(&ring->room);
	INIT_LIST_HEAD(&ring->fences);
	INIT_LIST_HEAD(&ring->busy_link);
	drm_dev_get(&ndev->drm);
	/* A sync_file can keep a fence, and so its operations, after every file is closed. */
	__module_get(THIS_MODULE);

	queue->create.queue.ring = NPU_KERNEL_VA + offset;
	queue->create.queue.ring_size = NPU_RING_BYTES;
	queue->create.queue.control = NPU_KERNEL_VA + offset + NPU_RING_BYTES;
	return ring;

err_free_memory:
	npu_ring_free_memory(ring);
err_free:
	kfree(ring);
	return ERR_PTR(ret);
}

/* For a ring that has been stopped, or that never started. */
void npu_ring_destroy(struct npu_ring *ring)
{
	npu_ring_free_memory(ring);

	if (refcount_dec_if_one(&ring->users)) {
		npu_ring_retire(ring);
	} else {
		/* Usually nothing of the queue is left when its destruction returns. */
		kref_get(&ring->ref);
		npu_ring_put_user(ring);
		wait_for_completion_timeout(&ring->retired, msecs_to_jiffies(NPU_RING_DRAIN_MS));
	}

	kref_put(&ring->ref, npu_ring_release);
}

/* Finds a queue's ring and takes a place in it, which npu_ring_leave() gives up. */
static struct npu_ring *npu_ring_enter(struct npu_context *ctx, u32 id)
{
	struct npu_ring *ring = NULL;
	struct npu_queue *queue;
	int ret;

	xa_lock(&ctx->queues);
	queue = xa_load(&ctx->queues, id);
	if (queue) {
		ring = queue->ring;
		refcount_inc(&ring->users);
	}
	xa_unlock(&ctx->queues);
	if (!ring)
		return ERR_PTR(-ENOENT);

	ret = wait_event_interruptible(ring->room, atomic_add_unless(&ring->job_count, 1,
								     DRM_NPU_MAX_PENDING_JOBS));
	if (ret) {
		npu_ring_put_user(ring);
		return ERR_PTR(ret);
	}

	return ring;
}

static void npu_job_set_packet(struct npu_job *job, const struct drm_npu_submit *args)
{
	job->packet = (struct npu_packet_call) {
		.header.type = args->size ? NPU_PACKET_CALL : NPU_PACKET_NOP,
		.header.flags = NPU_PACKET_INTERRUPT,
		.header.size = sizeof(job->packet),
		.address = args->address,
		.size = args->size,
		.flags = args->size && args->flags & DRM_NPU_SUBMIT_CHAIN ? NPU_CALL_CHAIN : 0,
	};
}

/* On success the job has the caller's place in the ring. */
static int npu_job_submit(struct npu_context *ctx, struct npu_ring *ring, struct drm_file *file,
			  const struct drm_npu_submit *args)
{
	struct npu_syncs syncs;
	struct npu_job *job;
	int ret = -ENOMEM;

	job = kzalloc(sizeof(*job), GFP_KERNEL_ACCOUNT);
	if (!job)
		return -ENOMEM;

	job->ring = ring;
	npu_job_set_packet(job, args);
	job->fence = kzalloc(sizeof(*job->fence), GFP_KERNEL_ACCOUNT);
	if (!job->fence)
		goto err_free;

	ret = drm_sched_job_init(&job->base, &ring->entity, 1, NULL, file->client_id);
	if (ret)
		goto err_free;

	ret = npu_syncs_parse(&syncs, file, args, &job->base);
	if (ret)
		goto err_cleanup;

	ret = npu_pm_get(ctx->ndev);
	if (ret)
		goto err_cleanup;

	ret = npu_context_error(ctx) ?: READ_ONCE(ring->error) ? -ECANCELED : 0;
	if (ret)
		goto err_pm_put;

	/* Once pushed, the job may end and give up its hold on the ring at any moment. */
	refcount_inc(&ring->users);
	scoped_guard(mutex, &ring->submit_lock) {
		drm_sched_job_arm(&job->base);
		trace_npu_job_submit(ctx, args, &job->base.s_fence->finished);
		npu_syncs_install(&syncs, &job->base.s_fence->finished);
		drm_sched_entity_push_job(&job->base);
	}
	npu_ring_put_user(ring);

	npu_syncs_release(&syncs);
	return 0;

err_pm_put:
	npu_pm_put(ctx->ndev);
err_cleanup:
	npu_syncs_release(&syncs);
	drm_sched_job_cleanup(&job->base);
err_free:
	kfree(job->fence);
	kfree(job);
	return ret;
}

int npu_ioctl_submit(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_context *ctx = npu_file_context(file);
	struct drm_npu_submit *args = data;
	struct npu_ring *ring;
	int ret;

	if (args->pad || args->flags & ~DRM_NPU_SUBMIT_CHAIN ||
	    !IS_ALIGNED(args->address | args->size, sizeof(u64)) ||
	    (args->size ? !npu_vm_range_valid(args->address, args->size) : args->address != 0))
		return -EINVAL;
	if (!ctx)
		return -ENXIO;
	if (!ctx->fenced)
		return -EOPNOTSUPP;

	ring = npu_ring_enter(ctx, args->queue);
	if (IS_ERR(ring))
		return PTR_ERR(ring);

	ret = npu_job_submit(ctx, ring, file, args);
	if (ret)
		npu_ring_leave(ring);

	return ret;
}
