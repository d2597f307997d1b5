// SPDX-License-Identifier: MIT
/* Operations on whole tiles, in every type, against plain references on seeded data. */
#include <math.h>

#include "kernel.h"

#define SLOT (1 << 20) /* bytes, for one tile */

static uint8_t *in, *out;

static void begin(void)
{
    if (!in) {
        in = new_pinned_memory(3 * SLOT);
        out = new_pinned_memory(2 * SLOT);
    }
    begin_kernel("%in: ptr, %out: ptr");
}

static void finish(unsigned int type, struct tile shape)
{
    store_tile("r", type, shape, "out", 0);

    npu_module *module = end_kernel();

    OK(RUN(module, 1, P(in), P(out)));
    OK(npu_module_unload(module));
}

static struct tile random_tile(void)
{
    struct tile tile = {.rank = (int)ref_between(1, 5)};
    const int most[] = {0, 700, 40, 10, 5, 3};

    for (int d = 0; d < tile.rank; d++)
        tile.dims[d] = (int)ref_between(1, most[tile.rank] / (is_thorough() ? 1 : 2) + 1);
    if (ref_between(0, 1))
        tile.dims[ref_between(0, tile.rank - 1)] = 1 << ref_between(0, tile.rank < 3 ? 6 : 4);
    return tile;
}

static int inner_of(struct tile tile, int axis)
{
    int inner = 1;

    while (++axis < tile.rank)
        inner *= tile.dims[axis];
    return inner;
}

/* The position in tile of one in other, which differs along the axis, with index in its place. */
static int moved_to(struct tile tile, struct tile other, int axis, int position, int index)
{
    int inner = inner_of(tile, axis);

    return (position / inner / other.dims[axis] * tile.dims[axis] + index) * inner +
           position % inner;
}

/* Loads slot of the input, perhaps as a smaller tile that is repeated, which it writes out there.
 */
static void load_repeated(const char *name, unsigned int type, struct tile shape, int slot)
{
    struct tile small = ref_between(0, 1) ? tile_shrink(shape) : shape;
    uint8_t *data = in + slot * SLOT;
    char own[16];

    snprintf(own, sizeof(own), "%s.small", name);
    for (int i = 0; i < tile_count(small); i++)
        set_bits(data + SLOT / 2, type, i, get_bits(data, type, i));
    for (int i = 0; i < tile_count(shape); i++)
        set_bits(data, type, i, get_bits(data + SLOT / 2, type, tile_source(small, shape, i)));
    load_tile(own, type, small, "in", slot * SLOT + SLOT / 2);
    line("%%%s: %s = mov %%%s", name, tile_text(type, shape), own);
}

static void expect_bits(const char *what, unsigned int type, int position, int64_t expected)
{
    int64_t actual = get_bits(out, type, position);

    CHECK(actual == expected, "%s of %s: element %d is %#lx, not %#lx", what,
          npu_bc_type_name(type), position, actual, expected);
}

/* As expect_bits(), but all zeros are alike, and so are all NaNs. */
static void expect_value(const char *what, unsigned int type, int position, int64_t expected)
{
    if (!npu_hw_type_is_float(type) ||
        !ref_close(ref_load(out, type, position), ref_load(&expected, type, 0), 0))
        expect_bits(what, type, position, expected);
}

static struct tile begin_with_tile(unsigned int type)
{
    struct tile shape = random_tile();

    begin();
    fill_varied(in, type, tile_count(shape));
    load_repeated("a", type, shape, 0);
    return shape;
}

TEST_TYPES(reshape_keeps_the_order)
{
    for (int number = 0; number < cases(12); number++) {
        struct tile shape = begin_with_tile(type), other = {0};

        /* Joins some neighbouring axes, and adds one of size 1. */
        for (int d = 0, extra = (int)ref_between(0, shape.rank); d < shape.rank; d++) {
            if (d == extra)
                other.dims[other.rank++] = 1;
            if (other.rank && !ref_between(0, 3))
                other.dims[other.rank - 1] *= shape.dims[d];
            else
                other.dims[other.rank++] = shape.dims[d];
        }
        line("%%r: %s = reshape %%a", tile_text(type, other));
        finish(type, other);
        ck_assert_mem_eq(in, out, tile_count(shape) * npu_hw_type_size(type));
    }
}

TEST_TYPES(permute_moves_axes)
{
    for (int number = 0; number < cases(12); number++) {
        struct tile shape = begin_with_tile(type), other = shape;
        int axes[6] = {0};
        char list[32];

        for (int d = 0; d < shape.rank; d++) {
            int k = (int)ref_between(0, d);

            axes[d] = axes[k];
            axes[k] = d;
        }
        for (int d = 0; d < shape.rank; d++) {
            other.dims[d] = shape.dims[axes[d]];
            sprintf(list + 3 * d, ", %c", '0' + axes[d]);
        }
        line("%%r: %s = permute %%a%s", tile_text(type, other), list);
        finish(type, other);
        for (int i = 0; i < tile_count(shape); i++) {
            int from = 0;

            for (int d = 0; d < shape.rank; d++)
                from += i / inner_of(other, d) % other.dims[d] * inner_of(shape, axes[d]);
            expect_bits("permute", type, i, get_bits(in, type, from));
        }
    }
}

TEST_TYPES(a_slice_of_a_concatenation_has_parts_of_both)
{
    for (int number = 0; number < cases(12); number++) {
        struct tile shape = begin_with_tile(type), second = shape, both = shape, part = shape;
        int axis = (int)ref_between(0, shape.rank - 1);

        both.dims[axis] += second.dims[axis] = (int)ref_between(1, 4);
        part.dims[axis] = (int)ref_between(1, both.dims[axis]);

        int start = (int)ref_between(0, both.dims[axis] - part.dims[axis]);

        fill_varied(in + SLOT, type, tile_count(second));
        load_repeated("b", type, second, 1);
        line("%%c: %s = concat %%a, %%b, %d", tile_text(type, both), axis);
        line("%%r: %s = slice %%c, %d, %d", tile_text(type, part), start, axis);
        finish(type, part);
        for (int i = 0; i < tile_count(part); i++) {
            int index = start + i / inner_of(part, axis) % part.dims[axis];
            int beyond = index - shape.dims[axis];

            expect_bits("slice", type, i,
                        beyond < 0
                            ? get_bits(in, type, moved_to(shape, part, axis, i, index))
                            : get_bits(in + SLOT, type, moved_to(second, part, axis, i, beyond)));
        }
    }
}

TEST_TYPES(gather_picks_along_an_axis)
{
    for (int number = 0; number < cases(8); number++) {
        struct tile shape = begin_with_tile(type), other = shape;
        unsigned int index_type = number % 3 ? NPU_HW_I32 + number % 2 : NPU_HW_I16;
        int axis = (int)ref_between(0, shape.rank - 1);

        other.dims[axis] = number == 1 && shape.rank == 1 ? 40000 : (int)ref_between(1, 9);
        fill_small(in + SLOT, index_type, tile_count(other), 0, shape.dims[axis] - 1);
        load_repeated("i", index_type, other, 1);
        line("%%r: %s = gather %%a, %%i, %d", tile_text(type, other), axis);
        finish(type, other);
        for (int i = 0; i < tile_count(other); i++)
            expect_bits(
                "gather", type, i,
                get_bits(in, type,
                         moved_to(shape, other, axis, i, get_bits(in + SLOT, index_type, i))));
    }
}

TEST_TYPES(histogram_counts_what_is_in_range)
{
    for (int number = 0; npu_bc_is_in(type, NPU_BC_INTEGERS) && number < cases(6); number++) {
        struct tile shape = begin_with_tile(type), bins = {1, {number ? 9 : 1}};
        int counts[9] = {0};

        fill_varied(in + SLOT, NPU_HW_BOOL, tile_count(shape));
        load_repeated("m", NPU_HW_BOOL, shape, 1);
        line("%%r: i32[%d] = histogram %%a%s", bins.dims[0], number % 2 ? ", %m" : "");
        finish(NPU_HW_I32, bins);
        for (int i = 0; i < tile_count(shape); i++)
            if ((uint64_t)get_bits(in, type, i) < 9 && (number % 2 == 0 || in[SLOT + i]))
                counts[get_bits(in, type, i)]++;
        ck_assert_mem_eq(out, counts, bins.dims[0] * sizeof(int));
    }
}

TEST(an_index_outside_a_tile_faults)
{
    FAULTS("line 4, program (0, 0, 0): the index 4 of a gather leaves an axis of size 4",
           RUN(new_kernel("%n: i32", "%a: i32[4] = iota 0\n%b: i32[4] = add %a, %n\n"
                                     "loc \"\", 4\n%a = gather %a, %b, 0"),
               1, N(1)));
    FAULTS(
        "a slice of 2 from -1 leaves an axis of size 4",
        RUN(new_kernel("%n: i32", "%a: i32[4] = iota 0\n%b: i32[2] = slice %a, %n, 0"), 1, N(-1)));
}

/* Data for which the order of sums and products cannot matter, even in 8 bits. */
static void fill_for(unsigned int opcode, unsigned int type, struct tile shape, int axis)
{
    fill_varied(in, type, tile_count(shape));
    for (int i = 0; npu_hw_type_is_float(type) && i < tile_count(shape); i++) {
        bool is_rare =
            i / inner_of(shape, axis) % shape.dims[axis] % (shape.dims[axis] / 4 + 1) == 0;

        if (opcode == NPU_BC_ADD)
            ref_store(in, type, i, is_rare ? (double)ref_between(-2, 2) : 0);
        else if (opcode == NPU_BC_MUL)
            ref_store(in, type, i, (ref_between(0, 1) ? -1 : 1) * (is_rare ? 2 : 1));
        else if (isnan(ref_load(in, type, i)) && ref_between(0, 3))
            ref_store(in, type, i, 3);
    }
}

static struct tile without_axis(struct tile shape, int axis)
{
    memmove(&shape.dims[axis], &shape.dims[axis + 1], (--shape.rank - axis) * sizeof(int));
    return shape;
}

/* The first element of the line that a position of the result sums up. */
static int line_start(struct tile shape, int axis, int position)
{
    int inner = inner_of(shape, axis);

    return position / inner * shape.dims[axis] * inner + position % inner;
}

static void check_reduce(unsigned int opcode, unsigned int type, struct tile shape, int axis)
{
    struct tile result = without_axis(shape, axis);

    begin();
    fill_for(opcode, type, shape, axis);
    load_tile("a", type, shape, "in", 0);
    line("%%r: %s = reduce.%s %%a, %d", tile_text(type, result), npu_bc_operation(opcode)->name,
         axis);
    finish(type, result);
    for (int i = 0; i < tile_count(result); i++) {
        int first = line_start(shape, axis, i);
        int64_t expected = get_bits(in, type, first);

        for (int k = 1; k < shape.dims[axis]; k++)
            expected = combine_bits(opcode, type, expected,
                                    get_bits(in, type, first + k * inner_of(shape, axis)));
        expect_value(npu_bc_operation(opcode)->name, type, i, expected);
    }
}

TEST_TYPES(each_reduction_matches_its_reference)
{
    for (unsigned int opcode = 0; opcode < NPU_BC_MOV; opcode++) {
        for (int number = 0;
             npu_bc_is_in(type, npu_bc_operation(opcode)->types) && number < cases(6); number++) {
            struct tile shape = random_tile();

            check_reduce(opcode, type, shape, (int)ref_between(0, shape.rank - 1));
        }
    }
    if (type == NPU_HW_I16 && is_thorough())
        check_reduce(NPU_BC_XOR, type, (struct tile){2, {3, 9001}}, 1);
}

/* The body keeps the last element that is not 0, and counts. It is associative, and no more. */
static void check_body(unsigned int type, const char *operation)
{
    const char *name = npu_bc_type_name(type);
    struct tile shape = begin_with_tile(type);
    int axis = (int)ref_between(0, shape.rank - 1), inner = inner_of(shape, axis);
    bool is_fold = operation[0] == 'f', reverse = strchr(operation, '.');
    struct tile result = is_fold ? without_axis(shape, axis) : shape;

    line("%%ones: %s = mov 1\n%%zero: %s = mov 0", tile_text(NPU_HW_I32, shape), name);
    line("%%r: %s, %%n: %s = %s %%a, %%ones, %d", tile_text(type, result),
         tile_text(NPU_HW_I32, result), operation, axis);
    line("%%x: %s, %%i: i32, %%y: %s, %%j: i32 = body", name, name);
    line("%%skip: i1 = eq %%y, %%zero\n%%y = select %%skip, %%x, %%y\n%%k: i32 = add %%i, %%j");
    line("yield %%y, %%k");
    store_tile("n", NPU_HW_I32, result, "out", SLOT);
    finish(type, result);
    for (int i = 0; i < tile_count(shape) / shape.dims[axis]; i++) {
        for (int k = 0, kept = 0; k < shape.dims[axis]; k++) {
            int at = line_start(shape, axis, i) + (reverse ? shape.dims[axis] - 1 - k : k) * inner;

            kept = !k || ref_load(in, type, at) != 0 ? at : kept;
            if (is_fold && k + 1 < shape.dims[axis])
                continue;
            expect_bits(operation, type, is_fold ? i : at, get_bits(in, type, kept));
            CHECK(get_bits(out + SLOT, NPU_HW_I32, is_fold ? i : at) == k + 1, "%s miscounts",
                  operation);
        }
    }
}

TEST_TYPES(a_body_sees_the_elements_in_order)
{
    for (int number = 0; type != NPU_BC_PTR && number < cases(8); number++) {
        check_body(type, "fold");
        check_body(type, number % 2 ? "scan" : "scan.reverse");
    }
}

/* A slow body gets fewer lanes, so that it can be preempted as soon as any other. */
TEST_LOOP(a_slow_body_gives_the_same_results, 2)
{
    const int rows = _i ? 2 : 21, columns = 24;

    begin();
    line("%%a: i32[%d, %d] = iota 1\n%%row: i32[%d, 1] = iota 0", rows, columns, rows);
    line("%%a = add %%a, %%row");
    for (int is_scan = 0; is_scan < 2; is_scan++) {
        struct tile shape = {1 + is_scan, {rows, columns}};

        line("%%r%d: %s = %s %%a, 1", is_scan, tile_text(NPU_HW_I32, shape),
             is_scan ? "scan" : "fold");
        line("%%x: i32, %%y: i32 = body");
        for (int i = 0; i < 40; i++)
            line("%%slow: f32 = jn 0, 0");
        line("%%x = add %%x, %%y\nyield %%x");
        store_tile(is_scan ? "r1" : "r0", NPU_HW_I32, shape, "out", is_scan ? SLOT : 0);
    }
    OK(RUN(end_kernel(), 1, P(in), P(out)));
    for (int row = 0; row < rows; row++) {
        int sum = 0;

        for (int i = 0; i < columns; i++) {
            sum += row + i;
            CHECK(get_bits(out + SLOT, NPU_HW_I32, row * columns + i) == sum, "at %d, %d", row, i);
        }
        ck_assert_int_eq(get_bits(out, NPU_HW_I32, row), sum);
    }
}

TEST(a_body_reads_the_old_value_of_its_own_result)
{
    const char *code = "%x: i32[2] = iota 0\n%y: i32 = mov 5\njump on\non:\n%y = fold %x, 0\n"
                       "%a: i32, %b: i32 = body\n%b = add %b, %y\nyield %b\nstore %out, %y";
    int32_t *result = new_pinned_memory(4);

    OK(RUN(new_kernel("%out: ptr", code), 1, P(result)));
    ck_assert_int_eq(*result, 6);
}

TEST_TYPES(cumsum_adds_in_order)
{
    for (int number = 0; npu_bc_is_in(type, NPU_BC_WORDS | NPU_BC_REALS) && number < cases(8);
         number++) {
        struct tile shape = begin_with_tile(type);
        int axis = (int)ref_between(0, shape.rank - 1), last = shape.dims[axis] - 1;

        line("%%a = cumsum%s %%a, %d", number % 2 ? ".reverse" : "", axis);
        line("%%r: %s = mov %%a", tile_text(type, shape));
        finish(type, shape);
        for (int i = 0; i < tile_count(shape) / shape.dims[axis]; i++) {
            int64_t sum = 0;

            for (int k = 0; k <= last; k++) {
                int at = line_start(shape, axis, i) +
                         (number % 2 ? last - k : k) * inner_of(shape, axis);

                sum = combine_bits(NPU_BC_ADD, type, sum, get_bits(in, type, at));
                expect_value("cumsum", type, at, sum);
            }
        }
    }
}

static double number_at(int slot, unsigned int type, int index)
{
    const uint8_t *data = in + slot * SLOT;

    return npu_hw_type_is_float(type) ? ref_load(data, type, index)
                                      : (double)get_bits(data, type, index);
}

/* With small whole numbers every sum is exact. */
static void check_dot(unsigned int type, unsigned int sum_type, int batches, int m, int n, int k)
{
    const int sizes[3][2] = {{m, k}, {k, n}, {m, n}},
              range = npu_hw_type_size(sum_type) > 2 ? 3 : 1;
    bool has_addend = ref_between(0, 2);
    struct tile shape;

    begin();
    for (int i = 0; i < 3; i++) {
        shape = batches ? (struct tile){3, {batches, sizes[i][0], sizes[i][1]}}
                        : (struct tile){2, {sizes[i][0], sizes[i][1]}};
        fill_small(in + i * SLOT, i < 2 ? type : sum_type, tile_count(shape), -range, range);
        if (k > 200)
            load_tile((char[]){"abc"[i], 0}, i < 2 ? type : sum_type, shape, "in", i * SLOT);
        else
            load_repeated((char[]){"abc"[i], 0}, i < 2 ? type : sum_type, shape, i);
    }
    line("%%r: %s = dot %%a, %%b, %s", tile_text(sum_type, shape), has_addend ? "%c" : "0");
    finish(sum_type, shape);
    for (int i = 0; i < tile_count(shape); i += 1 + i / 2000) {
        double sum = has_addend ? number_at(2, sum_type, i) : 0;

        for (int d = 0; d < k; d++)
            sum += number_at(0, type, i / n * k + d) *
                   number_at(1, type, (i / n / m * k + d) * n + i % n);
        CHECK(ref_load(out, sum_type, i) == sum, "dot of %s, %d x %d x %d: element %d is wrong",
              npu_bc_type_name(type), m, n, k, i);
    }
}

TEST_TYPES(dot_matches_its_reference)
{
    const unsigned int sum_types[] = {NPU_HW_F32, NPU_HW_I32, NPU_HW_F64,
                                      NPU_HW_I64, NPU_HW_F16, NPU_HW_BF16};

    for (size_t s = 0; type != NPU_BC_PTR && s < COUNT_OF(sum_types); s++) {
        if (npu_hw_type_is_float(type) != npu_hw_type_is_float(sum_types[s]))
            continue;
        for (int number = 0; number < cases(3); number++)
            check_dot(type, sum_types[s], number, (int)ref_between(1, 9 * cases(3)),
                      (int)ref_between(1, 12 * cases(3)), (int)ref_between(1, 6 * cases(3)));
        if (type == NPU_HW_F16 && is_thorough()) {
            check_dot(type, sum_types[s], 0, 1, 1, 600);
            check_dot(type, sum_types[s], 2, s ? 3 : 260, s ? 260 : 3, 270);
        }
    }
}

TEST(a_dot_in_several_parts_can_add_to_its_own_factor)
{
    begin();
    line("%%i: i32[260, 260] = iota 0\n%%j: i32[260, 260] = iota 1\n%%b: i32[260, 260] = xor %%i, "
         "%%j");
    line("%%c: i32[260, 260] = neg %%b\n%%zero: i32[260, 260] = mov 0\n%%c = dot %%zero, %%b, "
         "%%zero");
    line("%%rows: i32[260] = reduce.or %%c, 1\n%%r: i32 = reduce.or %%rows, 0");
    finish(NPU_HW_I32, (struct tile){0});
    expect_bits("dot", NPU_HW_I32, 0, 0);
}

TEST(a_register_keeps_its_value_round_a_loop_while_others_share_memory)
{
    npu_module_info info = NPU_MODULE_INFO_INIT;

    begin();
    line("%%i: i32[256] = iota 0\n%%kept: f32[256] = cast %%i\n%%r: f32[256] = mov 0");
    line("%%n: i32 = mov 3\nagain:\n%%t0: f32[256] = add %%r, %%kept");
    for (int k = 1; k <= 100; k++)
        line("%%t%d: f32[256] = add %%t%d, 1", k, k - 1);
    line("%%r = mov %%t100\n%%n = sub %%n, 1\n%%more: i1 = gt %%n, 0\njump_if %%more, again");
    store_tile("r", NPU_HW_F32, (struct tile){1, {256}}, "out", 0);

    npu_module *module = end_kernel();

    OK(RUN(module, 1, P(in), P(out)));
    for (int i = 0; i < 256; i++)
        ck_assert(((float *)out)[i] == 3 * (i + 100));
    OK(npu_module_get_info(module, &info));
    ck_assert_uint_le(info.tile_bytes, 5 * 1024);
    ck_assert_str_eq(info.name, "test");
    ck_assert_uint_eq(info.parameter_count, 2);
    ck_assert_uint_eq(info.instruction_count, 113);
}

#define ROW 100

/* A store of the centred row makes the engine write it out, which it otherwise avoids. */
static void normalise_row(bool stores_centred, int width, int shift, const char *between)
{
    begin();
    for (int i = 0; i < 3 * ROW; i++)
        ((float *)in)[i] = 3 + sinf((float)i);
    line("%%i: i32[100] = iota 0\n%%inside: i1[100] = lt %%i, %d", width);
    load_tile("x", NPU_HW_F32, (struct tile){1, {ROW}}, "in", 0);
    load_tile("w", NPU_HW_F32, (struct tile){1, {ROW}}, "in", ROW * sizeof(float));
    line("%%j: i32[100] = add %%i, %d\n%%at: ptr[100] = addptr %%in, %%j, 4", shift);
    line("%%sum: f32 = reduce.add %%x, 0\n%%mean: f32 = div %%sum, 100");
    line("%%d: f32[100] = sub %%x, %%mean\n%%c: f32[100] = select %%inside, %%d, 0");
    if (stores_centred)
        store_tile("c", NPU_HW_F32, (struct tile){1, {ROW}}, "out", SLOT);
    line("%s", between);
    line("%%squares: f32[100] = mul %%c, %%c\n%%spread: f32 = reduce.add %%squares, 0");
    line("%%scale: f32 = rsqrt %%spread\n%%n: f32[100] = mul %%c, %%scale");
    line("%%y: f32[100] = fma %%n, %%w, %%w\nstore %%at, %%y, %%inside");

    npu_module *module = end_kernel();

    OK(RUN(module, 1, P(in), P(out)));
    OK(npu_module_unload(module));
}

TEST(a_centred_row_has_the_same_bits_whether_or_not_it_is_written_out)
{
    const char *const between[] = {"", "store %in, %sum", "%w = mov 2", "%w = add %w, %c",
                                   "%c = mul %c, %c"};
    const int widths[] = {ROW, ROW - 9, 0}, shifts[] = {2 * ROW, 0, 1};
    float expected[3 * ROW];

    for (size_t i = 0; i < COUNT_OF(between) * 9; i++) {
        normalise_row(true, widths[i % 3], shifts[i / 3 % 3], between[i / 9]);
        memcpy(expected, in, sizeof(expected));
        normalise_row(false, widths[i % 3], shifts[i / 3 % 3], between[i / 9]);
        ck_assert_mem_eq(in, expected, sizeof(expected));
    }
}

TEST(the_largest_tiles_work)
{
    const char *code =
        "%i: i32[1048576] = iota 0\n%x: f32[1048576] = cast %i\n%x = rem %x, 8\n"
        "%y: f32[2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2] = reshape %x\n"
        "%y = permute %y, 19, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 0\n"
        "%z: f32[2, 524288] = reshape %y\n%r: f32[2] = reduce.add %z, 1\n"
        "store_block %out, %r, 1, 0, 2";
    float *sums = new_pinned_memory(8);

    OK(RUN(new_kernel("%out: ptr", code), 1, P(sums)));
    ck_assert(sums[0] == 3 << 19 && sums[1] == 4 << 19);
}
