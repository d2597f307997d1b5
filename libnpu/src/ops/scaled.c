/* SPDX-License-Identifier: MIT */
/* The vector engine applies the scales, and the cube engine multiplies the results. */
#include <inttypes.h>
#include <npu/ops/scaled.h>

#include "ops/contraction.h"
#include "ops/copy.h"
#include "ops/kernel.h"

#define NAME "npu_scaled_matmul"

/* A checked npu_scaled_matrix. */
struct factor {
    npu_tensor values, scales;
    int64_t block[2]; /* from 1 to the values' size, unless that is 0 */
};

static npu_status check_factor(const npu_stream *stream, const npu_scaled_matrix *matrix,
                               const char *const arguments[3], struct factor *out_factor)
{
    int64_t blocks[2];

    NPU_TRY(npu_check_options(matrix, sizeof(*matrix), NAME, arguments[0]));
    NPU_TRY(npu_check_input(stream, matrix->values, NAME, arguments[1]));
    NPU_TRY(npu_check_ndim(matrix->values, 2, 2, NAME, arguments[1]));
    NPU_TRY(npu_check_input(stream, matrix->scales, NAME, arguments[2]));
    if (matrix->scales->dtype != NPU_U8)
        NPU_TRY(npu_check_float(matrix->scales, NAME, arguments[2]));

    out_factor->values = *matrix->values;
    for (int d = 0; d < 2; d++) {
        int64_t size = matrix->values->shape[d];
        int64_t block = d ? matrix->block_columns : matrix->block_rows;

        if (block < 0)
            return npu_invalid(NAME ": %s has the block size %" PRId64, arguments[0], block);
        blocks[d] = block ? size / block + (size % block != 0) : 1;
        out_factor->block[d] = block && block < size ? block : size;
    }
    return npu_broadcast(matrix->scales, 2, blocks, NAME, arguments[2], &out_factor->scales);
}

/* Some blocks of one size along a dimension. */
struct stretch {
    int64_t first, count, size;
};

/* Those blocks of a matrix, as [blocks, rows, blocks, columns]. */
static npu_tensor blocks_of(const npu_tensor *matrix, const int64_t block[2],
                            const struct stretch stretches[2])
{
    npu_tensor view = *matrix;

    for (int d = 0; d < 2; d++)
        npu_narrow(&view, d, stretches[d].first * block[d], 0);
    view.ndim = 4;
    for (size_t d = 0; d < 2; d++) {
        view.shape[2 * d] = stretches[d].count;
        view.strides[2 * d] = matrix->strides[d] * block[d];
        view.shape[2 * d + 1] = stretches[d].size;
        view.strides[2 * d + 1] = matrix->strides[d];
    }
    return view;
}

static npu_status scale_blocks(npu_stream *stream, const npu_tensor *to,
                               const struct factor *factor, const struct stretch stretches[2])
{
    static const struct npu_kernel kernels[] = {
        {"mul", .inputs = {"values", "scales"}, {"scratch"}},
        {"mx_value", .inputs = {"values", "scales"}, {"scratch"}},
    };
    npu_tensor values = blocks_of(&factor->values, factor->block, stretches);
    npu_tensor scales = blocks_of(&factor->scales, (const int64_t[]){1, 1}, stretches);
    npu_tensor result = blocks_of(to, factor->block, stretches);

    scales.shape[1] = scales.shape[3] = 1;
    return NPU_KERNEL(stream, &kernels[scales.dtype == NPU_U8], .name = NAME, .type = NPU_F32,
                      .inputs = {&values, &scales}, .outputs = {&result});
}

/* Gives the factor's elements in scratch memory, laid out the way that its values are. */
static npu_status apply_scales(npu_stream *stream, const struct factor *factor,
                               npu_tensor *out_matrix)
{
    const npu_tensor *values = &factor->values;

    NPU_TRY(npu_tensor_scratch(stream, NPU_F32, 2, values->shape, out_matrix));
    if (llabs(values->strides[0]) < llabs(values->strides[1])) {
        out_matrix->strides[0] = 1;
        out_matrix->strides[1] = values->shape[0];
    }
    /* A bit of part for each dimension picks the whole blocks, or the short one after them. */
    for (int part = 0; part < 4 && npu_count(values); part++) {
        struct stretch stretches[2];

        for (int d = 0; d < 2; d++) {
            int64_t block = factor->block[d], whole = values->shape[d] / block;

            stretches[d] = part >> d & 1 ? (struct stretch){whole, 1, values->shape[d] % block}
                                         : (struct stretch){0, whole, block};
        }
        if (stretches[0].size && stretches[1].size)
            NPU_TRY(scale_blocks(stream, out_matrix, factor, stretches));
    }
    return NPU_OK;
}

static npu_status check_term(const npu_stream *stream, const npu_tensor *term,
                             const npu_tensor *output, const char *argument)
{
    npu_tensor view;

    if (!term)
        return NPU_OK;
    NPU_TRY(npu_check_input(stream, term, NAME, argument));
    NPU_TRY(npu_check_float(term, NAME, argument));
    return npu_broadcast(term, 2, output->shape, NAME, argument, &view);
}

npu_status npu_scaled_matmul(npu_stream *stream, const npu_tensor *output,
                             const npu_scaled_matrix *a, const npu_scaled_matrix *b,
                             const npu_tensor *bias, const npu_tensor *output_scale)
{
    static const struct npu_kernel divide = {
        "div", .inputs = {"scratch", "output_scale"}, {"output"}};
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;
    struct factor factors[2];
    NPU_SCRATCH(left);
    NPU_SCRATCH(right);
    NPU_SCRATCH(sums);

    NPU_TRY(npu_check_stream(stream, NAME));
    NPU_TRY(check_factor(stream, a, (const char *[]){"a", "a->values", "a->scales"}, &factors[0]));
    NPU_TRY(check_factor(stream, b, (const char *[]){"b", "b->values", "b->scales"}, &factors[1]));
    NPU_REQUIRE(a->values->shape[1] == b->values->shape[0],
                "a has %" PRId64 " columns, but b has %" PRId64 " rows", a->values->shape[1],
                b->values->shape[0]);
    NPU_TRY(npu_check_output(stream, output, NAME, "output"));
    NPU_TRY(npu_check_float(output, NAME, "output"));
    NPU_TRY(npu_check_shape(output, 2, (int64_t[]){a->values->shape[0], b->values->shape[1]}, NAME,
                            "output"));
    NPU_TRY(check_term(stream, bias, output, "bias"));
    NPU_TRY(check_term(stream, output_scale, output, "output_scale"));

    NPU_TRY(apply_scales(stream, &factors[0], &left));
    NPU_TRY(apply_scales(stream, &factors[1], &right));
    options.addend = bias;
    if (!output_scale)
        return multiply_matrices(stream, NAME, output, &left, &right, &options);

    NPU_TRY(npu_tensor_scratch(stream, NPU_F32, 2, output->shape, &sums));
    NPU_TRY(multiply_matrices(stream, NAME, &sums, &left, &right, &options));
    return NPU_KERNEL(stream, &divide, .name = NAME, .type = NPU_F32,
                      .inputs = {&sums, output_scale}, .outputs = {output});
}
