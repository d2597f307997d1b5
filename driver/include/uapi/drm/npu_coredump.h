/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
#ifndef _NPU_COREDUMP_H_
#define _NPU_COREDUMP_H_

#include "npu_accel.h"

#define DRM_NPU_COREDUMP_MAGIC		0x504d444e /* "NDMP" */
#define DRM_NPU_COREDUMP_VERSION	1

/**
 * struct drm_npu_coredump - The start of the driver's devcoredump file
 *
 * In the CPU's byte order, which @magic shows. Fields may be appended, which
 * raises @header_size and not @version. The firmware's log follows the header.
 */
struct drm_npu_coredump {
	/** @magic: DRM_NPU_COREDUMP_MAGIC */
	__u32 magic;
	/** @version: DRM_NPU_COREDUMP_VERSION; rises with an incompatible change. */
	__u32 version;
	/** @header_size: Where the log starts. */
	__u32 header_size;
	/** @log_size: Its bytes: printable ASCII and newlines, oldest first, with no NUL. */
	__u32 log_size;
	/** @realtime_ns: When the dump was taken, since the epoch. */
	__u64 realtime_ns;
	/** @pci_address: NUL-terminated. */
	char pci_address[16];
	/** @firmware_version: NUL-terminated. */
	char firmware_version[32];
	/** @process: The guilty process's name, or empty; NUL-terminated. */
	char process[16];
	/** @pid: Its id, or 0. */
	__u32 pid;
	/** @context_id: Its context's hardware id, or 0. */
	__u32 context_id;
	/** @reg_id: NPU_REG_ID */
	__u64 reg_id;
	/** @reg_state: NPU_REG_STATE */
	__u64 reg_state;
	/** @reg_time: NPU_REG_TIME */
	__u64 reg_time;
	/** @reg_busy_time: NPU_REG_BUSY_TIME */
	__u64 reg_busy_time;
	/** @reg_crash_cause: NPU_REG_CRASH_CAUSE */
	__u64 reg_crash_cause;
	/** @reg_crash_pc: NPU_REG_CRASH_PC */
	__u64 reg_crash_pc;
	/** @reg_crash_value: NPU_REG_CRASH_VALUE */
	__u64 reg_crash_value;
	/** @fault: What went wrong. For a device reset only its state and cause are set. */
	struct drm_npu_context_info fault;
};

#endif /* _NPU_COREDUMP_H_ */
