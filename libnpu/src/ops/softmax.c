/* SPDX-License-Identifier: MIT */
#include <npu/ops/norm.h>

#include "ops/formula_text.h"
#include "ops/kernel.h"

/* In both, the variant is whether the output is a logarithm. */
static void build_forward(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value x = npu_recipe_input(p, recipe, 0);

    npu_program_output(p, 0, FORMULA(recipe->variant ? "log_softmax" : "softmax", recipe->type, x));
}

static void build_backward(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value grad = npu_recipe_input(p, recipe, 0), y = npu_recipe_input(p, recipe, 1);
    const char *name = recipe->variant ? "log_softmax_backward" : "softmax_backward";

    npu_program_output(p, 0, FORMULA(name, recipe->type, grad, y));
}

static const struct npu_kernel forward = {build_forward, {"input"}, {"output"}};
static const struct npu_kernel backward = {
    build_backward, {"grad_output", "output"}, {"grad_input"}};

static npu_status launch(npu_stream *stream, const struct npu_kernel *kernel, bool logarithm,
                         const npu_tensor *result, const npu_tensor *first,
                         const npu_tensor *second, int dim, const char *name)
{
    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_float_like(first, NULL, name, kernel->inputs[0]));
    if (kernel->inputs[1])
        NPU_TRY(npu_check_float_like(second, first, name, kernel->inputs[1]));
    NPU_TRY(npu_check_float_like(result, first, name, kernel->outputs[0]));
    NPU_TRY(npu_check_dim(first, &dim, name));
    if (!npu_count(first))
        return NPU_OK;

    return npu_kernel_launch(
        stream, kernel,
        &(struct npu_kernel_call){
            .name = name,
            .type = npu_float_type_for(result->dtype == NPU_F64 ? result : first),
            .variant = logarithm,
            .row_dims = 1U << dim,
            .inputs = {first, second},
            .outputs = {result},
        });
}

npu_status npu_softmax(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                       int dim)
{
    return launch(stream, &forward, false, output, input, NULL, dim, __func__);
}

npu_status npu_log_softmax(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                           int dim)
{
    return launch(stream, &forward, true, output, input, NULL, dim, __func__);
}

npu_status npu_softmax_backward(npu_stream *stream, const npu_tensor *grad_input,
                                const npu_tensor *grad_output, const npu_tensor *output, int dim)
{
    return launch(stream, &backward, false, grad_input, grad_output, output, dim, __func__);
}

npu_status npu_log_softmax_backward(npu_stream *stream, const npu_tensor *grad_input,
                                    const npu_tensor *grad_output, const npu_tensor *output,
                                    int dim)
{
    return launch(stream, &backward, true, grad_input, grad_output, output, dim, __func__);
}
