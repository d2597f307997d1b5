// SPDX-License-Identifier: GPL-2.0-only
/* The module, the PCI driver and the ioctl table. */

#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/uaccess.h>

#include <drm/drm_accel.h>
#include <drm/drm_drv.h>
#include <drm/drm_ioctl.h>
#include <drm/drm_managed.h>

#include "npu_bo.h"
#include "npu_context.h"
#include "npu_debugfs.h"
#include "npu_device.h"
#include "npu_file.h"
#include "npu_inject.h"
#include "npu_job.h"
#include "npu_pm.h"
#include "npu_prime.h"
#include "npu_queue.h"
#include "npu_recovery.h"
#include "npu_sysfs.h"
#include "npu_wait.h"

struct workqueue_struct *npu_wq;
struct workqueue_struct *npu_retire_wq;

static const struct drm_ioctl_desc npu_ioctls[] = {
	DRM_IOCTL_DEF_DRV(NPU_QUERY, npu_ioctl_query, 0),
	DRM_IOCTL_DEF_DRV(NPU_CONTEXT_CREATE, npu_ioctl_context_create, 0),
	DRM_IOCTL_DEF_DRV(NPU_CONTEXT_RESET, npu_ioctl_context_reset, 0),
	DRM_IOCTL_DEF_DRV(NPU_BO_CREATE, npu_ioctl_bo_create, 0),
	DRM_IOCTL_DEF_DRV(NPU_BO_USERPTR, npu_ioctl_bo_userptr, 0),
	DRM_IOCTL_DEF_DRV(NPU_BO_INFO, npu_ioctl_bo_info, 0),
	DRM_IOCTL_DEF_DRV(NPU_VM_BIND, npu_ioctl_vm_bind, 0),
	DRM_IOCTL_DEF_DRV(NPU_QUEUE_CREATE, npu_ioctl_queue_create, 0),
	DRM_IOCTL_DEF_DRV(NPU_QUEUE_DESTROY, npu_ioctl_queue_destroy, 0),
	DRM_IOCTL_DEF_DRV(NPU_SUBMIT, npu_ioctl_submit, 0),
	DRM_IOCTL_DEF_DRV(NPU_WAIT, npu_ioctl_wait, 0),
	DRM_IOCTL_DEF_DRV(NPU_WAKE, npu_ioctl_wake, 0),
	DRM_IOCTL_DEF_DRV(NPU_INJECT, npu_ioctl_inject, 0),
};

/* The DRM core would ignore fields that a newer program sets and this driver does not know. */
static int npu_check_unknown_fields(unsigned int cmd, const char __user *arg)
{
	unsigned int index = _IOC_NR(cmd) - DRM_COMMAND_BASE;
	unsigned int known;
	int ret;

	if (index >= ARRAY_SIZE(npu_ioctls) || !(cmd & IOC_IN))
		return 0;

	known = _IOC_SIZE(npu_ioctls[array_index_nospec(index, ARRAY_SIZE(npu_ioctls))].cmd);
	if (_IOC_SIZE(cmd) <= known)
		return 0;

	ret = check_zeroed_user(arg + known, _IOC_SIZE(cmd) - known);
	if (ret < 0)
		return ret;

	return ret ? 0 : -EINVAL;
}

static long npu_ioctl(struct file *filp, unsigned int cmd, unsigned long arg)
{
	struct drm_file *file = filp->private_data;

	/* The DRM core learns of it a little later, from a worker. */
	if (npu_is_gone(to_npu_device(file->minor->dev)))
		return -ENODEV;

	return npu_check_unknown_fields(cmd, (const char __user *)arg) ?: drm_ioctl(filp, cmd, arg);
}

static long __maybe_unused npu_compat_ioctl(struct file *filp, unsigned int cmd, unsigned long arg)
{
	/* The driver's own structures are the same for 32-bit programs. */
	if (_IOC_NR(cmd) - DRM_COMMAND_BASE < ARRAY_SIZE(npu_ioctls))
		return npu_ioctl(filp, cmd, arg);

#ifdef CONFIG_COMPAT
	return drm_compat_ioctl(filp, cmd, arg);
#else
	return -ENOIOCTLCMD;
#endif
}

static const struct file_operations npu_fops = {
	.owner = THIS_MODULE,
	.open = accel_open,
	.release = drm_release,
	.unlocked_ioctl = npu_ioctl,
	.compat_ioctl = npu_compat_ioctl,
	.poll = drm_poll,
	.read = drm_read,
	.llseek = noop_llseek,
	.mmap = drm_gem_mmap,
	.show_fdinfo = drm_show_fdinfo,
	.fop_flags = FOP_UNSIGNED_OFFSET,
};

static const struct drm_driver npu_drm_driver = {
	.driver_features = DRIVER_COMPUTE_ACCEL | DRIVER_GEM | DRIVER_SYNCOBJ |
			   DRIVER_SYNCOBJ_TIMELINE,
	.open = npu_file_open,
	.postclose = npu_file_close,
	.show_fdinfo = npu_file_show_fdinfo,
	.gem_create_object = npu_bo_alloc,
	.gem_prime_import = npu_prime_import,
	.ioctls = npu_ioctls,
	.num_ioctls = ARRAY_SIZE(npu_ioctls),
	.fops = &npu_fops,
	.name = KBUILD_MODNAME,
	.desc = "Emulated neural processing unit",
	.major = 1,
	.minor = 1,
};

static void npu_free_pci_state(struct drm_device *drm, void *state)
{
	kfree(state);
}

static int npu_start(struct npu_device *ndev)
{
	struct pci_dev *pdev = to_pci_dev(ndev->drm.dev);
	int ret;

	pci_save_state(pdev);
	ndev->pci_state = pci_store_saved_state(pdev);
	if (!ndev->pci_state)
		return -ENOMEM;

	ret = drmm_add_action_or_reset(&ndev->drm, npu_free_pci_state, ndev->pci_state);
	if (ret)
		return ret;

	enable_delayed_work(&ndev->monitor);
	scoped_guard(mutex, &ndev->hw_lock)
		npu_recovery_start(ndev);
	if (npu_is_gone(ndev))
		return -EIO;

	npu_debugfs_init(ndev);
	return drm_dev_register(&ndev->drm, 0);
}

static int npu_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct npu_device *ndev;
	int ret;

	ndev = devm_drm_dev_alloc(&pdev->dev, &npu_drm_driver, struct npu_device, drm);
	if (IS_ERR(ndev))
		return PTR_ERR(ndev);

	pci_set_drvdata(pdev, ndev);
	ret = npu_device_init(ndev);
	if (ret)
		return ret;

	ret = npu_start(ndev);
	complete_all(&ndev->probed);
	if (ret) {
		npu_device_fini(ndev);
		return ret;
	}

	npu_pm_enable(ndev);
	return 0;
}

static void npu_remove(struct pci_dev *pdev)
{
	struct npu_device *ndev = pci_get_drvdata(pdev);

	npu_pm_disable(ndev);
	npu_device_fini(ndev);
}

static void npu_shutdown(struct pci_dev *pdev)
{
	npu_device_fini(pci_get_drvdata(pdev));
}

static const struct pci_device_id npu_pci_ids[] = {
	{ PCI_DEVICE(NPU_PCI_VENDOR, NPU_PCI_DEVICE) },
	{ }
};
MODULE_DEVICE_TABLE(pci, npu_pci_ids);

static struct pci_driver npu_pci_driver = {
	.name = KBUILD_MODNAME,
	.id_table = npu_pci_ids,
	.probe = npu_probe,
	.remove = npu_remove,
	.shutdown = npu_shutdown,
	.err_handler = &npu_error_handlers,
	.dev_groups = npu_sysfs_groups,
	.driver.pm = pm_ptr(&npu_pm_ops),
};

static int __init npu_init(void)
{
	int ret = -ENOMEM;

	npu_wq = alloc_workqueue("npu", WQ_UNBOUND | WQ_HIGHPRI | WQ_MEM_RECLAIM | WQ_FREEZABLE, 0);
	if (!npu_wq)
		return -ENOMEM;

	npu_retire_wq = alloc_workqueue("npu-retire", WQ_UNBOUND | WQ_FREEZABLE, 0);
	if (!npu_retire_wq)
		goto err_destroy_wq;

	ret = pci_register_driver(&npu_pci_driver);
	if (ret)
		goto err_destroy_retire_wq;

	return 0;

err_destroy_retire_wq:
	destroy_workqueue(npu_retire_wq);
err_destroy_wq:
	destroy_workqueue(npu_wq);
	return ret;
}
module_init(npu_init);

static void __exit npu_exit(void)
{
	pci_unregister_driver(&npu_pci_driver);
	destroy_workqueue(npu_retire_wq);
	destroy_workqueue(npu_wq);
}
module_exit(npu_exit);

MODULE_DESCRIPTION("Driver for the emulated neural processing unit");
MODULE_LICENSE("GPL");
