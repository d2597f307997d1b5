/* SPDX-License-Identifier: MIT */
#include <npu/ops/reduce.h>

#include "ops/kernel.h"
#include "ops/program_ops.h"

static npu_status check_dims(npu_stream *stream, const npu_tensor *input, uint32_t dims,
                             const char *name)
{
    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_layout(input, name, "input"));
    if (dims >> (input->ndim ? input->ndim : 1))
        return npu_invalid("%s: dims is %#x, but input has %d dimensions", name, dims, input->ndim);
    return NPU_OK;
}

static npu_status check_not_empty(const npu_tensor *input, uint32_t dims, const char *name)
{
    for (int d = 0; d < input->ndim; d++) {
        if (dims >> d & 1 && !input->shape[d])
            return npu_invalid("%s: input is empty along dimension %d, so it has no extreme", name,
                               d);
    }
    return NPU_OK;
}

static npu_dtype wider(npu_dtype a, npu_dtype b)
{
    return npu_vector_wider(npu_vector_register_type(a), npu_vector_register_type(b));
}

/* A second output takes the position of the extreme in the first. */
static void build_reduce(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value x = npu_recipe_input(p, recipe, 0);

    npu_program_output(p, 0, npu_program_reduce(p, recipe->variant, x));
    npu_recipe_output(p, recipe, 1,
                      recipe->variant == NPU_REDUCE_MIN ? REDUCE(ARGMIN, x) : REDUCE(ARGMAX, x));
}

npu_status npu_reduce(npu_stream *stream, npu_reduction reduction, const npu_tensor *output,
                      const npu_tensor *input, uint32_t dims)
{
    static const struct npu_kernel kernel = {.build = build_reduce, {"input"}, {"output"}};
    bool position = reduction == NPU_REDUCE_ARGMIN || reduction == NPU_REDUCE_ARGMAX;
    bool truth = reduction == NPU_REDUCE_ANY || reduction == NPU_REDUCE_ALL;
    npu_tensor view;

    NPU_TRY(check_dims(stream, input, dims, __func__));
    NPU_REQUIRE((unsigned int)reduction <= NPU_REDUCE_NORM2, "reduction %d is unknown", reduction);
    NPU_TRY(npu_view_reduced(output, input, dims, __func__, "output", &view));
    if (position || reduction == NPU_REDUCE_MIN || reduction == NPU_REDUCE_MAX)
        NPU_TRY(check_not_empty(input, dims, __func__));

    return NPU_KERNEL(
        stream, &kernel, .name = __func__,
        .type = truth ? NPU_BOOL : wider(input->dtype, position ? NPU_I32 : output->dtype),
        .variant = reduction, .row_dims = dims, .inputs = {input}, .outputs = {&view});
}

npu_status npu_reduce_with_indices(npu_stream *stream, npu_reduction reduction,
                                   const npu_tensor *values, const npu_tensor *indices,
                                   const npu_tensor *input, uint32_t dims)
{
    static const struct npu_kernel kernel = {
        .build = build_reduce, {"input"}, {"values", "indices"}};
    npu_tensor views[2];

    NPU_TRY(check_dims(stream, input, dims, __func__));
    NPU_REQUIRE(reduction == NPU_REDUCE_MIN || reduction == NPU_REDUCE_MAX,
                "reduction is %d, not NPU_REDUCE_MIN or NPU_REDUCE_MAX", (int)reduction);
    NPU_TRY(npu_view_reduced(values, input, dims, __func__, "values", &views[0]));
    NPU_TRY(npu_view_reduced(indices, input, dims, __func__, "indices", &views[1]));
    NPU_TRY(check_not_empty(input, dims, __func__));

    return NPU_KERNEL(stream, &kernel, .name = __func__,
                      .type = npu_vector_register_type(input->dtype), .variant = reduction,
                      .row_dims = dims, .inputs = {input}, .outputs = {&views[0], &views[1]});
}

/* Two passes, since the mean of squares less the square of the mean cancels badly. */
npu_status npu_variance(npu_stream *stream, const npu_tensor *variance, const npu_tensor *mean,
                        const npu_tensor *input, uint32_t dims, double correction)
{
    static const struct npu_kernel kernel = {"var_mean", .inputs = {"input"}, {"variance", "mean"}};
    npu_scalar scalar = npu_scalar_float(correction);
    npu_tensor views[2];

    NPU_TRY(check_dims(stream, input, dims, __func__));
    NPU_TRY(npu_view_reduced(variance, input, dims, __func__, "variance", &views[0]));
    NPU_TRY(npu_check_float(variance, __func__, "variance"));
    if (mean)
        NPU_TRY(npu_view_reduced(mean, input, dims, __func__, "mean", &views[1]));

    return NPU_KERNEL(stream, &kernel, .name = __func__,
                      .type = wider(input->dtype, variance->dtype), .row_dims = dims,
                      .inputs = {input}, .outputs = {&views[0], mean ? &views[1] : NULL},
                      .scalars = &scalar);
}
