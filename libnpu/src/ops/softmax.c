/* SPDX-License-Identifier: MIT */
#include <npu/ops/norm.h>

#include "ops/kernel.h"

static npu_status launch(npu_stream *stream, const struct npu_kernel *kernel,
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

    return NPU_KERNEL(stream, kernel, .name = name,
                      .type = npu_float_type_for(result->dtype == NPU_F64 ? result : first),
                      .row_dims = 1U << dim, .inputs = {first, second}, .outputs = {result});
}

npu_status npu_softmax(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                       int dim)
{
    static const struct npu_kernel kernel = {"softmax", .inputs = {"input"}, {"output"}};

    return launch(stream, &kernel, output, input, NULL, dim, __func__);
}

npu_status npu_log_softmax(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                           int dim)
{
    static const struct npu_kernel kernel = {"log_softmax", .inputs = {"input"}, {"output"}};

    return launch(stream, &kernel, output, input, NULL, dim, __func__);
}

npu_status npu_softmax_backward(npu_stream *stream, const npu_tensor *grad_input,
                                const npu_tensor *grad_output, const npu_tensor *output, int dim)
{
    static const struct npu_kernel kernel = {
        "softmax_backward", .inputs = {"grad_output", "output"}, {"grad_input"}};

    return launch(stream, &kernel, grad_input, grad_output, output, dim, __func__);
}

npu_status npu_log_softmax_backward(npu_stream *stream, const npu_tensor *grad_input,
                                    const npu_tensor *grad_output, const npu_tensor *output,
                                    int dim)
{
    static const struct npu_kernel kernel = {
        "log_softmax_backward", .inputs = {"grad_output", "output"}, {"grad_input"}};

    return launch(stream, &kernel, grad_input, grad_output, output, dim, __func__);
}
