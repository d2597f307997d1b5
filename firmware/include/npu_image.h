/* SPDX-License-Identifier: MIT */
/* The firmware file: this header, then the bytes that the core runs from its address 0. */
#ifndef NPU_IMAGE_H
#define NPU_IMAGE_H

#include "npu_types.h"

#define NPU_IMAGE_NAME     "npu/npu-fw.bin"
#define NPU_IMAGE_MAGIC    0x5746504e /* "NPFW" */
#define NPU_IMAGE_FORMAT   1
#define NPU_IMAGE_MAX_SIZE 0x40000 /* with the header */

struct npu_image_header {
    npu_le32 magic;
    npu_le32 crc32; /* zlib's CRC-32 of everything after this field */
    npu_le32 format;
    npu_le32 payload_size;
    npu_le16 api_major; /* NPU_API_MAJOR of the mailbox and packets; must match the host's */
    npu_le16 api_minor; /* rises with each compatible addition */
    npu_le32 reserved[3];
    char version[32]; /* for people; NUL-padded */
};

#endif
