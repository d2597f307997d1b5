// SPDX-License-Identifier: MIT
/* Every elementwise operation in every type, against plain references, on seeded data. */
#include <float.h>
#include <math.h>

#include "kernel.h"

#define SLOT 40000 /* bytes, for one tile */

static uint8_t *in, *out;

static void prepare_memory(void)
{
    if (!in) {
        in = new_pinned_memory(4 * SLOT);
        out = new_pinned_memory(NPU_BC_CAST * SLOT);
    }
}

/* The last is long enough to be cut into strips, and for slow functions into parts. */
static struct tile shape_of_case(int number)
{
    const struct tile shapes[] = {{2, {3, 11}},   {0},          {2, {5, 40}},
                                  {3, {2, 3, 9}}, {2, {4, 24}}, {5, {2, 2, 3, 2, 2}},
                                  {2, {3, 1500}}};

    return shapes[number];
}

static bool takes(unsigned int opcode, unsigned int type)
{
    return npu_bc_is_in(type, npu_bc_operation(opcode)->types);
}

static bool is_close(double actual, double expected, unsigned int opcode, unsigned int type,
                     double scale)
{
    bool is_exact = opcode < NPU_BC_FMA || opcode == NPU_BC_COPYSIGN ||
                    opcode == NPU_BC_REMAINDER ||
                    (opcode >= NPU_BC_NEXTAFTER && opcode <= NPU_BC_ROUND);
    double ulps = is_exact ? 0 : npu_bc_is_in(type, NPU_BC_REALS) ? 4 : 1;
    double least = type == NPU_HW_F16      ? 0x1p-14
                   : type == NPU_HW_F8E4M3 ? 0x1p-6
                   : type == NPU_HW_F8E5M2 ? 0x1p-14
                                           : FLT_MIN;

    /* These two lose their relative accuracy where terms cancel. */
    scale = opcode == NPU_BC_FMA ? scale : opcode == NPU_BC_LGAMMA ? 1 : 0;
    if (!isfinite(expected))
        return isnan(expected) ? isnan(actual) : actual == expected;
    return fabs(actual - expected) <=
           ulps * ref_epsilon(type) * fmax(fmax(fabs(expected), scale), least);
}

/* at has the position in each of a, b, c and the mask. */
static void check_element(unsigned int opcode, unsigned int type, const int at[4], int position)
{
    unsigned int result_type = npu_bc_is_comparison(opcode) ? NPU_HW_BOOL : type;
    int64_t actual = get_bits(out + opcode * SLOT, result_type, position);
    int64_t a = get_bits(in, type, at[0]), b = get_bits(in + SLOT, type, at[1]);
    const char *name = npu_bc_operation(opcode)->name;

    if (opcode == NPU_BC_SELECT || !npu_hw_type_is_float(type)) {
        int64_t expected = opcode != NPU_BC_SELECT ? integer_result(opcode, type, a, b)
                           : in[3 * SLOT + at[3]]  ? a
                                                   : b;

        CHECK(actual == expected, "%s %s of %ld and %ld gives %ld, not %ld", name,
              npu_bc_type_name(type), a, b, actual, expected);
        return;
    }

    double x = ref_load(&a, type, 0), y = ref_load(&b, type, 0);
    double z = ref_load(in + 2 * SLOT, type, at[2]), expected = real_result(opcode, type, x, y, z);
    double got = result_type == type ? ref_load(&actual, type, 0) : (double)actual;

    CHECK(is_close(got, expected, result_type == type ? opcode : 0, type, fabs(z)),
          "%s %s of %.17g, %.17g and %.17g gives %.17g, not %.17g", name, npu_bc_type_name(type), x,
          y, z, got, expected);
}

static void check_maps(unsigned int type, struct tile shape, bool may_shrink)
{
    static const char *const operands[] = {"", "%a", "%a, %b", "%a, %b, %c"};
    struct tile shapes[4];

    begin_kernel("%in: ptr, %out: ptr");
    for (int i = 0; i < 4; i++) {
        shapes[i] = may_shrink ? tile_shrink(shape) : shape;
        fill_varied(in + i * SLOT, i < 3 ? type : NPU_HW_BOOL, tile_count(shapes[i]));
        load_tile((char[]){"abcm"[i], 0}, i < 3 ? type : NPU_HW_BOOL, shapes[i], "in", i * SLOT);
    }
    for (unsigned int opcode = 0; opcode < NPU_BC_CAST; opcode++) {
        const struct npu_bc_operation *operation = npu_bc_operation(opcode);
        bool compares = npu_bc_is_comparison(opcode);
        const char *result = compares ? "truth" : "r";

        if (!takes(opcode, type))
            continue;
        line("%%%s: %s = %s %s", result, tile_text(compares ? NPU_HW_BOOL : type, shape),
             operation->name,
             opcode == NPU_BC_SELECT ? "%m, %a, %b" : operands[strlen(operation->signature)]);
        store_tile(result, compares ? NPU_HW_BOOL : type, shape, "out", opcode * SLOT);
    }
    OK(RUN(end_kernel(), 1, P(in), P(out)));

    for (int position = 0; position < tile_count(shape); position += 1 + position / 300) {
        int at[4];

        for (int i = 0; i < 4; i++)
            at[i] = tile_source(shapes[i], shape, position);
        for (unsigned int opcode = 0; opcode < NPU_BC_CAST; opcode++)
            if (takes(opcode, type))
                check_element(opcode, type, at, position);
    }
}

TEST_TYPES(each_operation_matches_its_reference)
{
    prepare_memory();
    for (int number = 0; number < cases(7); number++) {
        check_maps(type, shape_of_case(number), false);
        if (is_thorough() && number > 1)
            check_maps(type, shape_of_case(number), true);
    }
}

static long double value_of(const void *data, unsigned int type, int index, bool is_unsigned)
{
    int64_t bits = get_bits(data, type, index);

    if (npu_hw_type_is_float(type))
        return ref_load(data, type, index);
    return is_unsigned ? (long double)without_sign(type, bits) : (long double)bits;
}

static void check_cast(unsigned int from, unsigned int to, bool is_unsigned, const void *result,
                       int index)
{
    long double x = value_of(in, from, index, is_unsigned), whole = truncl(x);
    long double actual = value_of(result, to, index, is_unsigned);
    long double range = ldexpl(1, (int)npu_bc_type_bits(to) - !is_unsigned);
    bool is_right;

    if (to == NPU_HW_F64)
        is_right = isnan(x) ? isnan(actual) : actual == (double)x;
    else if (npu_hw_type_is_float(to))
        is_right = isnan(x) ? isnan(actual) : actual == ref_round(to, (float)x);
    else if (npu_hw_type_is_float(from))
        is_right = !(whole >= (is_unsigned ? 0 : -range) && whole < range) || actual == whole;
    else
        is_right = get_bits(result, to, index) == wrap_to(to, (int64_t)(__int128)x);
    CHECK(is_right, "cast%s of the %s %Lg to %s gives %Lg", is_unsigned ? "u" : "",
          npu_bc_type_name(from), x, npu_bc_type_name(to), actual);
}

TEST_TYPES(each_cast_matches_its_reference)
{
    prepare_memory();
    for (int number = 0; type != NPU_BC_PTR && number < cases(3); number++) {
        struct tile shape = shape_of_case(number == 2 ? 6 : number);

        fill_varied(in, type, tile_count(shape));
        begin_kernel("%in: ptr, %out: ptr");
        load_tile("a", type, shape, "in", 0);
        for (int k = 0; k < 2 * (TYPE_COUNT - 1); k++) {
            const char *to = npu_bc_type_name(kernel_types[k / 2]);

            line("%%%s: %s = cast%s %%a", to, tile_text(kernel_types[k / 2], shape),
                 k % 2 ? "u" : "");
            store_tile(to, kernel_types[k / 2], shape, "out", k * SLOT);
        }
        OK(RUN(end_kernel(), 1, P(in), P(out)));
        for (int k = 0; k < 2 * (TYPE_COUNT - 1); k++)
            for (int i = 0; i < tile_count(shape); i += 1 + i / 300)
                check_cast(type, kernel_types[k / 2], k % 2, out + k * SLOT, i);
    }
}

TEST_TYPES(a_bitcast_and_a_choice_keep_every_bit)
{
    const struct tile shape = {1, {cases(8) * 100}};

    prepare_memory();
    for (int t = 0; t < TYPE_COUNT; t++) {
        if (npu_bc_type_bits(kernel_types[t]) != npu_bc_type_bits(type))
            continue;
        for (int i = 0; i < shape.dims[0]; i++)
            set_bits(in, type, i, (int64_t)ref_random());
        begin_kernel("%in: ptr, %out: ptr");
        load_tile("a", type, shape, "in", 0);
        line("%%m: i1[%d] = cast %%a$i\n%%a = select %%m, %%a, %%a", shape.dims[0]);
        line("%%r: %s = bitcast %%a", tile_text(kernel_types[t], shape));
        store_tile("r", kernel_types[t], shape, "out", 0);
        OK(RUN(end_kernel(), 1, P(in), P(out)));
        ck_assert_mem_eq(in, out, shape.dims[0] * npu_hw_type_size(type));
    }
}

TEST_TYPES(addptr_takes_any_integer)
{
    const struct tile shape = {1, {30}};

    if (!npu_bc_is_in(type, NPU_BC_INTEGERS))
        return;
    prepare_memory();
    fill_varied(in, type, 30);
    begin_kernel("%in: ptr, %out: ptr");
    load_tile("i", type, shape, "in", 0);
    line("%%r: ptr[30] = addptr %%in, %%i, 12");
    store_tile("r", NPU_BC_PTR, shape, "out", 0);
    OK(RUN(end_kernel(), 1, P(in), P(out)));
    for (int i = 0; i < 30; i++)
        ck_assert_uint_eq(((uint64_t *)out)[i],
                          (uintptr_t)in + 12 * (uint64_t)get_bits(in, type, i));
}

/* The results, rounded towards 0, up and down, are neighbours on either side of the exact one. */
static void check_directed(const char *name, unsigned int type, int index, long double exact)
{
    long double towards_zero = ref_load(out, type, index), up = ref_load(out + SLOT, type, index);
    long double down = ref_load(out + 2 * SLOT, type, index);
    uint64_t steps =
        (uint64_t)get_bits(out + SLOT, type, index) - get_bits(out + 2 * SLOT, type, index);

    if (isnan(exact) || (type == NPU_HW_F8E4M3 && fabsl(exact) > 448))
        return;
    CHECK(down <= exact && exact <= up && (up == down || steps == 1 || steps == UINT64_MAX) &&
              towards_zero == (exact < 0 ? up : down),
          "%s %s of %.20Lg gives %.20Lg, %.20Lg and %.20Lg", name, npu_bc_type_name(type), exact,
          towards_zero, up, down);
}

TEST_TYPES(rounding_can_be_directed)
{
    static const char *const names[] = {"cast", "add", "sub", "mul", "div", "sqrt", "fma"};
    static const char *const operands[] = {"%wide",  "%a, %b", "%a, %b",   "%a, %b",
                                           "%a, %b", "%a",     "%a, %b, 0"};
    const struct tile shape = {1, {cases(20) * 10}};
    const double *wide;

    if (!npu_hw_type_is_float(type))
        return;
    prepare_memory();
    wide = (const double *)(in + 2 * SLOT);
    for (size_t k = 0; k < (npu_bc_is_in(type, NPU_BC_REALS) ? COUNT_OF(names) : 1); k++) {
        begin_kernel("%in: ptr, %out: ptr");
        for (int i = 0; i < 3; i++) {
            fill_varied(in + i * SLOT, i < 2 ? type : NPU_HW_F64, shape.dims[0]);
            load_tile((const char *[]){"a", "b", "wide"}[i], i < 2 ? type : NPU_HW_F64, shape, "in",
                      i * SLOT);
        }
        memcpy(in + 2 * SLOT, (double[]){1e6, -1e6, 1e-50, -1e-50, 1e300}, sizeof(double[5]));
        for (int mode = 0; mode < 3; mode++) {
            line("%%r: %s = %s.r%c %s", tile_text(type, shape), names[k], "zud"[mode], operands[k]);
            store_tile("r", type, shape, "out", mode * SLOT);
        }
        OK(RUN(end_kernel(), 1, P(in), P(out)));
        for (int i = 0; i < shape.dims[0]; i++) {
            long double a = ref_load(in, type, i), b = ref_load(in + SLOT, type, i);
            const long double exact[] = {wide[i], a + b, a - b, a * b, a / b, sqrtl(a), a * b};

            check_directed(names[k], type, i, exact[k]);
        }
    }
}

#define SIDE  5
#define STEPS 24

struct known {
    unsigned int type;
    int64_t values[SIDE][SIDE];
};

static int pick(const struct known *known, int count, unsigned int type)
{
    for (;;) {
        int index = (int)ref_between(ref_between(0, count - 1), count - 1);

        if (known[index].type == type)
            return index;
    }
}

/* Adds a random instruction, of those that the engine has rules for. */
static void add_index_step(struct known *known, int count, unsigned int type)
{
    static const uint8_t opcodes[] = {
        NPU_BC_ADD, NPU_BC_ADD, NPU_BC_SUB, NPU_BC_MUL,    NPU_BC_MUL,
        NPU_BC_SHL, NPU_BC_DIV, NPU_BC_REM, NPU_BC_DIVU,   NPU_BC_REMU,
        NPU_BC_MIN, NPU_BC_MAX, NPU_BC_LT,  NPU_BC_LE,     NPU_BC_GT,
        NPU_BC_GE,  NPU_BC_LTU, NPU_BC_GEU, NPU_BC_SELECT, NPU_BC_PERMUTE,
        NPU_BC_AND, NPU_BC_AND, NPU_BC_OR,  NPU_BC_CASTU,  NPU_BC_CAST};
    unsigned int opcode = opcodes[ref_between(0, COUNT_OF(opcodes) - 1)];
    unsigned int other = type == NPU_HW_I32 ? NPU_HW_I64 : NPU_HW_I32;
    const char *name = npu_bc_operation(opcode)->name;
    struct known *result = &known[count];

    if (opcode == NPU_BC_AND || opcode == NPU_BC_OR || (opcode == NPU_BC_PERMUTE && count % 2))
        type = NPU_HW_BOOL;

    int a = pick(known, count, type), b = pick(known, ref_between(0, 1) ? count : 7, type);
    int mask = pick(known, count, NPU_HW_BOOL);

    result->type = npu_bc_is_comparison(opcode) ? NPU_HW_BOOL : type;
    if (opcode == NPU_BC_SELECT)
        line("%%v%d: %s[5, 5] = select %%v%d, %%v%d, %%v%d", count, npu_bc_type_name(type), mask, a,
             b);
    else if (opcode == NPU_BC_PERMUTE)
        line("%%v%d: %s[5, 5] = permute %%v%d, 1, 0", count, npu_bc_type_name(type), a);
    else if (opcode >= NPU_BC_CAST)
        line("%%t: %s[5, 5] = %s %%v%d\n%%t = div %%t, 2\n%%v%d: %s[5, 5] = %s %%t",
             npu_bc_type_name(other), name, a, count, npu_bc_type_name(type), name);
    else
        line("%%v%d: %s[5, 5] = %s %%v%d, %%v%d", count, npu_bc_type_name(result->type), name, a,
             b);

    for (int i = 0; i < SIDE * SIDE; i++) {
        int64_t x = known[a].values[i / SIDE][i % SIDE], y = known[b].values[i / SIDE][i % SIDE];
        int64_t *value = &result->values[i / SIDE][i % SIDE];

        if (opcode == NPU_BC_SELECT)
            *value = known[mask].values[i / SIDE][i % SIDE] ? x : y;
        else if (opcode == NPU_BC_PERMUTE)
            *value = known[a].values[i % SIDE][i / SIDE];
        else if (opcode == NPU_BC_CAST)
            *value = wrap_to(type, wrap_to(other, x) / 2);
        else if (opcode == NPU_BC_CASTU)
            *value = wrap_to(type, (int64_t)without_sign(
                                       other, wrap_to(other, (int64_t)without_sign(type, x)) / 2));
        else
            *value = integer_result(opcode, type, x, y);
    }
}

/* Strided integers and boxes are never written out until the stores at the end. */
TEST(index_arithmetic_is_exact_even_where_it_wraps)
{
    const struct tile shape = {2, {SIDE, SIDE}};
    static struct known known[STEPS];

    prepare_memory();
    for (int number = 0; number < 6 * cases(100); number++) {
        unsigned int type = number % 2 ? NPU_HW_I64 : NPU_HW_I32;
        int64_t scalars[4] = {ref_between(-2, 6), ref_between(1, 9), 0, 0};

        for (int k = 2; k < 4; k++) {
            fill_varied(&scalars[k], type, 1);
            scalars[k] = get_bits(&scalars[k], type, 0);
        }
        begin_kernel("%out: ptr");
        for (int k = 0; k < 7; k++) {
            known[k].type = k < 6 ? type : NPU_HW_BOOL;
            for (int i = 0; i < SIDE * SIDE; i++)
                known[k].values[i / SIDE][i % SIDE] = k < 4    ? scalars[k]
                                                      : k == 4 ? i / SIDE
                                                      : k == 5 ? i % SIDE
                                                               : -(i % SIDE < 3);
            if (k < 6)
                line("%%v%d: %s = %s %ld", k, tile_text(type, shape), k < 4 ? "mov" : "iota",
                     k < 4 ? scalars[k] : k - 4);
        }
        line("%%v6: i1[5, 5] = lt %%v5, 3");
        for (int k = 7; k < STEPS; k++)
            add_index_step(known, k, type);
        for (int k = 7; k < STEPS; k++) {
            const char *name = known[k].type == type ? "number" : "truth";

            line("%%%s: %s = mov %%v%d", name, tile_text(known[k].type, shape), k);
            store_tile(name, known[k].type, shape, "out", k * 256);
        }

        npu_module *module = end_kernel();

        OK(RUN(module, 1, P(out)));
        OK(npu_module_unload(module));
        for (int k = 7; k < STEPS; k++)
            for (int i = 0; i < SIDE * SIDE; i++)
                CHECK(get_bits(out + k * 256, known[k].type, i) ==
                          known[k].values[i / SIDE][i % SIDE],
                      "case %d: element %d of %%v%d is wrong", number, i, k);
    }
}

TEST(scalar_arguments_have_their_parameters_types)
{
    npu_module *module = new_kernel("%a: i1, %b: i8, %out: ptr, %c: bf16, %d: f64, %e: i32",
                                    "store %out, %d\n%p: ptr = addptr %out, 8, 1\nstore %p, %e\n"
                                    "%p = addptr %p, 4, 1\nstore %p, %c\n%p = addptr %p, 2, 1\n"
                                    "store %p, %b\n%p = addptr %p, 1, 1\nstore %p, %a");
    const struct {
        double d;
        uint32_t e;
        uint16_t c;
        int8_t b;
        bool a;
    } expected = {0.1, 4000000000, 0x3fc0, -128, true}, *actual = new_pinned_memory(16);

    OK(RUN(module, 1, N(1), N(-128), P(actual), R(1.501), R(0.1), N(4000000000)));
    ck_assert_mem_eq(actual, &expected, 16);
    INVALID("argument 1 (b) of test: 256 does not fit i8",
            RUN(module, 1, N(1), N(256), P(actual), R(0), R(0), N(0)));
}
