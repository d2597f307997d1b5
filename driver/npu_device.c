// SPDX-License-Identifier: GPL-2.0-only
/**
 * DOC: Reaching the hardware
 *
 * Files outlast the device, and the PCI function can be reset under them. Each
 * access to a BAR is therefore covered in one of three ways:
 *
 * - by hw_lock, while the firmware runs or the device is neither blocked nor gone;
 * - by job_lock, on a ring that has not been stopped;
 * - by drm_dev_enter() against removal, and reset_sem against a function reset.
 *   npu_io_enter() takes both. The allocator and the page tables must keep their
 *   books after removal too, so they call drm_dev_enter() themselves, and their
 *   callers hold guard(npu_no_reset).
 *
 * Locks are taken in this order: a context's or address space's lock, reset_sem,
 * the allocator's lock or hw_lock, job_lock. reset_sem does not nest. Page faults
 * take it, so nothing touches user memory while holding it.
 */

#include <linux/dma-mapping.h>
#include <linux/interrupt.h>
#include <linux/mm.h>
#include <linux/unaligned.h>

#include <drm/drm_drv.h>
#include <drm/drm_managed.h>

#include "npu_bo.h"
#include "npu_context.h"
#include "npu_coredump.h"
#include "npu_device.h"
#include "npu_job.h"
#include "npu_pm.h"
#include "npu_recovery.h"
#include "npu_wait.h"

#define NPU_DEFAULT_QUEUES		(NPU_HW_QUEUES / 2)
#define NPU_DEFAULT_JOB_TIMEOUT_MS	30000

/* Waits out a function reset, and takes reset_sem to keep the next one away. */
void npu_reset_exclude(struct npu_device *ndev)
{
	down_read(&ndev->reset_sem);
	while (READ_ONCE(ndev->blocked) && !npu_is_gone(ndev)) {
		up_read(&ndev->reset_sem);
		wait_event(ndev->unblocked, !READ_ONCE(ndev->blocked) || npu_is_gone(ndev));
		down_read(&ndev->reset_sem);
	}
}

/**
 * npu_io_enter() - Keep the BARs usable, waiting out a function reset
 * @ndev: The device.
 * @idx: For npu_io_exit().
 *
 * Return: true, after which the caller must call npu_io_exit(), or false if the
 * device is gone.
 */
bool npu_io_enter(struct npu_device *ndev, int *idx)
{
	/* First, because every DRM device's removal would wait for a sleeper in the section. */
	npu_reset_exclude(ndev);
	if (!npu_is_gone(ndev) && drm_dev_enter(&ndev->drm, idx))
		return true;

	up_read(&ndev->reset_sem);
	return false;
}

void npu_io_exit(struct npu_device *ndev, int idx)
{
	drm_dev_exit(idx);
	up_read(&ndev->reset_sem);
}

/**
 * npu_hw_begin() - Wake the device and take hw_lock, with the firmware running
 * @ndev: The device.
 *
 * Return: 0, after which the caller must call npu_hw_end(), or an error.
 */
int npu_hw_begin(struct npu_device *ndev)
{
	int ret;

	ret = npu_pm_get(ndev);
	if (ret)
		return ret;

	mutex_lock(&ndev->hw_lock);
	while (ndev->blocked && !ndev->gone) {
		mutex_unlock(&ndev->hw_lock);
		wait_event(ndev->unblocked, !READ_ONCE(ndev->blocked) || npu_is_gone(ndev));
		mutex_lock(&ndev->hw_lock);
	}

	npu_recovery_poll(ndev);
	npu_recovery_start(ndev);
	if (ndev->fw.running)
		return 0;

	npu_hw_end(ndev);
	return -ENODEV;
}

void npu_hw_end(struct npu_device *ndev)
{
	mutex_unlock(&ndev->hw_lock);
	npu_pm_put(ndev);
}

/* Ends all work and keeps everyone off the BARs, so that the PCI function can be reset. */
void npu_device_block(struct npu_device *ndev, enum drm_npu_cause cause)
{
	scoped_guard(mutex, &ndev->hw_lock) {
		npu_recovery_reset(ndev, cause);
		WRITE_ONCE(ndev->blocked, ndev->blocked | BIT(cause));
	}

	down_write(&ndev->reset_sem);
	unmap_mapping_range(ndev->drm.anon_inode->i_mapping, 0, 0, 1);
	up_write(&ndev->reset_sem);
}

void npu_device_unblock(struct npu_device *ndev, enum drm_npu_cause cause)
{
	guard(mutex)(&ndev->hw_lock);

	WRITE_ONCE(ndev->blocked, ndev->blocked & ~BIT(cause));
	if (ndev->blocked)
		return;

	wake_up_all(&ndev->unblocked);
	npu_recovery_start(ndev);
}

/* Gives the device up for good. */
void npu_device_lose(struct npu_device *ndev)
{
	lockdep_assert_held(&ndev->hw_lock);

	if (ndev->gone)
		return;

	/* Whatever state it is in, it must not reach memory that is about to be freed. */
	npu_fw_halt(ndev);
	pci_clear_master(to_pci_dev(ndev->drm.dev));

	WRITE_ONCE(ndev->gone, true);
	npu_context_stop_all(ndev, DRM_NPU_STATE_GONE, DRM_NPU_CAUSE_REMOVED);
	wake_up_all(&ndev->unblocked);
	/* Other devices' users may be waiting on semaphores in its memory. */
	npu_wait_wake(ndev);
	queue_work(system_dfl_wq, &ndev->unplug_work);
}

static void npu_device_unplug_work(struct work_struct *work)
{
	struct npu_device *ndev = container_of(work, struct npu_device, unplug_work);

	wait_for_completion(&ndev->probed);

	if (ndev->drm.registered)
		drm_dev_unplug(&ndev->drm);
	npu_vm_revoke_peer(ndev);
}

static irqreturn_t npu_irq_progress(int irq, void *data)
{
	npu_job_progress(data);
	return npu_wait_wake_private(data) ? IRQ_WAKE_THREAD : IRQ_HANDLED;
}

static irqreturn_t npu_irq_progress_thread(int irq, void *data)
{
	npu_wait_wake_shared();
	return IRQ_HANDLED;
}

static irqreturn_t npu_irq_mailbox(int irq, void *data)
{
	struct npu_device *ndev = data;

	complete(&ndev->fw.replied);
	return IRQ_HANDLED;
}

static irqreturn_t npu_irq_event(int irq, void *data)
{
	struct npu_device *ndev = data;

	/* A sender that waits for a reply should hear of a crash too. */
	complete(&ndev->fw.replied);
	npu_recovery_kick(ndev);
	return IRQ_HANDLED;
}

static int npu_device_init_irqs(struct npu_device *ndev)
{
	static const struct {
		const char *name;
		irq_handler_t handler;
		irq_handler_t thread;
	} irqs[NPU_IRQ_COUNT] = {
		[NPU_IRQ_PROGRESS] = { "npu-progress", npu_irq_progress,
				       npu_irq_progress_thread },
		[NPU_IRQ_MAILBOX] = { "npu-mailbox", npu_irq_mailbox },
		[NPU_IRQ_EVENT] = { "npu-event", npu_irq_event },
	};
	struct pci_dev *pdev = to_pci_dev(ndev->drm.dev);
	int i, ret;

	ret = pci_alloc_irq_vectors(pdev, NPU_IRQ_COUNT, NPU_IRQ_COUNT, PCI_IRQ_MSIX);
	for (i = 0; ret >= 0 && i < NPU_IRQ_COUNT; i++)
		ret = devm_request_threaded_irq(&pdev->dev, pci_irq_vector(pdev, i),
						irqs[i].handler, irqs[i].thread, 0, irqs[i].name,
						ndev);
	if (ret)
		return dev_err_probe(&pdev->dev, ret, "cannot set up MSI-X\n");

	return 0;
}

static int npu_device_init_pci(struct npu_device *ndev)
{
	struct pci_dev *pdev = to_pci_dev(ndev->drm.dev);
	struct device *dev = &pdev->dev;
	int ret;

	ret = pcim_enable_device(pdev);
	if (ret)
		return dev_err_probe(dev, ret, "cannot enable the device\n");

	if (pci_resource_len(pdev, NPU_BAR_REGS) < NPU_REGS_SIZE ||
	    pci_resource_len(pdev, NPU_BAR_DOORBELL) < NPU_DOORBELL_SIZE)
		return dev_err_probe(dev, -ENXIO, "a BAR is missing or too small\n");

	ndev->regs = devm_ioremap_resource(dev, &pdev->resource[NPU_BAR_REGS]);
	if (IS_ERR(ndev->regs))
		return PTR_ERR(ndev->regs);

	ndev->doorbells = devm_ioremap_resource(dev, &pdev->resource[NPU_BAR_DOORBELL]);
	if (IS_ERR(ndev->doorbells))
		return PTR_ERR(ndev->doorbells);

	if (!npu_is_present(ndev))
		return dev_err_probe(dev, -EIO, "the device does not answer\n");

	ret = dma_set_mask_and_coherent(dev, DMA_BIT_MASK(64));
	if (ret)
		return ret;
	dma_set_max_seg_size(dev, UINT_MAX);

	ndev->doorbell_phys = pci_resource_start(pdev, NPU_BAR_DOORBELL);
	ndev->vram_phys = pci_resource_start(pdev, NPU_BAR_MEMORY);
	ndev->revision = lower_32_bits(npu_read(ndev, NPU_REG_ID));
	ndev->threads = npu_read(ndev, NPU_REG_THREADS);
	put_unaligned_le64(npu_read(ndev, NPU_REG_UUID_LO), ndev->uuid);
	put_unaligned_le64(npu_read(ndev, NPU_REG_UUID_HI), ndev->uuid + 8);

	/* A previous kernel may have left it running. */
	npu_write(ndev, NPU_REG_CONTROL, NPU_CONTROL_RESET);
	pci_set_master(pdev);
	return 0;
}

static void npu_device_zero(struct npu_vram *vram, u64 offset, u64 size)
{
	struct npu_device *ndev = container_of(vram, struct npu_device, vram);

	npu_write(ndev, NPU_REG_ZERO_ADDR, offset);
	npu_write(ndev, NPU_REG_ZERO_SIZE, size);
}

static void npu_device_release_vram(struct drm_device *drm, void *data)
{
	npu_vram_fini(data);
}

static void npu_device_release_pgtable(void *data)
{
	npu_pgtable_fini(data);
}

static int npu_device_init_memory(struct npu_device *ndev)
{
	struct device *dev = ndev->drm.dev;
	resource_size_t bar_size = pci_resource_len(to_pci_dev(dev), NPU_BAR_MEMORY);
	u64 size = npu_read(ndev, NPU_REG_MEMORY_SIZE);
	void __iomem *cpu;
	int ret;

	if (size < NPU_HUGE_SIZE || size > bar_size || !PAGE_ALIGNED(size))
		return dev_err_probe(dev, -ENXIO, "bad memory size %#llx\n", size);

	if (!devm_request_mem_region(dev, ndev->vram_phys, bar_size, KBUILD_MODNAME))
		return dev_err_probe(dev, -EBUSY, "device memory is taken\n");

	cpu = devm_ioremap_wc(dev, ndev->vram_phys, size);
	if (!cpu)
		return -ENOMEM;

	npu_vram_init(&ndev->vram, &ndev->drm, cpu, size, npu_device_zero);
	ret = drmm_add_action_or_reset(&ndev->drm, npu_device_release_vram, &ndev->vram);
	if (ret)
		return ret;

	ret = npu_pgtable_init(&ndev->kernel_pgt, &ndev->vram, NULL);
	if (ret)
		return ret;

	/* By devres, since after a failed probe nothing else says that the BARs have gone. */
	ret = devm_add_action_or_reset(dev, npu_device_release_pgtable, &ndev->kernel_pgt);
	if (ret)
		return ret;

	return npu_pgtable_map(&ndev->kernel_pgt, NPU_KERNEL_VA, 0, size, NPU_PTE_WRITE);
}

static void npu_device_release(struct drm_device *drm, void *data)
{
	struct npu_device *ndev = to_npu_device(drm);

	ida_destroy(&ndev->queue_ids);
	ida_destroy(&ndev->context_ids);
	mutex_destroy(&ndev->dma_lock);
	mutex_destroy(&ndev->hw_lock);
}

static int npu_device_init_state(struct npu_device *ndev)
{
	init_rwsem(&ndev->reset_sem);
	init_waitqueue_head(&ndev->unblocked);
	mutex_init(&ndev->hw_lock);
	INIT_LIST_HEAD(&ndev->contexts);
	ida_init(&ndev->context_ids);
	ida_init(&ndev->queue_ids);
	spin_lock_init(&ndev->job_lock);
	INIT_LIST_HEAD(&ndev->busy_rings);
	mutex_init(&ndev->dma_lock);
	INIT_LIST_HEAD(&ndev->dma_bos);
	INIT_WORK(&ndev->unplug_work, npu_device_unplug_work);
	init_completion(&ndev->probed);
	npu_recovery_init(ndev);

	INIT_LIST_HEAD(&ndev->memory_accounts);
	INIT_LIST_HEAD(&ndev->queue_accounts);
	INIT_LIST_HEAD(&ndev->binding_accounts);
	ndev->limits.pinned = (u64)(totalram_pages() / 2) << PAGE_SHIFT;
	ndev->limits.queues = NPU_DEFAULT_QUEUES;
	ndev->limits.job_timeout_ms = NPU_DEFAULT_JOB_TIMEOUT_MS;

	return drmm_add_action_or_reset(&ndev->drm, npu_device_release, NULL);
}

/* Sets up all but starts nothing. What it takes is released by devres and by drmm. */
int npu_device_init(struct npu_device *ndev)
{
	int ret;

	ret = npu_device_init_state(ndev);
	if (ret)
		return ret;

	ret = npu_wait_init(ndev);
	if (ret)
		return ret;

	ret = drm_gem_huge_mnt_create(&ndev->drm, "within_size");
	if (ret)
		drm_info(&ndev->drm, "host objects get no huge pages: %pe\n", ERR_PTR(ret));

	ret = npu_device_init_pci(ndev);
	if (ret)
		return ret;

	ret = npu_device_init_memory(ndev);
	if (ret)
		return ret;

	ret = npu_fw_init(ndev);
	if (ret)
		return ret;

	ret = npu_coredump_init(ndev);
	if (ret)
		return ret;

	return npu_device_init_irqs(ndev);
}

/* Lets go of the hardware. Open files keep the rest, and their ioctls fail with ENODEV. */
void npu_device_fini(struct npu_device *ndev)
{
	scoped_guard(mutex, &ndev->hw_lock)
		npu_device_lose(ndev);

	flush_work(&ndev->unplug_work);
	npu_recovery_fini(ndev);
	npu_coredump_fini(ndev);
	npu_bo_unmap_all(ndev);
}
