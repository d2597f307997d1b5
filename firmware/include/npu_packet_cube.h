/* SPDX-License-Identifier: MIT */
/*
 * The cube engine's main packet is a tensor contraction:
 *
 *   out = activation(alpha * (sum over the depth axes of a * b) + beta * addend)
 *
 * Each role can have several axes, and b can be read through sliding windows. A batched matrix
 * product, a convolution and their gradients are all of this form.
 */
#ifndef NPU_PACKET_CUBE_H
#define NPU_PACKET_CUBE_H

#include "npu_packet.h"

#define NPU_PACKET_CUBE      NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_CUBE, 0)
#define NPU_PACKET_QUANTIZED NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_CUBE, 1)

#define NPU_CUBE_MAX_AXES       16
#define NPU_CUBE_MAX_WINDOWS    3
#define NPU_CUBE_MAX_TILE       512
#define NPU_CUBE_MAX_COORDINATE (1 << 30)

enum npu_cube_slot {
    NPU_CUBE_A,
    NPU_CUBE_B,
    NPU_CUBE_ADDEND,
    NPU_CUBE_OUT,
    NPU_CUBE_SLOTS,
};

/* The operands that an axis moves; the other strides must be 0. */
enum npu_cube_role {
    NPU_CUBE_BATCH,  /* all */
    NPU_CUBE_ROW,    /* a, addend and out */
    NPU_CUBE_COLUMN, /* b, addend and out */
    NPU_CUBE_DEPTH,  /* a and b */
    NPU_CUBE_ROLES,
};

enum npu_cube_activation {
    NPU_CUBE_IDENTITY,
    NPU_CUBE_RELU,
    NPU_CUBE_GELU,
    NPU_CUBE_GELU_TANH,
    NPU_CUBE_SILU,
    NPU_CUBE_SIGMOID,
    NPU_CUBE_TANH,
    NPU_CUBE_ACTIVATIONS,
};

#define NPU_CUBE_HAS_ADDEND (1U << 0)
#define NPU_CUBE_HF32       (1U << 1) /* round a and b to a 10-bit mantissa; sums in f32 only */
/*
 * Where b is outside a window, the product is left out, which matters if a is not finite. Floats
 * only. out must not be the addend, as it may be computed twice.
 */
#define NPU_CUBE_OMIT_OUTSIDE (1U << 2)

struct npu_cube_axis {
    uint64_t size;                  /* only a depth axis may be empty */
    int64_t stride[NPU_CUBE_SLOTS]; /* in elements */
    int32_t step;                   /* what the axis adds to its window's coordinate */
    uint8_t window;                 /* 0, or for a column or depth axis, its window's number + 1 */
    uint8_t role;
    uint16_t reserved;
};

/*
 * A dimension of b whose coordinate is origin plus the steps of the window's axes. Outside 0 to
 * extent - 1, b counts as zero. Coordinates stay below NPU_CUBE_MAX_COORDINATE in magnitude.
 */
struct npu_cube_window {
    int64_t stride;
    int32_t origin;
    uint32_t extent;
};

/* A double where the operands are floating-point. */
union npu_cube_scalar {
    double real;
    int64_t integer;
};

struct npu_packet_cube {
    struct npu_packet_header header;
    uint64_t address[NPU_CUBE_SLOTS]; /* aligned to the element */
    uint8_t type[NPU_CUBE_SLOTS];     /* all floating-point, or all integers; not bool */
    uint8_t flags;
    uint8_t activation;
    uint8_t axis_count;
    uint8_t window_count;
    uint16_t tile_rows; /* 0 lets the engine choose */
    uint16_t tile_columns;
    uint32_t reserved;
    union npu_cube_scalar alpha;
    union npu_cube_scalar beta;
    struct npu_cube_window windows[NPU_CUBE_MAX_WINDOWS];
    struct npu_cube_axis axes[]; /* within a role, outermost first */
};

/*
 * QUANTIZED is a contraction whose axes are followed by a struct npu_cube_weight. b is then a
 * matrix of signed integers, each of which stands for (integer + offset) * scale in f32. The first
 * two axes are b's, and any others are rows. There are no windows, and no HF32. b's type is i8, and
 * its strides count bytes. All other types are f16, bf16 or f32.
 */
enum npu_cube_weight_axis {
    NPU_CUBE_WEIGHT_COLUMN,
    NPU_CUBE_WEIGHT_DEPTH,
};

/* With 4 bits, two neighbours along one axis share a byte, and the first has the low bits. */
enum npu_cube_format {
    NPU_CUBE_I8,
    NPU_CUBE_I4_ALONG_DEPTH,
    NPU_CUBE_I4_ALONG_COLUMNS,
    NPU_CUBE_FORMATS,
};

struct npu_cube_term {
    uint64_t address;
    int64_t stride[2]; /* to the next column, and to the next group */
    uint8_t type;
    uint8_t reserved[7];
};

struct npu_cube_weight {
    struct npu_cube_term scale;
    struct npu_cube_term offset; /* all 0 for none */
    uint64_t group_size;         /* neighbours along the depth that share their terms; at least 1 */
    uint8_t format;
    uint8_t reserved[7];
};

static inline const struct npu_cube_weight *npu_cube_weight_of(const struct npu_packet_cube *packet)
{
    return (const struct npu_cube_weight *)&packet->axes[packet->axis_count];
}

/* The axis along which integers share bytes, or -1. */
static inline int npu_cube_packed_axis(const struct npu_cube_weight *weight)
{
    return weight->format == NPU_CUBE_I4_ALONG_DEPTH     ? NPU_CUBE_WEIGHT_DEPTH
           : weight->format == NPU_CUBE_I4_ALONG_COLUMNS ? NPU_CUBE_WEIGHT_COLUMN
                                                         : -1;
}

/* The shape of b's bytes. */
static inline void npu_cube_values_shape(const struct npu_packet_cube *packet, uint64_t shape[2])
{
    int packed = npu_cube_packed_axis(npu_cube_weight_of(packet));

    for (int i = 0; i < 2; i++)
        shape[i] = i == packed ? (packet->axes[i].size + 1) / 2 : packet->axes[i].size;
}

/* The shape of its scales, and of its offsets. */
static inline void npu_cube_term_shape(const struct npu_packet_cube *packet, uint64_t shape[2])
{
    uint64_t size = npu_cube_weight_of(packet)->group_size;

    shape[NPU_CUBE_WEIGHT_COLUMN] = packet->axes[NPU_CUBE_WEIGHT_COLUMN].size;
    shape[NPU_CUBE_WEIGHT_DEPTH] = (packet->axes[NPU_CUBE_WEIGHT_DEPTH].size + size - 1) / size;
}

#endif
