// SPDX-License-Identifier: GPL-2.0-only
/*
 * Contexts. The driver's record of a context outlasts the firmware's, which is
 * made ("loaded") anew after each reset of the context and each sleep.
 */

#include "npu_context.h"
#include "npu_coredump.h"
#include "npu_device.h"
#include "npu_file.h"
#include "npu_pm.h"
#include "npu_queue.h"
#include "npu_recovery.h"
#include "npu_trace.h"
#include "npu_wait.h"

static_assert(DRM_NPU_FAULT_PACKET_BYTES == NPU_EVENT_PACKET_BYTES);

const char *npu_context_mode_name(const struct npu_context *ctx)
{
	return ctx->fenced ? "fenced" : "direct";
}

const char *npu_context_state_name(const struct npu_context *ctx)
{
	static const char *const names[] = {
		[DRM_NPU_STATE_OK] = "ok",
		[DRM_NPU_STATE_QUEUE_LOST] = "queue-lost",
		[DRM_NPU_STATE_FAULTED] = "faulted",
		[DRM_NPU_STATE_DEVICE_RESET] = "device-reset",
		[DRM_NPU_STATE_GONE] = "gone",
	};

	return names[READ_ONCE(ctx->info.state)];
}

static void npu_context_set_state(struct npu_context *ctx, enum drm_npu_state state)
{
	struct drm_npu_status *status = npu_page_address(ctx->status);

	WRITE_ONCE(ctx->info.state, state);
	WRITE_ONCE(status->cause, ctx->info.cause);
	/* Whoever sees the state sees its cause. */
	smp_store_release(&status->state, state);
	trace_npu_context_state(ctx);
}

/* Makes bad news known. Returns true if it is the first, whose details go in the report. */
bool npu_context_degrade(struct npu_context *ctx, enum drm_npu_state state,
			 enum drm_npu_cause cause)
{
	bool first = ctx->info.state == DRM_NPU_STATE_OK;

	lockdep_assert_held(&ctx->ndev->hw_lock);

	if (state <= ctx->info.state)
		return false;

	if (first)
		ctx->info.cause = cause;
	npu_context_set_state(ctx, state);
	WRITE_ONCE(ctx->stops, ctx->stops + 1);
	npu_wait_wake(ctx->ndev);
	return first;
}

void npu_context_set_injecting(struct npu_context *ctx, bool injecting)
{
	if (injecting && !ctx->injecting)
		npu_pm_get_awake(ctx->ndev);
	else if (!injecting && ctx->injecting)
		npu_pm_put(ctx->ndev);

	ctx->injecting = injecting;
}

static void npu_context_stop_queues(struct npu_context *ctx, int job_error)
{
	struct npu_queue *queue, *next;

	list_for_each_entry_safe(queue, next, &ctx->live_queues, link)
		npu_queue_stop(queue, job_error);
	npu_context_set_injecting(ctx, false);
}

/* For a context whose work the hardware has stopped. */
static void npu_context_stop(struct npu_context *ctx, enum drm_npu_state state,
			     enum drm_npu_cause cause, int job_error)
{
	npu_context_degrade(ctx, state, cause);
	npu_context_stop_queues(ctx, job_error);
}

/* Stops the context's work: by itself, or else with everyone's. */
void npu_context_abort(struct npu_context *ctx, enum drm_npu_state state, enum drm_npu_cause cause)
{
	struct npu_request request = npu_fw_request(NPU_CMD_CONTEXT_STOP, ctx->id);

	if (npu_fw_order(ctx->ndev, &request))
		npu_context_stop(ctx, state, cause, -ECANCELED);
}

/* The context that the firmware knows by an id, or NULL. */
struct npu_context *npu_context_find(struct npu_device *ndev, u64 id)
{
	struct npu_context *ctx;

	lockdep_assert_held(&ndev->hw_lock);

	list_for_each_entry(ctx, &ndev->contexts, link) {
		if (ctx->loaded && ctx->id == id)
			return ctx;
	}

	return NULL;
}

static void npu_context_report(struct npu_context *ctx, const struct npu_fault_event *event)
{
	struct drm_npu_context_info *info = &ctx->info;
	struct npu_queue *queue;

	info->reason = le32_to_cpu(event->reason);
	info->address = le64_to_cpu(event->address);
	info->ring_position = ctx->fenced ? 0 : le64_to_cpu(event->ring_position);
	info->packet_address = le64_to_cpu(event->packet_address);
	info->packet_bytes = le32_to_cpu(event->packet_bytes);
	memcpy(info->packet, event->packet, info->packet_bytes);

	list_for_each_entry(queue, &ctx->live_queues, link) {
		if (queue->hw_id == le16_to_cpu(event->queue))
			info->queue = queue->id;
	}

	drm_dbg_driver(&ctx->ndev->drm, "%s[%d]: fault %u at %#llx\n", ctx->process, ctx->pid,
		       info->reason, info->address);
	npu_coredump_context(ctx);
}

void npu_context_fault(struct npu_device *ndev, const struct npu_fault_event *event)
{
	struct npu_context *ctx = npu_context_find(ndev, le16_to_cpu(event->context));
	struct npu_request request;

	trace_npu_fault(ndev, event);

	/* An event may arrive after its context's id has gone to another. */
	if (!ctx || ctx->cookie != le64_to_cpu(event->cookie))
		return;

	if (npu_context_degrade(ctx, DRM_NPU_STATE_FAULTED, DRM_NPU_CAUSE_FAULT))
		npu_context_report(ctx, event);

	/* Fences are about to say that the work has stopped, so make sure of it. */
	request = npu_fw_request(NPU_CMD_CONTEXT_STOP, ctx->id);
	npu_fw_order(ndev, &request);
	npu_context_stop_queues(ctx, -EIO);
}

/* For when the core has been halted. */
void npu_context_forget_all(struct npu_device *ndev)
{
	struct npu_context *ctx;

	list_for_each_entry(ctx, &ndev->contexts, link) {
		ctx->loaded = false;
		/* The hardware has dropped its faults with it. */
		npu_context_set_injecting(ctx, false);
	}
}

void npu_context_stop_all(struct npu_device *ndev, enum drm_npu_state state,
			  enum drm_npu_cause cause)
{
	struct npu_context *ctx;

	npu_context_forget_all(ndev);
	list_for_each_entry(ctx, &ndev->contexts, link)
		npu_context_stop(ctx, state, cause,
				 state == DRM_NPU_STATE_GONE ? -ENODEV : -ECANCELED);
}

/* Fetches what only the firmware knows of the context. */
static void npu_context_save(struct npu_context *ctx)
{
	struct npu_request request = npu_fw_request(NPU_CMD_CONTEXT_QUERY, ctx->id);
	struct npu_reply reply;
	int i;

	if (!ctx->loaded || npu_fw_call(ctx->ndev, &request, &reply))
		return;

	ctx->fp_flags = le64_to_cpu(reply.fp_flags);
	for (i = 0; i < NPU_ENGINE_COUNT; i++) {
		u64 since_load = le64_to_cpup(npu_reply_engine_ns(&reply, i));

		ctx->engine_ns[i] = max(ctx->engine_ns[i], ctx->engine_base_ns[i] + since_load);
	}
}

void npu_context_save_all(struct npu_device *ndev)
{
	struct npu_context *ctx;

	list_for_each_entry(ctx, &ndev->contexts, link) {
		npu_context_save(ctx);
		npu_recovery_poll(ndev);
	}
}

void npu_context_engine_time(struct npu_context *ctx, u64 engine_ns[NPU_ENGINE_COUNT])
{
	guard(mutex)(&ctx->ndev->hw_lock);

	npu_context_save(ctx);
	memcpy(engine_ns, ctx->engine_ns, sizeof(ctx->engine_ns));
}

static int npu_context_load(struct npu_context *ctx)
{
	struct npu_request request = npu_fw_request(NPU_CMD_CONTEXT_CREATE, ctx->id);
	u64 cookie = ++ctx->ndev->last_cookie;
	int ret;

	request.create.root = cpu_to_le64(npu_vm_root(ctx->vm));
	request.create.cookie = cpu_to_le64(cookie);
	request.create.fp_flags = cpu_to_le64(ctx->fp_flags);
	ret = npu_fw_call(ctx->ndev, &request, NULL);
	if (ret)
		return ret;

	ctx->loaded = true;
	ctx->cookie = cookie;
	memcpy(ctx->engine_base_ns, ctx->engine_ns, sizeof(ctx->engine_ns));
	return 0;
}

/* Aborts the context's work. */
static void npu_context_unload(struct npu_context *ctx)
{
	struct npu_request request = npu_fw_request(NPU_CMD_CONTEXT_DESTROY, ctx->id);

	if (ctx->loaded)
		npu_fw_order(ctx->ndev, &request);

	ctx->loaded = false;
	npu_context_stop_queues(ctx, -ECANCELED);
}

/* Takes up, on freshly booted firmware, the work of the contexts that are healthy. */
void npu_context_load_all(struct npu_device *ndev)
{
	struct npu_context *ctx;
	int ret;

	list_for_each_entry(ctx, &ndev->contexts, link) {
		if (npu_context_error(ctx))
			continue;

		ret = npu_context_load(ctx) ?: npu_queue_load_all(ctx);
		if (ret == -EINVAL && ctx->loaded && !ctx->fenced) {
			/* Its owner has unbound or spoilt a control block. */
			if (npu_context_degrade(ctx, DRM_NPU_STATE_FAULTED, DRM_NPU_CAUSE_FAULT))
				ctx->info.reason = NPU_FAULT_BAD_RING;
			npu_context_unload(ctx);
		} else if (ret) {
			if (ndev->fw.running)
				npu_recovery_reset(ndev, DRM_NPU_CAUSE_FIRMWARE_HANG);
			return;
		}
	}
}

/* Drops the device's translations of a range. It has none for a context that is not loaded. */
void npu_context_invalidate(struct npu_context *ctx, u64 address, u64 size)
{
	struct npu_request request = npu_fw_request(NPU_CMD_INVALIDATE, ctx->id);

	request.range.start = cpu_to_le64(address);
	request.range.size = cpu_to_le64(size);

	guard(mutex)(&ctx->ndev->hw_lock);

	if (ctx->loaded)
		npu_fw_order(ctx->ndev, &request);
}

/* Loads a context that is new, or stopped and empty, with a clean record. */
static int npu_context_start(struct npu_context *ctx)
{
	struct npu_device *ndev = ctx->ndev;
	int ret;

	ret = npu_hw_begin(ndev);
	if (ret)
		return ret;

	ctx->fp_flags = 0;
	ret = npu_context_load(ctx);
	if (ret == -ECANCELED) {
		/* The firmware died just now, which need not concern a context with no work. */
		npu_recovery_start(ndev);
		ret = npu_context_load(ctx);
	}

	if (!ret) {
		ctx->info = (struct drm_npu_context_info){ .mode = ctx->info.mode };
		npu_context_set_state(ctx, DRM_NPU_STATE_OK);
		if (list_empty(&ctx->link))
			list_add_tail(&ctx->link, &ndev->contexts);
	} else if (ndev->gone) {
		ret = -ENODEV;
	}

	npu_hw_end(ndev);
	return ret;
}

static void npu_context_free(struct npu_context *ctx)
{
	if (ctx->status)
		npu_page_destroy(ctx->status);
	if (ctx->vm)
		npu_vm_destroy(ctx->vm);
	if (ctx->id) {
		ida_free(&ctx->ndev->context_ids, ctx->id);
		atomic_dec(&ctx->ndev->context_count);
	}
	xa_destroy(&ctx->queues);
	mutex_destroy(&ctx->lock);
	kfree(ctx);
}

static int npu_context_init(struct npu_context *ctx, struct drm_file *file)
{
	struct npu_file *nfile = file->driver_priv;
	struct npu_page *status;
	struct npu_vm *vm;
	int id;

	id = ida_alloc_range(&ctx->ndev->context_ids, 1, NPU_HW_CONTEXTS - 1, GFP_KERNEL);
	if (id < 0)
		return id;
	ctx->id = id;
	atomic_inc(&ctx->ndev->context_count);

	vm = npu_vm_create(ctx, &nfile->memory, &nfile->bindings);
	if (IS_ERR(vm))
		return PTR_ERR(vm);
	ctx->vm = vm;

	status = npu_page_create_status(ctx->ndev, file);
	if (IS_ERR(status))
		return PTR_ERR(status);
	ctx->status = status;

	return npu_context_start(ctx);
}

void npu_context_destroy(struct npu_context *ctx)
{
	scoped_guard(mutex, &ctx->ndev->hw_lock) {
		npu_context_unload(ctx);
		list_del(&ctx->link);
	}

	scoped_guard(mutex, &ctx->lock)
		npu_queue_destroy_all(ctx);
	npu_context_free(ctx);
}

int npu_ioctl_context_create(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct drm_npu_context_create *args = data;
	struct npu_file *nfile = file->driver_priv;
	struct npu_context *ctx;
	int ret;

	if (args->flags || args->mode > DRM_NPU_MODE_DIRECT)
		return -EINVAL;

	guard(mutex)(&nfile->lock);

	if (nfile->ctx)
		return -EEXIST;

	ctx = kzalloc_obj(*ctx, GFP_KERNEL_ACCOUNT);
	if (!ctx)
		return -ENOMEM;

	ctx->ndev = to_npu_device(drm);
	ctx->client_id = file->client_id;
	ctx->pid = task_tgid_nr(current);
	get_task_comm(ctx->process, current->group_leader);
	ctx->fenced = args->mode == DRM_NPU_MODE_FENCED;
	ctx->info.mode = args->mode;
	mutex_init(&ctx->lock);
	xa_init_flags(&ctx->queues, XA_FLAGS_ALLOC1);
	INIT_LIST_HEAD(&ctx->link);
	INIT_LIST_HEAD(&ctx->live_queues);

	ret = npu_context_init(ctx, file);
	if (ret) {
		npu_context_free(ctx);
		return ret;
	}

	args->status_offset = npu_page_mmap_offset(ctx->status);
	/* Other ioctls find the context without the lock. */
	smp_store_release(&nfile->ctx, ctx);
	return 0;
}

int npu_ioctl_context_reset(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_context *ctx = npu_file_context(file);
	struct drm_npu_context_reset *args = data;

	if (args->flags || args->pad)
		return -EINVAL;
	if (!ctx)
		return -ENXIO;

	guard(mutex)(&ctx->lock);

	scoped_guard(mutex, &ctx->ndev->hw_lock) {
		npu_context_degrade(ctx, DRM_NPU_STATE_FAULTED, DRM_NPU_CAUSE_REQUESTED);
		npu_context_save(ctx);
		npu_context_unload(ctx);
	}
	npu_queue_destroy_all(ctx);

	return npu_context_start(ctx);
}
