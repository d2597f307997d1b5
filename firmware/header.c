// SPDX-License-Identifier: MIT
/* The file's header. It is no part of the payload; mkimage.py fills in the size and checksum. */
#include "npu_image.h"
#include "npu_mailbox.h"

const struct npu_image_header image_header = {
    .magic = NPU_IMAGE_MAGIC,
    .format = NPU_IMAGE_FORMAT,
    .api_major = NPU_API_MAJOR,
    .api_minor = NPU_API_MINOR,
    .version = FIRMWARE_VERSION,
};
