// SPDX-License-Identifier: GPL-2.0-only
/* Faults on demand. The hardware makes them; the driver only arms it, and is not warned. */

#include <linux/capability.h>
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/string.h>
#include <linux/uaccess.h>

#include "npu_context.h"
#include "npu_device.h"
#include "npu_file.h"
#include "npu_inject.h"
#include "npu_trace.h"

#define NPU_INJECT_MAX_TEXT	128

static const struct npu_inject_kind {
	const char *name;
	enum npu_hw_inject hw;
	bool device_wide;
	u64 max_arg;
} npu_inject_kinds[] = {
	[DRM_NPU_INJECT_CLEAR] = { "clear", NPU_HW_INJECT_CLEAR },
	[DRM_NPU_INJECT_ENGINE_HANG] = { "engine-hang", NPU_HW_INJECT_ENGINE_HANG },
	[DRM_NPU_INJECT_MEMORY_ERROR] = { "memory-error", NPU_HW_INJECT_MEMORY_ERROR },
	[DRM_NPU_INJECT_SLOW] = { "slow", NPU_HW_INJECT_SLOW, false, DRM_NPU_INJECT_MAX_SLOW_US },
	[DRM_NPU_INJECT_FIRMWARE_CRASH] = { "firmware-crash", NPU_HW_INJECT_CRASH, true },
	[DRM_NPU_INJECT_FIRMWARE_HANG] = { "firmware-lockup", NPU_HW_INJECT_LOCKUP, true },
	[DRM_NPU_INJECT_LOST_INTERRUPT] = { "lost-interrupt", NPU_HW_INJECT_LOST_IRQ, true,
					    U32_MAX },
	[DRM_NPU_INJECT_DEVICE_GONE] = { "device-gone", NPU_HW_INJECT_GONE, true },
};

/* A parameter, because during probe there is no device to write to. */
static unsigned int npu_crash_boots;
module_param_named(crash_boots, npu_crash_boots, uint, 0644);
MODULE_PARM_DESC(crash_boots, "Fault injection: crash the firmware just after its next N boots");

static void npu_inject_arm(struct npu_device *ndev, u64 kind, u32 context, u64 after, u64 arg)
{
	lockdep_assert_held(&ndev->hw_lock);

	trace_npu_inject(ndev, kind, context, after);
	npu_write(ndev, NPU_REG_INJECT_CONTEXT, context);
	npu_write(ndev, NPU_REG_INJECT_AFTER, after);
	npu_write(ndev, NPU_REG_INJECT_ARG, arg);
	npu_write(ndev, NPU_REG_INJECT_KIND, kind);
}

void npu_inject_before_boot(struct npu_device *ndev)
{
	unsigned int left = READ_ONCE(npu_crash_boots);

	if (left && cmpxchg(&npu_crash_boots, left, left - 1) == left)
		npu_inject_arm(ndev, NPU_HW_INJECT_CRASH | NPU_HW_INJECT_MAILBOX, 0, 0, 0);
}

static int npu_inject_check(const struct drm_npu_inject *args)
{
	if (args->kind >= ARRAY_SIZE(npu_inject_kinds) || args->scope > DRM_NPU_SCOPE_CLIENT ||
	    args->arg > npu_inject_kinds[args->kind].max_arg ||
	    (args->client && args->scope != DRM_NPU_SCOPE_CLIENT))
		return -EINVAL;

	return 0;
}

static struct npu_context *npu_inject_find_client(struct npu_device *ndev, u64 client)
{
	struct npu_context *ctx;

	list_for_each_entry(ctx, &ndev->contexts, link) {
		if (ctx->client_id == client)
			return ctx;
	}

	return NULL;
}

/* @ctx is for DRM_NPU_SCOPE_CONTEXT, and otherwise NULL. */
static int npu_inject(struct npu_device *ndev, struct npu_context *ctx,
		      const struct drm_npu_inject *args, u64 hw_flags)
{
	int ret;

	ret = npu_hw_begin(ndev);
	if (ret)
		return ret;

	if (args->scope == DRM_NPU_SCOPE_CLIENT) {
		ctx = npu_inject_find_client(ndev, args->client);
		ret = ctx ? 0 : -ENOENT;
	}
	if (ctx)
		ret = npu_context_error(ctx);

	if (!ret) {
		npu_inject_arm(ndev, npu_inject_kinds[args->kind].hw | hw_flags, ctx ? ctx->id : 0,
			       args->after, args->arg);
		if (ctx)
			npu_context_set_injecting(ctx, args->kind != DRM_NPU_INJECT_CLEAR);
		else if (args->kind == DRM_NPU_INJECT_CLEAR)
			list_for_each_entry(ctx, &ndev->contexts, link)
				npu_context_set_injecting(ctx, false);
	}

	npu_hw_end(ndev);
	return ret;
}

int npu_ioctl_inject(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct drm_npu_inject *args = data;
	bool own = args->scope == DRM_NPU_SCOPE_CONTEXT;
	struct npu_context *ctx = own ? npu_file_context(file) : NULL;

	if (npu_inject_check(args))
		return -EINVAL;
	if ((!own || npu_inject_kinds[args->kind].device_wide) && !capable(CAP_SYS_ADMIN))
		return -EPERM;
	if (own && !ctx)
		return -ENXIO;

	return npu_inject(to_npu_device(drm), ctx, args, 0);
}

static int npu_inject_parse_option(struct drm_npu_inject *args, u64 *hw_flags, char *value)
{
	const char *key = strsep(&value, "=");

	if (!value)
		return -EINVAL;

	if (!strcasecmp(key, "after"))
		return kstrtou64(value, 0, &args->after);
	if (!strcasecmp(key, "arg"))
		return kstrtou64(value, 0, &args->arg);
	if (!strcasecmp(key, "client")) {
		args->scope = DRM_NPU_SCOPE_CLIENT;
		return kstrtou64(value, 0, &args->client);
	}
	if (!strcasecmp(key, "requests") && npu_inject_kinds[args->kind].device_wide) {
		*hw_flags = NPU_HW_INJECT_MAILBOX;
		return kstrtou64(value, 0, &args->after);
	}

	return -EINVAL;
}

/* Carries out "KIND [after=N | requests=N] [arg=N] [client=ID]", and overwrites the text. */
static int npu_inject_text(struct npu_device *ndev, char *text)
{
	static const char separators[] = ", \t\r\n";
	struct drm_npu_inject args = { .scope = DRM_NPU_SCOPE_DEVICE };
	u64 hw_flags = 0;
	char *word;

	text = skip_spaces(text);
	word = strreplace(strsep(&text, separators), '_', '-');
	while (strcasecmp(word, npu_inject_kinds[args.kind].name)) {
		if (++args.kind == ARRAY_SIZE(npu_inject_kinds))
			return -EINVAL;
	}

	while ((word = strsep(&text, separators))) {
		if (*word && npu_inject_parse_option(&args, &hw_flags, word))
			return -EINVAL;
	}

	return npu_inject_check(&args) ?: npu_inject(ndev, NULL, &args, hw_flags);
}

static ssize_t npu_inject_write(struct file *file, const char __user *from, size_t size,
				loff_t *pos)
{
	char text[NPU_INJECT_MAX_TEXT];

	if (size >= sizeof(text))
		return -EINVAL;
	if (copy_from_user(text, from, size))
		return -EFAULT;

	text[size] = 0;
	return npu_inject_text(file->private_data, text) ?: size;
}

static const struct file_operations npu_inject_fops = {
	.owner = THIS_MODULE,
	.open = simple_open,
	.write = npu_inject_write,
};

/* The window that the firmware shares, a word at a time: writing to it forges its messages. */
static int npu_shared_access(struct npu_device *ndev, size_t size, loff_t pos, u32 *word,
			     bool write)
{
	void __iomem *at;
	int ret;

	if (size != sizeof(*word) || pos < 0 || pos >= sizeof(struct npu_shared) ||
	    !IS_ALIGNED(pos, sizeof(*word)))
		return -EINVAL;

	ret = npu_hw_begin(ndev);
	if (ret)
		return ret;

	at = ndev->regs + NPU_REG_SHARED + pos;
	if (write)
		writel(*word, at);
	else
		*word = readl(at);

	npu_hw_end(ndev);
	return 0;
}

static ssize_t npu_shared_read(struct file *file, char __user *to, size_t size, loff_t *pos)
{
	u32 word;
	int ret = npu_shared_access(file->private_data, size, *pos, &word, false);

	if (ret)
		return ret;
	if (put_user(word, (u32 __user *)to))
		return -EFAULT;

	*pos += size;
	return size;
}

static ssize_t npu_shared_write(struct file *file, const char __user *from, size_t size,
				loff_t *pos)
{
	u32 word;
	int ret;

	if (get_user(word, (const u32 __user *)from))
		return -EFAULT;

	ret = npu_shared_access(file->private_data, size, *pos, &word, true);
	if (ret)
		return ret;

	*pos += size;
	return size;
}

static const struct file_operations npu_shared_fops = {
	.owner = THIS_MODULE,
	.open = simple_open,
	.read = npu_shared_read,
	.write = npu_shared_write,
	.llseek = default_llseek,
};

void npu_inject_debugfs_init(struct npu_device *ndev)
{
	debugfs_create_file("inject", 0200, ndev->drm.debugfs_root, ndev, &npu_inject_fops);
	debugfs_create_file("shared", 0600, ndev->drm.debugfs_root, ndev, &npu_shared_fops);
}
