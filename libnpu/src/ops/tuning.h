/* SPDX-License-Identifier: MIT */
/* Problems: what a product or one pass of a convolution is, apart from its data. */
#ifndef NPU_OPS_TUNING_PRIVATE_H
#define NPU_OPS_TUNING_PRIVATE_H

#include <limits.h>
#include <npu/ops/conv.h>
#include <npu/ops/tuning.h>

#include "ops/check.h"

enum problem_kind {
    PROBLEM_MATMUL,
    PROBLEM_CONV,
    PROBLEM_CONV_GRAD_INPUT,
    PROBLEM_CONV_GRAD_WEIGHT,
    PROBLEM_KINDS,
};

struct problem {
    enum problem_kind kind;
    npu_tensor tensors[3]; /* output, then a and b, or input and weight; or their gradients */
    npu_conv_options conv;
};

extern _Atomic bool tuning_active;

npu_tiling tuning_consult(const struct problem *problem);

/* Records a checked problem, and gives its planned tiling. conv is NULL for a product. */
static inline npu_tiling tuning_choose(npu_tiling given, enum problem_kind kind,
                                       const npu_tensor *output, const npu_tensor *a,
                                       const npu_tensor *b, const npu_conv_options *conv)
{
    if (npu_likely(!tuning_active) || given.rows || given.columns)
        return given;
    return tuning_consult(&(struct problem){
        kind, {*output, *a, *b}, conv ? *conv : (npu_conv_options)NPU_CONV_OPTIONS_INIT});
}

uint64_t problem_hash(const struct problem *problem);

/* Writes the problem's file in a folder, all at once. tiling may be NULL. */
npu_status problem_write(const struct problem *problem, const npu_tiling *tiling,
                         const char *folder);

/* The tensors' descriptions are checked, and their data is NULL. */
npu_status problem_read(const char *file, struct problem *out_problem, npu_tiling *out_tiling);

npu_status problem_path(const struct problem *problem, const char *folder, char out_path[PATH_MAX]);

/* Where tuned tilings are kept. */
npu_status tuning_store_folder(char out_folder[PATH_MAX]);

/* Makes a folder and its parents, and checks that it can be written to. */
npu_status tuning_make_folder(const char *folder);

#endif
