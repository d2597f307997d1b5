// SPDX-License-Identifier: GPL-2.0-only
/*
 * Core dumps are taken on the way to signalling fences, where nothing may
 * allocate. So they go into a buffer that is set aside, and a worker hands a copy
 * to devcoredump.
 */

#include <linux/devcoredump.h>
#include <linux/vmalloc.h>

#include <drm/drm_managed.h>
#include <drm/npu_coredump.h>

#include "npu_context.h"
#include "npu_coredump.h"
#include "npu_device.h"

struct npu_coredump {
	struct npu_device *ndev;
	struct work_struct work;
	/* Under hw_lock, as is what follows: there is a dump for the worker to publish. */
	bool full;
	struct drm_npu_coredump header;
	char log[NPU_LOG_SIZE];
};

static bool npu_coredump_is_reset(const struct drm_npu_coredump *header)
{
	return header->fault.state == DRM_NPU_STATE_DEVICE_RESET;
}

static void npu_coredump_publish(struct work_struct *work)
{
	struct npu_coredump *dump = container_of(work, struct npu_coredump, work);
	struct drm_npu_coredump *copy = vmalloc(sizeof(*copy) + NPU_LOG_SIZE);
	struct npu_device *ndev = dump->ndev;
	bool full;

	scoped_guard(mutex, &ndev->hw_lock) {
		full = dump->full;
		dump->full = false;
		if (copy) {
			*copy = dump->header;
			memcpy(copy + 1, dump->log, copy->log_size);
		}
	}

	if (!copy || !full) {
		vfree(copy);
		return;
	}

	/* devcoredump keeps a device's first dump, but a user's fault must not hide a crash. */
	if (npu_coredump_is_reset(copy))
		dev_coredump_put(ndev->drm.dev);
	dev_coredumpv(ndev->drm.dev, copy, sizeof(*copy) + copy->log_size, GFP_KERNEL);
}

static struct drm_npu_coredump *npu_coredump_take(struct npu_device *ndev)
{
	struct npu_coredump *dump = ndev->coredump;
	struct drm_npu_coredump *header = &dump->header;

	lockdep_assert_held(&ndev->hw_lock);

	*header = (struct drm_npu_coredump) {
		.magic = DRM_NPU_COREDUMP_MAGIC,
		.version = DRM_NPU_COREDUMP_VERSION,
		.header_size = sizeof(*header),
		.log_size = npu_fw_read_log(ndev, dump->log),
		.realtime_ns = ktime_get_real_ns(),
		.reg_id = npu_read(ndev, NPU_REG_ID),
		.reg_state = npu_read(ndev, NPU_REG_STATE),
		.reg_time = npu_read(ndev, NPU_REG_TIME),
		.reg_busy_time = npu_read(ndev, NPU_REG_BUSY_TIME),
		.reg_crash_cause = npu_read(ndev, NPU_REG_CRASH_CAUSE),
		.reg_crash_pc = npu_read(ndev, NPU_REG_CRASH_PC),
		.reg_crash_value = npu_read(ndev, NPU_REG_CRASH_VALUE),
	};
	strscpy(header->pci_address, dev_name(ndev->drm.dev));
	strscpy(header->firmware_version, ndev->fw.version);

	dump->full = true;
	queue_work(system_dfl_wq, &dump->work);
	return header;
}

void npu_coredump_context(struct npu_context *ctx)
{
	struct drm_npu_coredump *header;

	if (ctx->ndev->coredump->full)
		return;

	header = npu_coredump_take(ctx->ndev);
	header->fault = ctx->info;
	header->context_id = ctx->id;
	header->pid = ctx->pid;
	strscpy(header->process, ctx->process);
}

void npu_coredump_device(struct npu_device *ndev, enum drm_npu_cause cause)
{
	struct drm_npu_coredump *header = npu_coredump_take(ndev);

	header->fault.state = DRM_NPU_STATE_DEVICE_RESET;
	header->fault.cause = cause;
}

int npu_coredump_init(struct npu_device *ndev)
{
	ndev->coredump = drmm_kzalloc(&ndev->drm, sizeof(*ndev->coredump), GFP_KERNEL);
	if (!ndev->coredump)
		return -ENOMEM;

	ndev->coredump->ndev = ndev;
	INIT_WORK(&ndev->coredump->work, npu_coredump_publish);
	return 0;
}

void npu_coredump_fini(struct npu_device *ndev)
{
	cancel_work_sync(&ndev->coredump->work);
	dev_coredump_put(ndev->drm.dev);
}
