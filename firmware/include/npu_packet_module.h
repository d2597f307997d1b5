/* SPDX-License-Identifier: MIT */
/* The programmable engine's packet: one launch of a module, whose image npu_bytecode.h describes.
 */
#ifndef NPU_PACKET_MODULE_H
#define NPU_PACKET_MODULE_H

#include "npu_packet.h"

#define NPU_PACKET_MODULE NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_PROGRAMMABLE, 0)

#define NPU_MODULE_MAX_ARGUMENTS 192
#define NPU_MODULE_MAX_BUFFERS   64
#define NPU_MODULE_MAX_GRID      0x7fffffff
#define NPU_MODULE_MAX_INSTANCES (1ULL << 48)
#define NPU_MODULE_REPORT_SIZE   768
#define NPU_MODULE_SPANS         4 /* beside the buffers: image, report, log and shadow */

/*
 * It is followed by, with no gaps:
 *
 *   struct npu_module_buffer buffers[buffer_count], for the kernel's pointer parameters in turn
 *   uint64_t scalars[scalar_count], for the others: an integer, or the bits of a double
 */
struct npu_packet_module {
    struct npu_packet_header header;
    uint64_t image;
    uint64_t report; /* NPU_MODULE_REPORT_SIZE bytes, for the text of an NPU_FAULT_PROGRAM */
    uint64_t log;    /* log_size bytes that start with a struct npu_module_log */

    /*
     * To look for races: zeroed 32-bit words, one for each 1 << shadow_shift bytes that may be
     * written. The engine keeps the last writer there. It needs a log.
     */
    uint64_t shadow;
    uint64_t shadow_count;

    uint32_t log_size; /* 0 for none: whatever is printed is then lost */

    /* As in the image, which the engine reads only once it has its memory. */
    uint32_t image_size;
    uint32_t register_count;
    uint32_t instruction_count;
    uint32_t tile_bytes;

    uint32_t grid[3];
    uint8_t buffer_count;
    uint8_t scalar_count;
    uint8_t shadow_shift; /* at most 3 */
    uint8_t reserved[5];
};

#define NPU_MODULE_READS  (1U << 0)
#define NPU_MODULE_WRITES (1U << 1)

/* A pointer argument. The kernel may reach the bytes from address - below up to address + above. */
struct npu_module_buffer {
    uint64_t address;
    uint64_t below;
    uint64_t above;
    uint64_t shadow : 56; /* the index of the word for address */
    uint64_t access : 8;  /* NPU_MODULE_*; with 0 it reaches nothing */
};

/* The engine starts it afresh in each launch. */
struct npu_module_log {
    uint64_t length;                   /* of the printed text, which follows and ends with a NUL */
    uint64_t dropped;                  /* lines that had no room */
    char race[NPU_MODULE_REPORT_SIZE]; /* the first that was found, or "" */
};

static inline const struct npu_module_buffer *
npu_module_buffers(const struct npu_packet_module *packet)
{
    return (const struct npu_module_buffer *)(packet + 1);
}

static inline unsigned int npu_module_packet_size(unsigned int buffers, unsigned int scalars)
{
    return sizeof(struct npu_packet_module) + buffers * sizeof(struct npu_module_buffer) +
           scalars * sizeof(uint64_t);
}

#endif
