// SPDX-License-Identifier: GPL-2.0-only
/**
 * DOC: Firmware
 *
 * A request that the firmware does not answer resets the device before
 * npu_fw_call() returns. So a request to stop using something cannot fail:
 * afterwards either the firmware has obeyed, or the device touches no memory.
 */

#include <linux/crc32.h>
#include <linux/ctype.h>
#include <linux/delay.h>
#include <linux/firmware.h>
#include <linux/iopoll.h>
#include <linux/module.h>

#include <drm/drm_managed.h>

#include "npu_device.h"
#include "npu_inject.h"
#include "npu_recovery.h"
#include "npu_trace.h"

/* Most replies come sooner than an interrupt could be delivered. */
#define NPU_FW_SPIN_US	50
#define NPU_FW_POLL_MS	10

static unsigned int npu_fw_timeout_ms = 3000;
module_param_named(firmware_timeout_ms, npu_fw_timeout_ms, uint, 0644);
MODULE_PARM_DESC(firmware_timeout_ms, "How long the firmware may take to answer (default 3000)");

MODULE_FIRMWARE(NPU_IMAGE_NAME);

/* Returns what is wrong with a firmware file, or NULL. */
static const char *npu_fw_check_image(const void *data, size_t size)
{
	const size_t unchecked = offsetofend(struct npu_image_header, crc32);
	const struct npu_image_header *header = data;

	if (size < sizeof(*header) || le32_to_cpu(header->magic) != NPU_IMAGE_MAGIC)
		return "not a firmware image";
	if (le32_to_cpu(header->format) != NPU_IMAGE_FORMAT)
		return "unknown image format";
	if (size > NPU_IMAGE_MAX_SIZE ||
	    le32_to_cpu(header->payload_size) != size - sizeof(*header))
		return "wrong size";
	if (le32_to_cpu(header->crc32) != ~crc32_le(~0, data + unchecked, size - unchecked))
		return "wrong checksum";
	if (le16_to_cpu(header->api_major) != NPU_API_MAJOR)
		return "incompatible interface version";
	if (!memchr(header->version, 0, sizeof(header->version)))
		return "unterminated version string";

	return NULL;
}

static void npu_fw_sanitize(char *text, size_t size, bool keep_newlines)
{
	for (; size; size--, text++) {
		if (!(isascii(*text) && isprint(*text)) && !(keep_newlines && *text == '\n'))
			*text = '?';
	}
}

static void npu_fw_release_file(struct drm_device *drm, void *file)
{
	kvfree(file);
}

static void npu_fw_release_image(void *data)
{
	struct npu_device *ndev = data;

	npu_vram_free(&ndev->vram, &ndev->fw.image);
}

/* Holding on to the loader's buffer would hide a new file from the next device to be bound. */
static int npu_fw_copy_file(struct npu_device *ndev, const struct firmware *file)
{
	const char *problem = npu_fw_check_image(file->data, file->size);
	const struct npu_image_header *header = (const void *)file->data;
	struct npu_fw *fw = &ndev->fw;

	if (problem)
		return dev_err_probe(ndev->drm.dev, -ENOEXEC, "bad firmware %s: %s\n",
				     NPU_IMAGE_NAME, problem);

	fw->api_minor = le16_to_cpu(header->api_minor);
	strscpy(fw->version, header->version);
	npu_fw_sanitize(fw->version, strlen(fw->version), false);

	fw->file_size = file->size;
	fw->file = kvmemdup(file->data, file->size, GFP_KERNEL);
	if (!fw->file)
		return -ENOMEM;

	return drmm_add_action_or_reset(&ndev->drm, npu_fw_release_file, fw->file);
}

int npu_fw_init(struct npu_device *ndev)
{
	struct device *dev = ndev->drm.dev;
	struct npu_fw *fw = &ndev->fw;
	const struct firmware *file;
	int ret;

	init_completion(&fw->replied);

	ret = firmware_request_nowarn(&file, NPU_IMAGE_NAME, dev);
	if (ret)
		return dev_err_probe(dev, ret, "cannot load firmware %s\n", NPU_IMAGE_NAME);

	ret = npu_fw_copy_file(ndev, file);
	release_firmware(file);
	if (ret)
		return ret;

	ret = npu_vram_alloc(&ndev->vram, &fw->image, NPU_IMAGE_MAX_SIZE, NULL, NPU_VRAM_KERNEL);
	if (ret)
		return ret;

	return devm_add_action_or_reset(dev, npu_fw_release_image, ndev);
}

/*
 * Time-outs count polls, not time: while a virtual machine's host holds up both
 * the guest and the device, the guest's clock runs on.
 */
static unsigned int npu_fw_polls(void)
{
	return max(READ_ONCE(npu_fw_timeout_ms) / NPU_FW_POLL_MS, 1U);
}

static void npu_fw_nap(struct npu_fw *fw)
{
	wait_for_completion_timeout(&fw->replied, msecs_to_jiffies(NPU_FW_POLL_MS));
}

/* When it returns, the device touches no memory and has forgotten all contexts. */
void npu_fw_halt(struct npu_device *ndev)
{
	lockdep_assert_held(&ndev->hw_lock);

	ndev->fw.running = false;
	npu_write(ndev, NPU_REG_CONTROL, NPU_CONTROL_RESET);
	/* The write is posted. */
	npu_read(ndev, NPU_REG_STATE);
}

int npu_fw_boot(struct npu_device *ndev)
{
	struct npu_request request = npu_fw_request(NPU_CMD_CONTEXT_CREATE, 0);
	struct npu_fw *fw = &ndev->fw;
	u64 offset = npu_vram_offset(&fw->image);
	unsigned int polls = npu_fw_polls();
	u64 state;

	npu_fw_halt(ndev);
	npu_inject_before_boot(ndev);

	memcpy_toio(ndev->vram.cpu + offset, fw->file, fw->file_size);
	/* Flush the write-combined image before the core reads it. */
	wmb();
	npu_write(ndev, NPU_REG_IMAGE_ADDR, offset);
	npu_write(ndev, NPU_REG_IMAGE_SIZE, fw->file_size);
	reinit_completion(&fw->replied);
	npu_write(ndev, NPU_REG_CONTROL, NPU_CONTROL_BOOT);

	while ((state = npu_read(ndev, NPU_REG_STATE)) == NPU_CORE_BOOTING && polls--)
		npu_fw_nap(fw);

	trace_npu_fw_boot(ndev, state);
	if (state != NPU_CORE_READY) {
		npu_fw_halt(ndev);
		return state == NPU_CORE_BOOTING ? -ETIMEDOUT : -EIO;
	}

	fw->running = true;
	fw->event_read = 0;
	request.create.root = cpu_to_le64(npu_pgtable_root(&ndev->kernel_pgt));
	return npu_fw_order(ndev, &request) ? 0 : -EIO;
}

static void npu_fw_read_words(struct npu_device *ndev, u32 reg, void *to, size_t size)
{
	size_t i;

	/* memcpy_fromio() may use accesses of any width. */
	for (i = 0; i < size; i += sizeof(u64)) {
		__le64 word = cpu_to_le64(npu_read(ndev, reg + i));

		memcpy(to + i, &word, sizeof(word));
	}
}

static bool npu_fw_has_replied(struct npu_device *ndev)
{
	return readl(ndev->regs + NPU_SHARED(reply.sequence)) == ndev->fw.sequence;
}

static bool npu_fw_await_reply(struct npu_device *ndev)
{
	unsigned int polls = npu_fw_polls();
	/* Interrupts that bring no reply use up no polls, so there is a limit in time too. */
	unsigned long limit = jiffies + msecs_to_jiffies(8 * polls * NPU_FW_POLL_MS);
	bool replied;

	if (!read_poll_timeout(npu_fw_has_replied, replied, replied, 0, NPU_FW_SPIN_US, false,
			       ndev))
		return true;

	while (polls && time_before(jiffies, limit) &&
	       npu_read(ndev, NPU_REG_STATE) == NPU_CORE_READY) {
		if (!wait_for_completion_timeout(&ndev->fw.replied,
						 msecs_to_jiffies(NPU_FW_POLL_MS)))
			polls--;
		if (npu_fw_has_replied(ndev))
			return true;
	}

	return false;
}

/**
 * npu_fw_call() - Send a request and wait for its reply
 * @ndev: The device.
 * @request: All but its sequence.
 * @reply: Filled in on success, and with -EBUSY; may be NULL.
 *
 * Return: 0; -ECANCELED if the firmware is not running, or no longer; or else
 * the firmware's refusal, as -EINVAL, -ENOMEM or -EBUSY.
 */
int npu_fw_call(struct npu_device *ndev, struct npu_request *request, struct npu_reply *reply)
{
	struct npu_fw *fw = &ndev->fw;
	u32 status;

	lockdep_assert_held(&ndev->hw_lock);

	if (!fw->running)
		return -ECANCELED;

	/* Neither 0, which a fresh window holds, nor ~0, which an absent device reads. */
	fw->sequence = fw->sequence % S32_MAX + 1;
	request->sequence = cpu_to_le32(fw->sequence);
	__iowrite32_copy(ndev->regs + NPU_SHARED(request), request, sizeof(*request) / sizeof(u32));
	reinit_completion(&fw->replied);
	npu_write(ndev, NPU_REG_MAILBOX, 1);

	status = npu_fw_await_reply(ndev) ? readl(ndev->regs + NPU_SHARED(reply.status)) : ~0;
	trace_npu_fw_call(ndev, request, status);

	switch (status) {
	case NPU_REPLY_OK:
	case NPU_REPLY_BUSY:
		if (reply)
			npu_fw_read_words(ndev, NPU_SHARED(reply), reply, sizeof(*reply));
		return status == NPU_REPLY_OK ? 0 : -EBUSY;
	case NPU_REPLY_UNKNOWN:
	case NPU_REPLY_INVALID:
		return -EINVAL;
	case NPU_REPLY_NO_MEMORY:
		return -ENOMEM;
	default:
		npu_recovery_reset(ndev, DRM_NPU_CAUSE_FIRMWARE_HANG);
		return -ECANCELED;
	}
}

/* Sends a request that must not be refused. If it returns false, the core is halted. */
bool npu_fw_order(struct npu_device *ndev, struct npu_request *request)
{
	int ret = npu_fw_call(ndev, request, NULL);

	if (ret && ndev->fw.running) {
		drm_err(&ndev->drm, "firmware refused command %u: %pe\n",
			le16_to_cpu(request->command), ERR_PTR(ret));
		npu_recovery_reset(ndev, DRM_NPU_CAUSE_FIRMWARE_HANG);
	}

	return !ret;
}

/* Returns 1 with an event whose fields are in range, 0 if there is none, or -EPROTO. */
int npu_fw_next_event(struct npu_device *ndev, struct npu_fault_event *event)
{
	struct npu_fw *fw = &ndev->fw;
	u32 pending = readl(ndev->regs + NPU_SHARED(event_write)) - fw->event_read;
	u32 context, reason;

	lockdep_assert_held(&ndev->hw_lock);

	if (!pending)
		return 0;
	if (pending > NPU_EVENT_SLOTS)
		return -EPROTO;

	npu_fw_read_words(ndev,
			  NPU_SHARED(events) + fw->event_read % NPU_EVENT_SLOTS * sizeof(*event),
			  event, sizeof(*event));
	writel(++fw->event_read, ndev->regs + NPU_SHARED(event_read));

	context = le16_to_cpu(event->context);
	reason = le32_to_cpu(event->reason);
	if (!context || context >= NPU_HW_CONTEXTS || le16_to_cpu(event->queue) >= NPU_HW_QUEUES ||
	    le32_to_cpu(event->packet_bytes) > sizeof(event->packet) ||
	    reason == NPU_FAULT_NONE || reason >= NPU_FAULT_REASON_COUNT)
		return -EPROTO;

	return 1;
}

/* Copies the log, oldest text first, into NPU_LOG_SIZE bytes. Returns its length. */
size_t npu_fw_read_log(struct npu_device *ndev, char *text)
{
	u32 end = readl(ndev->regs + NPU_SHARED(log_write));
	u32 size = min(end, NPU_LOG_SIZE);
	u64 word = 0;
	u32 i;

	for (i = 0; i < size; i++) {
		u32 at = (end - size + i) % NPU_LOG_SIZE;

		if (!i || IS_ALIGNED(at, sizeof(word)))
			word = npu_read(ndev, NPU_SHARED(log) + ALIGN_DOWN(at, sizeof(word)));
		text[i] = word >> at % sizeof(word) * BITS_PER_BYTE;
	}

	npu_fw_sanitize(text, size, true);
	return size;
}
