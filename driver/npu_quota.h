/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_QUOTA_H
#define NPU_QUOTA_H

#include <linux/atomic.h>
#include <linux/errno.h>
#include <linux/types.h>

/* A counter with a limit, such as a file's bytes of device memory. */
struct npu_quota {
	atomic64_t used;
	u64 limit;
};

static inline u64 npu_quota_used(const struct npu_quota *quota)
{
	return atomic64_read(&quota->used);
}

static inline int npu_quota_charge(struct npu_quota *quota, u64 amount)
{
	s64 used = atomic64_read(&quota->used);

	do {
		if (amount > quota->limit - used)
			return -EDQUOT;
	} while (!atomic64_try_cmpxchg(&quota->used, &used, used + amount));

	return 0;
}

static inline void npu_quota_uncharge(struct npu_quota *quota, u64 amount)
{
	atomic64_sub(amount, &quota->used);
}

#endif
