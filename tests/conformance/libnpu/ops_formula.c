/* SPDX-License-Identifier: MIT */
#include "sample.h"

static npu_status launch(const char *name, npu_dtype type, const struct sample *output,
                         const npu_tensor *inputs, uint32_t input_count, const npu_scalar *scalars,
                         uint32_t scalar_count)
{
    npu_program_args args = NPU_PROGRAM_ARGS_INIT;

    args.inputs = inputs;
    args.input_count = input_count;
    args.outputs = &output->tensor;
    args.output_count = 1;
    args.scalars = scalars;
    args.scalar_count = scalar_count;
    return npu_formula_launch(sample_stream(), npu_formula_find(name), type, &args);
}

/* Its first results, on inputs of the type. NULL if it has fewer. */
static npu_program *spliced(const npu_formula *formula, npu_dtype type, uint32_t results)
{
    npu_formula_argument arguments[NPU_FORMULA_MAX_PARAMETERS];
    uint32_t count = npu_formula_parameter_count(formula);
    npu_program *p;

    OK(npu_program_create("spliced", &p));
    for (uint32_t i = 0; i < count; i++) {
        npu_value value = npu_program_input(p, (int)i, type);

        arguments[i] = (npu_formula_argument){value, NPU_FORMULA_TENSOR, type};
    }
    for (uint32_t i = 0; i < results; i++)
        npu_program_output(p, (int)i, npu_program_formula(p, formula, type, arguments, count, i));
    if (npu_program_finish(p) == NPU_OK)
        return p;
    ck_assert_msg(strstr(npu_last_error(), "has no result"), "%s", npu_last_error());
    npu_program_destroy(p);
    return NULL;
}

TEST(every_formula_builds_in_each_of_its_types)
{
    const npu_formula *formula;
    uint32_t count = 0;

    while ((formula = npu_formula_at(count++))) {
        ck_assert_ptr_eq(npu_formula_find(npu_formula_name(formula)), formula);
        for (npu_dtype type = NPU_BOOL; npu_dtype_size(type); type++) {
            if (!npu_formula_takes(formula, type))
                continue;
            npu_program *program = spliced(formula, type, 1);

            ck_assert_ptr_nonnull(program);
            npu_program_destroy(program);
        }
    }
    ck_assert_uint_gt(count, 100);
}

TEST(every_formula_gives_the_same_launched_and_spliced)
{
    const int64_t length = 19;
    const npu_formula *formula;

    for (uint32_t index = 0; (formula = npu_formula_at(index)); index++) {
        npu_tensor inputs[NPU_FORMULA_MAX_PARAMETERS], outputs[2][NPU_FORMULA_MAX_RESULTS];
        struct sample *results[2][NPU_FORMULA_MAX_RESULTS];
        npu_program_args args = NPU_PROGRAM_ARGS_INIT;
        npu_program *program;
        npu_dtype type;

        sample_case(index);
        do
            type = random_dtype();
        while (!npu_formula_takes(formula, type));
        args.output_count = NPU_FORMULA_MAX_RESULTS;
        while (!(program = spliced(formula, type, args.output_count)))
            args.output_count--;
        args.input_count = npu_formula_parameter_count(formula);
        for (uint32_t i = 0; i < args.input_count; i++)
            inputs[i] = sample_distinct(type, 1, &length, 0, 2)->tensor;
        for (uint32_t i = 0; i < 2 * args.output_count; i++) {
            results[i % 2][i / 2] = sample_output(type, 1, &length);
            outputs[i % 2][i / 2] = results[i % 2][i / 2]->tensor;
        }

        args.row_dims = 1;
        args.inputs = inputs;
        args.outputs = outputs[0];
        OK(npu_formula_launch(sample_stream(), formula, type, &args));
        args.outputs = outputs[1];
        OK(npu_program_launch(sample_stream(), program, &args));
        for (uint32_t i = 0; i < args.output_count; i++) {
            sample_download(results[0][i]);
            memcpy(results[1][i]->values, results[0][i]->values, length * sizeof(double));
            SAMPLE_CHECK(results[1][i], 0);
        }
        npu_program_destroy(program);
    }
}

TEST(each_parameter_converts_its_argument_by_its_own_rule)
{
    const npu_scalar one = npu_scalar_int(1), large = npu_scalar_float(1e5);
    struct sample *result;

    sample_case(0);
    const npu_tensor sum[] = {SAMPLE_OF(NPU_BF16, 1.0078125)->tensor,
                              SAMPLE_OF(NPU_F64, -1.007)->tensor};
    result = SAMPLE_OF(NPU_BF16, 7);
    OK(launch("add", NPU_BF16, result, sum, 2, &one, 1));
    result->values[0] = 0;
    SAMPLE_CHECK(result, 0);

    /* A factor keeps its range if it is one element, and not otherwise. */
    npu_tensor product[] = {SAMPLE_OF(NPU_F16, 0.25, 0.5)->tensor, npu_tensor_immediate(&large)};
    result = SAMPLE_OF(NPU_F32, 0, 0);
    OK(launch("mul", NPU_F16, result, product, 2, NULL, 0));
    result->values[0] = 24992; /* rounded to f16, though the output is wider */
    result->values[1] = 49984;
    SAMPLE_CHECK(result, 0);
    product[1] = SAMPLE_OF(NPU_F32, 1e5, 2)->tensor;
    OK(launch("mul", NPU_F16, result, product, 2, NULL, 0));
    result->values[0] = INFINITY;
    result->values[1] = 1;
    SAMPLE_CHECK(result, 0);

    ck_assert_int_eq(npu_formula_number_type(npu_formula_find("add"), 2, NPU_F16), NPU_F16);
    ck_assert_int_eq(npu_formula_number_type(npu_formula_find("addcmul"), 3, NPU_F16), NPU_F32);
    ck_assert_int_eq(npu_formula_number_type(npu_formula_find("addcmul"), 3, NPU_I8), NPU_I8);
}

TEST(a_number_selects_its_own_form_in_each_launch)
{
    static const double exponents[] = {2, 0.5, 4, 2, -1, 3, -2, 1, -0.5, 0};

    for (size_t i = 0; i < COUNT_OF(exponents); i++) {
        npu_scalar exponent = npu_scalar_float(exponents[i]);
        struct sample *x;

        sample_case(i);
        x = SAMPLE_OF(NPU_F32, 4, 0.25);
        OK(launch("pow", NPU_F32, x, &x->tensor, 1, &exponent, 1));
        x->values[0] = pow(4, exponents[i]);
        x->values[1] = pow(0.25, exponents[i]);
        SAMPLE_CHECK(x, 1e-6);
    }
}

TEST(bad_calls_name_their_cause)
{
    struct sample *x;

    sample_case(0);
    x = SAMPLE_OF(NPU_I32, 1);
    ck_assert_ptr_null(npu_formula_find("nothing"));
    ck_assert_ptr_null(npu_formula_find("bessel_series"));
    ck_assert_ptr_null(npu_formula_find(NULL));
    ck_assert_int_eq(launch("nothing", NPU_I32, x, &x->tensor, 1, NULL, 0),
                     NPU_ERROR_INVALID_ARGUMENT);
    ck_assert(strstr(npu_last_error(), "formula is NULL"));
    ck_assert_int_eq(launch("hardswish", NPU_I32, x, &x->tensor, 1, NULL, 0),
                     NPU_ERROR_NOT_SUPPORTED);
    ck_assert(strstr(npu_last_error(), "hardswish does not take i32"));
    ck_assert_int_eq(launch("clamp", NPU_I32, x, &x->tensor, 1, NULL, 0),
                     NPU_ERROR_INVALID_ARGUMENT);
    ck_assert(strstr(npu_last_error(), "takes 3 inputs and scalars"));
    ck_assert_int_eq(launch("frexp", NPU_F32, x, &x->tensor, 1, NULL, 0),
                     NPU_ERROR_INVALID_ARGUMENT);
    ck_assert(strstr(npu_last_error(), "it has 2 results"));
}
