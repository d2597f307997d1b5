// SPDX-License-Identifier: GPL-2.0-only

#include <linux/debugfs.h>
#include <linux/pm_runtime.h>
#include <linux/seq_file.h>

#include <drm/drm_debugfs.h>

#include "npu_context.h"
#include "npu_debugfs.h"
#include "npu_device.h"
#include "npu_inject.h"
#include "npu_recovery.h"

static struct npu_device *npu_debugfs_device(struct seq_file *m)
{
	struct drm_debugfs_entry *entry = m->private;

	return to_npu_device(entry->dev);
}

static int npu_debugfs_contexts(struct seq_file *m, void *unused)
{
	struct npu_device *ndev = npu_debugfs_device(m);
	struct npu_context *ctx;

	guard(mutex)(&ndev->hw_lock);

	seq_puts(m, "client\tid\tcookie\tpid\tmode\tstate\tqueues\tprocess\n");
	list_for_each_entry(ctx, &ndev->contexts, link) {
		seq_printf(m, "%llu\t%u\t%llu\t%d\t%s\t%s\t%zu\t", ctx->client_id, ctx->id,
			   ctx->cookie, ctx->pid, npu_context_mode_name(ctx),
			   npu_context_state_name(ctx), list_count_nodes(&ctx->live_queues));
		seq_escape(m, ctx->process, "\t\n\\");
		seq_putc(m, '\n');
	}

	return 0;
}

static int npu_debugfs_firmware_log(struct seq_file *m, void *unused)
{
	struct npu_device *ndev = npu_debugfs_device(m);
	char *text = kvmalloc(NPU_LOG_SIZE, GFP_KERNEL);
	int idx, ret = -ENODEV;

	if (!text)
		return -ENOMEM;

	if (npu_io_enter(ndev, &idx)) {
		seq_write(m, text, npu_fw_read_log(ndev, text));
		npu_io_exit(ndev, idx);
		ret = 0;
	}

	kvfree(text);
	return ret;
}

static int npu_debugfs_counters(struct seq_file *m, void *unused)
{
	struct npu_device *ndev = npu_debugfs_device(m);

	seq_printf(m, "contexts %d\n", atomic_read(&ndev->context_count));
	seq_printf(m, "queues %d\n", atomic_read(&ndev->queue_count));
	scoped_guard(mutex, &ndev->dma_lock)
		seq_printf(m, "dma_objects %zu\n", list_count_nodes(&ndev->dma_bos));
	seq_printf(m, "memory_free %llu\n", npu_vram_available(&ndev->vram));
#ifdef CONFIG_PM
	seq_printf(m, "pm_usage %d\n", atomic_read(&ndev->drm.dev->power.usage_count));
#endif
	return 0;
}

static const struct drm_debugfs_info npu_debugfs_files[] = {
	{ "contexts", npu_debugfs_contexts },
	{ "counters", npu_debugfs_counters },
	{ "firmware_log", npu_debugfs_firmware_log },
};

static int npu_debugfs_reset(void *data, u64 value)
{
	struct npu_device *ndev = data;
	int ret = npu_hw_begin(ndev);

	if (ret)
		return ret;

	npu_recovery_reset(ndev, DRM_NPU_CAUSE_REQUESTED);
	npu_recovery_start(ndev);
	npu_hw_end(ndev);
	return 0;
}

DEFINE_DEBUGFS_ATTRIBUTE(npu_debugfs_reset_fops, NULL, npu_debugfs_reset, "%llu\n");

/* The DRM core removes the files as it unregisters the device. */
void npu_debugfs_init(struct npu_device *ndev)
{
	struct dentry *root = ndev->drm.debugfs_root;

	drm_debugfs_add_files(&ndev->drm, npu_debugfs_files, ARRAY_SIZE(npu_debugfs_files));
	debugfs_create_file_unsafe("reset", 0200, root, ndev, &npu_debugfs_reset_fops);
	npu_inject_debugfs_init(ndev);
}
