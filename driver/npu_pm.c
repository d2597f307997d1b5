// SPDX-License-Identifier: GPL-2.0-only
/**
 * DOC: Power management and PCI resets
 *
 * To sleep, the firmware finishes the packets that it has begun, and the core is
 * halted. Memory keeps its contents, rings and page tables among them, so waking
 * is a boot after which contexts and queues are created again where they stood.
 *
 * A process decides how long its packets take, and must not decide whether the
 * system sleeps. So a context whose packet does not end in time loses its work.
 *
 * Jobs and direct queues keep the device awake: the driver does not see a direct
 * queue's submissions. In runtime suspend the function stays in D0, because
 * processes and peers go on using its memory.
 */

#include <linux/delay.h>
#include <linux/pm_runtime.h>

#include "npu_context.h"
#include "npu_device.h"
#include "npu_job.h"
#include "npu_pm.h"
#include "npu_recovery.h"
#include "npu_trace.h"
#include "npu_wait.h"

#define NPU_AUTOSUSPEND_MS	2000
#define NPU_PAUSE_TRIES		20
#define NPU_PAUSE_TRY_MS	100
#define NPU_PAUSE_GAP_MS	20
#define NPU_PAUSE_TIMEOUT_MS	10000
#define NPU_PAUSE_GRACES	10
#define NPU_PAUSE_GRACE_MS	1000

/* Returns false if a packet is still half done after the time, and then @reply says whose. */
static bool npu_pm_try_pause(struct npu_device *ndev, unsigned int timeout_ms,
			     struct npu_reply *reply)
{
	unsigned long deadline = jiffies + msecs_to_jiffies(timeout_ms);
	struct npu_request request = npu_fw_request(NPU_CMD_PAUSE, 0);

	while (npu_fw_call(ndev, &request, reply) && ndev->fw.running) {
		if (time_after_eq(jiffies, deadline))
			return false;
		fsleep(USEC_PER_MSEC);
	}

	return true;
}

/* When it returns, the firmware has paused or the core is halted. */
static void npu_pm_pause(struct npu_device *ndev)
{
	struct npu_request resume = npu_fw_request(NPU_CMD_RESUME, 0);
	struct npu_reply reply = {};
	struct npu_context *ctx;
	unsigned int i, ms = NPU_PAUSE_TIMEOUT_MS;

	/* A called buffer may be waiting for a queue that the pause itself holds up. */
	for (i = 0; i < NPU_PAUSE_TRIES; i++) {
		if (npu_pm_try_pause(ndev, NPU_PAUSE_TRY_MS, &reply))
			return;
		npu_fw_order(ndev, &resume);
		msleep(NPU_PAUSE_GAP_MS);
	}

	/* Each round stops a context that was running, or the core, so this ends. */
	for (i = 0; !npu_pm_try_pause(ndev, ms, &reply); i++) {
		ctx = npu_context_find(ndev, le64_to_cpu(reply.busy_context));
		if (!ctx || npu_context_error(ctx)) {
			npu_recovery_reset(ndev, DRM_NPU_CAUSE_SUSPEND);
			return;
		}

		drm_info(&ndev->drm, "%s[%d]: stopped for suspend: a packet does not end\n",
			 ctx->process, ctx->pid);
		npu_context_abort(ctx, DRM_NPU_STATE_DEVICE_RESET, DRM_NPU_CAUSE_SUSPEND);

		/* Others may only have been starved by it. But a user can have many contexts. */
		ms = i < NPU_PAUSE_GRACES ? NPU_PAUSE_GRACE_MS : 0;
	}
}

static void npu_pm_sleep(struct npu_device *ndev)
{
	guard(mutex)(&ndev->hw_lock);

	npu_pm_pause(ndev);

	/* Whatever the firmware has yet to tell would be lost with it. */
	npu_context_save_all(ndev);
	if (ndev->fw.running) {
		npu_fw_halt(ndev);
		npu_context_forget_all(ndev);
	}
	npu_job_progress(ndev);
	npu_wait_wake(ndev);

	ndev->asleep = true;
	trace_npu_power(ndev, false);
}

static void npu_pm_wake(struct npu_device *ndev)
{
	guard(mutex)(&ndev->hw_lock);

	ndev->asleep = false;
	trace_npu_power(ndev, true);
	npu_recovery_start(ndev);
	npu_job_restart_clocks(ndev);
}

static int npu_pm_runtime_suspend(struct device *dev)
{
	npu_pm_sleep(dev_get_drvdata(dev));

	/* The PCI core leaves the power state alone if the driver has saved the state. */
	pci_save_state(to_pci_dev(dev));
	return 0;
}

/* Failure to boot loses the device. An error from here would only wedge runtime PM too. */
static int npu_pm_runtime_resume(struct device *dev)
{
	npu_pm_wake(dev_get_drvdata(dev));
	return 0;
}

/* Devices use each other's memory, so all of them stop before any is powered down. */
static int npu_pm_prepare(struct device *dev)
{
	pm_runtime_resume(dev);
	npu_pm_sleep(dev_get_drvdata(dev));
	return 0;
}

static void npu_pm_complete(struct device *dev)
{
	npu_pm_wake(dev_get_drvdata(dev));
}

static int npu_pm_freeze(struct device *dev)
{
	dev_err(dev, "device memory does not survive hibernation: unbind the driver first\n");
	return -EBUSY;
}

const struct dev_pm_ops npu_pm_ops = {
	.prepare = pm_sleep_ptr(npu_pm_prepare),
	.complete = pm_sleep_ptr(npu_pm_complete),
	.freeze = pm_sleep_ptr(npu_pm_freeze),
	RUNTIME_PM_OPS(npu_pm_runtime_suspend, npu_pm_runtime_resume, NULL)
};

int npu_pm_get(struct npu_device *ndev)
{
	if (npu_is_gone(ndev) || pm_runtime_resume_and_get(ndev->drm.dev))
		return -ENODEV;

	return 0;
}

/* Takes one more reference, for a caller that has one. */
void npu_pm_get_awake(struct npu_device *ndev)
{
	pm_runtime_get_noresume(ndev->drm.dev);
}

void npu_pm_put(struct npu_device *ndev)
{
	pm_runtime_mark_last_busy(ndev->drm.dev);
	pm_runtime_put_autosuspend(ndev->drm.dev);
}

void npu_pm_enable(struct npu_device *ndev)
{
	struct device *dev = ndev->drm.dev;

	/* The bridge above must stay up as well. */
	pci_d3cold_disable(to_pci_dev(dev));
	dev_pm_set_driver_flags(dev, DPM_FLAG_NO_DIRECT_COMPLETE);
	pm_runtime_set_autosuspend_delay(dev, NPU_AUTOSUSPEND_MS);
	pm_runtime_use_autosuspend(dev);
	pm_runtime_allow(dev);

	/* The PCI core took this reference for the probe. */
	npu_pm_put(ndev);
}

void npu_pm_disable(struct npu_device *ndev)
{
	struct device *dev = ndev->drm.dev;

	pm_runtime_get_noresume(dev);
	pm_runtime_forbid(dev);
	pm_runtime_dont_use_autosuspend(dev);
	pci_d3cold_enable(to_pci_dev(dev));
}

static void npu_pci_reset_prepare(struct pci_dev *pdev)
{
	npu_device_block(pci_get_drvdata(pdev), DRM_NPU_CAUSE_REQUESTED);
}

static void npu_pci_reset_done(struct pci_dev *pdev)
{
	npu_device_unblock(pci_get_drvdata(pdev), DRM_NPU_CAUSE_REQUESTED);
}

static void npu_pci_resume(struct pci_dev *pdev)
{
	npu_device_unblock(pci_get_drvdata(pdev), DRM_NPU_CAUSE_BUS_ERROR);
}

static pci_ers_result_t npu_pci_give_up(struct npu_device *ndev)
{
	guard(mutex)(&ndev->hw_lock);

	npu_device_lose(ndev);
	return PCI_ERS_RESULT_DISCONNECT;
}

/* Even a non-fatal error lost a transaction, and nothing says whose. */
static pci_ers_result_t npu_pci_error_detected(struct pci_dev *pdev, pci_channel_state_t state)
{
	struct npu_device *ndev = pci_get_drvdata(pdev);

	if (state == pci_channel_io_perm_failure || npu_is_gone(ndev))
		return npu_pci_give_up(ndev);

	npu_device_block(ndev, DRM_NPU_CAUSE_BUS_ERROR);
	return PCI_ERS_RESULT_NEED_RESET;
}

static pci_ers_result_t npu_pci_slot_reset(struct pci_dev *pdev)
{
	struct npu_device *ndev = pci_get_drvdata(pdev);

	pci_load_saved_state(pdev, ndev->pci_state);
	pci_restore_state(pdev);

	return npu_is_present(ndev) ? PCI_ERS_RESULT_RECOVERED : npu_pci_give_up(ndev);
}

const struct pci_error_handlers npu_error_handlers = {
	.error_detected = npu_pci_error_detected,
	.slot_reset = npu_pci_slot_reset,
	.resume = npu_pci_resume,
	.reset_prepare = npu_pci_reset_prepare,
	.reset_done = npu_pci_reset_done,
};
