/* SPDX-License-Identifier: MIT */
#ifndef NPU_LINALG_TRIANGULAR_H
#define NPU_LINALG_TRIANGULAR_H

#include "linalg/matrices.h"

/* Replaces x with a^-1 x. flags may hold NPU_LINALG_UPPER and NPU_LINALG_UNIT. */
npu_status triangular_solve(const struct linalg *op, struct matrices a, struct matrices x,
                            uint32_t flags);

/* a x = b, whatever the flags said. */
struct linalg_system {
    struct matrices a, x, b;
    bool transposed; /* whether a is the transpose of what the caller gave */
};

/* linalg_begin() for a solver. It takes TRANSPOSE, CONJUGATE and RIGHT into the views. */
npu_status linalg_begin_system(struct linalg *op, npu_stream *stream, const char *name,
                               uint32_t flags, uint32_t allowed, const npu_tensor *x,
                               const npu_tensor *a, const char *a_name, const npu_tensor *b,
                               struct linalg_system *out_system);

#define LINALG_ORIENTATIONS (NPU_LINALG_TRANSPOSE | NPU_LINALG_CONJUGATE | NPU_LINALG_RIGHT)

#endif
