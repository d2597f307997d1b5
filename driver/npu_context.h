/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_CONTEXT_H
#define NPU_CONTEXT_H

#include <linux/sched.h>
#include <linux/xarray.h>

#include <drm/npu_accel.h>

#include "npu_mailbox.h"
#include "npu_mmap.h"
#include "npu_vm.h"

/** struct npu_context - A file's address space and queues, which fail together */
struct npu_context {
	/** @ndev: Its device. */
	struct npu_device *ndev;
	/** @id: In the hardware. */
	u32 id;
	/** @client_id: Its file's drm-client-id. */
	u64 client_id;
	/** @pid: Of the process that created it, for reports. */
	pid_t pid;
	/** @process: That process's name. */
	char process[TASK_COMM_LEN];
	/** @fenced: Its mode. */
	bool fenced;
	/** @vm: Its address space. */
	struct npu_vm *vm;
	/** @status: The page that shows @info's state to the process. */
	struct npu_page *status;

	/** @lock: Serialises resets, and the creation and destruction of queues. */
	struct mutex lock;
	/** @queues: By the id that the process knows. */
	struct xarray queues;
	/** @next_queue_id: Ids are not reused soon, so that a stale one is caught. */
	u32 next_queue_id;

	/** @link: In the device's list. It and the fields below are under hw_lock. */
	struct list_head link;
	/** @live_queues: Those that have not been stopped. */
	struct list_head live_queues;
	/** @loaded: The firmware knows of it. */
	bool loaded;
	/** @cookie: Names it in the firmware's events; new at each load. */
	u64 cookie;
	/** @info: Its health. The state may be read without the lock. */
	struct drm_npu_context_info info;
	/** @stops: Counts changes for the worse, which a waiter must not miss over a reset. */
	unsigned int stops;
	/** @injecting: A fault is armed, which sleep would disarm; holds a PM reference. */
	bool injecting;
	/** @fp_flags: The sticky floating-point flags, kept while the device sleeps. */
	u64 fp_flags;
	/** @engine_ns: Engine time, as last reported. */
	u64 engine_ns[NPU_ENGINE_COUNT];
	/** @engine_base_ns: The part of it that came before the last load. */
	u64 engine_base_ns[NPU_ENGINE_COUNT];
};

/* 0 while the context can run work, or else the error for its ioctls. */
static inline int npu_context_error(const struct npu_context *ctx)
{
	u32 state = READ_ONCE(ctx->info.state);

	if (state == DRM_NPU_STATE_GONE)
		return -ENODEV;

	return state > DRM_NPU_STATE_QUEUE_LOST ? -ECANCELED : 0;
}

void npu_context_destroy(struct npu_context *ctx);
void npu_context_invalidate(struct npu_context *ctx, u64 address, u64 size);
void npu_context_engine_time(struct npu_context *ctx, u64 engine_ns[NPU_ENGINE_COUNT]);
const char *npu_context_mode_name(const struct npu_context *ctx);
const char *npu_context_state_name(const struct npu_context *ctx);

/* These need hw_lock. */
bool npu_context_degrade(struct npu_context *ctx, enum drm_npu_state state,
			 enum drm_npu_cause cause);
void npu_context_abort(struct npu_context *ctx, enum drm_npu_state state, enum drm_npu_cause cause);
struct npu_context *npu_context_find(struct npu_device *ndev, u64 id);
void npu_context_set_injecting(struct npu_context *ctx, bool injecting);
void npu_context_fault(struct npu_device *ndev, const struct npu_fault_event *event);
void npu_context_stop_all(struct npu_device *ndev, enum drm_npu_state state,
			  enum drm_npu_cause cause);
void npu_context_save_all(struct npu_device *ndev);
void npu_context_forget_all(struct npu_device *ndev);
void npu_context_load_all(struct npu_device *ndev);

int npu_ioctl_context_create(struct drm_device *drm, void *data, struct drm_file *file);
int npu_ioctl_context_reset(struct drm_device *drm, void *data, struct drm_file *file);

#endif
