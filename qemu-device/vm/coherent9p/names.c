// SPDX-License-Identifier: MIT
/* Names and attributes, and the taking over of the mounts. */

#include <linux/iversion.h>
#include <linux/module.h>
#include <linux/namei.h>
#include <linux/pagemap.h>
#include <linux/rwsem.h>
#include <linux/slab.h>

#include "coherent9p.h"

/* Covers a coarse clock on the host, and the error of ours. */
#define SETTLE_SECONDS	4

static const struct inode_operations *stock_dir_ops;
static const struct dentry_operations *stock_overlay_ops;

/* 9p's and the overlay's own tables, with some entries replaced. */
static struct inode_operations dir_ops __ro_after_init;
static struct inode_operations file_ops __ro_after_init;
static struct dentry_operations dentry_ops __ro_after_init;
static struct dentry_operations overlay_ops __ro_after_init;

/* Held for reading by each lookup, since 9p publishes a name before it gives it a fid. */
static DECLARE_RWSEM(lookups);

/* The fid that stands for the dentry's path, or NULL. */
struct p9_fid *coherent9p_fid_get(struct dentry *dentry)
{
	struct hlist_head *fids = coherent9p_fids(dentry);

	guard(spinlock)(&dentry->d_lock);

	if (hlist_empty(fids))
		return NULL;

	return p9_fid_get(hlist_entry(fids->first, struct p9_fid, dlist));
}

static void coherent9p_fids_drop(struct dentry *dentry)
{
	struct hlist_node *next;
	struct p9_fid *fid;
	HLIST_HEAD(fids);

	scoped_guard(spinlock, &dentry->d_lock)
		hlist_move_list(coherent9p_fids(dentry), &fids);

	hlist_for_each_entry_safe(fid, next, &fids, dlist)
		p9_fid_put(fid);
}

/*
 * Tells a file's contents from all its later ones. It is 0 for a file so new
 * that another change could get the same time.
 */
static u64 coherent9p_version(struct inode *inode)
{
	struct timespec64 changed = inode_get_ctime(inode);

	if (abs(ktime_get_real_seconds() - changed.tv_sec) < SETTLE_SECONDS)
		return 0;

	return timespec64_to_ns(&changed);
}

static void coherent9p_adopt(struct inode *inode)
{
	if (S_ISDIR(inode->i_mode)) {
		WRITE_ONCE(inode->i_op, &dir_ops);
	} else if (S_ISREG(inode->i_mode)) {
		WRITE_ONCE(inode->i_op, &file_ops);
		WRITE_ONCE(inode->i_fop, &coherent9p_file_ops);
	}
}

/* i_version holds the version that the cached pages belong to. */
static void coherent9p_adopt_new(struct dentry *dentry)
{
	struct inode *inode = d_inode(dentry);

	if (inode) {
		coherent9p_adopt(inode);
		inode_set_iversion_raw(inode, coherent9p_version(inode));
		coherent9p_set_checked(dentry, true);
	}
}

static void coherent9p_copy_attributes(struct inode *inode, const struct p9_stat_dotl *st)
{
	inode_set_atime(inode, st->st_atime_sec, st->st_atime_nsec);
	inode_set_mtime(inode, st->st_mtime_sec, st->st_mtime_nsec);
	inode_set_ctime(inode, st->st_ctime_sec, st->st_ctime_nsec);
	inode->i_mode = st->st_mode;
	inode->i_uid = st->st_uid;
	inode->i_gid = st->st_gid;
	inode->i_blocks = st->st_blocks;
	set_nlink(inode, st->st_nlink);
	coherent9p_set_size(inode, st->st_size);
}

/*
 * Brings the inode up to date, or returns -ESTALE if the name is no longer its.
 * A regular file must be locked, or an answer could undo a later write's size.
 * One directory may stand in for another, which keeps the mounts below it.
 */
static int coherent9p_refresh(struct dentry *dentry)
{
	struct p9_fid *fid = coherent9p_fid_get(dentry);
	struct inode *inode = d_inode(dentry);
	struct p9_stat_dotl *st;
	u64 identity, version;
	bool same;

	if (!fid) {
		scoped_guard(rwsem_write, &lookups)
			fid = coherent9p_fid_get(dentry);
	}
	if (!fid)
		return -ESTALE;

	identity = fid->qid.path;
	st = p9_client_getattr_dotl(fid, P9_STATS_BASIC);
	p9_fid_put(fid);
	if (IS_ERR(st)) {
		int err = PTR_ERR(st);

		return err == -ENOENT || err == -ENOTDIR || err == -ELOOP ? -ESTALE : err;
	}

	same = !inode_wrong_type(inode, st->st_mode) &&
	       (S_ISDIR(inode->i_mode) || st->qid.path == identity);
	if (same)
		coherent9p_copy_attributes(inode, st);
	kfree(st);
	if (!same)
		return -ESTALE;

	version = coherent9p_version(inode);
	if (!version || version != inode_peek_iversion_raw(inode))
		filemap_invalidate_inode(inode, true, 0, LLONG_MAX);
	inode_set_iversion_raw(inode, version);
	coherent9p_set_checked(dentry, true);
	return 0;
}

static int coherent9p_revalidate(REVALIDATE_PARAMETERS struct dentry *dentry, unsigned int flags)
{
	struct inode *inode = d_inode_rcu(dentry);
	int err;

	if (inode && READ_ONCE(inode->i_op) == &dir_ops &&
	    (flags & (LOOKUP_PARENT | LOOKUP_REVAL)) == LOOKUP_PARENT)
		return 1;
	if (flags & LOOKUP_RCU)
		return -ECHILD;
	/*
	 * A missing name is kept only while it is in use, so someone may be about to create it.
	 * If it were dropped now, that file would get a second inode, with locks of its own.
	 */
	if (!inode)
		return 1;

	/* What mkdir(), mknod() or link() has made is first met here. */
	coherent9p_adopt(inode);

	if (S_ISREG(inode->i_mode))
		inode_lock(inode);
	err = coherent9p_refresh(dentry);
	if (S_ISREG(inode->i_mode))
		inode_unlock(inode);

	return err == -ESTALE ? 0 : err ?: 1;
}

static int coherent9p_getattr(struct mnt_idmap *idmap, const struct path *path,
			      struct kstat *stat, u32 mask, unsigned int flags)
{
	struct dentry *dentry = path->dentry;
	struct inode *inode = d_inode(dentry);
	int err;

	inode_lock(inode);
	err = coherent9p_just_checked(dentry) ? 0 : coherent9p_refresh(dentry);
	if (!err) {
		generic_fillattr(idmap, mask, inode, stat);
	} else if (err == -ESTALE) {
		/* With no fid for the path, 9p asks through one that is open. */
		d_drop(dentry);
		coherent9p_fids_drop(dentry);
		err = stock_dir_ops->getattr(idmap, path, stat, mask, flags);
	}
	inode_unlock(inode);

	return err;
}

/* A directory on the way is no longer one. ESTALE makes the VFS check them all and try again. */
static int coherent9p_lookup_error(int err)
{
	return err == -ENOTDIR || err == -ELOOP ? -ESTALE : err;
}

static struct dentry *coherent9p_lookup(struct inode *dir, struct dentry *dentry,
					unsigned int flags)
{
	struct dentry *found;

	scoped_guard(rwsem_read, &lookups)
		found = stock_dir_ops->lookup(dir, dentry, flags);
	if (IS_ERR(found))
		return ERR_PTR(coherent9p_lookup_error(PTR_ERR(found)));

	coherent9p_adopt_new(found ?: dentry);
	return found;
}

static int coherent9p_atomic_open(struct inode *dir, struct dentry *dentry, struct file *file,
				  unsigned int flags, umode_t mode)
{
	int err;

	scoped_guard(rwsem_read, &lookups)
		err = stock_dir_ops->atomic_open(dir, dentry, file, flags, mode);
	if (err)
		return coherent9p_lookup_error(err);

	coherent9p_adopt_new(file->f_path.dentry ?: dentry);
	if (file->f_mode & FMODE_OPENED)
		coherent9p_file_adopt(file);
	return 0;
}

/* An older 9p leaves the name of a new symbolic link marked as missing. */
static int coherent9p_symlink(struct mnt_idmap *idmap, struct inode *dir, struct dentry *dentry,
			      const char *target)
{
	int err = stock_dir_ops->symlink(idmap, dir, dentry, target);

	if (d_really_is_negative(dentry))
		d_drop(dentry);
	return err;
}

/* The host may yet create the file. */
static int coherent9p_delete(const struct dentry *dentry)
{
	return d_really_is_negative(dentry);
}

/* The overlay expects its lower layer not to change, and would never look again. */
static int coherent9p_overlay_revalidate(REVALIDATE_PARAMETERS struct dentry *dentry,
					 unsigned int flags)
{
	int ret = REVALIDATE_WITH(stock_overlay_ops, dentry, flags);

	if (ret > 0 && !(flags & LOOKUP_RCU))
		return d_inode(dentry)->i_mode == d_real_inode(dentry)->i_mode;

	return ret == -ESTALE ? 0 : ret;
}

static void __init coherent9p_take_9p(struct super_block *sb, void *unused)
{
	struct p9_fid *fid = coherent9p_fid_get(sb->s_root);
	struct inode *root = d_inode(sb->s_root);

	if (!stock_dir_ops) {
		stock_dir_ops = root->i_op;
		dir_ops = *stock_dir_ops;
		dir_ops.lookup = coherent9p_lookup;
		dir_ops.atomic_open = coherent9p_atomic_open;
		dir_ops.symlink = coherent9p_symlink;
		file_ops.setattr = stock_dir_ops->setattr;
		file_ops.getattr = coherent9p_getattr;
		dentry_ops = *sb->s_root->d_op;
		dentry_ops.d_revalidate = coherent9p_revalidate;
		dentry_ops.d_delete = coherent9p_delete;
		coherent9p_file_init(root->i_fop);
	}

	coherent9p_set_dentry_ops(sb, &dentry_ops);
	coherent9p_adopt(root);
	coherent9p_transport_init(fid->clnt);
	p9_fid_put(fid);
}

static void __init coherent9p_take_overlay(struct super_block *sb, void *unused)
{
	stock_overlay_ops = sb->s_root->d_op;
	overlay_ops = *stock_overlay_ops;
	overlay_ops.d_revalidate = coherent9p_overlay_revalidate;
	overlay_ops.d_delete = coherent9p_delete;
	coherent9p_set_dentry_ops(sb, &overlay_ops);
}

static int __init coherent9p_init(void)
{
	struct file_system_type *nine_p = get_fs_type("9p"), *overlay = get_fs_type("overlay");

	if (!nine_p || !overlay)
		return -ENODEV;

	iterate_supers_type(nine_p, coherent9p_take_9p, NULL);
	iterate_supers_type(overlay, coherent9p_take_overlay, NULL);
	return 0;
}
module_init(coherent9p_init);

MODULE_DESCRIPTION("Keeps the files of npu-vm's guest coherent with the host's");
MODULE_LICENSE("Dual MIT/GPL");
