/* SPDX-License-Identifier: MIT */
#include "ops/contraction.h"

#include <string.h>

#include "ops/check.h"

_Static_assert((int)NPU_ACTIVATION_TANH == (int)NPU_CUBE_TANH, "activations keep their numbers");
_Static_assert(NPU_TILING_MAX == NPU_CUBE_MAX_TILE, "tilings keep their limit");

static union npu_cube_scalar make_scalar(const struct npu_packet_cube *packet, double value)
{
    if (npu_dtype_is_float(packet->type[NPU_CUBE_OUT]))
        return (union npu_cube_scalar){.real = value};
    return (union npu_cube_scalar){.integer = (int64_t)value};
}

void contraction_init(struct contraction *contraction, const npu_tensor *output,
                      const npu_tensor *a, const npu_tensor *b)
{
    struct npu_packet_cube *packet = &contraction->packet;

    *packet = (struct npu_packet_cube){
        .header.type = NPU_PACKET_CUBE,
        .address = {(uintptr_t)a->data, (uintptr_t)b->data, 0, (uintptr_t)output->data},
        .type = {a->dtype, b->dtype, 0, output->dtype},
    };
    packet->alpha = make_scalar(packet, 1);
    contraction->weight = NULL;
    contraction->empty = false;
}

void contraction_configure(struct contraction *contraction, const npu_matmul_options *options)
{
    struct npu_packet_cube *packet = &contraction->packet;

    packet->alpha = make_scalar(packet, options->alpha);
    packet->activation = options->activation;
    packet->tile_rows = options->tiling.rows;
    packet->tile_columns = options->tiling.columns;
    if (options->addend && options->beta != 0) {
        packet->flags |= NPU_CUBE_HAS_ADDEND;
        packet->address[NPU_CUBE_ADDEND] = (uintptr_t)options->addend->data;
        packet->type[NPU_CUBE_ADDEND] = options->addend->dtype;
        packet->beta = make_scalar(packet, options->beta);
    }
}

void contraction_quantize(struct contraction *contraction, const struct npu_cube_weight *weight)
{
    contraction->packet.header.type = NPU_PACKET_QUANTIZED;
    contraction->weight = weight;
}

void contraction_add_axis(struct contraction *contraction, struct npu_cube_axis axis)
{
    struct npu_packet_cube *packet = &contraction->packet;

    if (!(packet->flags & NPU_CUBE_HAS_ADDEND))
        axis.stride[NPU_CUBE_ADDEND] = 0;
    if (axis.size != 1 || (contraction->weight && axis.role != NPU_CUBE_ROW))
        packet->axes[packet->axis_count++] = axis;
    contraction->empty |= !axis.size && axis.role != NPU_CUBE_DEPTH;
}

static uint64_t weight_bytes(const struct npu_packet_cube *packet)
{
    const struct npu_cube_weight *weight = npu_cube_weight_of(packet);
    uint64_t values[2], terms[2];
    uint64_t term_size = npu_hw_type_size(weight->scale.type) +
                         (weight->offset.address ? npu_hw_type_size(weight->offset.type) : 0);

    npu_cube_values_shape(packet, values);
    npu_cube_term_shape(packet, terms);
    return values[0] * values[1] + terms[0] * terms[1] * term_size;
}

static struct npu_cost cost_of(const struct npu_packet_cube *packet)
{
    uint64_t size[NPU_CUBE_ROLES] = {1, 1, 1, 1};

    for (unsigned int i = 0; i < packet->axis_count; i++)
        size[packet->axes[i].role] *= packet->axes[i].size;

    uint64_t rows = size[NPU_CUBE_ROW], columns = size[NPU_CUBE_COLUMN];
    uint64_t depth = size[NPU_CUBE_DEPTH];
    uint64_t b_bytes = packet->header.type == NPU_PACKET_QUANTIZED
                           ? weight_bytes(packet)
                           : depth * columns * npu_hw_type_size(packet->type[NPU_CUBE_B]);
    uint64_t bytes = rows * depth * npu_hw_type_size(packet->type[NPU_CUBE_A]) + b_bytes +
                     rows * columns * npu_hw_type_size(packet->type[NPU_CUBE_OUT]);

    return (struct npu_cost){
        .bytes = size[NPU_CUBE_BATCH] * bytes,
        .flops = 2 * size[NPU_CUBE_BATCH] * rows * columns * depth,
    };
}

npu_status contraction_launch(npu_stream *stream, const char *name, struct contraction *contraction)
{
    struct npu_packet_cube *packet = &contraction->packet;
    struct npu_cost cost = {0};

    if (contraction->empty)
        return NPU_OK;
    packet->header.size = sizeof(*packet) + packet->axis_count * sizeof(packet->axes[0]);
    if (contraction->weight) {
        memcpy(contraction->bytes + packet->header.size, contraction->weight,
               sizeof(*contraction->weight));
        packet->header.size += sizeof(*contraction->weight);
    }
    if (npu_tracing())
        cost = cost_of(packet);
    return npu_launch(stream, name, packet, packet->header.size, &cost);
}

npu_status contraction_check_type(const char *name, const char *argument, const npu_tensor *tensor,
                                  const npu_tensor *output)
{
    if (tensor && (tensor->dtype == NPU_BOOL || output->dtype == NPU_BOOL ||
                   npu_dtype_is_float(tensor->dtype) != npu_dtype_is_float(output->dtype))) {
        return npu_invalid(
            "%s: %s is %s and the result is %s; both must be floating-point, or both "
            "integers",
            name, argument, npu_dtype_name(tensor->dtype), npu_dtype_name(output->dtype));
    }
    return NPU_OK;
}

npu_status contraction_check_epilogue(const char *name, npu_activation activation,
                                      npu_tiling tiling, const npu_tensor *output)
{
    if ((unsigned int)activation > NPU_ACTIVATION_TANH)
        return npu_invalid("%s: activation %d is unknown", name, activation);
    if (activation && !npu_dtype_is_float(output->dtype))
        return npu_invalid("%s: an activation needs floating point, not %s", name,
                           npu_dtype_name(output->dtype));
    if (tiling.rows > NPU_TILING_MAX || tiling.columns > NPU_TILING_MAX)
        return npu_invalid("%s: tiling is %u by %u; the limit is %d", name, tiling.rows,
                           tiling.columns, NPU_TILING_MAX);
    return NPU_OK;
}

npu_status contraction_check_gradient(const npu_stream *stream, const char *name,
                                      const char *argument, const npu_tensor *gradient,
                                      const npu_tensor *tensor)
{
    if (!gradient)
        return NPU_OK;
    NPU_TRY(npu_check_output(stream, gradient, name, argument));
    NPU_TRY(npu_check_shape(gradient, tensor->ndim, tensor->shape, name, argument));
    return contraction_check_type(name, argument, gradient, tensor);
}
