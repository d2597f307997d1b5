// SPDX-License-Identifier: MIT
/* A module's text or image, through libnpu's assembler, verifier, layout and disassembler. */
#include <stdlib.h>

#include <npu/module.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    void *image, *again;
    size_t again_size;
    char *listing;

    if (fuzz_is_image(data, size)) {
        if (npu_module_disassemble(data, size, &listing) == NPU_OK)
            free(listing);
        return 0;
    }
    if (npu_module_assemble((const char *)data, size, &image, &size) != NPU_OK)
        return 0;
    if (npu_module_disassemble(image, size, &listing) != NPU_OK ||
        npu_module_assemble(listing, strlen(listing), &again, &again_size) != NPU_OK)
        abort();
    free(again);
    free(listing);
    free(image);
    return 0;
}
