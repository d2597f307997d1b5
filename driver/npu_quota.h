/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_QUOTA_H
#define NPU_QUOTA_H

#include <linux/atomic.h>
#include <linux/list.h>
#include <linux/types.h>
#include <linux/uidgid.h>

struct npu_account;

/**
 * struct npu_quota - A file's share of something that is limited for each user
 * @account: What all the user's files have together.
 * @used: This file's part of that.
 * @limit: A charge fails if it would take @account past this.
 */
struct npu_quota {
	struct npu_account *account;
	atomic64_t used;
	u64 limit;
};

static inline u64 npu_quota_used(const struct npu_quota *quota)
{
	return atomic64_read(&quota->used);
}

int npu_quota_init(struct npu_quota *quota, struct list_head *accounts, kuid_t user, u64 limit);
void npu_quota_fini(struct npu_quota *quota);
int npu_quota_charge(struct npu_quota *quota, u64 amount);
void npu_quota_uncharge(struct npu_quota *quota, u64 amount);

#endif
