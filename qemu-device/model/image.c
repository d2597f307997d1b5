// SPDX-License-Identifier: MIT
/* The boot ROM's loader. */
#include <zlib.h>

#include "device.h"
#include "npu_image.h"

_Static_assert(NPU_IMAGE_MAX_SIZE <= NPU_CORE_CODE_SIZE, "a payload must fit the core's code");

bool npu_image_load(const uint8_t *file, uint64_t size, uint8_t *ram,
                    unsigned int *out_engine_count)
{
    const size_t unchecked = offsetof(struct npu_image_header, format);
    struct npu_image_header header;

    if (size <= sizeof(header) || size > NPU_IMAGE_MAX_SIZE)
        return false;
    memcpy(&header, file, sizeof(header));
    if (header.magic != NPU_IMAGE_MAGIC || header.format != NPU_IMAGE_FORMAT ||
        header.payload_size != size - sizeof(header))
        return false;

    /* Check the copies: the guest can still change the file. */
    memcpy(ram, file + sizeof(header), header.payload_size);

    uLong crc = crc32(0, (const uint8_t *)&header + unchecked, sizeof(header) - unchecked);

    *out_engine_count =
        header.api_minor >= NPU_API_MINOR_PROGRAMMABLE ? NPU_ENGINE_COUNT : NPU_ENGINE_PROGRAMMABLE;
    return crc32(crc, ram, header.payload_size) == header.crc32;
}
