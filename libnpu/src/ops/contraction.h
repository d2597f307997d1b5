/* SPDX-License-Identifier: MIT */
/* Builds the cube engine's packet, for matrix products, convolutions and attention. */
#ifndef NPU_OPS_CONTRACTION_H
#define NPU_OPS_CONTRACTION_H

#include <npu/ops/matmul.h>

#include "npu_packet_cube.h"

struct contraction {
    union {
        struct npu_packet_cube packet;
        uint8_t bytes[sizeof(struct npu_packet_cube) +
                      NPU_CUBE_MAX_AXES * sizeof(struct npu_cube_axis) +
                      sizeof(struct npu_cube_weight)];
    };
    const struct npu_cube_weight *weight; /* NULL unless b is quantized */
    bool empty;                           /* there is no result */
};

/* Starts output = a x b, with no axes yet. The tensors give only addresses and types. */
void contraction_init(struct contraction *contraction, const npu_tensor *output,
                      const npu_tensor *a, const npu_tensor *b);

/* Adds the scales, the addend, the activation and the tiling. */
void contraction_configure(struct contraction *contraction, const npu_matmul_options *options);

/* Makes b a weight, which must last until the launch. The first two axes to be added are b's. */
void contraction_quantize(struct contraction *contraction, const struct npu_cube_weight *weight);

/* Adds an axis inside the others of its role. Axes of size 1 are left out, but for a weight's. */
void contraction_add_axis(struct contraction *contraction, struct npu_cube_axis axis);

/* The same for an axis with no window, from its strides in the four operands. */
static inline void contraction_add(struct contraction *contraction, enum npu_cube_role role,
                                   int64_t size, int64_t a, int64_t b, int64_t addend,
                                   int64_t output)
{
    contraction_add_axis(contraction,
                         (struct npu_cube_axis){size, {a, b, addend, output}, .role = role});
}

npu_status contraction_launch(npu_stream *stream, const char *name,
                              struct contraction *contraction);

static inline bool contraction_sums_in_f32(const npu_tensor *tensor)
{
    return tensor->dtype == NPU_F32 || tensor->dtype == NPU_F16 || tensor->dtype == NPU_BF16;
}

/* Checks that tensor, unless it is NULL, can share a contraction with output. */
npu_status contraction_check_type(const char *name, const char *argument, const npu_tensor *tensor,
                                  const npu_tensor *output);

/* Checks that gradient, unless it is NULL, can receive the gradient of tensor. */
npu_status contraction_check_gradient(const npu_stream *stream, const char *name,
                                      const char *argument, const npu_tensor *gradient,
                                      const npu_tensor *tensor);

npu_status contraction_check_epilogue(const char *name, npu_activation activation,
                                      npu_tiling tiling, const npu_tensor *output);

/*
 * npu_matmul() on checked arguments. It also sums over each leading dimension that output lacks, or
 * has with size 1, where a or b is larger.
 */
npu_status multiply_matrices(npu_stream *stream, const char *name, const npu_tensor *output,
                             const npu_tensor *a, const npu_tensor *b,
                             const npu_matmul_options *options);

/* The view with the last two dimensions exchanged. */
npu_tensor transposed_matrices(const npu_tensor *tensor);

#endif
