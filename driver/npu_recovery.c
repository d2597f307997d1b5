// SPDX-License-Identifier: GPL-2.0-only
/**
 * DOC: Recovery
 *
 * Recovery takes the smallest step that works:
 *
 * 1. A job that times out costs its queue: npu_queue_time_out().
 * 2. A fault, or a queue that will not stop, costs its context: npu_context_fault().
 * 3. Firmware that crashes, falls silent or talks nonsense costs every context:
 *    npu_recovery_reset().
 * 4. A device that reads all ones, or will not boot, is given up: npu_device_lose().
 *
 * Whoever finds the trouble takes the step at once, under hw_lock, so that no
 * waiter or fence depends on a worker. Only booting again is left to the monitor,
 * or to the first ioctl that needs the firmware.
 */

#include <linux/dma-fence.h>

#include "npu_context.h"
#include "npu_coredump.h"
#include "npu_device.h"
#include "npu_job.h"
#include "npu_recovery.h"
#include "npu_trace.h"
#include "npu_wait.h"

#define NPU_HEARTBEAT_MS	250
#define NPU_BOOT_ATTEMPTS	3

static const char *npu_cause_text(enum drm_npu_cause cause)
{
	switch (cause) {
	case DRM_NPU_CAUSE_FIRMWARE_CRASH:
		return "firmware crashed";
	case DRM_NPU_CAUSE_FIRMWARE_HANG:
		return "firmware stopped making sense";
	case DRM_NPU_CAUSE_BUS_ERROR:
		return "PCIe error";
	case DRM_NPU_CAUSE_SUSPEND:
		return "firmware would not pause";
	default:
		return "reset requested";
	}
}

static bool npu_recovery_check_present(struct npu_device *ndev)
{
	if (npu_is_present(ndev))
		return true;

	drm_err(&ndev->drm, "the device has fallen off the bus\n");
	npu_device_lose(ndev);
	return false;
}

/* Halts the core and tells every context that its work is lost. */
void npu_recovery_reset(struct npu_device *ndev, enum drm_npu_cause cause)
{
	lockdep_assert_held(&ndev->hw_lock);

	if (ndev->gone || ndev->blocked)
		return;

	/* After a bus error the device may well be unreadable until its link is reset. */
	if (cause != DRM_NPU_CAUSE_BUS_ERROR && !npu_recovery_check_present(ndev))
		return;

	if (cause == DRM_NPU_CAUSE_FIRMWARE_HANG &&
	    npu_read(ndev, NPU_REG_STATE) == NPU_CORE_CRASHED)
		cause = DRM_NPU_CAUSE_FIRMWARE_CRASH;

	trace_npu_reset(ndev, cause);
	if (cause == DRM_NPU_CAUSE_REQUESTED) {
		drm_info(&ndev->drm, "%s\n", npu_cause_text(cause));
	} else {
		drm_err(&ndev->drm, "%s: resetting the device\n", npu_cause_text(cause));
		npu_coredump_device(ndev, cause);
	}

	npu_fw_halt(ndev);
	WRITE_ONCE(ndev->resets, ndev->resets + 1);
	npu_context_stop_all(ndev, DRM_NPU_STATE_DEVICE_RESET, cause);
	npu_recovery_kick(ndev);
}

/* Boots the firmware if it ought to be running, and gives it the healthy contexts. */
void npu_recovery_start(struct npu_device *ndev)
{
	int attempt;

	lockdep_assert_held(&ndev->hw_lock);

	if (ndev->fw.running || ndev->asleep || ndev->blocked)
		return;

	for (attempt = 0; attempt < NPU_BOOT_ATTEMPTS; attempt++) {
		if (ndev->gone || !npu_recovery_check_present(ndev))
			return;

		if (!npu_fw_boot(ndev))
			npu_context_load_all(ndev);
		if (ndev->fw.running) {
			npu_recovery_kick(ndev);
			return;
		}
	}

	drm_err(&ndev->drm, "firmware %s does not start\n", NPU_IMAGE_NAME);
	npu_device_lose(ndev);
}

/* Acts on a crash, and on the faults that the firmware has reported. */
void npu_recovery_poll(struct npu_device *ndev)
{
	struct npu_fault_event event;
	int i, ret;

	lockdep_assert_held(&ndev->hw_lock);

	if (ndev->fw.running && npu_read(ndev, NPU_REG_STATE) != NPU_CORE_READY)
		npu_recovery_reset(ndev, DRM_NPU_CAUSE_FIRMWARE_HANG);

	/* Bounded, or firmware could keep the lock held for ever. */
	for (i = 0; i < NPU_EVENT_SLOTS && ndev->fw.running; i++) {
		ret = npu_fw_next_event(ndev, &event);
		if (!ret)
			break;

		if (ret < 0)
			npu_recovery_reset(ndev, DRM_NPU_CAUSE_FIRMWARE_HANG);
		else
			npu_context_fault(ndev, &event);
	}
}

static void npu_recovery_monitor(struct work_struct *work)
{
	struct npu_device *ndev = container_of(work, struct npu_device, monitor.work);
	struct npu_request ping = npu_fw_request(NPU_CMD_PING, 0);
	bool signalling = dma_fence_begin_signalling();

	mutex_lock(&ndev->hw_lock);

	npu_recovery_poll(ndev);
	npu_recovery_start(ndev);

	/* Besides proving it alive, a request makes the firmware post events that it held back. */
	if (npu_fw_order(ndev, &ping)) {
		/* A lost interrupt delays things by one heartbeat. */
		npu_job_progress(ndev);
		npu_wait_wake(ndev);
		queue_delayed_work(npu_wq, &ndev->monitor, msecs_to_jiffies(NPU_HEARTBEAT_MS));
	}

	mutex_unlock(&ndev->hw_lock);
	dma_fence_end_signalling(signalling);
}

/* Runs the monitor now. Safe in any context. */
void npu_recovery_kick(struct npu_device *ndev)
{
	mod_delayed_work(npu_wq, &ndev->monitor, 0);
}

void npu_recovery_init(struct npu_device *ndev)
{
	INIT_DELAYED_WORK(&ndev->monitor, npu_recovery_monitor);
	/* Until probe enables it, a stray interrupt must start nothing. */
	disable_delayed_work(&ndev->monitor);
}

void npu_recovery_fini(struct npu_device *ndev)
{
	disable_delayed_work_sync(&ndev->monitor);
}
