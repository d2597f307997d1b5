// SPDX-License-Identifier: MIT
/* Someone else's driver, for the tests of npu-conformance. It has a node, and none of the ioctls. */
#include <drm/drm_accel.h>
#include <drm/drm_drv.h>
#include <drm/drm_gem.h>
#include <drm/drm_ioctl.h>
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/pci.h>

#include "npu_regs.h"

static bool warn;
module_param(warn, bool, 0644);
MODULE_PARM_DESC(warn, "Opening a node works, but warns");

static bool stuck;
module_param(stuck, bool, 0644);
MODULE_PARM_DESC(stuck, "Opening a node sleeps, deaf to signals, until this is cleared");

static int sloppy_open(struct drm_device *drm, struct drm_file *file)
{
	WARN_ON(warn);
	while (READ_ONCE(stuck))
		msleep(50);
	return 0;
}

DEFINE_DRM_ACCEL_FOPS(sloppy_fops);

static const struct drm_driver sloppy_drm_driver = {
	.driver_features = DRIVER_COMPUTE_ACCEL | DRIVER_GEM | DRIVER_SYNCOBJ |
			   DRIVER_SYNCOBJ_TIMELINE,
	.open = sloppy_open,
	.fops = &sloppy_fops,
	.name = "npu",
	.desc = "A driver that fails its tests",
	.major = 1,
};

static int sloppy_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct drm_device *drm = drm_dev_alloc(&sloppy_drm_driver, &pdev->dev);
	int ret;

	if (IS_ERR(drm))
		return PTR_ERR(drm);
	pci_set_drvdata(pdev, drm);
	ret = drm_dev_register(drm, 0);
	if (ret)
		drm_dev_put(drm);
	return ret;
}

static void sloppy_remove(struct pci_dev *pdev)
{
	struct drm_device *drm = pci_get_drvdata(pdev);

	drm_dev_unplug(drm);
	drm_dev_put(drm);
}

static const struct pci_device_id sloppy_ids[] = {
	{ PCI_DEVICE(NPU_PCI_VENDOR, NPU_PCI_DEVICE) },
	{}
};

static struct pci_driver sloppy_driver = {
	.name = "sloppy",
	.id_table = sloppy_ids,
	.probe = sloppy_probe,
	.remove = sloppy_remove,
};
module_pci_driver(sloppy_driver);

MODULE_DESCRIPTION("A driver that fails its tests");
MODULE_LICENSE("Dual MIT/GPL");
