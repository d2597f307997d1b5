// SPDX-License-Identifier: GPL-2.0-only
/* Attributes of the PCI device. */

#include "npu_device.h"
#include "npu_sysfs.h"

static ssize_t uuid_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct npu_device *ndev = dev_get_drvdata(dev);

	return sysfs_emit(buf, "%pUb\n", ndev->uuid);
}
static DEVICE_ATTR_RO(uuid);

static ssize_t firmware_version_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct npu_device *ndev = dev_get_drvdata(dev);

	return sysfs_emit(buf, "%s\n", ndev->fw.version);
}
static DEVICE_ATTR_RO(firmware_version);

static ssize_t state_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct npu_device *ndev = dev_get_drvdata(dev);

	guard(mutex)(&ndev->hw_lock);

	if (ndev->gone)
		return sysfs_emit(buf, "gone\n");
	if (ndev->asleep)
		return sysfs_emit(buf, "asleep\n");

	return sysfs_emit(buf, "%s\n", ndev->fw.running ? "running" : "resetting");
}
static DEVICE_ATTR_RO(state);

static ssize_t memory_total_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct npu_device *ndev = dev_get_drvdata(dev);

	return sysfs_emit(buf, "%llu\n", npu_vram_size(&ndev->vram));
}
static DEVICE_ATTR_RO(memory_total);

static ssize_t memory_used_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct npu_device *ndev = dev_get_drvdata(dev);

	return sysfs_emit(buf, "%llu\n",
			  npu_vram_size(&ndev->vram) - npu_vram_available(&ndev->vram));
}
static DEVICE_ATTR_RO(memory_used);

static ssize_t busy_time_ns_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct npu_device *ndev = dev_get_drvdata(dev);
	u64 ns;
	int idx;

	if (!npu_io_enter(ndev, &idx))
		return -ENODEV;

	ns = npu_read(ndev, NPU_REG_BUSY_TIME);
	npu_io_exit(ndev, idx);
	return ns == U64_MAX ? -ENODEV : sysfs_emit(buf, "%llu\n", ns);
}
static DEVICE_ATTR_RO(busy_time_ns);

static ssize_t reset_count_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct npu_device *ndev = dev_get_drvdata(dev);

	return sysfs_emit(buf, "%u\n", READ_ONCE(ndev->resets));
}
static DEVICE_ATTR_RO(reset_count);

/* A member of struct npu_limits, and the values that it may take. */
struct npu_limit_attribute {
	struct device_attribute attr;
	size_t offset;
	u64 min;
	u64 max;
};

static u64 *npu_limit_value(struct device *dev, struct device_attribute *attr)
{
	struct npu_device *ndev = dev_get_drvdata(dev);

	return (void *)&ndev->limits + container_of(attr, struct npu_limit_attribute, attr)->offset;
}

static ssize_t npu_limit_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%llu\n", READ_ONCE(*npu_limit_value(dev, attr)));
}

static ssize_t npu_limit_store(struct device *dev, struct device_attribute *attr,
			       const char *buf, size_t size)
{
	struct npu_limit_attribute *limit = container_of(attr, struct npu_limit_attribute, attr);
	u64 value;
	int ret;

	ret = kstrtou64(buf, 0, &value);
	if (ret)
		return ret;
	if (value < limit->min || value > limit->max)
		return -ERANGE;

	WRITE_ONCE(*npu_limit_value(dev, attr), value);
	return size;
}

#define NPU_LIMIT_ATTR(name, member, lowest, highest)				\
	struct npu_limit_attribute dev_attr_##name = {				\
		__ATTR(name, 0644, npu_limit_show, npu_limit_store),		\
		offsetof(struct npu_limits, member), lowest, highest,		\
	}

static NPU_LIMIT_ATTR(file_memory_limit, memory, 0, S64_MAX);
static NPU_LIMIT_ATTR(file_pinned_limit, pinned, 0, S64_MAX);
static NPU_LIMIT_ATTR(file_queue_limit, queues, 1, NPU_HW_QUEUES);
static NPU_LIMIT_ATTR(job_timeout_ms, job_timeout_ms, 1, 3600 * MSEC_PER_SEC);

static struct attribute *npu_sysfs_attrs[] = {
	&dev_attr_uuid.attr,
	&dev_attr_firmware_version.attr,
	&dev_attr_state.attr,
	&dev_attr_memory_total.attr,
	&dev_attr_memory_used.attr,
	&dev_attr_busy_time_ns.attr,
	&dev_attr_reset_count.attr,
	&dev_attr_file_memory_limit.attr.attr,
	&dev_attr_file_pinned_limit.attr.attr,
	&dev_attr_file_queue_limit.attr.attr,
	&dev_attr_job_timeout_ms.attr.attr,
	NULL
};

static const struct attribute_group npu_sysfs_group = {
	.attrs = npu_sysfs_attrs,
};

const struct attribute_group *npu_sysfs_groups[] = {
	&npu_sysfs_group,
	NULL
};
