/* SPDX-License-Identifier: MIT */
/* Most operands here are small whole numbers, whose sums are exact in any order. */
#include <math.h>
#include <stdlib.h>

#include "common/extent.h"
#include "mutate.h"
#include "npu_packet_cube.h"

enum {
    A = NPU_CUBE_A,
    B = NPU_CUBE_B,
    ADDEND = NPU_CUBE_ADDEND,
    OUT = NPU_CUBE_OUT
};

union packet {
    struct npu_packet_cube cube;
    uint8_t
        bytes[sizeof(struct npu_packet_cube) + NPU_CUBE_MAX_AXES * sizeof(struct npu_cube_axis)];
};

struct problem {
    union packet packet;
    struct fixture_array arrays[NPU_CUBE_SLOTS];
    bool windows_first; /* in a dense b, as if it were channels-last */
};

static struct npu_packet_cube *begin(struct problem *problem, unsigned int in, unsigned int out)
{
    struct npu_packet_cube *cube = &problem->packet.cube;

    memset(problem, 0, sizeof(*problem));
    cube->header = (struct npu_packet_header){.type = NPU_PACKET_CUBE, .size = sizeof(*cube)};
    cube->type[A] = cube->type[B] = in;
    cube->type[ADDEND] = cube->type[OUT] = out;
    cube->alpha = out >= NPU_HW_F16 ? (union npu_cube_scalar){.real = 1}
                                    : (union npu_cube_scalar){.integer = 1};
    cube->beta = cube->alpha;
    return cube;
}

static struct npu_cube_axis *add_axis(struct npu_packet_cube *cube, int role, int64_t size)
{
    cube->header.size += sizeof(cube->axes[0]);
    cube->axes[cube->axis_count] = (struct npu_cube_axis){.size = size, .role = role};
    return &cube->axes[cube->axis_count++];
}

static void add_window(struct npu_packet_cube *cube, int64_t positions, int stride, int64_t taps,
                       int dilation, int origin, int extent)
{
    struct npu_cube_axis *column = add_axis(cube, NPU_CUBE_COLUMN, positions);
    struct npu_cube_axis *depth = add_axis(cube, NPU_CUBE_DEPTH, taps);

    cube->windows[cube->window_count++] = (struct npu_cube_window){0, origin, extent};
    column->window = depth->window = cube->window_count;
    column->step = stride;
    depth->step = dilation;
}

static bool moves(const struct npu_cube_axis *axis, int slot)
{
    if (slot == B)
        return axis->role != NPU_CUBE_ROW && !axis->window;
    return axis->role != (slot == A ? NPU_CUBE_COLUMN : NPU_CUBE_DEPTH);
}

/* Gives each operand memory: in any layout, or dense in the order of the axes. */
static void allocate(struct problem *problem, bool dense, bool whole)
{
    struct npu_packet_cube *cube = &problem->packet.cube;

    for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++) {
        int64_t shape[NPU_HW_MAX_DIMS], *strides[NPU_HW_MAX_DIMS];
        struct fixture_array *array = &problem->arrays[slot];
        unsigned int type = cube->type[slot];
        int ndim = 0;

        if (slot == ADDEND && !(cube->flags & NPU_CUBE_HAS_ADDEND))
            continue;
        for (int turn = 0; turn < 2; turn++) {
            for (int w = 0; slot == B && turn != problem->windows_first && w < cube->window_count;
                 w++) {
                shape[ndim] = cube->windows[w].extent;
                strides[ndim++] = &cube->windows[w].stride;
            }
            for (int i = 0; turn == problem->windows_first && i < cube->axis_count; i++) {
                if (moves(&cube->axes[i], slot)) {
                    shape[ndim] = (int64_t)cube->axes[i].size;
                    strides[ndim++] = &cube->axes[i].stride[slot];
                }
            }
        }
        *array = fixture_array(dense ? ref_dense_layout(ndim, shape)
                                     : ref_random_layout(ndim, shape, slot != OUT),
                               type, type == NPU_HW_U8 ? 0 : -3, 3);
        for (int64_t i = 0; whole && i < array->layout.length; i++)
            ref_store(array->buffer, type, i, round(ref_load(array->buffer, type, i)));
        for (int d = 0; d < ndim; d++)
            *strides[d] = array->layout.strides[d];
        cube->address[slot] = array->address;
    }
}

/* Where a position leads, counting through the depth axes or else through all the others. */
struct place {
    int64_t offset[NPU_CUBE_SLOTS];
    int64_t coordinate[1 + NPU_CUBE_MAX_WINDOWS];
};

static struct place *list_places(const struct npu_packet_cube *cube, bool depth, int64_t *count)
{
    *count = 1;
    for (int i = 0; i < cube->axis_count; i++)
        *count *= (cube->axes[i].role == NPU_CUBE_DEPTH) == depth ? (int64_t)cube->axes[i].size : 1;

    struct place *places = calloc(*count + 1, sizeof(*places));

    for (int64_t position = 0; position < *count; position++) {
        for (int64_t i = 0, rest = position; i < cube->axis_count; i++) {
            const struct npu_cube_axis *axis = &cube->axes[i];

            if ((axis->role == NPU_CUBE_DEPTH) != depth)
                continue;
            for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++)
                places[position].offset[slot] += rest % (int64_t)axis->size * axis->stride[slot];
            places[position].coordinate[axis->window] += rest % (int64_t)axis->size * axis->step;
            rest /= (int64_t)axis->size;
        }
    }
    return places;
}

static double element(const struct problem *problem, int slot, int64_t offset)
{
    const struct fixture_array *array = &problem->arrays[slot];

    return ref_load(array->buffer, array->type, array->layout.origin + offset);
}

static double sum_at(const struct problem *problem, const struct place *result,
                     const struct place *steps, int64_t depth)
{
    const struct npu_packet_cube *cube = &problem->packet.cube;
    double sum = 0;

    for (const struct place *step = steps; step < steps + depth; step++) {
        int64_t b = result->offset[B] + step->offset[B];
        bool inside = true;

        for (int w = 0; w < cube->window_count; w++) {
            int64_t at =
                cube->windows[w].origin + result->coordinate[w + 1] + step->coordinate[w + 1];

            inside &= at >= 0 && at < cube->windows[w].extent;
            b += at * cube->windows[w].stride;
        }
        if (inside)
            sum +=
                element(problem, A, result->offset[A] + step->offset[A]) * element(problem, B, b);
    }
    return sum;
}

static double activate(int activation, double x)
{
    const double results[NPU_CUBE_ACTIVATIONS] = {
        x,
        x < 0 ? 0 : x,
        x * (1 + erf(x / sqrt(2))) / 2,
        x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2,
        x / (1 + exp(-x)),
        1 / (1 + exp(-x)),
        tanh(x),
    };

    return results[activation];
}

/* Checks every result, or if those are too many, a sample spread evenly over them. */
static struct fixture_result check(struct problem *problem, double tolerance)
{
    const struct npu_packet_cube *cube = &problem->packet.cube;
    struct fixture_array expected = fixture_clone(&problem->arrays[OUT]);
    struct fixture_result result = fixture_run(cube);
    bool real = expected.type >= NPU_HW_F16;
    double alpha = real ? cube->alpha.real : (double)cube->alpha.integer;
    double beta = real ? cube->beta.real : (double)cube->beta.integer;
    int64_t count, depth;
    struct place *results = list_places(cube, false, &count),
                 *steps = list_places(cube, true, &depth);
    int64_t skip = count * depth / 400000 | 1;

    ck_assert_int_eq(result.fault, NPU_FAULT_NONE);
    for (int64_t i = 0; i < count; i++) {
        double value = element(problem, OUT, results[i].offset[OUT]);

        if (i % skip == 0 || i == count - 1) {
            value = alpha * sum_at(problem, &results[i], steps, depth);
            if (cube->flags & NPU_CUBE_HAS_ADDEND)
                value += beta * element(problem, ADDEND, results[i].offset[ADDEND]);
            value = cube->activation ? activate(cube->activation, value) : value;
        }
        ref_store(expected.buffer, expected.type, expected.layout.origin + results[i].offset[OUT],
                  value);
    }
    fixture_expect_close(&problem->arrays[OUT], &expected, tolerance, "out");
    free(results);
    free(steps);
    return result;
}

static struct npu_packet_cube *begin_matmul(struct problem *problem, unsigned int type,
                                            int64_t rows, int64_t depth, int64_t columns,
                                            bool b_transposed)
{
    struct npu_packet_cube *cube = begin(problem, type, type);

    add_axis(cube, NPU_CUBE_ROW, rows);
    add_axis(cube, b_transposed ? NPU_CUBE_COLUMN : NPU_CUBE_DEPTH, b_transposed ? columns : depth);
    add_axis(cube, b_transposed ? NPU_CUBE_DEPTH : NPU_CUBE_COLUMN, b_transposed ? depth : columns);
    return cube;
}

static void random_problem(struct problem *problem, int windows)
{
    bool real = ref_between(0, 2);
    int64_t first = real ? NPU_HW_F16 : NPU_HW_U8, last = real ? NPU_HW_F64 : NPU_HW_I64;
    struct npu_packet_cube *cube = begin(problem, NPU_HW_F32, real ? NPU_HW_F32 : NPU_HW_I32);

    for (int slot = 0, mixed = !real || ref_between(0, 1); slot < NPU_CUBE_SLOTS && mixed; slot++)
        cube->type[slot] = ref_between(first, last);
    cube->alpha = real ? (union npu_cube_scalar){.real = (double)ref_between(-1, 2)}
                       : (union npu_cube_scalar){.integer = ref_between(-1, 2)};
    cube->flags = ref_between(0, 1) ? NPU_CUBE_HAS_ADDEND : 0;
    cube->tile_rows = ref_between(0, 2) ? 0 : ref_between(1, 20);
    cube->tile_columns = ref_between(0, 2) ? 0 : ref_between(1, 40);

    add_axis(cube, NPU_CUBE_BATCH, ref_between(1, 2));
    add_axis(cube, NPU_CUBE_ROW, ref_between(1, windows ? 12 : 30));
    add_axis(cube, NPU_CUBE_COLUMN, ref_between(1, windows ? 2 : 40));
    add_axis(cube, NPU_CUBE_DEPTH, ref_between(0, windows ? 3 : 40));
    if (!windows)
        add_axis(cube, (int)ref_between(0, NPU_CUBE_DEPTH), ref_between(1, 3));
    for (int w = 0, most = 24 / (windows + !windows); w < windows; w++) {
        bool long_taps = ref_between(0, 1);

        add_window(cube, ref_between(1, long_taps ? 3 : most), (int)ref_between(1, 2),
                   ref_between(1, long_taps ? most : 3), (int)ref_between(-1, 2),
                   (int)ref_between(-3, 2), (int)ref_between(1, most));
    }
    allocate(problem, ref_between(0, 1), true);
}

TEST_ENGINE(random_contractions)
{
    struct problem problem;

    for (int round = 0; round < 120; round++) {
        random_problem(&problem, round % 2 ? 0 : round / 2 % 3 + 1);
        check(&problem, 0);
        fixture_free_all();
    }
}

TEST_ENGINE(several_blocks_and_units)
{
    static const int64_t shapes[][3] = {
        {70, 600, 200}, {520, 9, 40}, {1, 2100, 70}, {3, 300, 2100}};
    static const uint8_t types[] = {NPU_HW_F32, NPU_HW_F64, NPU_HW_BF16, NPU_HW_I32};
    struct problem problem;

    for (int i = 0; i < 8; i++) {
        const int64_t *shape = shapes[i / 2];

        begin_matmul(&problem, i % 2 ? NPU_HW_F32 : types[ref_between(1, 3)], shape[0], shape[1],
                     shape[2] / (i == 6 ? 8 : 1), ref_between(0, 1));
        allocate(&problem, true, true);
        check(&problem, 0);
        fixture_free_all();
    }
}

/* The kernel takes up to twelve rows at a time, and has a loop for each height that is left. */
TEST_ENGINE(every_number_of_rows)
{
    struct problem problem;

    for (int i = 0; i < 4 * 28; i++) {
        struct npu_packet_cube *cube =
            begin_matmul(&problem, i % 2 ? NPU_HW_F32 : NPU_HW_BF16, 64, 19, 64, i / 2 % 2);

        cube->tile_rows = 1 + i / 4;
        allocate(&problem, true, true);
        check(&problem, 0);
        fixture_free_all();
    }
}

/* As the filters of an input's gradient are: the depth runs along memory, but in short pieces. */
TEST_ENGINE(a_depth_in_pieces)
{
    struct problem problem;

    for (int piece = 9; piece <= 24; piece += 15) {
        struct npu_packet_cube *cube = begin(&problem, NPU_HW_F32, NPU_HW_F32);

        add_axis(cube, NPU_CUBE_DEPTH, 37);
        add_axis(cube, NPU_CUBE_ROW, 29);
        add_axis(cube, NPU_CUBE_DEPTH, piece);
        add_axis(cube, NPU_CUBE_COLUMN, 48);
        allocate(&problem, true, true);
        check(&problem, 0);
    }
}

TEST_ENGINE(convolutions_in_both_layouts)
{
    struct problem problem;

    for (int i = 0; i < 8; i++) {
        bool channels_last = i & 1;
        int stride = i & 2 ? 2 : 1;
        struct npu_packet_cube *cube =
            begin(&problem, i == 4 ? NPU_HW_F16 : NPU_HW_F32, NPU_HW_F32);

        problem.windows_first = channels_last;
        cube->flags = i == 5 ? NPU_CUBE_HF32 : 0;
        if (!channels_last) {
            add_axis(cube, NPU_CUBE_ROW, 13);
            add_axis(cube, NPU_CUBE_DEPTH, 7);
        }
        add_window(cube, 4, stride, 3, 1, -1, 4 * stride);
        add_window(cube, 16, stride, 3, 1, -1, 16 * stride);
        if (channels_last) {
            add_axis(cube, NPU_CUBE_ROW, 32);
            add_axis(cube, NPU_CUBE_DEPTH, i == 7 ? 3 : 40);
        }
        allocate(&problem, true, true);
        check(&problem, 0);
        fixture_free_all();
    }
}

static bool has_same_zeros(const struct fixture_array *one, const struct fixture_array *other)
{
    for (int64_t i = 0; i < one->layout.length; i++) {
        double x = ref_load(one->buffer, one->type, i), y = ref_load(other->buffer, other->type, i);

        if (x == 0 && !signbit(x) != !signbit(y))
            return false;
    }
    return true;
}

/* Only contiguous memory is read in place, so fragmented memory has all its padding multiplied. */
TEST_ENGINE(leaving_padding_out_changes_no_bit)
{
    struct problem problem;

    for (int i = 0; i < 12; i++) {
        int kernel = i % 4 ? 3 : 7, stride = (int)ref_between(1, 2), side = (int)ref_between(2, 7);
        unsigned int type = i % 5 ? NPU_HW_F32 : NPU_HW_F64;
        struct npu_packet_cube *cube = begin(&problem, type, type);
        const struct fixture_array *a = &problem.arrays[A], *b = &problem.arrays[B];

        problem.windows_first = true;
        cube->flags = i % 2 ? NPU_CUBE_HAS_ADDEND : 0;
        add_window(cube, side, stride, kernel, 1, -kernel / 2, side * stride);
        add_window(cube, 24, stride, kernel, 1, -kernel / 2, 24 * stride);
        add_axis(cube, NPU_CUBE_ROW, 32);
        add_axis(cube, NPU_CUBE_DEPTH, kernel == 7 ? 3 : ref_between(12, 50));
        allocate(&problem, true, false);
        fixture_memory = FIXTURE_CONTIGUOUS;
        check(&problem, 1e-4);
        if (i % 3 == 1)
            ref_store(a->buffer, type, a->layout.origin, INFINITY);
        /* Products that underflow to -0, which a product with padding would turn into 0. */
        for (int64_t j = 0; i % 3 == 2 && j < NPU_MAX(a->layout.length, b->layout.length); j++) {
            ref_store(a->buffer, type, j % a->layout.length, 0x1p-100);
            ref_store(b->buffer, type, j % b->layout.length, -0x1p-100);
        }

        unsigned int flags = fixture_run_ok(cube);
        struct fixture_array first = fixture_clone(&problem.arrays[OUT]);

        ck_assert_int_eq(!!isnan(fixture_get(&first, 0)), i % 3 == 1);
        fixture_memory = FIXTURE_FRAGMENTED;
        cube->tile_rows = ref_between(5, 100);
        ck_assert_uint_eq(fixture_run_ok(cube), flags);
        fixture_expect_close(&problem.arrays[OUT], &first, 0, "out");
        ck_assert(has_same_zeros(&first, &problem.arrays[OUT]));
        fixture_free_all();
    }
}

/* With whole panels, the kernel applies the epilogue itself. */
TEST_ENGINE(the_kernel_adds_a_bias_or_a_residual)
{
    struct problem problem;

    for (int i = 0; i < 8; i++) {
        struct npu_packet_cube *cube =
            begin_matmul(&problem, NPU_HW_F32, 40, i & 1 ? 330 : 9, 64, false);

        cube->flags = NPU_CUBE_HAS_ADDEND;
        cube->alpha.real = 0.5;
        cube->beta.real = -2;
        cube->activation = i & 2 ? NPU_CUBE_RELU : NPU_CUBE_IDENTITY;
        allocate(&problem, true, true);
        cube->axes[0].stride[ADDEND] *= i & 4 ? 1 : 0;
        check(&problem, 0);
        if (i & 4) {
            cube->address[OUT] = cube->address[ADDEND];
            fixture_run_ok(cube);
            fixture_expect_close(&problem.arrays[ADDEND], &problem.arrays[OUT], 0, "out");
        }
        fixture_free_all();
    }
}

/* Thin and blocked products, with either factor packed, and in lanes. */
TEST_ENGINE(an_infinity_does_not_meet_what_is_omitted)
{
    static const int64_t sizes[][3] = {{1, 9, 700},   {3, 40, 2},  {40, 3, 5},
                                       {13, 70, 110}, {70, 13, 4}, {7, 6, 3000}};
    struct problem problem;

    for (size_t i = 0; i < 2 * sizeof(sizes) / sizeof(sizes[0]); i++) {
        const int64_t *size = sizes[i / 2];
        unsigned int type = i % 3 ? NPU_HW_F32 : i % 2 ? NPU_HW_F64 : NPU_HW_BF16;
        struct npu_packet_cube *cube =
            begin(&problem, type, type == NPU_HW_F64 ? type : NPU_HW_F32);
        const struct fixture_array *a = &problem.arrays[A];

        problem.windows_first = i % 2;
        cube->flags = NPU_CUBE_OMIT_OUTSIDE | (i % 4 ? 0 : NPU_CUBE_HAS_ADDEND);
        add_axis(cube, NPU_CUBE_ROW, size[0]);
        add_axis(cube, NPU_CUBE_DEPTH, size[2]);
        add_window(cube, size[1], 1, 3, 1, -1, (int)size[1]);
        allocate(&problem, true, true);

        unsigned int phases = check(&problem, 0).phases;

        ref_store(a->buffer, a->type, a->layout.origin, i % 2 ? NAN : INFINITY);
        ck_assert_uint_eq(check(&problem, 0).phases, 3 * phases);
        fixture_free_all();
    }
}

TEST_ENGINE(deep_sums_take_lanes)
{
    struct problem problem;

    for (int rows = 1; rows <= 7; rows += 6) {
        begin_matmul(&problem, NPU_HW_F32, rows, 9001, 5, rows == 1)->flags = NPU_CUBE_HAS_ADDEND;
        allocate(&problem, true, true);
        ck_assert_uint_eq(check(&problem, 0).phases, 2);
    }
}

TEST(very_deep_sums_take_passes)
{
    struct problem problem;
    struct npu_packet_cube *cube = begin(&problem, NPU_HW_I8, NPU_HW_I64);

    add_axis(cube, NPU_CUBE_ROW, 256);
    add_axis(cube, NPU_CUBE_COLUMN, 200);
    add_axis(cube, NPU_CUBE_DEPTH, 900);
    cube->tile_rows = cube->tile_columns = 256;
    allocate(&problem, true, true);
    ck_assert_uint_gt(check(&problem, 0).phases, 1);
}

/* The reference is the same product as a batch of two halves, whose units pack b themselves. */
TEST_LOOP(tall_products_share_their_panels, 2)
{
    bool two_rounds = _i;
    struct problem problem;
    struct npu_packet_cube *cube = two_rounds
                                       ? begin_matmul(&problem, NPU_HW_F64, 770, 1301, 777, false)
                                       : begin_matmul(&problem, NPU_HW_F32, 1202, 601, 901, true);

    fixture_memory = two_rounds ? FIXTURE_CONTIGUOUS : FIXTURE_FRAGMENTED;
    allocate(&problem, true, false);

    struct fixture_array shared = fixture_clone(&problem.arrays[OUT]);
    struct fixture_result result;

    cube->address[OUT] = shared.address;
    result = fixture_run(cube);
    ck_assert_int_eq(result.fault, NPU_FAULT_NONE);
    ck_assert_uint_eq(result.phases, two_rounds ? 4 : 2);

    struct npu_cube_axis *rows = &cube->axes[0], *halves = add_axis(cube, NPU_CUBE_BATCH, 2);

    rows->size /= 2;
    for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++)
        halves->stride[slot] = rows->stride[slot] * (int64_t)rows->size;
    cube->address[OUT] = problem.arrays[OUT].address;
    ck_assert_uint_eq(fixture_run(cube).phases, 1);
    fixture_expect_close(&shared, &problem.arrays[OUT], 0, "out");
}

TEST_ENGINE(activations)
{
    struct problem problem;

    for (int activation = 1; activation < NPU_CUBE_ACTIVATIONS; activation++) {
        for (unsigned int type = NPU_HW_F32; type <= NPU_HW_F64; type++) {
            begin_matmul(&problem, type, 7, 3, 21, false)->activation = activation;
            allocate(&problem, true, false);
            ck_assert_uint_eq(check(&problem, type == NPU_HW_F32 ? 1e-5 : 1e-12).fp_flags, 0);
        }
    }
}

TEST_ENGINE(results_do_not_depend_on_tiling_threads_or_memory)
{
    static const int64_t shapes[][3] = {{37, 700, 50}, {2, 700, 100}, {9, 4200, 9}};
    struct problem problem;

    for (int i = 0; i < 6; i++) {
        const int64_t *shape = shapes[i / 2];
        struct npu_packet_cube *cube =
            begin_matmul(&problem, NPU_HW_F32, shape[0], shape[1], shape[2], i % 2);

        allocate(&problem, true, false);
        fixture_threads = 1;
        fixture_run_ok(cube);

        struct fixture_array first = fixture_clone(&problem.arrays[OUT]);

        cube->tile_rows = ref_between(5, 11);
        cube->tile_columns = ref_between(7, 33);
        fixture_threads = ref_between(2, 9);
        fixture_memory = !fixture_memory;
        fixture_run_ok(cube);
        fixture_expect_close(&problem.arrays[OUT], &first, 0, "out");
    }
}

static void bf16_problem(struct problem *problem, int kind)
{
    struct npu_packet_cube *cube = begin(problem, NPU_HW_BF16, NPU_HW_F32);

    if (kind == 0) {
        begin_matmul(problem, NPU_HW_F32, 1202, 601, 901, ref_between(0, 1));
    } else if (kind % 3) {
        begin_matmul(problem, NPU_HW_F32, ref_between(5, 40), ref_between(1, 600),
                     ref_between(5, kind % 8 ? 70 : 600), ref_between(0, 1));
    } else {
        problem->windows_first = ref_between(0, 1);
        add_axis(cube, NPU_CUBE_ROW, ref_between(5, 40));
        add_window(cube, 4, 1, 3, 1, -1, 4);
        add_window(cube, 17, (int)ref_between(1, 2), 3, 1, -1, 17);
        add_axis(cube, NPU_CUBE_DEPTH, ref_between(1, 40));
    }
    cube->type[A] = cube->type[B] = NPU_HW_BF16;
    allocate(problem, kind == 0 || ref_between(0, 2), kind % 2);
}

/* The same values as f32, in the same layout. */
static void widen(struct problem *problem, int slot)
{
    const struct fixture_array *narrow = &problem->arrays[slot];
    struct fixture_array wide = fixture_array(narrow->layout, NPU_HW_F32, 0, 0);

    for (int64_t i = 0; i < narrow->layout.length; i++)
        ref_store(wide.buffer, NPU_HW_F32, i, ref_load(narrow->buffer, narrow->type, i));
    problem->packet.cube.type[slot] = NPU_HW_F32;
    problem->packet.cube.address[slot] = wide.address;
}

/* The host's bfloat16 instructions, if it has any, would flush subnormals and raise no flag. */
TEST_ENGINE(bf16_factors_give_the_bits_and_flags_of_f32)
{
    static const double scales[][2] = {
        {1, 1},
        {0x1p-130, 0x1p100},
        {0x1p100, 0x1p-130},
        {0x1p-66, 0x1p-66},
        {0x1p-60, 0x1p-60},
        {0x1p-99, 0x1p-99},
        {0x1p62, 0x1p62},
    };
    static const double odd_ones[] = {-0.0, INFINITY, NAN, 0x1p-133, 0x1p127};
    struct problem problem;

    /* Round 0 is large enough to share its panels. */
    for (int round = npu_simd_level != NPU_SIMD_AVX512; round < 70; round++) {
        bf16_problem(&problem, round);
        for (int slot = A; slot <= B; slot++) {
            const struct fixture_array *array = &problem.arrays[slot];
            double scale = scales[round % 7][slot];

            for (int64_t i = 0; i < array->layout.length; i++)
                ref_store(array->buffer, array->type, i,
                          scale * ref_load(array->buffer, array->type, i));
        }
        if (round >= 35)
            fixture_set(&problem.arrays[round % 2], ref_between(0, 4), odd_ones[round % 5]);

        unsigned int flags = fixture_run_ok(&problem.packet);
        struct fixture_array first = fixture_clone(&problem.arrays[OUT]);

        widen(&problem, A);
        widen(&problem, B);
        ck_assert_uint_eq(flags, fixture_run_ok(&problem.packet));
        fixture_expect_close(&first, &problem.arrays[OUT], 0, "out");
        ck_assert(has_same_zeros(&first, &problem.arrays[OUT]));
        fixture_free_all();
    }
}

TEST_ENGINE(thin_products_of_halves_give_the_bits_of_f32)
{
    struct problem problem;

    for (int i = 0; i < 16; i++) {
        struct npu_packet_cube *cube =
            begin_matmul(&problem, NPU_HW_F32, ref_between(1, 4), 16 * ref_between(1, 30) + i / 12,
                         8 * ref_between(1, 20) + (i / 4 == 2), i & 1);

        cube->type[B] = i & 2 ? NPU_HW_F16 : NPU_HW_BF16;
        allocate(&problem, true, false);
        check(&problem, 1e-4);

        struct fixture_array first = fixture_clone(&problem.arrays[OUT]);

        widen(&problem, B);
        fixture_run_ok(cube);
        fixture_expect_close(&first, &problem.arrays[OUT], 0, "out");
        fixture_free_all();
    }
}

TEST_ENGINE(hf32_rounds_both_factors_to_even)
{
    static const double cases[][2] = {
        {1 + 0x1p-11, 1},
        {1 + 0x3p-11, 1 + 0x1p-9},
        {1 + 0x1p-11 + 0x1p-23, 1 + 0x1p-10},
        {-INFINITY, -INFINITY},
        {NAN, NAN},
        {0x1p100, 0x1p100},
    };
    struct problem problem;

    begin_matmul(&problem, NPU_HW_F32, 6, 1, 6, false)->flags = NPU_CUBE_HF32;
    allocate(&problem, true, true);
    for (int i = 0; i < 6; i++) {
        fixture_set(&problem.arrays[A], i, cases[i][0]);
        fixture_set(&problem.arrays[B], i, cases[i][0]);
    }
    fixture_run_ok(&problem.packet);
    for (int i = 0; i < 36; i++) {
        ck_assert(ref_close(fixture_get(&problem.arrays[OUT], i),
                            ref_round(NPU_HW_F32, cases[i / 6][1] * cases[i % 6][1]), 0));
    }
}

TEST_ENGINE(only_real_elements_raise_flags)
{
    struct problem problem;

    for (int rows = 1; rows <= 5; rows += 4) {
        begin_matmul(&problem, NPU_HW_F16, rows, 1, 5, false);
        allocate(&problem, true, true);
        for (int i = 0; i < 5; i++)
            fixture_set(&problem.arrays[B], i, 300);
        fixture_set(&problem.arrays[A], 0, INFINITY);
        ck_assert_uint_eq(fixture_run_ok(&problem.packet), 0);
        fixture_set(&problem.arrays[A], 0, 300);
        ck_assert_uint_eq(fixture_run_ok(&problem.packet), NPU_FP_OVERFLOW);
    }
}

TEST(bad_packets_name_their_field)
{
    struct problem problem;
    struct npu_packet_cube *cube = begin_matmul(&problem, NPU_HW_F32, 3, 4, 5, false);

    add_window(cube, 4, 1, 3, 1, -1, 4);
    allocate(&problem, true, true);

    union packet good = problem.packet, packet;

    EXPECT_REJECT(cube.header.type += 15, cube.header.type);
    EXPECT_REJECT(cube.header.size = 8, cube.header.size);
    EXPECT_REJECT(cube.axis_count++, cube.header.size);
    EXPECT_REJECT(cube.window_count = 4, cube.window_count);
    EXPECT_REJECT(cube.flags = 8, cube.flags);
    EXPECT_REJECT(cube.reserved = 1, cube.reserved);
    EXPECT_REJECT(cube.tile_rows = 513, cube.tile_rows);
    EXPECT_REJECT(cube.tile_columns = 513, cube.tile_columns);
    EXPECT_REJECT(cube.activation = NPU_CUBE_ACTIVATIONS, cube.activation);
    EXPECT_REJECT(cube.type[A] = NPU_HW_I32, cube.type[A]);
    EXPECT_REJECT(cube.type[B] = NPU_HW_TYPE_COUNT, cube.type[B]);
    EXPECT_REJECT(cube.address[OUT]++, cube.address[OUT]);
    EXPECT_REJECT(cube.axes[0].stride[A] = INT64_MIN, cube.address[A]);
    EXPECT_REJECT(cube.axes[0].stride[B] = 1, cube.axes[0].stride[B]);
    EXPECT_REJECT(cube.axes[0].size = 0, cube.axes[0].size);
    EXPECT_REJECT(cube.axes[2].size = 1ULL << 47, cube.axes[2].size);
    EXPECT_REJECT(cube.axes[0].role = NPU_CUBE_ROLES, cube.axes[0].role);
    EXPECT_REJECT(cube.axes[0].window = 1, cube.axes[0].window);
    EXPECT_REJECT(cube.axes[1].step = 1, cube.axes[1].step);
    EXPECT_REJECT(cube.axes[3].step = INT32_MIN, cube.axes[3].step);
    EXPECT_REJECT(cube.windows[0].extent = 0, cube.windows[0].extent);
    EXPECT_REJECT(cube.windows[0].origin = INT32_MAX, cube.windows[0].origin);
    EXPECT_REJECT(cube.windows[1].extent = 1, cube.windows[1]);
}

TEST_ENGINE(damaged_packets_stay_inside_their_spans)
{
    struct problem problem;
    int accepted = 0;

    for (int round = 0; round < 24; round++) {
        random_problem(&problem, round % 4);
        for (int i = 0; i < 25; i++)
            accepted += run_mutated(&problem.packet);
        fixture_free_all();
    }
    ck_assert_int_gt(accepted, 50);
}
