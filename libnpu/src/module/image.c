// SPDX-License-Identifier: MIT
/* Takes in an image that a program has stored. */
#include "module/module.h"
#include "npu_bytecode_verify.h"

bool npu_is_image(const void *data, size_t size)
{
    const uint32_t magic = NPU_BC_MAGIC;

    return size >= sizeof(magic) && memcmp(data, &magic, sizeof(magic)) == 0;
}

static npu_status fail_damaged(const char *problem)
{
    return npu_invalid("the module's image is damaged: %s", problem);
}

npu_status npu_image_copy(const void *data, size_t size, void **out_data,
                          struct npu_bc_image *out_image)
{
    uint32_t index;

    if (!npu_is_image(data, size))
        return npu_invalid("that is not a module's image");
    if (size < sizeof(struct npu_bc_header) || size > NPU_BC_MAX_IMAGE)
        return fail_damaged("it has the wrong size");

    NPU_AUTO_FREE struct npu_bc_header *copy = malloc(size);

    NPU_TRY_ALLOC(copy);
    memcpy(copy, data, size);
    if (copy->version != NPU_BC_VERSION)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED,
                        "the module's image has the version %u, and this release reads %d",
                        copy->version, NPU_BC_VERSION);
    if (!npu_bc_open(copy, size, out_image))
        return fail_damaged("it has the wrong size");

    const char *problem = npu_bc_verify(out_image, &index);

    if (problem)
        return fail_damaged(problem);
    /* The verifier cannot tell whether the stored layout is right. */
    NPU_TRY_AS(npu_image_lay_out(copy, out_image, &index), "the module's image");
    *out_data = NPU_STEAL(copy);
    return NPU_OK;
}
