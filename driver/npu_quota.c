// SPDX-License-Identifier: GPL-2.0-only
/* Limits are counted for each user, since anyone can open another file. */

#include <linux/cleanup.h>
#include <linux/slab.h>
#include <linux/spinlock.h>

#include "npu_compat.h"
#include "npu_quota.h"

/**
 * struct npu_account - What one user has of one resource
 * @link: In the resource's list of accounts.
 * @user: The real user ID, as in the kernel's own limits.
 * @quotas: How many point here.
 * @used: Their sum.
 */
struct npu_account {
	struct list_head link;
	kuid_t user;
	unsigned long quotas;
	atomic64_t used;
};

/* Protects every list of accounts, and their @quotas. No other lock is taken inside it. */
static DEFINE_SPINLOCK(npu_accounts_lock);

/* Joins the user's account in @accounts, a list that must outlast the quota. */
int npu_quota_init(struct npu_quota *quota, struct list_head *accounts, kuid_t user, u64 limit)
{
	struct npu_account *spare __free(kfree) = kzalloc_obj(*spare, GFP_KERNEL_ACCOUNT);
	struct npu_account *account;

	if (!spare)
		return -ENOMEM;

	guard(spinlock)(&npu_accounts_lock);

	list_for_each_entry(account, accounts, link) {
		if (uid_eq(account->user, user))
			goto join;
	}

	account = no_free_ptr(spare);
	account->user = user;
	list_add(&account->link, accounts);
join:
	account->quotas++;
	*quota = (struct npu_quota){ .account = account, .limit = limit };
	return 0;
}

/* Also takes a quota that is still all zeros. */
void npu_quota_fini(struct npu_quota *quota)
{
	struct npu_account *account = quota->account;

	if (!account)
		return;

	WARN_ON(npu_quota_used(quota));

	guard(spinlock)(&npu_accounts_lock);

	if (!--account->quotas) {
		list_del(&account->link);
		kfree(account);
	}
}

int npu_quota_charge(struct npu_quota *quota, u64 amount)
{
	s64 used = atomic64_read(&quota->account->used);

	do {
		/* A file that was opened under a higher limit may have passed this one. */
		if (used > quota->limit || amount > quota->limit - used)
			return -EDQUOT;
	} while (!atomic64_try_cmpxchg(&quota->account->used, &used, used + amount));

	atomic64_add(amount, &quota->used);
	return 0;
}

void npu_quota_uncharge(struct npu_quota *quota, u64 amount)
{
	atomic64_sub(amount, &quota->used);
	atomic64_sub(amount, &quota->account->used);
}
