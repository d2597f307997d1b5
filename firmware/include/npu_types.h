/* SPDX-License-Identifier: MIT */
/* Fixed-width types for headers that the kernel, the firmware and user space all include. */
#ifndef NPU_TYPES_H
#define NPU_TYPES_H

#ifdef __KERNEL__
#include <linux/types.h>
#else
#include <stdint.h>
#endif

#endif
