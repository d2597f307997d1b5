// SPDX-License-Identifier: GPL-2.0-only
/**
 * DOC: Fenced submission
 *
 * The firmware shares the engines out, so each fenced queue has a scheduler of
 * its own, which only resolves dependencies and feeds the ring. A job is one
 * packet in the ring, and is done when the head has passed it.
 *
 * The ring keeps its own time. The scheduler's timer starts anew with each job
 * that enters the ring, so a process could put it off for ever.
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
	/* How long a job may be the oldest in the ring, in jiffies. */
	unsigned long timeout;
	/* Due no later than the oldest job, while there is one. */
	struct delayed_work timeout_work;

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
	struct npu_ring *ring;
	struct list_head link;
	/* Of the job's buffer, for the report of a time-out. */
	u64 address;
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

/* For when the driver itself has held the jobs up. */
void npu_job_restart_clocks(struct npu_device *ndev)
{
	struct npu_ring *ring;

	guard(spinlock_irqsave)(&ndev->job_lock);

	list_for_each_entry(ring, &ndev->busy_rings, busy_link)
		ring->oldest_since = jiffies;
}

/* Returns true with the buffer of a job that is overdue, or else sets the timer for the oldest. */
static bool npu_ring_check_time(struct npu_ring *ring, u64 *address)
{
	long left;

	guard(spinlock_irqsave)(&ring->ndev->job_lock);

	if (list_empty(&ring->fences))
		return false;

	left = ring->oldest_since + ring->timeout - jiffies;
	if (left > 0) {
		queue_delayed_work(npu_wq, &ring->timeout_work, left);
		return false;
	}

	*address = list_first_entry(&ring->fences, struct npu_fence, link)->address;
	return true;
}

static void npu_ring_timeout_work(struct work_struct *work)
{
	struct npu_ring *ring = container_of(work, struct npu_ring, timeout_work.work);
	bool signalling = dma_fence_begin_signalling();
	struct npu_device *ndev = ring->ndev;
	u64 address;

	scoped_guard(mutex, &ndev->hw_lock) {
		/* The job may be blameless, with an interrupt lost or the firmware dead. */
		npu_recovery_poll(ndev);
		npu_job_progress(ndev);
		if (npu_ring_check_time(ring, &address))
			npu_queue_time_out(ring->queue, address);
	}

	dma_fence_end_signalling(signalling);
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

/* Rings the doorbell, unless the device is bound to read the tail again anyway. */
static void npu_ring_notify(struct npu_ring *ring)
{
	void __iomem *watch = ring->cpu + NPU_RING_CONTROL(watch);
	u32 state;

	/* The tail before the look. The device stores NPU_WATCH_OFF, and then reads the tail. */
	mb();
	state = readl(watch);
	if (state == NPU_WATCH_ON)
		return;

	if (state == NPU_WATCH_OFF) {
		writel(NPU_WATCH_ON, watch);
		/* It must not overwrite what the device stores after the bell. */
		wmb();
	}
	npu_ring_doorbell(ring->ndev, ring->queue->hw_id, NPU_DOORBELL_WORK);
}

static void npu_ring_write(struct npu_ring *ring, const struct npu_packet_call *packet)
{
	__le64 words[sizeof(*packet) / sizeof(u64)];
	int i;

	memcpy(words, packet, sizeof(words));
	for (i = 0; i < ARRAY_SIZE(words); i++, ring->tail += sizeof(u64))
		writeq_relaxed(le64_to_cpu(words[i]),
			       ring->cpu + (ring->tail & (NPU_RING_BYTES - 1)));

	/* The memory is write-combined: the packet before the tail. */
	wmb();
	writeq_relaxed(ring->tail, ring->cpu + NPU_RING_CONTROL(tail));
	npu_ring_notify(ring);
}

static struct dma_fence *npu_job_run(struct drm_sched_job *sched_job)
{
	struct npu_job *job = to_npu_job(sched_job);
	struct npu_fence *fence = job->fence;
	struct npu_ring *ring = job->ring;

	guard(spinlock_irqsave)(&ring->ndev->job_lock);

	kref_get(&ring->ref);
	fence->ring = ring;
	fence->address = le64_to_cpu(job->packet.address);
	dma_fence_init(&fence->base, &npu_fence_ops, NULL, ring->fence_context,
		       ring->tail + sizeof(job->packet));
	trace_npu_job_run(&fence->base, ring->error);

	if (ring->error) {
		ring->tail = fence->base.seqno;
		npu_fence_signal(fence, ring->error);
	} else {
		if (list_empty(&ring->fences)) {
			ring->oldest_since = jiffies;
			list_add_tail(&ring->busy_link, &ring->ndev->busy_rings);
			queue_delayed_work(npu_wq, &ring->timeout_work, ring->timeout);
		}
		dma_fence_get(&fence->base);
		list_add_tail(&fence->link, &ring->fences);
		npu_ring_write(ring, &job->packet);
	}

	return dma_fence_get(&fence->base);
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
	.free_job = npu_job_free,
};

static int npu_ring_init_sched(struct npu_ring *ring)
{
	const struct drm_sched_init_args args = {
		.ops = &npu_sched_ops,
		.submit_wq = npu_wq,
		.num_rqs = 1,
		.credit_limit = NPU_RING_JOBS,
		.timeout = MAX_SCHEDULE_TIMEOUT,
		.name = KBUILD_MODNAME,
		.dev = ring->ndev->drm.dev,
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
	guard(npu_no_reset)(ring->ndev);

	npu_vram_free(&ring->ndev->vram, &ring->memory);
}

/* Also puts the ring's addresses in the request that creates the queue. */
struct npu_ring *npu_ring_create(struct npu_queue *queue, struct npu_quota *quota)
{
	struct npu_device *ndev = queue->ctx->ndev;
	struct npu_ring *ring;
	u64 offset;
	int ret;

	ring = kzalloc_obj(*ring, GFP_KERNEL_ACCOUNT);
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
	ring->cpu = ndev->vram.cpu + offset;
	ring->queue = queue;
	ring->fence_context = dma_fence_context_alloc(1);
	ring->timeout = msecs_to_jiffies(READ_ONCE(ndev->limits.job_timeout_ms));
	INIT_DELAYED_WORK(&ring->timeout_work, npu_ring_timeout_work);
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

	queue->create.queue.ring = cpu_to_le64(NPU_KERNEL_VA + offset);
	queue->create.queue.ring_size = cpu_to_le64(NPU_RING_BYTES);
	queue->create.queue.control = cpu_to_le64(NPU_KERNEL_VA + offset + NPU_RING_BYTES);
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
	disable_delayed_work_sync(&ring->timeout_work);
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
	bool chain = args->size && args->flags & DRM_NPU_SUBMIT_CHAIN;

	job->packet = (struct npu_packet_call) {
		.header.type = args->size ? NPU_PACKET_CALL : NPU_PACKET_NOP,
		.header.flags = NPU_PACKET_INTERRUPT,
		.header.size = cpu_to_le16(sizeof(job->packet)),
		.address = cpu_to_le64(args->address),
		.size = cpu_to_le32(args->size),
		.flags = cpu_to_le32(chain ? NPU_CALL_CHAIN : 0),
	};
}

/* On success the job has the caller's place in the ring. */
static int npu_job_submit(struct npu_context *ctx, struct npu_ring *ring, struct drm_file *file,
			  const struct drm_npu_submit *args)
{
	struct npu_syncs syncs;
	struct npu_job *job;
	int ret = -ENOMEM;

	job = kzalloc_obj(*job, GFP_KERNEL_ACCOUNT);
	if (!job)
		return -ENOMEM;

	job->ring = ring;
	npu_job_set_packet(job, args);
	job->fence = kzalloc_obj(*job->fence, GFP_KERNEL_ACCOUNT);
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
