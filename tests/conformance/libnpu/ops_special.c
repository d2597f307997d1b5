/* SPDX-License-Identifier: MIT */
/* Special functions, against identities. PyTorch's tests compare them with mpmath. */
#include "sample.h"

TEST(incomplete_gamma_of_a_half_and_of_one)
{
    for (int i = 0; i < 12; i++) {
        npu_scalar a = npu_scalar_float(i % 2 ? 0.5 : 1);
        npu_tensor immediate = npu_tensor_immediate(&a);
        int64_t shape[NPU_MAX_DIMS];
        struct sample *x, *lower, *upper;

        sample_case(i);
        x = sample_input(random_dtype(), ref_random_shape(shape, i % 3 ? 3 : 7, 300), shape, 0, 9);
        lower = sample_like(NPU_F64, x);
        upper = sample_like(NPU_F64, x);
        for (int64_t at = 0; at < x->count; at++) {
            upper->values[at] = i % 2 ? erfc(sqrt(x->values[at])) : exp(-x->values[at]);
            lower->values[at] = 1 - upper->values[at];
        }
        OK(npu_lower_gamma(sample_stream(), &lower->tensor, &immediate, &x->tensor));
        OK(npu_upper_gamma(sample_stream(), &upper->tensor, &immediate, &x->tensor));
        SAMPLE_CHECK(lower, 1e-13);
        SAMPLE_CHECK(upper, 1e-13);
    }
}

TEST(airy_works_in_place_and_sets_no_flag)
{
    struct sample *x;

    sample_case(0);
    x = SAMPLE_OF(NPU_F64, 0, -2.338107410459767, 1e6);
    take_overflow_flags();
    OK(npu_airy_ai(sample_stream(), &x->tensor, &x->tensor));
    x->values[0] = 1 / (cbrt(9) * tgamma(2.0 / 3));
    x->values[1] = x->values[2] = 0;
    SAMPLE_CHECK(x, 1e-14);
    ck_assert_uint_eq(take_overflow_flags(), 0);
}

TEST(a_polynomial_stops_at_each_degree_and_at_the_maximum)
{
    npu_scalar zero = npu_scalar_int(0);
    npu_tensor x = npu_tensor_immediate(&zero);
    struct sample *degrees, *out;

    sample_case(0);
    degrees = SAMPLE_OF(NPU_F32, -1, NAN, 0, 2.9, 60, 61, 62);
    out = sample_like(NPU_F64, degrees);
    /* At 0, Legendre's polynomial of degree 2k is (2k choose k) / (-4)^k. */
    memcpy(out->values, (double[]){0, 0, 1, -0.5, tgamma(61) / pow(tgamma(31), 2) / 0x1p60, 0, NAN},
           7 * sizeof(double));
    OK(npu_polynomial(sample_stream(), NPU_LEGENDRE_P, &out->tensor, &x, &degrees->tensor, 61));
    SAMPLE_CHECK(out, 1e-13);
}

TEST(special_functions_name_their_limits_and_bad_arguments)
{
    struct sample *x, *whole, *other;
    npu_stream *stream;
    npu_tensor deep;

    sample_case(0);
    stream = sample_stream();
    x = SAMPLE_OF(NPU_F32, 1, 2);
    whole = SAMPLE_OF(NPU_I32, 1, 2);
    other = SAMPLE_OF(NPU_F32, 1, 2, 3);
    deep = npu_tensor_dense(x->tensor.data, NPU_F32, 8, (int64_t[]){1, 1, 1, 1, 1, 1, 1, 2});
    FAILS(NPU_ERROR_LIMIT, "8 dimensions", npu_airy_ai(stream, &deep, &deep));
    INVALID("output", npu_airy_ai(stream, &whole->tensor, &x->tensor));
    INVALID("a is NULL", npu_lower_gamma(stream, &x->tensor, NULL, &x->tensor));
    INVALID("x has the shape", npu_upper_gamma(stream, &x->tensor, &x->tensor, &other->tensor));
    INVALID("family", npu_polynomial(stream, 12, &x->tensor, &x->tensor, &x->tensor, 2));
    INVALID("max_degree",
            npu_polynomial(stream, NPU_HERMITE_H, &x->tensor, &x->tensor, &x->tensor, -1));
    FAILS(NPU_ERROR_LIMIT, "max_degree",
          npu_polynomial(stream, NPU_LAGUERRE_L, &x->tensor, &x->tensor, &x->tensor,
                         NPU_POLYNOMIAL_MAX_DEGREE + 1));
}
