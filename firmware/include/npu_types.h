/* SPDX-License-Identifier: MIT */
/* Fixed-width types for headers that the kernel, the firmware and user space all include. */
#ifndef NPU_TYPES_H
#define NPU_TYPES_H

/* The device is little-endian. So are all its other users, but the kernel converts, and checks. */
#ifdef __KERNEL__
#include <linux/types.h>
typedef __le16 npu_le16;
typedef __le32 npu_le32;
typedef __le64 npu_le64;
#else
#include <stdint.h>
typedef uint16_t npu_le16;
typedef uint32_t npu_le32;
typedef uint64_t npu_le64;
#endif

#endif
