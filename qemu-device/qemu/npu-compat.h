/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The differences between QEMU 7.2, 10.0 and 11.1. The device is written for
 * 11.1, and includes the headers that have moved only through this one.
 */
#ifndef HW_MISC_NPU_COMPAT_H
#define HW_MISC_NPU_COMPAT_H

#if QEMU_VERSION_MAJOR >= 11

#include "hw/core/qdev-properties.h"
#include "hw/core/qdev-properties-system.h"
#include "system/ramblock.h"

#define NPU_CLASS_DATA const void

#else

#include "hw/qdev-properties.h"
#include "hw/qdev-properties-system.h"

#define NPU_CLASS_DATA void

#endif

#if QEMU_VERSION_MAJOR >= 10

#include "hw/pci/pci_device.h"
#include "system/iothread.h"
#include "system/kvm.h"
#include "system/runstate.h"

#define NPU_PROPERTY_CONST const
#define NPU_PROPERTY_END

#else

#include "sysemu/iothread.h"
#include "sysemu/kvm.h"
#include "sysemu/runstate.h"

#define NPU_PROPERTY_CONST
#define NPU_PROPERTY_END DEFINE_PROP_END_OF_LIST()

#define aio_set_event_notifier(ctx, notifier, ...) \
    aio_set_event_notifier(ctx, notifier, false, __VA_ARGS__)
#define bql_lock() qemu_mutex_lock_iothread()
#define bql_unlock() qemu_mutex_unlock_iothread()
#define device_class_set_legacy_reset(dc, fn) ((dc)->reset = (fn))
#define pci_pm_init(dev, offset, errp) \
    pci_add_capability(dev, PCI_CAP_ID_PM, offset, PCI_PM_SIZEOF, errp)

#endif

#endif
