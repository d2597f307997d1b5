/* SPDX-License-Identifier: MIT */
/*
 * Modules. token.c and assemble.c read the text form, with builder.c to collect the image, and
 * disassemble.c writes it. layout.c places the registers in tile memory. module.c loads an image,
 * launch.c launches it, and log.c hands over what it has printed.
 */
#ifndef NPU_MODULE_INTERNAL_H
#define NPU_MODULE_INTERNAL_H

#include <npu/module.h>

#include "npu_bytecode.h"
#include "runtime/region.h"

struct npu_module {
    struct npu_object object;
    _Atomic size_t references; /* the handle's, and one for each launch that a graph holds */
    const char *name;
    void *data;
    size_t size;
    struct npu_bc_image image;

    /* What the kernel may do. The sets have a bit for each pointer parameter. */
    uint64_t reads, writes;
    unsigned int store_shift; /* of the narrowest element that it stores */
    bool writes_elsewhere;    /* through a pointer that may come from no argument */
    bool prints;

    /* From the first launch on: a report for each device, and then the image. */
    struct npu_region *_Atomic region;
    pthread_mutex_t lock; /* to create it */
};

extern struct npu_class npu_module_class;

/* Drops a reference. No queued work uses the module once the last has gone. */
void npu_module_put(void *module);

/* Whether a number fits an integer type, as a signed or as an unsigned one. */
static inline bool npu_integer_fits(int64_t value, unsigned int type)
{
    unsigned int bits = npu_bc_type_bits(type);

    return bits == 64 || (value >= -(1LL << (bits - 1)) && value < 1LL << bits);
}

/* image.c */

/* Whether data starts as an image does, and so is not text. */
bool npu_is_image(const void *data, size_t size);

/*
 * Copies and verifies a caller's image. The caller frees *out_data, whose parts *out_image names.
 */
npu_status npu_image_copy(const void *data, size_t size, void **out_data,
                          struct npu_bc_image *out_image);

/* layout.c */

/*
 * Works out when each register of a valid image is needed, and where it lies, and writes that into
 * the image. A failure concerns the instruction *out_index, which its message does not name.
 */
npu_status npu_image_lay_out(void *data, struct npu_bc_image *image, uint32_t *out_index);

/* log.c */

/* What one launch is to print or report, and to whom. */
struct npu_delivery;

/* Sets the packet's log. One of the two calls below must follow. */
npu_status npu_delivery_create(npu_stream *stream, const npu_launch_options *options, bool prints,
                               struct npu_packet_module *packet,
                               struct npu_delivery **out_delivery);
/* The launch has been queued; or it has not. */
npu_status npu_delivery_queue(struct npu_delivery *delivery, npu_stream *stream);
void npu_delivery_release(void *delivery);

#endif
