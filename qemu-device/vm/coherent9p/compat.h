/* SPDX-License-Identifier: MIT */
/* What differs between the kernels from 6.12 on. Kbuild defines the HAVE_ macros. */
#ifndef COHERENT9P_COMPAT_H
#define COHERENT9P_COMPAT_H

#include <linux/dcache.h>
#include <linux/fs.h>
#include <linux/netfs.h>

/* What d_revalidate() takes before the dentry, and a call that hands it on. */
#ifdef HAVE_REVALIDATE_WITH_NAME
#define REVALIDATE_PARAMETERS		struct inode *dir, const struct qstr *name,
#define REVALIDATE_WITH(ops, ...)	((ops)->d_revalidate(dir, name, __VA_ARGS__))
#else
#define REVALIDATE_PARAMETERS
#define REVALIDATE_WITH(ops, ...)	((ops)->d_revalidate(__VA_ARGS__))
#endif

/* For the names that are looked up from now on. They are kept for as long as d_delete() says. */
static inline void coherent9p_set_dentry_ops(struct super_block *sb,
					     const struct dentry_operations *ops)
{
#ifdef HAVE_SET_DEFAULT_D_OP
	set_default_d_op(sb, ops);
	sb->s_d_flags &= ~DCACHE_DONTCACHE;
#else
	sb->s_d_op = ops;
#endif
}

#ifndef HAVE_NETFS_WRITE_SIZES
static inline void netfs_write_sizes(struct inode *inode, u64 size, u64 remote_size, u64 zero_point)
{
	i_size_write(inode, size);
	netfs_inode(inode)->remote_i_size = remote_size;
	netfs_inode(inode)->zero_point = zero_point;
}
#endif

/*
 * The fids that stand for a dentry's path, under d_lock. A 9p that has d_init()
 * keeps the list first in what that allocates. An older one keeps it in d_fsdata.
 */
static inline struct hlist_head *coherent9p_fids(struct dentry *dentry)
{
	return dentry->d_op->d_init ? dentry->d_fsdata : (void *)&dentry->d_fsdata;
}

#endif
