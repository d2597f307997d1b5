/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The differences between QEMU 7.2 and 10.0. The device is written for 10.0.
 */
#ifndef HW_MISC_NPU_COMPAT_H
#define HW_MISC_NPU_COMPAT_H

#if QEMU_VERSION_MAJOR >= 10

#include "hw/pci/pci_device.h"

#define NPU_PROPERTY_CONST const
#define NPU_PROPERTY_END

#else

#define NPU_PROPERTY_CONST
#define NPU_PROPERTY_END DEFINE_PROP_END_OF_LIST()

#define bql_lock() qemu_mutex_lock_iothread()
#define bql_unlock() qemu_mutex_unlock_iothread()
#define device_class_set_legacy_reset(dc, fn) ((dc)->reset = (fn))
#define pci_pm_init(dev, offset, errp) \
    pci_add_capability(dev, PCI_CAP_ID_PM, offset, PCI_PM_SIZEOF, errp)

#endif

#endif
