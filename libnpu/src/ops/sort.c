/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <npu/ops/sort.h>

#include "ops/index_packet.h"

/* The packets run along their last dimension. */
static void put_last(int dim, struct npu_index_shape *shape, struct npu_index_operand *in,
                     struct npu_index_operand *out, struct npu_index_operand *positions)
{
    index_move_last(shape->size, shape->ndim, dim);
    index_move_last(in->stride, shape->ndim, dim);
    index_move_last(out->stride, shape->ndim, dim);
    index_move_last(positions->stride, shape->ndim, dim);
}

npu_status npu_scan(npu_stream *stream, npu_scan_op op, const npu_tensor *output,
                    const npu_tensor *indices, const npu_tensor *input, int dim)
{
    static const uint8_t combines[] = {
        [NPU_SCAN_SUM] = NPU_COMBINE_ADD,
        [NPU_SCAN_PRODUCT] = NPU_COMBINE_MUL,
        [NPU_SCAN_MIN] = NPU_COMBINE_MIN,
        [NPU_SCAN_MAX] = NPU_COMBINE_MAX,
        [NPU_SCAN_LOGSUMEXP] = NPU_COMBINE_LOG_ADD_EXP,
    };
    const char *name = __func__;

    NPU_TRY(npu_check_stream(stream, name));
    NPU_REQUIRE((unsigned int)op < sizeof(combines), "op %d is unknown", op);
    NPU_TRY(npu_check_input(stream, input, name, "input"));
    NPU_TRY(npu_check_dim(input, &dim, name));
    NPU_TRY(npu_check_output(stream, output, name, "output"));
    NPU_TRY(npu_check_shape(output, input->ndim, input->shape, name, "output"));
    if (op == NPU_SCAN_LOGSUMEXP || npu_dtype_is_float(input->dtype))
        NPU_TRY(npu_check_float(output, name, "output"));
    if (indices && op != NPU_SCAN_MIN && op != NPU_SCAN_MAX)
        return npu_invalid("%s: indices is given, but only a minimum or maximum has any", name);
    NPU_TRY(index_check_result(stream, name, "indices", indices, NPU_I64, input));
    if (!npu_count(input))
        return NPU_OK;

    struct npu_packet_scan packet = {
        .shape = index_shape(input),
        .in = index_operand(input),
        .out = index_operand(output),
        .positions = index_operand(indices),
        .combine = combines[op],
    };

    put_last(dim, &packet.shape, &packet.in, &packet.out, &packet.positions);
    return index_launch(stream, name, &packet.header, NPU_PACKET_SCAN, sizeof(packet), input);
}

/* With partial, the outputs say how many elements to keep. */
static npu_status sort(npu_stream *stream, const char *name, const npu_tensor *output,
                       const npu_tensor *indices, const npu_tensor *input, int dim, bool descending,
                       bool partial)
{
    const npu_tensor *either = output ? output : indices;

    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_input(stream, input, name, "input"));
    NPU_TRY(npu_check_dim(input, &dim, name));
    NPU_TRY(npu_check_layout(either, name, output || !indices ? "output" : "indices"));

    npu_tensor kept = *input;

    if (partial && dim < either->ndim && either->shape[dim] < input->shape[dim])
        kept.shape[dim] = either->shape[dim];
    NPU_TRY(index_check_result(stream, name, "output", output, input->dtype, &kept));
    NPU_TRY(index_check_result(stream, name, "indices", indices, NPU_I64, &kept));
    if (!npu_count(&kept))
        return NPU_OK;

    struct npu_packet_sort packet = {
        .shape = index_shape(input),
        .in = index_operand(input),
        .out = index_operand(output),
        .positions = index_operand(indices),
        .keep = input->ndim ? kept.shape[dim] : 1,
        .flags = descending ? NPU_SORT_DESCENDING : 0,
    };
    uint64_t length = packet.shape.size[dim];
    uint64_t spare_size = npu_sort_spare_size(npu_count(input) / length, length, packet.keep);
    NPU_SCRATCH(spare);

    if (spare_size)
        NPU_TRY(npu_scratch_alloc(stream, spare_size, &spare.data));
    packet.spare = (uintptr_t)spare.data;
    put_last(dim, &packet.shape, &packet.in, &packet.out, &packet.positions);
    return index_launch(stream, name, &packet.header, NPU_PACKET_SORT, sizeof(packet), input);
}

npu_status npu_sort(npu_stream *stream, const npu_tensor *output, const npu_tensor *indices,
                    const npu_tensor *input, int dim, bool descending)
{
    return sort(stream, __func__, output, indices, input, dim, descending, false);
}

npu_status npu_topk(npu_stream *stream, const npu_tensor *output, const npu_tensor *indices,
                    const npu_tensor *input, int dim, bool largest)
{
    return sort(stream, __func__, output, indices, input, dim, largest, true);
}

npu_status npu_searchsorted(npu_stream *stream, const npu_tensor *output, const npu_tensor *sorted,
                            const npu_tensor *values, bool right)
{
    const char *name = __func__;

    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_input(stream, sorted, name, "sorted"));
    NPU_TRY(npu_check_ndim(sorted, 1, NPU_MAX_DIMS, name, "sorted"));
    NPU_TRY(npu_check_input(stream, values, name, "values"));
    NPU_TRY(npu_check_dtype(values, sorted->dtype, name, "values"));
    NPU_TRY(npu_check_output(stream, output, name, "output"));
    NPU_TRY(index_check_type(output, name, "output"));
    NPU_TRY(npu_check_shape(output, values->ndim, values->shape, name, "output"));

    int last = sorted->ndim - 1;
    struct npu_packet_search packet = {
        .shape = index_shape(values),
        .values = index_operand(values),
        .table = index_operand(sorted),
        .out = index_operand(output),
        .length = sorted->shape[last],
        .stride = sorted->strides[last],
        .flags = right ? NPU_SEARCH_RIGHT : 0,
    };

    if (last) {
        npu_tensor expected = *sorted;

        expected.shape[last] = values->ndim ? values->shape[values->ndim - 1] : 1;
        NPU_TRY(npu_check_shape(values, expected.ndim, expected.shape, name, "values"));
    }
    NPU_REQUIRE(output->dtype != NPU_I32 || packet.length <= INT32_MAX,
                "output is i32, too narrow for rows of %" PRIu64, packet.length);
    if (!npu_count(values))
        return NPU_OK;
    packet.table.stride[last] = 0;
    return index_launch(stream, name, &packet.header, NPU_PACKET_SEARCH, sizeof(packet), values);
}
