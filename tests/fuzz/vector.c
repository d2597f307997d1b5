// SPDX-License-Identifier: MIT
/* Vector programs. */
#include "fuzz.h"
#include "npu_packet.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_job(data, size, NPU_ENGINE_VECTOR);
    return 0;
}
