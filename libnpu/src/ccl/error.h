/* SPDX-License-Identifier: MIT */
/* An error in a form that can go to another thread or rank. */
#ifndef NPU_CCL_ERROR_H
#define NPU_CCL_ERROR_H

#include "base/support.h"

struct ccl_error {
    int32_t status;
    char text[380];
};

#define ccl_error_set(error, ...) ccl_error_catch(error, npu_fail(__VA_ARGS__))

/* Keeps this thread's last error, if status is one. Returns status. */
npu_status ccl_error_catch(struct ccl_error *error, npu_status status);
/* Makes it this thread's last error, and returns its status. */
npu_status ccl_error_raise(const struct ccl_error *error);

/* Fails for another rank's error. */
static inline npu_status ccl_cannot_join(int rank, const struct ccl_error *error)
{
    return npu_fail(NPU_ERROR_REMOTE, "rank %d cannot join: %.300s", rank, error->text);
}

#endif
