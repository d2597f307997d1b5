/* SPDX-License-Identifier: MIT */
/* Operators on the wide unsigned integers and the floats of 8 bits. */
#include "sample.h"

TEST(unsigned_integers_with_the_top_bit_set_stay_positive)
{
    for (npu_dtype type = NPU_U16; type <= NPU_U64; type++) {
        double top = ldexp(1, 8 * (int)npu_dtype_size(type) - 1);
        const struct {
            npu_op op;
            double results[2];
        } cases[] = {
            {NPU_OP_MAX, {top, top}},         {NPU_OP_LT, {0, 1}},
            {NPU_OP_FLOOR_DIV, {top / 2, 0}}, {NPU_OP_REMAINDER, {0, 4}},
            {NPU_OP_SHR, {top / 4, 0}},       {NPU_OP_MUL, {0, 0}},
        };
        struct sample *a, *b, *out, *sum;

        sample_case(type);
        a = SAMPLE_OF(type, top, 4);
        b = SAMPLE_OF(type, 2, top);
        out = sample_like(type, a);
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            OK(npu_binary(sample_stream(), cases[i].op, &out->tensor, &a->tensor, &b->tensor));
            memcpy(out->values, cases[i].results, sizeof(cases[i].results));
            SAMPLE_CHECK(out, 0);
        }
        sum = sample_output(NPU_F64, 0, NULL);
        sum->values[0] = top + 4;
        OK(npu_reduce(sample_stream(), NPU_REDUCE_SUM, &sum->tensor, &a->tensor, 1));
        SAMPLE_CHECK(sum, 0);
    }
}

TEST(products_take_the_types_as_they_are)
{
    for (npu_dtype type = NPU_U16; type <= NPU_F8E5M2; type++) {
        struct sample *a, *b, *out;

        sample_case(type);
        a = sample_input(type, 2, (int64_t[]){5, 9}, 0, 3);
        b = sample_input(type, 2, (int64_t[]){9, 20}, 0, 3);
        out = sample_output(type, 2, (int64_t[]){5, 20});
        for (int at = 0; at < 5 * 20 * 9; at++)
            out->values[at / 9] +=
                a->values[at / 180 * 9 + at % 9] * b->values[at % 9 * 20 + at / 9 % 20];
        OK(npu_matmul(sample_stream(), &out->tensor, &a->tensor, &b->tensor, NULL));
        SAMPLE_CHECK(out, 0);
    }
}

struct scaled {
    struct sample *values, *scales;
    npu_scaled_matrix matrix;
    int64_t block[2];
};

static struct scaled random_scaled(int64_t rows, int64_t columns)
{
    struct scaled made = {.matrix = NPU_SCALED_MATRIX_INIT};
    int64_t shape[] = {rows, columns}, blocks[2];

    made.matrix.block_rows = ref_between(0, 5);
    made.matrix.block_columns = ref_between(0, 5);
    for (int d = 0; d < 2; d++) {
        int64_t block = d ? made.matrix.block_columns : made.matrix.block_rows;

        made.block[d] = block ? block : INT64_MAX;
        blocks[d] = block ? (shape[d] + block - 1) / block : 1;
    }
    made.values = sample_input(ref_between(NPU_F8E4M3, NPU_F8E5M2), 2, shape, -2, 2);
    made.scales = ref_between(0, 2) ? sample_input(NPU_F32, 2, blocks, 0, 2)
                                    : sample_input(NPU_U8, 2, blocks, 124, 129);
    made.matrix.values = &made.values->tensor;
    made.matrix.scales = &made.scales->tensor;
    return made;
}

static double element_of(const struct scaled *of, int64_t row, int64_t column)
{
    double scale =
        of->scales
            ->values[row / of->block[0] * of->scales->tensor.shape[1] + column / of->block[1]];

    return of->values->values[row * of->values->tensor.shape[1] + column] *
           (of->scales->tensor.dtype == NPU_U8 ? exp2(scale - 127) : scale);
}

TEST(scaled_products_match_a_reference)
{
    for (int i = 0; i < 40; i++) {
        struct sample *out, *bias, *divisor;
        int64_t rows, depth, columns;
        struct scaled a, b;

        sample_case(i);
        rows = ref_between(0, 12), depth = ref_between(0, 20), columns = ref_between(1, 20);
        a = random_scaled(rows, depth);
        b = random_scaled(depth, columns);
        out = sample_output(random_float_dtype(), 2, (int64_t[]){rows, columns});
        bias = i & 1 ? sample_input(NPU_BF16, 1, &columns, -1, 1) : NULL;
        divisor = i & 2 ? SAMPLE_OF(NPU_F32, 3) : NULL;
        for (int64_t at = 0; at < out->count; at++) {
            double sum = bias ? bias->values[at % columns] : 0;

            for (int64_t k = 0; k < depth; k++)
                sum += element_of(&a, at / columns, k) * element_of(&b, k, at % columns);
            out->values[at] = divisor ? sum / 3 : sum;
        }
        OK(npu_scaled_matmul(sample_stream(), &out->tensor, &a.matrix, &b.matrix, tensor_of(bias),
                             tensor_of(divisor)));
        SAMPLE_CHECK(out, 2e-5);
    }
}

TEST(a_scaled_product_names_a_bad_argument)
{
    struct scaled a, b;
    npu_tensor *out;

    sample_case(0);
    a = random_scaled(6, 7);
    b = random_scaled(7, 8);
    out = &sample_output(NPU_F32, 2, (int64_t[]){6, 8})->tensor;
    INVALID("b is NULL", npu_scaled_matmul(sample_stream(), out, &a.matrix, NULL, NULL, NULL));
    INVALID("columns", npu_scaled_matmul(sample_stream(), out, &b.matrix, &a.matrix, NULL, NULL));
    INVALID("bias",
            npu_scaled_matmul(sample_stream(), out, &a.matrix, &b.matrix, a.matrix.values, NULL));
    b.matrix.scales = out;
    INVALID("b->scales", npu_scaled_matmul(sample_stream(), out, &a.matrix, &b.matrix, NULL, NULL));
    a.matrix.block_rows = -1;
    INVALID("block size",
            npu_scaled_matmul(sample_stream(), out, &a.matrix, &b.matrix, NULL, NULL));
}
