/* SPDX-License-Identifier: MIT */
/* The vector engine's floats: accuracy, flags, and the order of summation. */
#include <fenv.h>
#include <float.h>
#include <math.h>

#include "vector_packet.h"

static double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

/* Opcodes with a function of the C library, and how many units in the last place they may be off.
 */
static const struct function {
    unsigned int opcode;
    double ulps;
    double (*unary)(double);
    double (*binary)(double, double);
} functions[] = {
#define UNARY(op, function, ulps)                                                                  \
    {                                                                                              \
        NPU_VOP_##op, ulps, function, NULL                                                         \
    }
#define BINARY(op, function, ulps)                                                                 \
    {                                                                                              \
        NPU_VOP_##op, ulps, NULL, function                                                         \
    }
    /* clang-format off */
    UNARY(ABS, fabs, 0), UNARY(FLOOR, floor, 0), UNARY(CEIL, ceil, 0), UNARY(TRUNC, trunc, 0),
    UNARY(ROUND, nearbyint, 0), UNARY(SQRT, sqrt, 0.5), UNARY(CBRT, cbrt, 3), UNARY(EXP, exp, 2),
    UNARY(EXP2, exp2, 2), UNARY(EXPM1, expm1, 1), UNARY(LOG, log, 1), UNARY(LOG2, log2, 1),
    UNARY(LOG10, log10, 1), UNARY(LOG1P, log1p, 1), UNARY(SIN, sin, 1), UNARY(COS, cos, 1),
    UNARY(TAN, tan, 1), UNARY(ASIN, asin, 1), UNARY(ACOS, acos, 1), UNARY(ATAN, atan, 1),
    UNARY(SINH, sinh, 2), UNARY(COSH, cosh, 2), UNARY(TANH, tanh, 3), UNARY(ASINH, asinh, 2),
    UNARY(ACOSH, acosh, 2), UNARY(ATANH, atanh, 2), UNARY(ERF, erf, 3), UNARY(ERFC, erfc, 3),
    UNARY(SIGMOID, logistic, 3), BINARY(REM, fmod, 0), BINARY(POW, pow, 1),
    BINARY(ATAN2, atan2, 2), BINARY(HYPOT, hypot, 1), BINARY(COPYSIGN, copysign, 0),
    UNARY(J0, j0, 0.5), UNARY(J1, j1, 0.5), UNARY(Y0, y0, 0.5), UNARY(Y1, y1, 0.5),
    /* clang-format on */
};

#define FUNCTION_COUNT (sizeof(functions) / sizeof(functions[0]))

static struct fixture_array vector_of(int64_t count, unsigned int type, double low, double high)
{
    return fixture_array(ref_dense_layout(1, &count), type, low, high);
}

/* Returns the flags. */
static unsigned int apply(unsigned int opcode, const struct fixture_array *out,
                          const struct fixture_array *a, const struct fixture_array *b)
{
    bool reduces = npu_vop_is_reduction(opcode);
    struct draft draft = {.ndim = 1, .shape = {a->layout.count}, .row_dims = reduces};
    unsigned int first = draft_load(&draft, a, a->type);
    unsigned int second = npu_vop_sources(opcode) > 1 ? draft_load(&draft, b, a->type) : 0;
    struct fixture_result result;

    draft_store(&draft, out, draft_emit(&draft, opcode, a->type, first, second, 0),
                npu_vop_is_comparison(opcode) ? NPU_HW_I32 : a->type);
    result = draft_run(&draft);
    ck_assert_int_eq(result.fault, NPU_FAULT_NONE);
    return result.fp_flags;
}

static double evaluate(const struct function *function, double a, double b)
{
    return function->unary ? function->unary(a) : function->binary(a, b);
}

static void check_value(const struct function *function, unsigned int type, double a, double b,
                        double actual)
{
    double exact = evaluate(function, a, b), smallest = type == NPU_HW_F32 ? FLT_MIN : DBL_MIN;
    double unit = ldexp(ref_epsilon(type), ilogb(fmax(fabs(exact), smallest)));

    if (!ref_close(actual, ref_round(type, exact), 0) &&
        !(fabs(actual - exact) <= unit * (function->ulps + (type == NPU_HW_F64))))
        ck_abort_msg("opcode %u, type %u, of %a and %a is %a, not %a", function->opcode, type, a, b,
                     actual, exact);
}

TEST_ENGINE(functions_are_accurate_from_tiny_to_huge_arguments)
{
    const int64_t count = 3003;

    for (size_t i = 0; i < 2 * FUNCTION_COUNT; i++) {
        const struct function *function = &functions[i / 2];
        unsigned int type = NPU_HW_F32 + i % 2;
        struct fixture_array a = vector_of(count, type, -5, 5), b = vector_of(count, type, -5, 5);
        struct fixture_array out = fixture_clone(&a);

        for (int64_t at = 0; at < count; at += 3) {
            fixture_set(&a, at, ldexp(ref_uniform(-1, 1), (int)ref_between(-140, 127)));
            fixture_set(&a, at + 1, ref_uniform(-110, 110));
        }
        apply(function->opcode, &out, &a, &b);
        for (int64_t at = 0; at < count; at++)
            check_value(function, type, fixture_get(&a, at), fixture_get(&b, at),
                        fixture_get(&out, at));
        fixture_free_all();
    }
}

/* A run of moderate arguments takes a shorter way. */
TEST_ENGINE(an_exponential_does_not_depend_on_its_neighbours)
{
    static const double limits[] = {1, 86, 87.5, 89};
    const int64_t count = 3003;

    for (size_t i = 0; i < sizeof(limits) / sizeof(limits[0]); i++) {
        struct fixture_array a = vector_of(count, NPU_HW_F32, -limits[i], limits[i]);
        struct fixture_array alone = fixture_clone(&a), masked = fixture_clone(&a);

        apply(NPU_VOP_EXP, &alone, &a, NULL);
        for (int64_t at = 0; at < count; at += 11) {
            fixture_set(&a, at, -INFINITY);
            fixture_set(&alone, at, 0);
        }
        apply(NPU_VOP_EXP, &masked, &a, NULL);
        for (int64_t at = 0; at < count; at++)
            ck_assert(fixture_get(&alone, at) == fixture_get(&masked, at));
    }
}

/* What IEEE 754 says that a result signals. */
static unsigned int expected_flags(const struct function *function, unsigned int type, double a,
                                   double b)
{
    double result;

    feclearexcept(FE_ALL_EXCEPT);
    result = evaluate(function, a, b);
    if (fetestexcept(FE_DIVBYZERO))
        return NPU_FP_DIVIDE;
    if (isnan(a) || (function->binary && isnan(b)))
        return 0;
    if (isnan(result))
        return NPU_FP_INVALID;
    return isinf(ref_round(type, result)) && isfinite(a) && (function->unary || isfinite(b))
               ? NPU_FP_OVERFLOW
               : 0;
}

/* One special value among harmless ones, in the vector loop or in its tail. */
TEST_ENGINE(functions_raise_exactly_the_flags_of_ieee)
{
    static const double specials[] = {NAN, INFINITY, -INFINITY, 0,    -1,
                                      1,   88.72,    88.73,     1e30, -1e30};

    for (size_t i = 0; i < 2 * FUNCTION_COUNT; i++) {
        const struct function *function = &functions[i / 2];
        unsigned int type = NPU_HW_F32 + i % 2;
        double harmless = function->opcode == NPU_VOP_ACOSH ? 2 : 0.5;

        for (size_t s = 0; s < sizeof(specials) / sizeof(specials[0]); s++) {
            double special = ref_round(type, specials[s]), other = s % 2 ? 12 : -2.5;
            struct fixture_array a = vector_of(19, type, harmless, harmless);
            struct fixture_array b = vector_of(19, type, other, other), out = fixture_clone(&a);
            int64_t at = ref_between(0, 1) ? 18 : 3;
            unsigned int flags;

            fixture_set(&a, at, special);
            flags = apply(function->opcode, &out, &a, &b);
            ck_assert_msg(flags == expected_flags(function, type, special, other),
                          "opcode %u, type %u, of %g raises %u", function->opcode, type, special,
                          flags);
            check_value(function, type, special, other, fixture_get(&out, at));
            fixture_free_all();
        }
    }
}

TEST_ENGINE(arithmetic_raises_flags_and_comparisons_do_not)
{
    static const struct {
        unsigned int opcode, type;
        double a, b, result;
        unsigned int flags;
    } cases[] = {
        {NPU_VOP_ADD, NPU_HW_F32, -INFINITY, 1, -INFINITY, 0},
        {NPU_VOP_ADD, NPU_HW_F32, NAN, 1, NAN, 0},
        {NPU_VOP_ADD, NPU_HW_F32, 3e38, 3e38, INFINITY, NPU_FP_OVERFLOW},
        {NPU_VOP_SUB, NPU_HW_F64, INFINITY, INFINITY, NAN, NPU_FP_INVALID},
        {NPU_VOP_MUL, NPU_HW_F32, 1e-30, 1e-30, 0, 0},
        {NPU_VOP_DIV, NPU_HW_F32, 1, 0, INFINITY, NPU_FP_DIVIDE},
        {NPU_VOP_DIV, NPU_HW_I32, 1, 0, 0, NPU_FP_DIVIDE},
        {NPU_VOP_DIV, NPU_HW_I32, -0x1p31, -1, -0x1p31, 0},
        {NPU_VOP_REM, NPU_HW_I64, -0x1p63, -1, 0, 0},
        {NPU_VOP_SHL, NPU_HW_I32, 1, 32, 0, 0},
        {NPU_VOP_SHR, NPU_HW_I64, -5, 64, -1, 0},
        {NPU_VOP_SHR, NPU_HW_U64, 0x1p63, 62, 2, 0},
        {NPU_VOP_DIV, NPU_HW_U64, 0x3p62, 3, 0x1p62, 0},
        {NPU_VOP_REM, NPU_HW_U64, 0x1p63, 3, 2, 0},
        {NPU_VOP_REM, NPU_HW_U64, 1, 0, 0, NPU_FP_DIVIDE},
        {NPU_VOP_GCD, NPU_HW_U64, 0x3p62, 9, 3, 0},
        {NPU_VOP_LT, NPU_HW_U64, 1, 0x1p63, 1, 0},
        {NPU_VOP_MAX, NPU_HW_U64, 1, 0x1p63, 0x1p63, 0},
        {NPU_VOP_REDUCE_MAX, NPU_HW_U64, 0x1p63, 0, 0x1p63, 0},
        {NPU_VOP_REDUCE_MIN, NPU_HW_U64, 0x1p63, 0, 1, 0},
        {NPU_VOP_LT, NPU_HW_F32, NAN, 1, 0, 0},
        {NPU_VOP_LE, NPU_HW_F64, 1, NAN, 0, 0},
        {NPU_VOP_MIN, NPU_HW_F32, 1, NAN, NAN, 0},
        {NPU_VOP_MAX, NPU_HW_F64, NAN, 1, NAN, 0},
        {NPU_VOP_NEXTAFTER, NPU_HW_F32, 1, 2, 1 + 0x1p-23, 0},
        {NPU_VOP_LGAMMA, NPU_HW_F32, -2, 0, INFINITY, NPU_FP_DIVIDE},
        {NPU_VOP_REDUCE_MAX, NPU_HW_F32, NAN, 0, NAN, 0},
        {NPU_VOP_REDUCE_MIN, NPU_HW_F64, NAN, 0, NAN, 0},
        {NPU_VOP_REDUCE_SUM, NPU_HW_F32, -INFINITY, 0, -INFINITY, 0},
    };

    for (size_t i = 0; i < 2 * sizeof(cases) / sizeof(cases[0]); i++) {
        unsigned int opcode = cases[i / 2].opcode, type = cases[i / 2].type;
        int64_t count = 77, at = i % 2 ? 76 : 9;
        struct fixture_array a = vector_of(count, type, 1, 1), b = fixture_clone(&a);
        struct fixture_array out = vector_of(npu_vop_is_reduction(opcode) ? 1 : count, type, 0, 0);

        fixture_set(&a, at, cases[i / 2].a);
        fixture_set(&b, at, cases[i / 2].b);
        ck_assert_msg(apply(opcode, &out, &a, &b) == cases[i / 2].flags, "case %zu", i / 2);
        ck_assert_msg(ref_close(fixture_get(&out, at % out.layout.count), cases[i / 2].result, 0),
                      "case %zu", i / 2);
    }
}

TEST(a_flag_survives_the_comparison_after_it)
{
    struct fixture_array a = vector_of(40, NPU_HW_F32, 1e30, 2e30), out = fixture_clone(&a);
    struct draft draft = {.ndim = 1, .shape = {40}};
    unsigned int x = draft_load(&draft, &a, NPU_HW_F32);

    x = draft_emit(&draft, NPU_VOP_MUL, NPU_HW_F32, x, x, 0);
    draft_store(&draft, &out, draft_emit(&draft, NPU_VOP_MIN, NPU_HW_F32, x, 0, 0), NPU_HW_F32);
    ck_assert_uint_eq(draft_run(&draft).fp_flags, NPU_FP_OVERFLOW);
}

TEST(sums_do_not_depend_on_variant_memory_or_threads)
{
    static const int64_t shapes[][2] = {{1, 300007}, {3, 700001}, {5, 1999}, {700, 9}};

    for (size_t i = 0; i < 2 * sizeof(shapes) / sizeof(shapes[0]); i++) {
        int64_t kept[2] = {shapes[i / 2][0], shapes[i / 2][1]};
        struct fixture_array in = fixture_array(ref_dense_layout(2, kept), NPU_HW_F32, -1, 1.1);
        struct draft draft = {.ndim = 2, .shape = {kept[0], kept[1]}, .row_dims = 1 << i % 2};
        struct fixture_array out, first;

        kept[i % 2] = 1;
        out = fixture_array(ref_dense_layout(2, kept), NPU_HW_F32, 0, 0);
        first = fixture_clone(&out);
        draft_load(&draft, &in, NPU_HW_F32);
        draft_store(&draft, &out, draft_emit(&draft, NPU_VOP_REDUCE_SUM, NPU_HW_F32, 0, 0, 0),
                    NPU_HW_F32);
        for (int config = 0; config < fixture_config_count(); config++) {
            fixture_configure(config);
            fixture_threads = 1 + 5 * config;
            ck_assert_int_eq(draft_run(&draft).fault, NPU_FAULT_NONE);
            if (!config)
                first = fixture_clone(&out);
            fixture_expect_close(&out, &first, 0, "sum");
        }
        fixture_free_all();
    }
}

TEST_ENGINE(rows_are_scaled_by_their_own_sums)
{
    static const int64_t shapes[][2] = {{3, 20000}, {9, 3000}, {70, 50}, {500, 3}};

    for (size_t i = 0; i < 4 * sizeof(shapes) / sizeof(shapes[0]); i++) {
        const int64_t *shape = shapes[i / 4];
        unsigned int type = NPU_HW_F32 + i % 2, opcode = i / 2 % 2 ? NPU_VOP_DIV : NPU_VOP_SUB;
        struct fixture_array x = fixture_array(ref_random_layout(2, shape, false), type, 0, 1);
        struct fixture_array expected = fixture_clone(&x);
        struct draft draft = {.ndim = 2, .shape = {shape[0], shape[1]}, .row_dims = 2};

        for (int64_t first = 0; first < x.layout.count; first += shape[1]) {
            double sum = 0;

            for (int64_t at = first; at < first + shape[1]; at++)
                sum += fixture_get(&x, at);
            for (int64_t at = first; at < first + shape[1]; at++)
                fixture_set(&expected, at,
                            opcode == NPU_VOP_DIV ? fixture_get(&x, at) / sum
                                                  : fixture_get(&x, at) - sum);
        }
        draft_load(&draft, &x, type);
        draft_emit(&draft, NPU_VOP_REDUCE_SUM, type, 0, 0, 0);
        draft_store(&draft, &x, draft_emit(&draft, opcode, type, 0, 1, 0), type);
        ck_assert_uint_eq(draft_run(&draft).fp_flags, 0);
        fixture_expect_close(&x, &expected, 100 * ref_epsilon(type), "scaled row");
        fixture_free_all();
    }
}
