/* SPDX-License-Identifier: MIT */
/**
 * DOC: Overview
 *
 * Linux's 9p client has no mode that is both coherent and fast. cache=loose
 * never notices the host's changes, and holds writes back. The other modes
 * forget a name as soon as it is out of use: each path is walked anew, at three
 * requests for each component, and each program is read again whenever it runs.
 *
 * This module replaces some operations of the mounts that have cache=readahead:
 *
 * - read() and write() go straight to the host. The page cache serves mappings.
 * - Names are kept, and the last one of a path is checked with one request. If
 *   the file has changed, its cached pages are dropped.
 * - For a moment after that check, its answer also serves fstat() and a read at
 *   the end of the file. A request is dear, and most programs make both calls.
 * - The sender of a request takes the answer itself, if it is there at once.
 *
 * The directories on the way need no check, because QEMU knows a file that is
 * not open by its path, and resolves all of that path for each request.
 *
 * The guest's init mounts everything, and loads the module before it uses any
 * of those mounts. The module cannot be unloaded.
 */
#ifndef COHERENT9P_H
#define COHERENT9P_H

#include <linux/fs.h>
#include <linux/jiffies.h>
#include <net/9p/9p.h>
#include <net/9p/client.h>

#include "compat.h"

extern struct file_operations coherent9p_file_ops;

struct p9_fid *coherent9p_fid_get(struct dentry *dentry);
void coherent9p_file_init(const struct file_operations *stock);
void coherent9p_file_adopt(struct file *file);
void coherent9p_transport_init(struct p9_client *client);

/* d_time is when the host last told us about the file. */
static inline bool coherent9p_just_checked(const struct dentry *dentry)
{
	return jiffies - READ_ONCE(dentry->d_time) < HZ / 10;
}

static inline void coherent9p_set_checked(struct dentry *dentry, bool checked)
{
	WRITE_ONCE(dentry->d_time, checked ? jiffies : jiffies - HZ);
}

static inline void coherent9p_set_size(struct inode *inode, loff_t size)
{
	guard(spinlock)(&inode->i_lock);

	/* netfs takes whatever lies past the zero point for zeros, without asking the host. */
	netfs_write_sizes(inode, size, size, LLONG_MAX);
}

#endif
