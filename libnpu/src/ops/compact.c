/* SPDX-License-Identifier: MIT */
#include <npu/ops/index.h>

#include "ops/copy.h"
#include "ops/index_packet.h"

/* Lists input's elements where mask is not zero, or without input, the coordinates. */
static npu_status compact(npu_stream *stream, const char *name, const npu_tensor *output,
                          const npu_tensor *count, const npu_tensor *input, const npu_tensor *mask)
{
    if (count) {
        NPU_TRY(npu_check_output(stream, count, name, "count"));
        NPU_TRY(npu_check_dtype(count, NPU_I64, name, "count"));
        if (npu_count(count) != 1)
            return npu_invalid("%s: count has the shape %s, not one element", name,
                               npu_shape_text(count->ndim, count->shape).text);
    }
    if (output && !npu_count(output))
        output = NULL;
    if (!npu_count(mask) || (!output && !count))
        return count ? npu_queue_fill(stream, count, npu_scalar_int(0), name) : NPU_OK;

    struct npu_packet_compact packet = {
        .shape = index_shape(mask),
        .mask = index_operand(mask),
        .in = index_operand(input),
        .out = index_operand(output),
        .count = index_operand(count),
        .capacity = output ? output->shape[0] : 0,
    };

    return index_launch(stream, name, &packet.header, NPU_PACKET_COMPACT, sizeof(packet), mask);
}

npu_status npu_nonzero(npu_stream *stream, const npu_tensor *output, const npu_tensor *count,
                       const npu_tensor *input)
{
    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_input(stream, input, __func__, "input"));
    if (output) {
        NPU_TRY(npu_check_output(stream, output, __func__, "output"));
        NPU_TRY(npu_check_dtype(output, NPU_I64, __func__, "output"));
        NPU_TRY(npu_check_shape(output, 2, (int64_t[]){output->shape[0], input->ndim}, __func__,
                                "output"));
    }
    return compact(stream, __func__, output, count, NULL, input);
}

npu_status npu_masked_select(npu_stream *stream, const npu_tensor *output, const npu_tensor *count,
                             const npu_tensor *input, const npu_tensor *mask)
{
    npu_tensor view;

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_input(stream, input, __func__, "input"));
    NPU_TRY(npu_check_input(stream, mask, __func__, "mask"));
    NPU_TRY(npu_broadcast(mask, input->ndim, input->shape, __func__, "mask", &view));
    if (output) {
        NPU_TRY(npu_check_output(stream, output, __func__, "output"));
        NPU_TRY(npu_check_dtype(output, input->dtype, __func__, "output"));
        NPU_TRY(npu_check_ndim(output, 1, 1, __func__, "output"));
    }
    return compact(stream, __func__, output, count, input, &view);
}
