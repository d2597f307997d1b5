// SPDX-License-Identifier: MIT
/*
 * The contents of regular files. Reads and writes pass through a buffer of the
 * kernel's, since the caller's may be device memory, which cannot be pinned.
 */

#include <linux/file.h>
#include <linux/module.h>
#include <linux/pagemap.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/uio.h>

#include "coherent9p.h"

/* Fits one request, so a shorter answer means the end of the file. */
#define CHUNK_SIZE	SZ_256K

static const struct file_operations *stock_ops;

static bool coherent9p_at_known_end(struct kiocb *iocb)
{
	return iocb->ki_pos && iocb->ki_pos == i_size_read(file_inode(iocb->ki_filp)) &&
	       coherent9p_just_checked(file_dentry(iocb->ki_filp));
}

static ssize_t coherent9p_read_iter(struct kiocb *iocb, struct iov_iter *to)
{
	size_t size = min_t(size_t, iov_iter_count(to), CHUNK_SIZE);
	void *buffer __free(kvfree) = kvmalloc(size, GFP_KERNEL);
	loff_t start = iocb->ki_pos;
	int err;

	if (!buffer)
		return -ENOMEM;
	if (!size || coherent9p_at_known_end(iocb))
		return 0;

	err = kiocb_write_and_wait(iocb, iov_iter_count(to));
	while (!err && iov_iter_count(to)) {
		struct kvec chunk = { buffer, min(size, iov_iter_count(to)) };
		struct iov_iter iter;
		size_t got, copied;

		iov_iter_kvec(&iter, ITER_DEST, &chunk, 1, chunk.iov_len);
		got = p9_client_read_once(iocb->ki_filp->private_data, iocb->ki_pos, &iter, &err);
		copied = copy_to_iter(buffer, got, to);
		iocb->ki_pos += copied;
		if (copied < got)
			err = -EFAULT;
		if (got < chunk.iov_len)
			break;
	}

	return iocb->ki_pos - start ?: err;
}

/* A cached page would hide the write from mappings or, if it is dirty, undo it later. */
static int coherent9p_drop_pages(struct address_space *mapping, loff_t first, loff_t last)
{
	int err;

	do {
		err = filemap_write_and_wait_range(mapping, first, last) ?:
		      invalidate_inode_pages2_range(mapping, first >> PAGE_SHIFT,
						    last >> PAGE_SHIFT);
	} while (err == -EBUSY && !fatal_signal_pending(current));

	return err;
}

static int coherent9p_write_chunk(struct kiocb *iocb, struct kvec *chunk)
{
	struct inode *inode = file_inode(iocb->ki_filp);
	struct iov_iter iter;
	int err;

	iov_iter_kvec(&iter, ITER_SOURCE, chunk, 1, chunk->iov_len);

	filemap_invalidate_lock(inode->i_mapping);
	err = coherent9p_drop_pages(inode->i_mapping, iocb->ki_pos,
				    iocb->ki_pos + chunk->iov_len - 1);
	if (!err) {
		iocb->ki_pos += p9_client_write(iocb->ki_filp->private_data, iocb->ki_pos, &iter,
						&err);
		if (iov_iter_count(&iter) < chunk->iov_len)
			coherent9p_set_size(inode, max(iocb->ki_pos, i_size_read(inode)));
	}
	filemap_invalidate_unlock(inode->i_mapping);

	return err;
}

static ssize_t coherent9p_write_iter(struct kiocb *iocb, struct iov_iter *from)
{
	size_t size = min_t(size_t, iov_iter_count(from), CHUNK_SIZE);
	void *buffer __free(kvfree) = kvmalloc(size, GFP_KERNEL);
	struct inode *inode = file_inode(iocb->ki_filp);
	ssize_t count, written;
	loff_t start;
	int err;

	if (!buffer)
		return -ENOMEM;

	inode_lock(inode);
	count = generic_write_checks(iocb, from);
	err = min_t(ssize_t, count, 0);
	start = iocb->ki_pos;
	while (!err && iov_iter_count(from)) {
		struct kvec chunk = { buffer, copy_from_iter(buffer, size, from) };

		err = chunk.iov_len ? coherent9p_write_chunk(iocb, &chunk) : -EFAULT;
	}
	coherent9p_set_checked(file_dentry(iocb->ki_filp), false);
	inode_unlock(inode);

	written = iocb->ki_pos - start;
	if (count > 0)
		iov_iter_revert(from, count - written - iov_iter_count(from));

	return written ? generic_write_sync(iocb, written) : err;
}

/*
 * Mapped pages are written back through any fid of the inode whose mode allows
 * writing. One that appends would put them at the end of the file.
 */
static void coherent9p_hide_from_writeback(struct p9_fid *fid)
{
	fid->mode &= ~(P9_OWRITE | P9_ORDWR);
}

static int coherent9p_open(struct inode *inode, struct file *file)
{
	struct p9_fid *name, *fid;
	int err;

	if (!(file->f_flags & O_APPEND))
		return stock_ops->open(inode, file);

	name = coherent9p_fid_get(file_dentry(file));
	if (!name)
		return -ESTALE;

	fid = p9_client_walk(name, 0, NULL, 1);
	p9_fid_put(name);
	if (IS_ERR(fid))
		return PTR_ERR(fid);

	err = p9_client_open(fid, (file->f_flags & O_ACCMODE) | P9_DOTL_APPEND);
	if (err) {
		p9_fid_put(fid);
		return err;
	}

	/* 9p takes this one over, instead of opening its own. */
	coherent9p_hide_from_writeback(fid);
	file->private_data = fid;
	return stock_ops->open(inode, file);
}

/* For a file that 9p has opened as it created it. */
void coherent9p_file_adopt(struct file *file)
{
	replace_fops(file, &coherent9p_file_ops);
	if (file->f_flags & O_APPEND)
		coherent9p_hide_from_writeback(file->private_data);
}

static vm_fault_t coherent9p_page_mkwrite(struct vm_fault *vmf)
{
	return netfs_page_mkwrite(vmf, NULL);
}

static const struct vm_operations_struct coherent9p_vm_ops = {
	.fault = filemap_fault,
	.map_pages = filemap_map_pages,
	.page_mkwrite = coherent9p_page_mkwrite,
};

static int coherent9p_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct p9_fid *fid = file->private_data;

	if (vma_is_shared_maywrite(vma) && (fid->mode & P9_DOTL_APPEND)) {
		file = dentry_open(&file->f_path, O_RDWR | O_LARGEFILE, file->f_cred);
		if (IS_ERR(file))
			return PTR_ERR(file);

		vma_set_file(vma, file);
		fput(file);
	}

	vma->vm_ops = &coherent9p_vm_ops;
	return 0;
}

/* The host could not break a lease. */
static int coherent9p_setlease(struct file *file, int type, struct file_lease **lease, void **data)
{
	return -EINVAL;
}

/* QEMU grants every lock, so locks are left to the VFS, and hold within the guest. */
struct file_operations coherent9p_file_ops __ro_after_init = {
	.open = coherent9p_open,
	.llseek = generic_file_llseek,
	.read_iter = coherent9p_read_iter,
	.write_iter = coherent9p_write_iter,
	.splice_read = copy_splice_read,
	.splice_write = iter_file_splice_write,
	.mmap = coherent9p_mmap,
	.setlease = coherent9p_setlease,
};

/* 9p opens, closes and syncs files as it does directories, whose operations these are. */
void __init coherent9p_file_init(const struct file_operations *stock)
{
	stock_ops = stock;
	coherent9p_file_ops.release = stock->release;
	coherent9p_file_ops.fsync = stock->fsync;
}
