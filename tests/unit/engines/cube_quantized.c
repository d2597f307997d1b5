/* SPDX-License-Identifier: MIT */
/* A quantized product is compared with a plain one, whose b the test has unpacked. */
#include "common/convert.h"
#include "mutate.h"
#include "npu_packet_cube.h"

enum {
    A = NPU_CUBE_A,
    B = NPU_CUBE_B,
    ADDEND = NPU_CUBE_ADDEND,
    OUT = NPU_CUBE_OUT,
    AXES = 3,
};

union packet {
    struct npu_packet_cube cube;
    struct {
        uint8_t front[sizeof(struct npu_packet_cube) + AXES * sizeof(struct npu_cube_axis)];
        struct npu_cube_weight weight;
    };
};

struct problem {
    int64_t rows, columns, depth, group_size;
    int format;
    bool has_offset;
    bool dense; /* b runs along the depth; otherwise every layout is random */
    bool whole; /* all numbers are, so that sums are exact in any order */
    union packet packet;
    struct fixture_array arrays[NPU_CUBE_SLOTS], terms[2];
};

static unsigned int random_type(void)
{
    static const uint8_t types[] = {NPU_HW_F16, NPU_HW_BF16, NPU_HW_F32};

    return types[ref_between(0, 2)];
}

static struct fixture_array matrix(const struct problem *p, unsigned int type, int64_t lines,
                                   int64_t length, bool input)
{
    const int64_t shape[] = {lines, length};
    double limit = type == NPU_HW_I8 ? 128 : 3;
    struct fixture_array array =
        fixture_array(p->dense ? ref_dense_layout(2, shape) : ref_random_layout(2, shape, input),
                      type, -limit - (type == NPU_HW_I8) * 0.9, limit);

    for (int64_t i = 0; p->whole && i < array.layout.length; i++)
        ref_store(array.buffer, type, i, (int)ref_load(array.buffer, type, i));
    return array;
}

static int64_t group_count(const struct problem *p)
{
    return (p->depth + p->group_size - 1) / p->group_size;
}

static int64_t bytes_along_depth(const struct problem *p)
{
    return p->format == NPU_CUBE_I4_ALONG_DEPTH ? (p->depth + 1) / 2 : p->depth;
}

static void build(struct problem *p)
{
    struct npu_packet_cube *cube = &p->packet.cube;
    struct npu_cube_term *terms[] = {&p->packet.weight.scale, &p->packet.weight.offset};
    int64_t lines = p->format == NPU_CUBE_I4_ALONG_COLUMNS ? (p->columns + 1) / 2 : p->columns;

    p->arrays[A] = matrix(p, random_type(), p->rows, p->depth, true);
    p->arrays[B] = matrix(p, NPU_HW_I8, lines, bytes_along_depth(p), true);
    p->arrays[ADDEND] = matrix(p, random_type(), p->rows, p->columns, true);
    p->arrays[OUT] = matrix(p, p->whole ? random_type() : NPU_HW_F32, p->rows, p->columns, false);

    memset(&p->packet, 0, sizeof(p->packet));
    cube->header = (struct npu_packet_header){NPU_PACKET_QUANTIZED, 0, sizeof(p->packet), 0};
    cube->flags = NPU_CUBE_HAS_ADDEND;
    cube->alpha.real = -1;
    cube->beta.real = 2;
    cube->axis_count = AXES;
    cube->axes[0] = (struct npu_cube_axis){p->columns, .role = NPU_CUBE_COLUMN};
    cube->axes[1] = (struct npu_cube_axis){p->depth, .role = NPU_CUBE_DEPTH};
    cube->axes[2] = (struct npu_cube_axis){p->rows, .role = NPU_CUBE_ROW};
    for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++) {
        cube->address[slot] = p->arrays[slot].address;
        cube->type[slot] = p->arrays[slot].type;
        cube->axes[slot == B ? 0 : 2].stride[slot] = p->arrays[slot].layout.strides[0];
        cube->axes[slot <= B].stride[slot] = p->arrays[slot].layout.strides[1];
    }
    p->packet.weight.group_size = p->group_size;
    p->packet.weight.format = p->format;
    for (int i = 0; i <= p->has_offset; i++) {
        struct fixture_array *array = &p->terms[i];

        *array = matrix(p, random_type(), p->columns, group_count(p), true);
        *terms[i] = (struct npu_cube_term){array->address,
                                           {array->layout.strides[0], array->layout.strides[1]},
                                           .type = array->type};
    }
}

static float element_of_b(const struct problem *p, int64_t column, int64_t k)
{
    bool along_depth = p->format == NPU_CUBE_I4_ALONG_DEPTH;
    int64_t line = p->format == NPU_CUBE_I4_ALONG_COLUMNS ? column / 2 : column;
    int64_t term = column * group_count(p) + k / p->group_size;
    int value =
        (int)fixture_get(&p->arrays[B], line * bytes_along_depth(p) + (along_depth ? k / 2 : k));

    if (p->format != NPU_CUBE_I8)
        value = ((value >> (along_depth ? k : column) % 2 * 4 & 15) ^ 8) - 8;
    return ((float)value + (p->has_offset ? (float)fixture_get(&p->terms[1], term) : 0)) *
           (float)fixture_get(&p->terms[0], term);
}

static void check(const struct problem *p)
{
    struct fixture_array expected = fixture_clone(&p->arrays[OUT]);
    struct fixture_array b =
        fixture_array(ref_dense_layout(2, (int64_t[]){p->columns, p->depth}), NPU_HW_F32, 0, 0);
    union packet plain = p->packet;

    for (int64_t i = 0; i < p->columns * p->depth; i++)
        ((float *)b.buffer)[i] = element_of_b(p, i / p->depth, i % p->depth);
    plain.cube.header.type = NPU_PACKET_CUBE;
    plain.cube.header.size = sizeof(plain.front);
    plain.cube.address[B] = b.address;
    plain.cube.address[OUT] = expected.address;
    plain.cube.type[B] = NPU_HW_F32;
    plain.cube.axes[0].stride[B] = p->depth;
    plain.cube.axes[1].stride[B] = 1;
    plain.cube.tile_rows = plain.cube.tile_columns = 0;
    ck_assert_uint_eq(fixture_run_ok(&p->packet), fixture_run_ok(&plain));
    fixture_expect_close(&p->arrays[OUT], &expected, 0, "out");
    fixture_free_all();
}

static void random_problem(struct problem *p)
{
    bool regular = ref_between(0, 1);

    *p = (struct problem){
        .rows = ref_between(1, ref_between(0, 1) ? 4 : 14),
        .columns = ref_between(1, 45),
        .depth = regular ? 16 * ref_between(1, 6) : ref_between(0, 70),
        .group_size = regular ? 16 * ref_between(1, 3) : ref_between(1, 80),
        .format = (int)ref_between(0, NPU_CUBE_FORMATS - 1),
        .has_offset = ref_between(0, 1),
        .dense = !ref_between(0, 2),
        .whole = true,
    };
    build(p);
    p->packet.cube.tile_rows = ref_between(0, 2) ? 0 : ref_between(1, 9);
    p->packet.cube.tile_columns = ref_between(0, 2) ? 0 : ref_between(1, 40);
}

TEST_ENGINE(random_products)
{
    struct problem problem;

    for (int round = 0; round < 100; round++) {
        random_problem(&problem);
        check(&problem);
    }
}

/* Groups straddle the blocks and lanes of these, and pages cut their lines. */
TEST_ENGINE(any_tiling_gives_the_bits_of_an_unpacked_copy)
{
    static const int64_t shapes[][4] = {
        {1, 70, 576, 32}, {3, 9, 2400, 96}, {1, 6, 8320, 8320}, {2, 5, 2100, 7}, {13, 21, 700, 48}};

    for (int i = 0; i < 10; i++) {
        const int64_t *shape = shapes[i / 2];
        struct problem problem = {shape[0], shape[1],   shape[2],     shape[3],
                                  i % 2,    i % 3 == 0, .dense = true};

        build(&problem);
        problem.packet.cube.tile_columns = ref_between(0, 1) ? 0 : ref_between(1, 50);
        check(&problem);
    }
}

TEST(tall_products_share_their_panels)
{
    struct problem problem = {1200, 900, 600, 32, NPU_CUBE_I4_ALONG_DEPTH, true, .dense = true};

    build(&problem);
    check(&problem);
}

/* They too are converted in registers. */
TEST_ENGINE(halves_give_the_bits_of_a_widened_copy)
{
    for (int i = 0; i < 6; i++) {
        struct problem p = {1 + i / 2, 39, i < 4 ? 576 : 2400, 1, .dense = true};
        struct npu_packet_cube *cube = &p.packet.cube;

        build(&p);

        struct fixture_array halves =
            matrix(&p, i % 2 ? NPU_HW_F16 : NPU_HW_BF16, p.columns, p.depth, true);
        struct fixture_array singles = fixture_array(halves.layout, NPU_HW_F32, 0, 0);

        npu_convert(singles.buffer, NPU_HW_F32, halves.buffer, halves.type, halves.layout.length);
        cube->header.type = NPU_PACKET_CUBE;
        cube->header.size = sizeof(p.packet.front);
        cube->address[B] = singles.address;
        cube->type[B] = NPU_HW_F32;
        fixture_run_ok(cube);

        struct fixture_array expected = fixture_clone(&p.arrays[OUT]);

        cube->address[B] = halves.address;
        cube->type[B] = halves.type;
        fixture_run_ok(cube);
        fixture_expect_close(&p.arrays[OUT], &expected, 0, "out");
        fixture_free_all();
    }
}

TEST(bad_packets_name_their_field)
{
    struct problem problem = {2, 3, 8, 4, .dense = true};

    build(&problem);

    union packet good = problem.packet, packet;

    EXPECT_REJECT(cube.header.size = sizeof(good.front), cube.header.size);
    EXPECT_REJECT(cube.type[A] = NPU_HW_F64, cube.type[A]);
    EXPECT_REJECT(cube.type[B] = NPU_HW_U8, cube.type[B]);
    EXPECT_REJECT(cube.type[OUT] = NPU_HW_I32, cube.type[OUT]);
    EXPECT_REJECT(cube.flags |= NPU_CUBE_HF32, cube.flags);
    EXPECT_REJECT(cube.activation = NPU_CUBE_ACTIVATIONS, cube.activation);
    EXPECT_REJECT(cube.axes[0].role = NPU_CUBE_BATCH, cube.axes[0].role);
    EXPECT_REJECT(cube.axes[2].role = NPU_CUBE_BATCH, cube.axes[2].role);
    EXPECT_REJECT(cube.axes[1].stride[B] = INT64_MAX, cube.address[B]);
    EXPECT_REJECT(weight.group_size = 0, weight.group_size);
    EXPECT_REJECT(weight.group_size = UINT64_MAX, weight.group_size);
    EXPECT_REJECT(weight.format = NPU_CUBE_FORMATS, weight.format);
    EXPECT_REJECT(weight.reserved[6] = 1, weight.reserved);
    EXPECT_REJECT(weight.scale.type = NPU_HW_I8, weight.scale.type);
    EXPECT_REJECT(weight.scale.address++, weight.scale.address);
    EXPECT_REJECT(weight.scale.reserved[0] = 1, weight.scale.reserved);
    EXPECT_REJECT(weight.offset.stride[1] = 1, weight.offset);
}

TEST_ENGINE(damaged_packets_stay_inside_their_spans)
{
    struct problem problem;
    int accepted = 0;

    for (int round = 0; round < 20; round++) {
        random_problem(&problem);
        for (int i = 0; i < 25; i++)
            accepted += run_mutated(&problem.packet);
        fixture_free_all();
    }
    ck_assert_int_gt(accepted, 30);
}
