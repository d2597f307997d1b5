// SPDX-License-Identifier: MIT
/* Every engine's packet decoder. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_job(data, size, -1);
    return 0;
}
