/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <npu/ops/quantized.h>

#include "ops/check.h"
#include "ops/contraction.h"

static const npu_matmul_options defaults = NPU_MATMUL_OPTIONS_INIT;

_Static_assert((int)NPU_WEIGHT_I4_ALONG_K == (int)NPU_CUBE_I4_ALONG_DEPTH &&
                   (int)NPU_WEIGHT_I4_ALONG_N == (int)NPU_CUBE_I4_ALONG_COLUMNS,
               "formats keep their numbers");

static npu_status check_real(const npu_tensor *tensor, const char *name, const char *argument)
{
    if (contraction_sums_in_f32(tensor))
        return NPU_OK;
    return npu_invalid("%s: %s is %s, not f16, bf16 or f32", name, argument,
                       npu_dtype_name(tensor->dtype));
}

static npu_status check_product(const npu_stream *stream, const char *name,
                                const npu_tensor *output, const npu_tensor *a)
{
    int64_t shape[NPU_MAX_DIMS];

    NPU_TRY(npu_check_output(stream, output, name, "output"));
    NPU_TRY(npu_check_ndim(output, 2, NPU_MAX_DIMS, name, "output"));
    NPU_TRY(check_real(output, name, "output"));
    NPU_TRY(npu_check_input(stream, a, name, "a"));
    NPU_TRY(npu_check_ndim(a, output->ndim, output->ndim, name, "a"));
    NPU_TRY(check_real(a, name, "a"));
    NPU_TRY(npu_check_apart(output, a, name, "a"));
    for (int d = 0; d < a->ndim; d++)
        shape[d] = d < a->ndim - 1 ? a->shape[d] : output->shape[d];
    return npu_check_shape(output, a->ndim, shape, name, "output");
}

static npu_status check_values(const npu_stream *stream, const char *name,
                               const npu_quantized_weight *weight, int64_t depth, int64_t columns)
{
    const int64_t shape[] = {weight->format == NPU_WEIGHT_I4_ALONG_K ? (depth + 1) / 2 : depth,
                             weight->format == NPU_WEIGHT_I4_ALONG_N ? (columns + 1) / 2 : columns};

    if ((unsigned int)weight->format > NPU_WEIGHT_I4_ALONG_N)
        return npu_invalid("%s: weight->format is %d, which is unknown", name, weight->format);
    if (weight->group_size < 0)
        return npu_invalid("%s: weight->group_size is %" PRId64 ", below 0", name,
                           weight->group_size);
    NPU_TRY(npu_check_input(stream, weight->values, name, "weight->values"));
    NPU_TRY(npu_check_dtype(weight->values, NPU_I8, name, "weight->values"));
    return npu_check_shape(weight->values, 2, shape, name, "weight->values");
}

static npu_status take_term(const npu_stream *stream, const char *name, const char *argument,
                            const npu_tensor *tensor, const npu_tensor *output, int64_t groups,
                            struct npu_cube_term *out_term)
{
    const int64_t shape[] = {groups, output->shape[output->ndim - 1]};
    npu_tensor view;

    NPU_TRY(npu_check_input(stream, tensor, name, argument));
    NPU_TRY(check_real(tensor, name, argument));
    NPU_TRY(npu_check_apart(output, tensor, name, argument));
    NPU_TRY(npu_broadcast(tensor, 2, shape, name, argument, &view));
    /* An empty tensor may have no address, which the packet would take for no operand. */
    *out_term = (struct npu_cube_term){.address = (uintptr_t)(view.data ? view.data : output->data),
                                       .stride = {view.strides[1], view.strides[0]},
                                       .type = view.data ? view.dtype : output->dtype};
    return NPU_OK;
}

static npu_status take_weight(const npu_stream *stream, const char *name,
                              const npu_quantized_weight *weight, const npu_tensor *output,
                              int64_t depth, struct npu_cube_weight *out_weight)
{
    NPU_TRY(npu_check_options(weight, sizeof(*weight), name, "weight"));
    NPU_TRY(check_values(stream, name, weight, depth, output->shape[output->ndim - 1]));
    NPU_TRY(npu_check_apart(output, weight->values, name, "weight->values"));

    int64_t size = weight->group_size && weight->group_size < depth ? weight->group_size
                   : depth                                          ? depth
                                                                    : 1;
    int64_t groups = weight->group_size ? (depth + size - 1) / size : 1;

    *out_weight = (struct npu_cube_weight){.group_size = size, .format = weight->format};
    NPU_TRY(take_term(stream, name, "weight->scale", weight->scale, output, groups,
                      &out_weight->scale));
    if (!weight->offset)
        return NPU_OK;
    return take_term(stream, name, "weight->offset", weight->offset, output, groups,
                     &out_weight->offset);
}

npu_status npu_quantized_matmul(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                                const npu_quantized_weight *weight,
                                const npu_matmul_options *options)
{
    const char *name = __func__;
    struct npu_cube_weight described;
    struct contraction product;
    npu_tensor addend = {0};

    options = options ? options : &defaults;
    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_options(options, sizeof(*options), name, "options"));
    NPU_TRY(check_product(stream, name, output, a));

    int last = a->ndim - 1;

    NPU_TRY(take_weight(stream, name, weight, output, a->shape[last], &described));
    NPU_TRY(contraction_check_epilogue(name, options->activation, options->tiling, output));
    if (options->addend) {
        NPU_TRY(npu_check_input(stream, options->addend, name, "addend"));
        NPU_TRY(check_real(options->addend, name, "addend"));
        NPU_TRY(npu_broadcast(options->addend, a->ndim, output->shape, name, "addend", &addend));
    }

    const int64_t *strides = weight->values->strides;

    contraction_init(&product, output, a, weight->values);
    contraction_configure(&product, options);
    contraction_quantize(&product, &described);
    contraction_add(&product, NPU_CUBE_COLUMN, output->shape[last], 0, strides[1],
                    addend.strides[last], output->strides[last]);
    contraction_add(&product, NPU_CUBE_DEPTH, a->shape[last], a->strides[last], strides[0], 0, 0);
    for (int d = 0; d < last; d++)
        contraction_add(&product, NPU_CUBE_ROW, a->shape[d], a->strides[d], 0, addend.strides[d],
                        output->strides[d]);
    return contraction_launch(stream, name, &product);
}
