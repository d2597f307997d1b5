/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_FW_H
#define NPU_FW_H

#include <linux/completion.h>

#include "npu_image.h"
#include "npu_mailbox.h"
#include "npu_vram.h"

struct npu_device;

/**
 * struct npu_fw - The firmware, and the driver's end of its mailbox
 * @file: A copy, since recovery and resume cannot wait for a file system.
 * @file_size: In bytes.
 * @image: Device memory from which the core boots.
 * @version: From the file's header; printable and terminated.
 * @api_minor: From the file's header.
 * @running: It has booted, and has not been halted since.
 * @sequence: The last request's.
 * @event_read: The driver's own copy; the one in the shared window is not trusted.
 * @replied: A hint that there may be a reply.
 */
struct npu_fw {
	void *file;
	size_t file_size;
	struct npu_vram_alloc image;
	char version[sizeof_field(struct npu_image_header, version)];
	u16 api_minor;
	bool running;
	u32 sequence;
	u32 event_read;
	struct completion replied;
};

/* A member's offset in the register BAR. */
#define NPU_SHARED(member)	(NPU_REG_SHARED + offsetof(struct npu_shared, member))

static inline struct npu_request npu_fw_request(enum npu_command command, u32 context)
{
	/* Naming the union's largest member clears all of it. */
	return (struct npu_request) {
		.command = cpu_to_le16(command),
		.context = cpu_to_le16(context),
		.words = {},
	};
}

int npu_fw_init(struct npu_device *ndev);
int npu_fw_boot(struct npu_device *ndev);
void npu_fw_halt(struct npu_device *ndev);
int npu_fw_call(struct npu_device *ndev, struct npu_request *request, struct npu_reply *reply);
bool npu_fw_order(struct npu_device *ndev, struct npu_request *request);
int npu_fw_next_event(struct npu_device *ndev, struct npu_fault_event *event);
size_t npu_fw_read_log(struct npu_device *ndev, char *text);

#endif
