/* SPDX-License-Identifier: MIT */
#include "ops/copy.h"

#include <npu/ops/copy.h>

#include <inttypes.h>
#include <string.h>

#include "npu_packet_dma.h"
#include "ops/kernel.h"
#include "ops/program_ops.h"

static npu_status queue_linear(npu_stream *stream, unsigned int type, const npu_tensor *to,
                               uint64_t from, const char *name)
{
    uint64_t size = npu_count(to) * npu_hw_type_size(to->dtype);
    struct npu_packet_dma_copy packet = {
        {.type = type, .size = sizeof(packet)}, (uintptr_t)to->data, from, size};
    struct npu_cost cost = {.bytes = type == NPU_PACKET_DMA_COPY ? 2 * size : size};

    return npu_launch(stream, name, &packet, sizeof(packet), &cost);
}

npu_status npu_queue_copy(npu_stream *stream, const npu_tensor *to, const npu_tensor *from,
                          const char *name)
{
    struct npu_packet_dma_strided packet;
    struct npu_cost cost = {0};
    uint64_t source = (uintptr_t)from->data;
    int64_t count = npu_count(to);

    if (!count)
        return NPU_OK;
    if (from->flags) {
        source = 0;
        memcpy(&source, from->data, npu_hw_type_size(from->dtype));
        if (!source && npu_tensor_is_dense(to))
            return queue_linear(stream, NPU_PACKET_DMA_FILL, to, 0, name);
    } else if (to->dtype == from->dtype && npu_tensor_is_dense(to) && npu_tensor_is_dense(from)) {
        return queue_linear(stream, NPU_PACKET_DMA_COPY, to, source, name);
    }

    packet.header = (struct npu_packet_header){.type = NPU_PACKET_DMA_STRIDED,
                                               .size = NPU_DMA_STRIDED_SIZE(to->ndim)};
    packet.to = (uintptr_t)to->data;
    packet.from = source;
    packet.to_type = to->dtype;
    packet.from_type = from->dtype;
    packet.ndim = to->ndim;
    packet.flags = from->flags ? NPU_DMA_IMMEDIATE : 0;
    packet.reserved = 0;
    for (int d = 0; d < to->ndim; d++)
        packet.dims[d] =
            (struct npu_dma_dim){to->shape[d], to->strides[d], from->flags ? 0 : from->strides[d]};
    cost.bytes =
        count * (npu_hw_type_size(to->dtype) + (from->flags ? 0 : npu_hw_type_size(from->dtype)));
    return npu_launch(stream, name, &packet, packet.header.size, &cost);
}

npu_status npu_queue_fill(npu_stream *stream, const npu_tensor *to, npu_scalar value,
                          const char *name)
{
    npu_tensor from = npu_tensor_immediate(&value);

    return npu_queue_copy(stream, to, &from, name);
}

npu_status npu_copy_tensor(npu_stream *stream, const npu_tensor *output, const npu_tensor *input)
{
    npu_tensor from;

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_output(stream, output, __func__, "output"));
    NPU_TRY(npu_check_input(stream, input, __func__, "input"));
    NPU_TRY(npu_broadcast(input, output->ndim, output->shape, __func__, "input", &from));
    return npu_queue_copy(stream, output, &from, __func__);
}

npu_status npu_fill(npu_stream *stream, const npu_tensor *output, npu_scalar value)
{
    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_output(stream, output, __func__, "output"));
    NPU_TRY(npu_check_scalar(&value, __func__, "value"));
    return npu_queue_fill(stream, output, value, __func__);
}

static void build_arange(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value steps = MUL(npu_program_index(p), npu_program_scalar(p, 1, recipe->type));

    npu_program_output(p, 0, ADD(npu_program_scalar(p, 0, recipe->type), steps));
}

npu_status npu_arange(npu_stream *stream, const npu_tensor *output, npu_scalar start,
                      npu_scalar step)
{
    static const struct npu_kernel kernel = {.build = build_arange, {NULL}, {"output"}};

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_layout(output, __func__, "output"));
    NPU_TRY(npu_check_scalar(&start, __func__, "start"));
    NPU_TRY(npu_check_scalar(&step, __func__, "step"));
    return NPU_KERNEL(stream, &kernel, .name = __func__,
                      .type = start.dtype == step.dtype ? start.dtype : NPU_F64,
                      .outputs = {output}, .scalars = (const npu_scalar[]){start, step});
}

/* Checks the tensors of a window, and fills in what they say. Each dimension reads its own axis. */
static npu_status begin_window(npu_stream *stream, const npu_tensor *output,
                               const npu_tensor *input, const char *name,
                               struct npu_packet_dma_window *out_packet)
{
    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_output(stream, output, name, "output"));
    NPU_TRY(npu_check_input(stream, input, name, "input"));
    NPU_TRY(npu_check_dtype(output, input->dtype, name, "output"));

    *out_packet = (struct npu_packet_dma_window){
        .header = {.type = NPU_PACKET_DMA_WINDOW, .size = sizeof(*out_packet)},
        .to = (uintptr_t)output->data,
        .from = (uintptr_t)input->data,
        .type = input->dtype,
        .ndim = output->ndim,
        .axis_count = input->ndim,
    };
    for (int d = 0; d < output->ndim; d++)
        out_packet->dims[d] =
            (struct npu_dma_window_dim){output->shape[d], output->strides[d], 1, d};
    for (int d = 0; d < input->ndim; d++)
        out_packet->axes[d] = (struct npu_dma_window_axis){input->shape[d], input->strides[d], 0};
    return NPU_OK;
}

static npu_status queue_window(npu_stream *stream, const struct npu_packet_dma_window *packet,
                               const npu_tensor *output, const char *name)
{
    struct npu_cost cost = {.bytes = 2 * npu_count(output) * npu_dtype_size(output->dtype)};

    return cost.bytes ? npu_launch(stream, name, packet, sizeof(*packet), &cost) : NPU_OK;
}

/* The device converts a fill's value to the output's type, but would not a window's. */
static npu_status pad_by_filling(npu_stream *stream, const npu_tensor *output,
                                 const npu_tensor *input, const int64_t *before, npu_scalar value,
                                 const char *name)
{
    npu_tensor to = *output, from = *input;

    NPU_TRY(npu_queue_fill(stream, output, value, name));
    for (int d = 0; d < input->ndim; d++) {
        int64_t start = before[d] > 0 ? before[d] : 0, end = before[d] + input->shape[d];

        end = end < output->shape[d] ? end : output->shape[d];
        if (end <= start)
            return NPU_OK;
        npu_narrow(&to, d, start, end - start);
        npu_narrow(&from, d, start - before[d], end - start);
    }
    return npu_queue_copy(stream, &to, &from, name);
}

npu_status npu_pad(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                   const int64_t *before, npu_pad_mode mode, npu_scalar value)
{
    static const uint8_t borders[] = {
        [NPU_PAD_REFLECT] = NPU_DMA_BORDER_REFLECT,
        [NPU_PAD_REPLICATE] = NPU_DMA_BORDER_REPLICATE,
        [NPU_PAD_CIRCULAR] = NPU_DMA_BORDER_WRAP,
    };
    struct npu_packet_dma_window packet;

    NPU_TRY(begin_window(stream, output, input, __func__, &packet));
    NPU_TRY(npu_check_ndim(input, 1, NPU_MAX_DIMS, __func__, "input"));
    NPU_TRY(npu_check_ndim(output, input->ndim, input->ndim, __func__, "output"));
    NPU_REQUIRE_POINTER(before);
    NPU_REQUIRE((unsigned int)mode <= NPU_PAD_CIRCULAR, "mode %d is unknown", (int)mode);
    for (int d = 0; d < input->ndim; d++) {
        NPU_TRY(npu_check_setting(before[d], -NPU_MAX_ELEMENTS, NPU_MAX_ELEMENTS, __func__,
                                  "before", d));
        packet.axes[d].start = -before[d];
    }

    if (mode == NPU_PAD_CONSTANT) {
        NPU_TRY(npu_check_scalar(&value, __func__, "value"));
        return pad_by_filling(stream, output, input, before, value, __func__);
    }
    NPU_REQUIRE(npu_count(input) || !npu_count(output),
                "input is empty, so it can be padded only with a constant");
    packet.border = borders[mode];
    return queue_window(stream, &packet, output, __func__);
}

npu_status npu_unfold(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                      const int64_t *stride, const int64_t *padding, const int64_t *dilation)
{
    struct npu_packet_dma_window packet;
    int64_t shape[NPU_MAX_DIMS];
    int spatial;

    NPU_TRY(begin_window(stream, output, input, __func__, &packet));
    NPU_TRY(npu_check_ndim(input, 3, 5, __func__, "input"));
    spatial = input->ndim - 2;
    NPU_TRY(npu_check_ndim(output, 2 + 2 * spatial, 2 + 2 * spatial, __func__, "output"));

    NPU_REQUIRE_POINTER(stride);
    NPU_REQUIRE_POINTER(padding);
    NPU_REQUIRE_POINTER(dilation);
    shape[0] = input->shape[0];
    shape[1] = input->shape[1];
    for (int d = 0; d < spatial; d++) {
        int axis = 2 + d, place = axis + spatial;
        int64_t room, taps = output->shape[axis];

        NPU_TRY(npu_check_setting(stride[d], 1, INT32_MAX, __func__, "stride", d));
        NPU_TRY(npu_check_setting(padding[d], 0, INT32_MAX, __func__, "padding", d));
        NPU_TRY(npu_check_setting(dilation[d], 1, INT32_MAX, __func__, "dilation", d));
        room = input->shape[axis] + 2 * padding[d];
        if (taps < 1 || room < 1 || taps - 1 > (room - 1) / dilation[d])
            return npu_invalid("%s: output has a kernel of %" PRId64
                               " along dimension %d, which does not fit the padded input",
                               __func__, taps, axis);
        shape[axis] = taps;
        shape[place] = (room - 1 - (taps - 1) * dilation[d]) / stride[d] + 1;

        packet.axes[axis].start = -padding[d];
        packet.dims[axis].step = (int32_t)dilation[d];
        packet.dims[place].step = (int32_t)stride[d];
        packet.dims[place].axis = axis;
    }
    NPU_TRY(npu_check_shape(output, output->ndim, shape, __func__, "output"));
    return queue_window(stream, &packet, output, __func__);
}
