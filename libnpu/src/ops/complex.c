/* SPDX-License-Identifier: MIT */
/* Products of complex tensors, made of the engines' real ones. */
#include "ops/complex.h"

#include <npu/ops.h>

#include "ops/kernel.h"

npu_status npu_check_complex(const npu_tensor *tensor, const char *name, const char *argument)
{
    if (!tensor->ndim || npu_part_count(tensor) != 2)
        return npu_invalid("%s: %s has the shape %s, but a complex tensor's ends in 2", name,
                           argument, npu_shape_text(tensor->ndim, tensor->shape).text);
    return npu_check_float(tensor, name, argument);
}

npu_tensor npu_planar(void *data, npu_dtype dtype, const npu_tensor *like)
{
    npu_tensor tensor = npu_tensor_dense(data, dtype, like->ndim - 1, like->shape);

    tensor.strides[tensor.ndim] = npu_count(&tensor);
    tensor.shape[tensor.ndim++] = 2;
    return tensor;
}

npu_status npu_planar_scratch(npu_stream *stream, npu_dtype dtype, const npu_tensor *like,
                              npu_tensor *out_tensor)
{
    *out_tensor = npu_planar(NULL, dtype, like);
    NPU_TRY(npu_tensor_scratch(stream, dtype, like->ndim, out_tensor->shape, out_tensor));
    *out_tensor = npu_planar(out_tensor->data, dtype, like);
    return NPU_OK;
}

npu_status npu_queue_complex_mul(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                                 const npu_tensor *b, const char *name)
{
    static const struct npu_kernel kernel = {
        "complex_mul", .inputs = {"a", "a", "b", "b"}, {"output", "output"}};
    const npu_scalar zero = npu_scalar_float(0);
    const npu_tensor outputs[] = {npu_part(output, 0), npu_part(output, 1)};
    const npu_tensor inputs[] = {
        npu_part(a, 0), npu_part_count(a) == 2 ? npu_part(a, 1) : npu_tensor_immediate(&zero),
        npu_part(b, 0), npu_part(b, 1)};

    return NPU_KERNEL(stream, &kernel, .name = name, .type = npu_float_type_for(b),
                      .inputs = {&inputs[0], &inputs[1], &inputs[2], &inputs[3]},
                      .outputs = {&outputs[0], npu_part_count(output) == 2 ? &outputs[1] : NULL});
}

static npu_status check_input(const npu_stream *stream, const npu_tensor *tensor, const char *name,
                              const char *argument)
{
    NPU_TRY(npu_check_input(stream, tensor, name, argument));
    return npu_check_complex(tensor, name, argument);
}

static npu_status check_output(const npu_stream *stream, const npu_tensor *output, const char *name)
{
    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_output(stream, output, name, "output"));
    return npu_check_complex(output, name, "output");
}

/* Each part of the result is two real products. Only the real parts of alpha and beta are used. */
static npu_status multiply_parts(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                                 const npu_tensor *b, const npu_complex_matmul_options *options)
{
    for (int part = 0; part < 2; part++) {
        const npu_tensor result = npu_part(output, part);
        const npu_tensor addend = options->addend ? npu_part(options->addend, part) : result;

        for (int of_a = 0; of_a < 2; of_a++) {
            const int of_b = of_a ^ part;
            const npu_tensor left = npu_part(a, of_a), right = npu_part(b, of_b);
            const bool negative =
                (of_a && of_b) ^ (of_a && options->conjugate_a) ^ (of_b && options->conjugate_b);
            npu_matmul_options real = NPU_MATMUL_OPTIONS_INIT;

            real.alpha = negative ? -options->alpha[0] : options->alpha[0];
            real.beta = of_a ? 1 : options->beta[0];
            real.addend = of_a ? &result : options->addend ? &addend : NULL;
            NPU_TRY_AS(npu_matmul(stream, &result, &left, &right, &real), "%s",
                       "npu_complex_matmul");
        }
    }
    return NPU_OK;
}

/* output = alpha * product + beta * addend */
static npu_status scale_and_add(npu_stream *stream, const npu_tensor *output,
                                const npu_tensor *product,
                                const npu_complex_matmul_options *options)
{
    const bool adds = options->addend && (options->beta[0] != 0 || options->beta[1] != 0);
    const npu_scalar zero = npu_scalar_float(0);
    npu_tensor outputs[2], inputs[4];
    npu_scalar scalars[4];
    npu_program_args args = NPU_PROGRAM_ARGS_INIT;

    for (int part = 0; part < 2; part++) {
        outputs[part] = npu_part(output, part);
        inputs[part] = npu_part(product, part);
        inputs[2 + part] = adds ? npu_part(options->addend, part) : npu_tensor_immediate(&zero);
        scalars[part] = npu_scalar_float(options->alpha[part]);
        scalars[2 + part] = adds ? npu_scalar_float(options->beta[part]) : zero;
    }
    args.inputs = inputs;
    args.input_count = 4;
    args.outputs = outputs;
    args.output_count = 2;
    args.scalars = scalars;
    args.scalar_count = 4;
    return npu_formula_launch(stream, npu_formula_find("complex_scaled_sum"), product->dtype,
                              &args);
}

npu_status npu_complex_matmul(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                              const npu_tensor *b, const npu_complex_matmul_options *options)
{
    static const npu_complex_matmul_options defaults = NPU_COMPLEX_MATMUL_OPTIONS_INIT;
    const char *name = __func__;
    npu_complex_matmul_options plain = defaults;
    npu_dtype sums = NPU_F32;
    NPU_SCRATCH(product);
    npu_tensor view;

    options = options ? options : &defaults;
    NPU_TRY(check_output(stream, output, name));
    NPU_TRY(npu_check_options(options, sizeof(*options), name, "options"));
    NPU_TRY(check_input(stream, a, name, "a"));
    NPU_TRY(check_input(stream, b, name, "b"));
    NPU_TRY(npu_check_apart(output, a, name, "a"));
    NPU_TRY(npu_check_apart(output, b, name, "b"));
    if (options->addend) {
        NPU_TRY(check_input(stream, options->addend, name, "addend"));
        NPU_TRY(npu_broadcast(options->addend, output->ndim, output->shape, name, "addend", &view));
    }
    if (output->dtype == NPU_F64 || a->dtype == NPU_F64 || b->dtype == NPU_F64 ||
        (options->addend && options->addend->dtype == NPU_F64))
        sums = NPU_F64;
    if (output->dtype == sums && options->alpha[1] == 0 && options->beta[1] == 0)
        return multiply_parts(stream, output, a, b, options);

    /* The parts mix once more, or a narrow output would round them twice. */
    plain.conjugate_a = options->conjugate_a;
    plain.conjugate_b = options->conjugate_b;
    NPU_TRY(npu_planar_scratch(stream, sums, output, &product));
    NPU_TRY(multiply_parts(stream, &product, a, b, &plain));
    return scale_and_add(stream, output, &product, options);
}

static npu_status widened(npu_stream *stream, const npu_tensor *input, const char *name,
                          npu_tensor *out_copy)
{
    NPU_TRY(npu_planar_scratch(stream, NPU_F64, input, out_copy));
    return npu_queue_copy(stream, out_copy, input, name);
}

npu_status npu_complex_product(npu_stream *stream, const npu_tensor *output,
                               const npu_tensor *input, uint32_t dims)
{
    const char *name = __func__;
    npu_tensor result, rest;
    NPU_SCRATCH(copy);

    NPU_TRY(check_output(stream, output, name));
    NPU_TRY(check_input(stream, input, name, "input"));
    NPU_REQUIRE(!(dims >> (input->ndim - 1)), "dims is %#x, but input has %d complex dimensions",
                dims, input->ndim - 1);
    NPU_TRY(npu_view_reduced(output, input, dims, name, "output", &result));
    if (!npu_count(input)) {
        for (int part = 0; part < 2; part++) {
            rest = npu_part(&result, part);
            NPU_TRY(npu_queue_fill(stream, &rest, npu_scalar_int(!part), name));
        }
        return NPU_OK;
    }

    /* Each round multiplies the second half into the first. */
    NPU_TRY(widened(stream, input, name, &copy));
    rest = copy;
    for (int d = 0; d < input->ndim; d++) {
        while (dims >> d & 1 && rest.shape[d] > 1) {
            const int64_t half = rest.shape[d] / 2;
            const npu_tensor first = npu_slice(&rest, d, 0, half, 1);
            const npu_tensor second = npu_slice(&rest, d, rest.shape[d] - half, half, 1);

            NPU_TRY(npu_queue_complex_mul(stream, &first, &first, &second, name));
            rest.shape[d] -= half;
        }
    }
    return npu_queue_copy(stream, &result, &rest, name);
}

/* From first on, multiplies every element that is 2 * span on by the one that is span before it. */
static npu_status carry(npu_stream *stream, const npu_tensor *line, int dim, int64_t first,
                        int64_t span, const char *name)
{
    const int64_t count = (line->shape[dim] - first + 2 * span - 1) / (2 * span);
    const npu_tensor to = npu_slice(line, dim, first, count, 2 * span);
    const npu_tensor from = npu_slice(line, dim, first - span, count, 2 * span);

    return count > 0 ? npu_queue_complex_mul(stream, &to, &to, &from, name) : NPU_OK;
}

/* Brent and Kung's scan: up a tree of partial products, and down again. */
npu_status npu_complex_running_product(npu_stream *stream, const npu_tensor *output,
                                       const npu_tensor *input, int dim)
{
    const char *name = __func__;
    int64_t span = 1;
    npu_tensor real;
    NPU_SCRATCH(copy);

    NPU_TRY(check_output(stream, output, name));
    NPU_TRY(check_input(stream, input, name, "input"));
    NPU_TRY(npu_check_shape(output, input->ndim, input->shape, name, "output"));
    real = npu_part(input, 0);
    NPU_TRY(npu_check_dim(&real, &dim, name));
    if (!npu_count(input))
        return NPU_OK;

    NPU_TRY(widened(stream, input, name, &copy));
    for (; real.ndim && 2 * span <= real.shape[dim]; span *= 2)
        NPU_TRY(carry(stream, &copy, dim, 2 * span - 1, span, name));
    while (span /= 2)
        NPU_TRY(carry(stream, &copy, dim, 3 * span - 1, span, name));
    return npu_queue_copy(stream, output, &copy, name);
}
