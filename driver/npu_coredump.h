/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_COREDUMP_H
#define NPU_COREDUMP_H

#include <drm/npu_accel.h>

struct npu_context;
struct npu_device;

int npu_coredump_init(struct npu_device *ndev);
void npu_coredump_fini(struct npu_device *ndev);

/* These need hw_lock. */
void npu_coredump_context(struct npu_context *ctx);
void npu_coredump_device(struct npu_device *ndev, enum drm_npu_cause cause);

#endif
