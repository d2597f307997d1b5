/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <npu/ops.h>

#include "ops/copy.h"
#include "ops/index_packet.h"

struct pooling_call {
    npu_stream *stream;
    const char *name;
    enum npu_pool_mode mode;
    const npu_pooling *pooling;
    const npu_tensor *image, *pooled, *indices;
};

static const char *image_argument(const struct pooling_call *call)
{
    return call->mode == NPU_POOL_SPREAD ? "grad_input" : "input";
}

static const char *pooled_argument(const struct pooling_call *call)
{
    return call->mode == NPU_POOL_SPREAD ? "grad_output" : "output";
}

/* Checks the window of one spatial dimension, and gives the pooled size. */
static npu_status check_window(const struct pooling_call *call, int d, int64_t *out_size)
{
    const npu_pooling *pooling = call->pooling;
    const int64_t most = NPU_POOL_MAX_SIZE - 1;

    NPU_TRY(npu_check_setting(pooling->kernel[d], 1, most, call->name, "kernel", d));
    NPU_TRY(npu_check_setting(pooling->stride[d], 1, most, call->name, "stride", d));
    NPU_TRY(npu_check_setting(pooling->padding[d], 0, most, call->name, "padding", d));
    NPU_TRY(npu_check_setting(pooling->dilation[d], 1, call->mode == NPU_POOL_MAX ? most : 1,
                              call->name, "dilation", d));

    int64_t size = call->image->shape[2 + d], stride = pooling->stride[d];
    int64_t padding = pooling->padding[d],
            span = (pooling->kernel[d] - 1) * pooling->dilation[d] + 1;
    int64_t room = size + 2 * padding - span + (pooling->ceil_mode ? stride - 1 : 0);

    if (padding > span / 2)
        return npu_invalid("%s: padding[%d] is %" PRId64 ", more than half of the window",
                           call->name, d, padding);
    if (room < 0)
        return npu_invalid("%s: kernel[%d] spans %" PRId64 ", more than the padded %s", call->name,
                           d, span, image_argument(call));
    /* No window starts in the far padding. */
    *out_size = room / stride + (!pooling->ceil_mode || room / stride * stride < size + padding);
    return NPU_OK;
}

static npu_status check_call(const struct pooling_call *call)
{
    const npu_tensor *image = call->image, *pooled = call->pooled;
    bool spread = call->mode == NPU_POOL_SPREAD;
    const char *name = call->name;

    NPU_TRY(npu_check_stream(call->stream, name));
    NPU_TRY(npu_check_options(call->pooling, sizeof(*call->pooling), name, "pooling"));
    NPU_TRY((spread ? npu_check_output : npu_check_input)(call->stream, image, name,
                                                          image_argument(call)));
    NPU_TRY((spread ? npu_check_input : npu_check_output)(call->stream, pooled, name,
                                                          pooled_argument(call)));
    NPU_TRY(npu_check_ndim(image, 3, 5, name, image_argument(call)));
    NPU_TRY(npu_check_ndim(pooled, image->ndim, image->ndim, name, pooled_argument(call)));
    NPU_TRY(npu_check_dtype(pooled, image->dtype, name, pooled_argument(call)));
    if (spread)
        NPU_TRY(npu_check_float(image, name, image_argument(call)));

    npu_tensor expected = *image;

    for (int d = 2; d < image->ndim; d++) {
        expected.shape[d] = pooled->shape[d];
        if (!call->pooling->adaptive)
            NPU_TRY(check_window(call, d - 2, &expected.shape[d]));
        if (!image->shape[d] || image->shape[d] > NPU_POOL_MAX_SIZE ||
            expected.shape[d] > NPU_POOL_MAX_SIZE)
            return npu_invalid("%s: %s has the shape %s; spatial sizes run from 1 to 2^30", name,
                               image_argument(call),
                               npu_shape_text(image->ndim, image->shape).text);
    }
    NPU_TRY(npu_check_shape(pooled, expected.ndim, expected.shape, name, pooled_argument(call)));
    return index_check_result(call->stream, name, "indices", call->indices, NPU_I64, pooled);
}

/* The view with three spatial dimensions that the engine takes. */
static npu_tensor widen(const npu_tensor *tensor)
{
    npu_tensor view = *tensor;

    view.ndim = NPU_POOL_DIMS;
    for (int d = 2, from = tensor->ndim - 3; d < NPU_POOL_DIMS; d++, from++) {
        view.shape[d] = from < 2 ? 1 : tensor->shape[from];
        view.strides[d] = from < 2 ? 0 : tensor->strides[from];
    }
    return view;
}

static npu_status launch(const struct pooling_call *call)
{
    const npu_pooling *pooling = call->pooling;
    npu_tensor image = widen(call->image), pooled = widen(call->pooled);
    struct npu_packet_pool packet = {
        .image_shape = index_shape(&image),
        .pooled_shape = index_shape(&pooled),
        .image = index_operand(&image),
        .pooled = index_operand(&pooled),
        .mode = call->mode,
        .flags = NPU_POOL_ADAPTIVE,
    };

    if (call->indices) {
        npu_tensor indices = widen(call->indices);

        packet.positions = index_operand(&indices);
    }
    if (!pooling->adaptive) {
        packet.flags = pooling->count_padding ? NPU_POOL_COUNT_PADDING : 0;
        packet.divisor = pooling->divisor;
        for (int w = 0, d = call->image->ndim - NPU_POOL_DIMS; w < 3; w++, d++) {
            packet.windows[w] =
                d < 0 ? (struct npu_pool_window){1, 1, 0, 1}
                      : (struct npu_pool_window){pooling->kernel[d], pooling->stride[d],
                                                 pooling->padding[d], pooling->dilation[d]};
        }
    }
    if (npu_pool_volume(&packet) > NPU_POOL_MAX_WINDOW)
        return npu_fail(NPU_ERROR_LIMIT, "%s: pooling reads more than 2^22 elements for one result",
                        call->name);
    return index_launch(call->stream, call->name, &packet.header, NPU_PACKET_POOL, sizeof(packet),
                        call->image);
}

/* Whether a call is a plain mean of each channel, which the vector engine does faster. */
static bool is_global_mean(const struct pooling_call *call)
{
    const npu_pooling *pooling = call->pooling;
    bool global =
        npu_dtype_is_float(call->image->dtype) && (pooling->adaptive || !pooling->divisor);

    for (int d = 2; d < call->image->ndim; d++) {
        global &= call->pooled->shape[d] == 1 &&
                  (pooling->adaptive ||
                   (pooling->kernel[d - 2] == call->image->shape[d] && !pooling->padding[d - 2]));
    }
    return global;
}

npu_status npu_max_pool(npu_stream *stream, const npu_tensor *output, const npu_tensor *indices,
                        const npu_tensor *input, const npu_pooling *pooling)
{
    struct pooling_call call = {stream, __func__, NPU_POOL_MAX, pooling, input, output, indices};

    NPU_TRY(check_call(&call));
    return npu_count(output) ? launch(&call) : NPU_OK;
}

npu_status npu_avg_pool(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                        const npu_pooling *pooling)
{
    struct pooling_call call = {stream, __func__, NPU_POOL_AVERAGE, pooling, input, output, NULL};

    NPU_TRY(check_call(&call));
    if (!npu_count(output))
        return NPU_OK;
    if (is_global_mean(&call))
        return npu_reduce(stream, NPU_REDUCE_MEAN, output, input, (1U << input->ndim) - (1U << 2));
    return launch(&call);
}

npu_status npu_avg_pool_backward(npu_stream *stream, const npu_tensor *grad_input,
                                 const npu_tensor *grad_output, const npu_pooling *pooling)
{
    struct pooling_call call = {stream,      __func__, NPU_POOL_SPREAD, pooling, grad_input,
                                grad_output, NULL};

    NPU_TRY(check_call(&call));
    if (!npu_count(grad_output))
        return npu_queue_fill(stream, grad_input, npu_scalar_int(0), __func__);
    if (!is_global_mean(&call))
        return launch(&call);

    npu_scalar area = npu_scalar_int(npu_count(grad_input) / npu_count(grad_output));
    npu_tensor divisor = npu_tensor_immediate(&area);

    return npu_binary(stream, NPU_OP_DIV, grad_input, grad_output, &divisor);
}

/* Describes a channel as one indexed dimension. False if its elements are not evenly spaced. */
static bool flatten_channel(const npu_tensor *image, npu_index *index)
{
    index->extent = 1;
    index->stride = 0;
    for (int d = image->ndim - 1; d >= 2; d--) {
        if (index->extent == 1)
            index->stride = image->strides[d];
        else if (image->shape[d] != 1 && image->strides[d] != index->extent * index->stride)
            return false;
        index->extent *= image->shape[d];
    }
    return true;
}

static npu_status route_gradient(npu_stream *stream, const char *name, const npu_tensor *grad_input,
                                 const npu_tensor *grad_output, const npu_index *index)
{
    npu_tensor table = *grad_input;

    for (int d = 2; d < table.ndim; d++)
        table.strides[d] = 0;
    NPU_TRY(npu_queue_fill(stream, grad_input, npu_scalar_int(0), name));
    return index_move(stream, name, NPU_SCATTER_ADD, grad_output, &table, index, 1);
}

npu_status npu_max_pool_backward(npu_stream *stream, const npu_tensor *grad_input,
                                 const npu_tensor *grad_output, const npu_tensor *indices)
{
    const char *name = __func__;
    npu_index index = {.indices = indices};
    npu_tensor expected;
    NPU_SCRATCH(dense);

    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_output(stream, grad_input, name, "grad_input"));
    NPU_TRY(npu_check_ndim(grad_input, 3, 5, name, "grad_input"));
    NPU_TRY(npu_check_input(stream, indices, name, "indices"));
    NPU_TRY(index_check_type(indices, name, "indices"));
    NPU_TRY(npu_check_ndim(indices, grad_input->ndim, grad_input->ndim, name, "indices"));
    NPU_TRY(npu_check_input(stream, grad_output, name, "grad_output"));
    NPU_TRY(npu_check_dtype(grad_output, grad_input->dtype, name, "grad_output"));
    expected = *indices;
    expected.shape[0] = grad_input->shape[0];
    expected.shape[1] = grad_input->shape[1];
    NPU_TRY(npu_check_shape(grad_output, expected.ndim, expected.shape, name, "grad_output"));
    NPU_TRY(npu_check_shape(indices, expected.ndim, expected.shape, name, "indices"));
    if (flatten_channel(grad_input, &index))
        return route_gradient(stream, name, grad_input, grad_output, &index);

    NPU_TRY(
        npu_tensor_scratch(stream, grad_input->dtype, grad_input->ndim, grad_input->shape, &dense));
    flatten_channel(&dense, &index);
    NPU_TRY(route_gradient(stream, name, &dense, grad_output, &index));
    return npu_queue_copy(stream, grad_input, &dense, name);
}
