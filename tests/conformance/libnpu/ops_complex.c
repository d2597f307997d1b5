/* SPDX-License-Identifier: MIT */
/* Complex formulas against the C library's long double functions, and the complex products. */
#include <complex.h>
#include <float.h>

#include "sample.h"

typedef long double complex wide;

static wide wide_at(const struct sample *sample, int64_t i)
{
    return CMPLXL(sample->values[2 * i], sample->values[2 * i + 1]);
}

static void set_wide(struct sample *sample, int64_t i, wide value)
{
    sample->values[2 * i] = (double)creall(value);
    sample->values[2 * i + 1] = (double)cimagl(value);
}

/* Launches a formula on complex vectors, and downloads its result. */
static struct sample *apply(const char *name, struct sample *a, struct sample *b)
{
    struct sample *result = sample_like(a->tensor.dtype, a), *all[] = {result, a, b};
    npu_program_args args = NPU_PROGRAM_ARGS_INIT;
    npu_tensor parts[6];

    for (int i = 0; i < (b ? 6 : 4); i++) {
        parts[i] = all[i / 2]->tensor;
        parts[i].ndim = 1;
        parts[i].data = (char *)parts[i].data +
                        i % 2 * parts[i].strides[1] * (int64_t)npu_dtype_size(parts[i].dtype);
    }
    args.outputs = parts;
    args.output_count = 2;
    args.inputs = parts + 2;
    args.input_count = b ? 4 : 2;
    OK(npu_formula_launch(sample_stream(), npu_formula_find(name), a->tensor.dtype, &args));
    sample_download(result);
    return result;
}

/* Every complex number whose parts are among these, with either sign. */
static struct sample *grid(npu_dtype dtype, const double *sizes, int64_t count)
{
    const int64_t side = 2 * count;
    struct sample *z = sample_distinct(dtype, 2, (int64_t[]){side * side, 2}, 0, 0);

    for (int64_t i = 0; i < z->count; i++) {
        int64_t k = i % 2 ? i / 2 % side : i / 2 / side;

        z->values[i] = copysign(sizes[k / 2], k % 2 ? -1 : 1);
    }
    sample_upload(z);
    return z;
}

static struct sample *hard_cases(npu_dtype dtype)
{
    const bool f64 = dtype == NPU_F64;
    const double least = f64 ? DBL_TRUE_MIN : FLT_TRUE_MIN, most = f64 ? DBL_MAX : FLT_MAX;
    const double sizes[] = {0,      3 * least, 1e-32, 1e-12, 1e-5, 0.3,      0.5, 0.6, 0.8,
                            0.9999, 1,         1.001, 1.57,  2,    7,        19,  21,  89,
                            710,    9e8,       2e9,   1e18,  most, INFINITY, NAN};

    return grid(dtype, sizes, COUNT_OF(sizes));
}

static bool part_matches(double actual, long double exact, npu_dtype dtype, long double size)
{
    const double expected = ref_round(dtype, (double)exact);
    const double least = dtype == NPU_F64 ? DBL_TRUE_MIN : FLT_TRUE_MIN;

    if (isnan(expected) || isnan(actual))
        return isnan(expected) && isnan(actual);
    if (isinf(expected) || exact == 0)
        return actual == expected && !signbit(actual) == !signbit(expected);
    return fabsl(actual - exact) <= 8 * (ref_epsilon(dtype) * size + least);
}

/* The standard leaves signs open where the argument has a NaN, or is an infinite angle. */
static void check_value(const char *name, const struct sample *result, int64_t i, wide z,
                        wide exact)
{
    const npu_dtype dtype = result->tensor.dtype;
    const long double parts[] = {creall(exact), cimagl(exact)}, size = cabsl(exact);
    const bool is_open = isnan(creall(z)) || isnan(cimagl(z)) || isnan(parts[0]) ||
                         isnan(parts[1]) || (isinf(creall(z)) && isinf(cimagl(z)));
    const bool fits = isfinite(ref_round(dtype, (double)size));

    for (int part = 0; part < 2; part++) {
        const double actual = result->values[2 * i + part];

        if (!part_matches(is_open ? copysign(actual, (double)parts[part]) : actual, parts[part],
                          dtype, fits ? size : fabsl(parts[part])))
            ck_abort_msg("%s in %s of (%Lg, %Lg) is (%.17g, %.17g), not (%.17Lg, %.17Lg)", name,
                         npu_dtype_name(dtype), creall(z), cimagl(z), result->values[2 * i],
                         result->values[2 * i + 1], parts[0], parts[1]);
    }
}

static const struct {
    const char *name;
    wide (*reference)(wide);
} functions[] = {
    {"complex_sqrt", csqrtl},   {"complex_exp", cexpl},     {"complex_log", clogl},
    {"complex_sin", csinl},     {"complex_cos", ccosl},     {"complex_tan", ctanl},
    {"complex_sinh", csinhl},   {"complex_cosh", ccoshl},   {"complex_tanh", ctanhl},
    {"complex_asin", casinl},   {"complex_acos", cacosl},   {"complex_atan", catanl},
    {"complex_asinh", casinhl}, {"complex_acosh", cacoshl}, {"complex_atanh", catanhl},
};

TEST_LOOP(functions_follow_annex_g_on_cuts_and_at_extremes, 2)
{
    for (size_t f = 0; f < COUNT_OF(functions); f++) {
        sample_case(f);
        struct sample *z = hard_cases(_i ? NPU_F64 : NPU_F32);
        struct sample *result = apply(functions[f].name, z, NULL);

        for (int64_t i = 0; i < z->count / 2; i++)
            check_value(functions[f].name, result, i, wide_at(z, i),
                        functions[f].reference(wide_at(z, i)));
    }
}

TEST(finite_results_set_no_overflow_flag)
{
    static const double sizes[] = {0, 1e-20, 0.3, 0.7, 2, 30};
    static const char *const others[] = {"complex_sgn", "complex_sigmoid", "complex_expm1",
                                         "complex_log1p", "complex_sinc"};

    for (size_t f = 0; f < COUNT_OF(functions) + COUNT_OF(others); f++) {
        const char *name =
            f < COUNT_OF(functions) ? functions[f].name : others[f - COUNT_OF(functions)];
        const bool no_zero = !strcmp(name, "complex_log"), small = !strcmp(name, "complex_sinc");

        sample_case(f);
        apply(name, grid(NPU_F32, sizes + no_zero, COUNT_OF(sizes) - no_zero - small), NULL);
        ck_assert_msg(!take_overflow_flags(), "%s sets a flag", name);
    }
}

TEST_LOOP(small_arguments_keep_their_digits, 2)
{
    static const double sizes[] = {1e-25, 3e-12, 1e-9};

    sample_case(0);
    struct sample *z = grid(_i ? NPU_F64 : NPU_F32, sizes, COUNT_OF(sizes));
    struct sample *up = apply("complex_expm1", z, NULL), *down = apply("complex_log1p", z, NULL);

    for (int64_t i = 0; i < z->count / 2; i++) {
        wide w = wide_at(z, i);

        check_value("expm1", up, i, w, w + w * w / 2);
        check_value("log1p", down, i, w, w - w * w / 2);
    }
}

TEST_LOOP(a_quotient_overflows_only_if_its_value_does, 2)
{
    const npu_dtype dtype = _i ? NPU_F64 : NPU_F32;
    const double scales[] = {1, _i ? DBL_MAX : FLT_MAX, _i ? 1e-300 : 1e-30};

    for (size_t s = 0; s < COUNT_OF(scales); s++) {
        sample_case(s);
        struct sample *a = sample_distinct(dtype, 2, (int64_t[]){200, 2}, 0.1, 1);
        struct sample *b = sample_distinct(dtype, 2, a->tensor.shape, -1, 1), *result;

        for (int64_t i = 0; i < a->count; i++) {
            a->values[i] *= scales[s];
            b->values[i] *= scales[s];
        }
        sample_upload(a);
        sample_upload(b);
        result = apply("complex_div", a, b);
        for (int64_t i = 0; i < a->count / 2; i++)
            check_value("div", result, i, wide_at(a, i), wide_at(a, i) / wide_at(b, i));
    }
}

TEST(a_formula_says_how_many_results_it_has)
{
    ck_assert_uint_eq(npu_formula_result_count(npu_formula_find("complex_sin")), 2);
    ck_assert_uint_eq(npu_formula_result_count(npu_formula_find("complex_abs")), 1);
    ck_assert_uint_eq(npu_formula_result_count(npu_formula_find("frexp")), 2);
    ck_assert_uint_eq(npu_formula_result_count(npu_formula_find("gcd")), 1);
    ck_assert_uint_eq(npu_formula_result_count(NULL), 0);
}

static void random_factor(double out[2], int64_t kind)
{
    out[0] = kind ? ref_uniform(-2, 2) : 0;
    out[1] = kind > 1 ? ref_uniform(-2, 2) : 0;
}

TEST(matrix_products_equal_the_reference)
{
    for (int seed = 0; seed < 60; seed++) {
        sample_case(seed);
        const npu_dtype dtype = random_float_dtype();
        const int64_t rows = ref_between(1, 9), depth = ref_between(0, 12),
                      columns = ref_between(1, 20);
        const int64_t shape[] = {2, rows, columns, 2};
        struct sample *a = sample_input(dtype, 4, (int64_t[]){2, rows, depth, 2}, -1, 1);
        struct sample *b = sample_input(dtype, 3, (int64_t[]){depth, columns, 2}, -1, 1);
        struct sample *out = sample_distinct(dtype, 4, shape, -1, 1);
        struct sample *addend = seed % 3 == 0   ? NULL
                                : seed % 3 == 1 ? out
                                                : sample_input(dtype, 2, shape + 2, -1, 1);
        npu_complex_matmul_options options = NPU_COMPLEX_MATMUL_OPTIONS_INIT;

        random_factor(options.alpha, ref_between(1, 2));
        random_factor(options.beta, ref_between(0, 2));
        options.addend = tensor_of(addend);
        options.conjugate_a = ref_between(0, 1);
        options.conjugate_b = ref_between(0, 1);
        OK(npu_complex_matmul(sample_stream(), &out->tensor, &a->tensor, &b->tensor, &options));
        for (int64_t i = 0; i < out->count / 2; i++) {
            wide sum = 0, old = addend ? wide_at(addend, i % (addend->count / 2)) : 0;

            for (int64_t k = 0; k < depth; k++) {
                wide x = wide_at(a, i / columns * depth + k),
                     y = wide_at(b, k * columns + i % columns);

                sum += (options.conjugate_a ? conjl(x) : x) * (options.conjugate_b ? conjl(y) : y);
            }
            set_wide(out, i,
                     CMPLXL(options.alpha[0], options.alpha[1]) * sum +
                         CMPLXL(options.beta[0], options.beta[1]) * old);
        }
        SAMPLE_CHECK(out, tolerance_for(dtype));
    }
}

TEST(products_and_running_products_equal_the_reference)
{
    for (int seed = 0; seed < 40; seed++) {
        sample_case(seed);
        const npu_dtype dtype = random_float_dtype();
        const int64_t length = seed, width = ref_between(1, 3), shape[] = {length, width, 2};
        struct sample *z = sample_distinct(dtype, 3, shape, 0.6, 0.8);
        struct sample *columns = sample_output(dtype, 2, shape + 1);
        struct sample *all = sample_output(dtype, 3, (int64_t[]){1, 1, 2});
        wide total = 1;

        OK(npu_complex_product(sample_stream(), &columns->tensor, &z->tensor, 1));
        OK(npu_complex_product(sample_stream(), &all->tensor, &z->tensor, 3));
        OK(npu_complex_running_product(sample_stream(), &z->tensor, &z->tensor, -2));
        for (int64_t column = 0; column < width; column++) {
            wide product = 1;

            for (int64_t i = column; i < length * width; i += width)
                set_wide(z, i, product *= wide_at(z, i));
            set_wide(columns, column, product);
            total *= product;
        }
        set_wide(all, 0, total);
        SAMPLE_CHECK(z, tolerance_for(dtype));
        SAMPLE_CHECK(columns, tolerance_for(dtype));
        SAMPLE_CHECK(all, tolerance_for(dtype));
    }
}

TEST(bad_calls_name_their_cause)
{
    npu_stream *stream = sample_stream();

    sample_case(0);
    const npu_tensor *z = &sample_output(NPU_F32, 3, (int64_t[]){3, 3, 2})->tensor;
    const npu_tensor *other = &sample_output(NPU_F32, 3, (int64_t[]){3, 3, 2})->tensor;
    const npu_tensor *tall = &sample_output(NPU_F32, 3, (int64_t[]){4, 3, 2})->tensor;
    const npu_tensor *real = &sample_output(NPU_F32, 2, (int64_t[]){3, 3})->tensor;
    const npu_tensor *whole = &sample_output(NPU_I32, 3, (int64_t[]){3, 3, 2})->tensor;

    INVALID("a has the shape [3, 3], but a complex",
            npu_complex_matmul(stream, z, real, other, NULL));
    INVALID("b is i32", npu_complex_matmul(stream, z, other, whole, NULL));
    INVALID("b has 4 rows", npu_complex_matmul(stream, z, other, tall, NULL));
    INVALID("a overlaps", npu_complex_matmul(stream, z, z, other, NULL));
    INVALID("output is NULL", npu_complex_product(stream, NULL, z, 1));
    INVALID("2 complex dimensions", npu_complex_product(stream, z, other, 4));
    INVALID("output has the shape", npu_complex_product(stream, z, other, 1));
    INVALID("dim is 2", npu_complex_running_product(stream, z, z, 2));
    INVALID("output has the shape", npu_complex_running_product(stream, z, tall, 0));
}
