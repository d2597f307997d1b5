/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <npu/ops/reduce.h>

#include "ops/contraction.h"
#include "ops/copy.h"
#include "ops/tuning.h"

static const npu_matmul_options defaults = NPU_MATMUL_OPTIONS_INIT;

/* Dimensions are counted back from the last, which is 1, as broadcasting aligns them. */
static int64_t size_at(const npu_tensor *tensor, int back)
{
    return back <= tensor->ndim ? tensor->shape[tensor->ndim - back] : 1;
}

static int64_t stride_at(const npu_tensor *tensor, int back)
{
    return tensor && size_at(tensor, back) != 1 ? tensor->strides[tensor->ndim - back] : 0;
}

npu_tensor transposed_matrices(const npu_tensor *tensor)
{
    npu_tensor view = *tensor;

    for (int back = 1; back <= 2; back++) {
        view.shape[view.ndim - back] = tensor->shape[view.ndim - 3 + back];
        view.strides[view.ndim - back] = tensor->strides[view.ndim - 3 + back];
    }
    return view;
}

npu_status multiply_matrices(npu_stream *stream, const char *name, const npu_tensor *output,
                             const npu_tensor *a, const npu_tensor *b,
                             const npu_matmul_options *options)
{
    const npu_tensor *addend = options->addend;
    struct contraction product;

    contraction_init(&product, output, a, b);
    contraction_configure(&product, options);

    int ndim = a->ndim > b->ndim ? a->ndim : b->ndim;

    for (int back = ndim > output->ndim ? ndim : output->ndim; back > 2; back--) {
        int64_t from_a = stride_at(a, back), from_b = stride_at(b, back);
        int64_t size = size_at(output, back);
        /* Matrices that share the other operand make one large product. */
        enum npu_cube_role role = !from_b   ? NPU_CUBE_ROW
                                  : !from_a ? NPU_CUBE_COLUMN
                                            : NPU_CUBE_BATCH;

        if (size == 1) {
            size = size_at(a, back) != 1 ? size_at(a, back) : size_at(b, back);
            role = NPU_CUBE_DEPTH;
        }
        contraction_add(&product, role, size, from_a, from_b, stride_at(addend, back),
                        stride_at(output, back));
    }
    contraction_add(&product, NPU_CUBE_ROW, size_at(output, 2), stride_at(a, 2), 0,
                    stride_at(addend, 2), stride_at(output, 2));
    contraction_add(&product, NPU_CUBE_COLUMN, size_at(output, 1), 0, stride_at(b, 1),
                    stride_at(addend, 1), stride_at(output, 1));
    contraction_add(&product, NPU_CUBE_DEPTH, size_at(a, 1), stride_at(a, 1), stride_at(b, 2), 0,
                    0);
    return contraction_launch(stream, name, &product);
}

static npu_status check_factor(const npu_stream *stream, const char *name, const char *argument,
                               const npu_tensor *factor, const npu_tensor *product)
{
    NPU_TRY(npu_check_input(stream, factor, name, argument));
    NPU_TRY(npu_check_ndim(factor, 2, product->ndim, name, argument));
    for (int back = 3; back <= factor->ndim; back++) {
        if (size_at(factor, back) != 1 && size_at(factor, back) != size_at(product, back))
            return npu_invalid("%s: %s has the shape %s, whose batch does not broadcast to %s",
                               name, argument, npu_shape_text(factor->ndim, factor->shape).text,
                               npu_shape_text(product->ndim, product->shape).text);
    }
    return contraction_check_type(name, argument, factor, product);
}

/* product has passed npu_check_input(). */
static npu_status check_product(const npu_stream *stream, const char *name, const char *argument,
                                const npu_tensor *product, const npu_tensor *a, const npu_tensor *b)
{
    NPU_TRY(npu_check_ndim(product, 2, NPU_MAX_DIMS, name, argument));
    NPU_TRY(check_factor(stream, name, "a", a, product));
    NPU_TRY(check_factor(stream, name, "b", b, product));
    if (size_at(a, 1) != size_at(b, 2))
        return npu_invalid("%s: a has %" PRId64 " columns, but b has %" PRId64 " rows", name,
                           size_at(a, 1), size_at(b, 2));
    if (size_at(product, 2) != size_at(a, 2) || size_at(product, 1) != size_at(b, 1))
        return npu_invalid("%s: %s has the shape %s, but a x b is %" PRId64 " by %" PRId64, name,
                           argument, npu_shape_text(product->ndim, product->shape).text,
                           size_at(a, 2), size_at(b, 1));
    return NPU_OK;
}

static bool is_whole(double value)
{
    return value >= -0x1p63 && value < 0x1p63 && value == (double)(int64_t)value;
}

static npu_status check_options(const npu_stream *stream, const char *name,
                                const npu_matmul_options *options, const npu_tensor *output)
{
    npu_tensor view;

    NPU_TRY(contraction_check_epilogue(name, options->activation, options->tiling, output));
    if (!npu_dtype_is_float(output->dtype) &&
        !(is_whole(options->alpha) && is_whole(options->beta)))
        return npu_invalid("%s: alpha is %g and beta is %g, but integers need whole numbers", name,
                           options->alpha, options->beta);
    if (!options->addend)
        return NPU_OK;
    NPU_TRY(npu_check_input(stream, options->addend, name, "addend"));
    NPU_TRY(contraction_check_type(name, "addend", options->addend, output));
    return npu_broadcast(options->addend, output->ndim, output->shape, name, "addend", &view);
}

npu_status npu_matmul(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                      const npu_tensor *b, const npu_matmul_options *options)
{
    const char *name = __func__;

    options = options ? options : &defaults;
    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_options(options, sizeof(*options), name, "options"));
    NPU_TRY(npu_check_output(stream, output, name, "output"));
    NPU_TRY(check_product(stream, name, "output", output, a, b));
    NPU_TRY(npu_check_apart(output, a, name, "a"));
    NPU_TRY(npu_check_apart(output, b, name, "b"));
    NPU_TRY(check_options(stream, name, options, output));

    npu_matmul_options planned = *options;

    planned.tiling = tuning_choose(options->tiling, PROBLEM_MATMUL, output, a, b, NULL);
    return multiply_matrices(stream, name, output, a, b, &planned);
}

static npu_status sum_to_shape(npu_stream *stream, const char *name, const npu_tensor *output,
                               const npu_tensor *input)
{
    npu_tensor view = *input;
    uint32_t dims = 0;

    view.data = output->data;
    view.dtype = output->dtype;
    for (int d = 0; d < input->ndim; d++) {
        view.shape[d] = size_at(output, input->ndim - d);
        view.strides[d] = stride_at(output, input->ndim - d);
        dims |= (uint32_t)(view.shape[d] != input->shape[d]) << d;
    }
    return dims ? npu_reduce(stream, NPU_REDUCE_SUM, &view, input, dims)
                : npu_queue_copy(stream, &view, input, name);
}

npu_status npu_matmul_backward(npu_stream *stream, const npu_tensor *grad_a,
                               const npu_tensor *grad_b, const npu_tensor *grad_addend,
                               const npu_tensor *grad_output, const npu_tensor *a,
                               const npu_tensor *b)
{
    const char *name = __func__;
    npu_tensor view;

    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_input(stream, grad_output, name, "grad_output"));
    NPU_TRY(check_product(stream, name, "grad_output", grad_output, a, b));
    NPU_TRY(contraction_check_gradient(stream, name, "grad_a", grad_a, a));
    NPU_TRY(contraction_check_gradient(stream, name, "grad_b", grad_b, b));
    if (grad_addend) {
        NPU_TRY(npu_check_output(stream, grad_addend, name, "grad_addend"));
        NPU_TRY(npu_broadcast(grad_addend, grad_output->ndim, grad_output->shape, name,
                              "grad_addend", &view));
        NPU_TRY(sum_to_shape(stream, name, grad_addend, grad_output));
    }
    if (grad_a) {
        view = transposed_matrices(b);
        NPU_TRY(multiply_matrices(stream, name, grad_a, grad_output, &view, &defaults));
    }
    if (grad_b) {
        view = transposed_matrices(a);
        NPU_TRY(multiply_matrices(stream, name, grad_b, &view, grad_output, &defaults));
    }
    return NPU_OK;
}
