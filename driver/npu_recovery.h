/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_RECOVERY_H
#define NPU_RECOVERY_H

#include <drm/npu_accel.h>

struct npu_device;

void npu_recovery_init(struct npu_device *ndev);
void npu_recovery_fini(struct npu_device *ndev);
void npu_recovery_kick(struct npu_device *ndev);

/* These need hw_lock. */
void npu_recovery_start(struct npu_device *ndev);
void npu_recovery_poll(struct npu_device *ndev);
void npu_recovery_reset(struct npu_device *ndev, enum drm_npu_cause cause);

#endif
