// SPDX-License-Identifier: MIT
#include "error.h"

#include <stdio.h>

npu_status ccl_error_catch(struct ccl_error *error, npu_status status)
{
    if (status) {
        snprintf(error->text, sizeof(error->text), "%s", npu_last_error());
        error->status = status;
    }
    return status;
}

npu_status ccl_error_raise(const struct ccl_error *error)
{
    if (!error->status)
        return NPU_OK;
    return npu_fail(error->status, "%.*s", (int)sizeof(error->text), error->text);
}
