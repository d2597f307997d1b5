/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <npu/ops.h>

#include "ops/copy.h"
#include "ops/index_packet.h"

_Static_assert((int)NPU_SCATTER_MAX == (int)NPU_COMBINE_MAX &&
                   NPU_MAX_INDICES == NPU_INDEX_MAX_KEYS,
               "operations and limits go into packets as they are");

static void exchange(void *entries, unsigned int d)
{
    int64_t *array = entries, first = array[d];

    array[d] = array[d + 1];
    array[d + 1] = first;
}

/* Follows the dense operand's memory, except where that would reorder writes that can meet. */
static void order_dimensions(struct npu_packet_indexed *packet, bool scatter)
{
    const int64_t *dense = packet->dense.stride, *table = packet->table.stride;

    for (unsigned int next = 1; next < packet->shape.ndim; next++) {
        for (unsigned int d = next; d--;) {
            if (!dense[d] || llabs(dense[d]) >= llabs(dense[d + 1]) ||
                (scatter && !table[d] && !table[d + 1]))
                break;
            exchange(packet->shape.size, d);
            exchange(packet->dense.stride, d);
            exchange(packet->table.stride, d);
            for (unsigned int k = 0; k < packet->key_count; k++)
                exchange(packet->keys[k].indices.stride, d);
        }
    }
}

/* Checks that the device can address whatever an index in range leads to. */
static npu_status check_table(const npu_stream *stream, const char *name, const npu_tensor *table,
                              const npu_index *indices, int index_count)
{
    int64_t low = 0, high = 0, size = npu_hw_type_size(table->dtype);
    bool empty = !npu_count(table);

    for (int i = 0; i < table->ndim + index_count; i++) {
        int64_t extent = i < index_count ? indices[i].extent : table->shape[i - index_count];
        int64_t stride = i < index_count ? indices[i].stride : table->strides[i - index_count];
        int64_t reach;

        if (extent < 0 || extent > NPU_MAX_ELEMENTS || stride < -NPU_MAX_ELEMENTS ||
            stride > NPU_MAX_ELEMENTS ||
            __builtin_mul_overflow(extent ? extent - 1 : 0, stride, &reach) ||
            reach < -NPU_MAX_ELEMENTS || reach > NPU_MAX_ELEMENTS)
            return npu_invalid("%s: indices[%d] has the extent %" PRId64 " and the stride %" PRId64
                               ", which are negative or reach past 2^40 elements",
                               name, i, extent, stride);
        *(reach < 0 ? &low : &high) += reach;
        empty |= !extent;
    }
    if (table->flags || (uintptr_t)table->data % size || (uintptr_t)table->data >> 48)
        return npu_invalid("%s: table is an immediate, or is not an aligned address", name);
    return npu_check_range(stream, (const void *)((uintptr_t)table->data + low * size),
                           empty ? 0 : (high - low + 1) * size, name, "table");
}

npu_status index_move(npu_stream *stream, const char *name, int op, const npu_tensor *dense,
                      const npu_tensor *table, const npu_index *indices, int index_count)
{
    union {
        struct npu_packet_indexed packet;
        uint8_t bytes[sizeof(struct npu_packet_indexed) +
                      NPU_MAX_INDICES * sizeof(struct npu_index_key)];
    } space;
    struct npu_packet_indexed *packet = &space.packet;

    *packet = (struct npu_packet_indexed){
        .shape = index_shape(dense),
        .dense = index_operand(dense),
        .table = index_operand(table),
        .combine = op == INDEX_TAKE ? NPU_COMBINE_SET : op,
        .key_count = index_count,
    };
    for (int i = 0; i < index_count; i++) {
        npu_tensor view;

        NPU_TRY(npu_check_input(stream, indices[i].indices, name, "indices"));
        NPU_TRY(index_check_type(indices[i].indices, name, "indices"));
        NPU_TRY(
            npu_broadcast(indices[i].indices, dense->ndim, dense->shape, name, "indices", &view));
        packet->keys[i] = (struct npu_index_key){
            .indices = index_operand(&view),
            .extent = indices[i].extent,
            .stride = indices[i].stride,
            .flags = indices[i].wrap ? NPU_KEY_WRAP : 0,
        };
    }
    if (!npu_count(dense))
        return NPU_OK;
    order_dimensions(packet, op != INDEX_TAKE);
    return index_launch(stream, name, &packet->header,
                        op == INDEX_TAKE ? NPU_PACKET_GATHER : NPU_PACKET_SCATTER,
                        sizeof(*packet) + index_count * sizeof(packet->keys[0]), dense);
}

static npu_status check_op(const char *name, npu_scatter_op op)
{
    return (unsigned int)op <= NPU_SCATTER_MAX ? NPU_OK
                                               : npu_invalid("%s: op %d is unknown", name, op);
}

static npu_status move_general(npu_stream *stream, const char *name, int op,
                               const npu_tensor *dense, const npu_tensor *table,
                               const npu_index *indices, int index_count)
{
    if (index_count < 0 || index_count > NPU_MAX_INDICES)
        return npu_invalid("%s: index_count is %d, not 0 to %d", name, index_count,
                           NPU_MAX_INDICES);
    if (index_count && !indices)
        return npu_invalid("%s: indices is NULL", name);
    NPU_TRY(npu_check_layout(table, name, "table"));
    NPU_TRY(npu_check_dtype(table, dense->dtype, name, "table"));
    NPU_TRY(npu_check_shape(table, dense->ndim, dense->shape, name, "table"));
    NPU_TRY(check_table(stream, name, table, indices, index_count));
    return index_move(stream, name, op, dense, table, indices, index_count);
}

npu_status npu_take(npu_stream *stream, const npu_tensor *output, const npu_tensor *table,
                    const npu_index *indices, int index_count)
{
    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_output(stream, output, __func__, "output"));
    return move_general(stream, __func__, INDEX_TAKE, output, table, indices, index_count);
}

npu_status npu_put(npu_stream *stream, npu_scatter_op op, const npu_tensor *table,
                   const npu_tensor *source, const npu_index *indices, int index_count)
{
    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(check_op(__func__, op));
    NPU_TRY(npu_check_input(stream, source, __func__, "source"));
    return move_general(stream, __func__, op, source, table, indices, index_count);
}

/* The part of tensor that has the shape of indices, which may be larger only along except. */
static npu_status crop(const char *name, const char *argument, const npu_tensor *tensor,
                       const npu_tensor *indices, int except, npu_tensor *out_view)
{
    NPU_TRY(npu_check_ndim(tensor, indices->ndim, indices->ndim, name, argument));
    *out_view = *tensor;
    for (int d = 0; d < indices->ndim; d++) {
        if (d != except && indices->shape[d] > tensor->shape[d])
            return npu_invalid("%s: indices has the shape %s, which exceeds that of %s, %s", name,
                               npu_shape_text(indices->ndim, indices->shape).text, argument,
                               npu_shape_text(tensor->ndim, tensor->shape).text);
        out_view->shape[d] = indices->shape[d];
    }
    return NPU_OK;
}

static npu_status move_along(npu_stream *stream, const char *name, int op, const npu_tensor *dense,
                             const char *argument, const npu_tensor *indexed, int dim,
                             const npu_tensor *indices)
{
    npu_index index = {.indices = indices, .extent = 1};
    npu_tensor table;

    NPU_TRY(npu_check_dtype(indexed, dense->dtype, name, argument));
    NPU_TRY(npu_check_dim(indexed, &dim, name));
    NPU_TRY(crop(name, argument, indexed, indices, dim, &table));
    if (indexed->ndim) {
        index.extent = indexed->shape[dim];
        index.stride = indexed->strides[dim];
        table.strides[dim] = 0;
    }
    return index_move(stream, name, op, dense, &table, &index, 1);
}

npu_status npu_gather(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                      int dim, const npu_tensor *indices)
{
    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_output(stream, output, __func__, "output"));
    NPU_TRY(npu_check_input(stream, input, __func__, "input"));
    NPU_TRY(npu_check_layout(indices, __func__, "indices"));
    NPU_TRY(npu_check_shape(output, indices->ndim, indices->shape, __func__, "output"));
    NPU_TRY(npu_check_apart(output, input, __func__, "input"));
    return move_along(stream, __func__, INDEX_TAKE, output, "input", input, dim, indices);
}

npu_status npu_scatter(npu_stream *stream, npu_scatter_op op, const npu_tensor *target,
                       const npu_tensor *source, int dim, const npu_tensor *indices)
{
    npu_tensor dense;

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(check_op(__func__, op));
    NPU_TRY(npu_check_output(stream, target, __func__, "target"));
    NPU_TRY(npu_check_input(stream, source, __func__, "source"));
    NPU_TRY(npu_check_layout(indices, __func__, "indices"));
    NPU_TRY(crop(__func__, "source", source, indices, -1, &dense));
    return move_along(stream, __func__, op, &dense, "target", target, dim, indices);
}

/* rows, which has passed a check, must be indices' shape followed by weight's width. */
static npu_status check_rows(const npu_stream *stream, const char *name, const char *argument,
                             const npu_tensor *rows, const npu_tensor *weight,
                             const npu_tensor *indices)
{
    NPU_TRY(npu_check_input(stream, indices, name, "indices"));
    NPU_TRY(index_check_type(indices, name, "indices"));
    NPU_TRY(npu_check_ndim(indices, 0, NPU_MAX_DIMS - 1, name, "indices"));

    npu_tensor expected = *indices;

    expected.shape[expected.ndim++] = weight->shape[1];
    return npu_check_shape(rows, expected.ndim, expected.shape, name, argument);
}

static npu_status move_rows(npu_stream *stream, const char *name, int op, const npu_tensor *rows,
                            const npu_tensor *weight, const npu_tensor *indices)
{
    npu_tensor column = *indices, table = {.data = weight->data, .dtype = weight->dtype};
    npu_index index = {&column, weight->shape[0], weight->strides[0], false};

    column.shape[column.ndim] = 1;
    column.strides[column.ndim++] = 0;
    table.ndim = rows->ndim;
    table.strides[table.ndim - 1] = weight->strides[1];
    return index_move(stream, name, op, rows, &table, &index, 1);
}

npu_status npu_embedding(npu_stream *stream, const npu_tensor *output, const npu_tensor *weight,
                         const npu_tensor *indices)
{
    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_output(stream, output, __func__, "output"));
    NPU_TRY(npu_check_input(stream, weight, __func__, "weight"));
    NPU_TRY(npu_check_ndim(weight, 2, 2, __func__, "weight"));
    NPU_TRY(npu_check_dtype(output, weight->dtype, __func__, "output"));
    NPU_TRY(check_rows(stream, __func__, "output", output, weight, indices));
    return move_rows(stream, __func__, INDEX_TAKE, output, weight, indices);
}

static npu_status divide_by_frequency(npu_stream *stream, const char *name, const npu_tensor *sums,
                                      const npu_tensor *indices, const npu_tensor *memory)
{
    npu_tensor counts = *memory, one = *indices;
    npu_scalar least = npu_scalar_int(1);
    npu_tensor immediate = npu_tensor_immediate(&least);

    /* The row after the counts holds the 1 that every index adds. */
    counts.shape[0]--;
    one.data = (int64_t *)memory->data + counts.shape[0];
    one.dtype = NPU_I64;
    one.shape[one.ndim++] = 1;
    for (int d = 0; d < one.ndim; d++)
        one.strides[d] = 0;

    NPU_TRY(npu_queue_fill(stream, memory, least, name));
    NPU_TRY(npu_queue_fill(stream, &counts, npu_scalar_int(0), name));
    NPU_TRY(move_rows(stream, name, NPU_SCATTER_ADD, &one, &counts, indices));
    NPU_TRY(npu_binary(stream, NPU_OP_MAX, &counts, &counts, &immediate));
    return npu_binary(stream, NPU_OP_DIV, sums, sums, &counts);
}

static npu_status embedding_backward(npu_stream *stream, const char *name,
                                     const npu_tensor *grad_weight, const npu_tensor *rows,
                                     const npu_tensor *indices, bool scale_by_frequency)
{
    const npu_tensor *sums = grad_weight;
    NPU_SCRATCH(wide_sums);
    NPU_SCRATCH(converted);
    NPU_SCRATCH(counts);

    /* A scatter rounds once by itself, but these would round before or after it as well. */
    if (npu_dtype_size(grad_weight->dtype) < sizeof(float) &&
        (scale_by_frequency || rows->dtype != grad_weight->dtype)) {
        NPU_TRY(npu_tensor_scratch(stream, NPU_F32, 2, grad_weight->shape, &wide_sums));
        sums = &wide_sums;
    }
    if (rows->dtype != sums->dtype) {
        NPU_TRY(npu_tensor_scratch(stream, sums->dtype, rows->ndim, rows->shape, &converted));
        NPU_TRY(npu_queue_copy(stream, &converted, rows, name));
        rows = &converted;
    }
    NPU_TRY(npu_queue_fill(stream, sums, npu_scalar_int(0), name));
    NPU_TRY(move_rows(stream, name, NPU_SCATTER_ADD, rows, sums, indices));
    if (scale_by_frequency) {
        const int64_t shape[] = {sums->shape[0] + 1, 1};

        NPU_TRY(npu_tensor_scratch(stream, NPU_I64, 2, shape, &counts));
        NPU_TRY(divide_by_frequency(stream, name, sums, indices, &counts));
    }
    return sums == grad_weight ? NPU_OK : npu_queue_copy(stream, grad_weight, sums, name);
}

npu_status npu_embedding_backward(npu_stream *stream, const npu_tensor *grad_weight,
                                  const npu_tensor *grad_output, const npu_tensor *indices,
                                  int64_t padding_index, bool scale_by_frequency)
{
    const char *name = __func__;

    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_output(stream, grad_weight, name, "grad_weight"));
    NPU_TRY(npu_check_ndim(grad_weight, 2, 2, name, "grad_weight"));
    NPU_TRY(npu_check_float(grad_weight, name, "grad_weight"));
    NPU_TRY(npu_check_input(stream, grad_output, name, "grad_output"));
    NPU_TRY(check_rows(stream, name, "grad_output", grad_output, grad_weight, indices));
    if (padding_index < -1 || padding_index >= grad_weight->shape[0])
        return npu_invalid("%s: padding_index is %" PRId64 ", but there are %" PRId64 " rows", name,
                           padding_index, grad_weight->shape[0]);
    NPU_TRY(
        embedding_backward(stream, name, grad_weight, grad_output, indices, scale_by_frequency));
    if (padding_index < 0)
        return NPU_OK;

    npu_tensor padding = *grad_weight;

    npu_narrow(&padding, 0, padding_index, 1);
    return npu_queue_fill(stream, &padding, npu_scalar_int(0), name);
}
