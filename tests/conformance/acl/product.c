// SPDX-License-Identifier: MIT
/* Matrix products, and operators with a window. */
#include <aclnnop/aclnn_avgpool2d.h>
#include <aclnnop/aclnn_batch_matmul.h>
#include <aclnnop/aclnn_convolution.h>
#include <aclnnop/aclnn_ger.h>
#include <aclnnop/aclnn_im2col.h>
#include <aclnnop/aclnn_matmul.h>
#include <aclnnop/aclnn_max_pool.h>
#include <aclnnop/aclnn_mm.h>
#include <aclnnop/aclnn_mv.h>
#include <aclnnop/aclnn_trans_matmul_weight.h>
#include <aclnnop/aclnn_triangular_solve.h>
#include <aclnnop/aclnn_upsample_nearest_2d.h>
#include <aclnnop/aclnn_weight_quant_batch_matmul_v2.h>

#include "common.h"

TEST(products)
{
    aclTensor *a = FLOATS(SHAPE(2, 2), 1, 2, 3, 4), *v = FLOATS(SHAPE(2), 1, 10);
    aclTensor *batch = TENSOR(ACL_FLOAT16, SHAPE(2, 2, 1), 1, 0, 1, 1), *copy = ANY(2, 2);

    GIVES(ANY(2, 2), RUN(Mm, a, a, out, 2), 7, 10, 15, 22);
    GIVES(ANY(2), RUN(Mv, a, v, out, 0), 21, 43);
    GIVES(ANY(2, 2), RUN(Ger, v, FLOATS(SHAPE(2), 2, 3), out), 2, 3, 20, 30);
    GIVES(ANY(2, 2, 1), RUN(Matmul, a, batch, out, 1), 1, 3, 3, 7);
    GIVES(ANY(2, 1), RUN(Matmul, v, batch, out, 1), 1, 11);
    GIVES(random_tensor(ACL_FLOAT, (struct shape){0}), RUN(Matmul, v, v, out, 0), 101);
    GIVES(ANY(2, 1, 1), RUN(BatchMatMul, FLOATS(SHAPE(1, 1, 2), 2, 3), batch, out, 0), 2, 5);

    aclTensor *b = FLOATS(SHAPE(2, 1), 7, 29);

    GIVES(ANY(2, 1), RUN(TriangularSolve, b, a, false, false, false, out, copy), 7, 2);
    GIVES(ANY(2, 1), RUN(TriangularSolve, b, a, true, true, true, out, copy), 7, 15);
    HOLDS(copy, 1, 2, 3, 4);

    INVALID("self has 2 columns, but mat2 has 3 rows", PLAN(Mm, a, ANY(3, 2), copy, 0));
    INVALID("mat2 has 3 dimensions, not 2", PLAN(Mm, a, batch, copy, 0));
    INVALID("whose batch", PLAN(Matmul, ANY(3, 2, 2), batch, copy, 0));
    INVALID("out has the shape [2, 2], not [2]", PLAN(Mv, a, v, copy, 0));
    INVALID("cubeMathType has the value 4", PLAN(Mm, a, a, copy, 4));
    INVALID("A has the shape [2, 1]", PLAN(TriangularSolve, b, b, false, false, false, b, copy));
}

TEST(a_prepared_weight_multiplies)
{
    const int64_t stored[] = {3, 2}, used[] = {2, 3}, strides[] = {1, 2}, length = 6;
    const float values[] = {1, 2, 3, 4, 5, 6};
    uint64_t size;

    OK(aclnnCalculateMatmulWeightSizeV2(INTS(3, 2), ACL_FLOAT, &size));

    void *memory = device_memory(size);
    aclTensor *weight =
        aclCreateTensor(used, 2, ACL_FLOAT, strides, 0, ACL_FORMAT_FRACTAL_NZ, &length, 1, memory);

    OK(aclrtMemcpy(memory, size, values, sizeof(values), ACL_MEMCPY_HOST_TO_DEVICE));
    RUN(TransMatmulWeight,
        aclCreateTensor(stored, 2, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, stored, 2, memory));
    GIVES(ANY(1, 3), RUN(Mm, FLOATS(SHAPE(1, 2), 1, 10), weight, out, 2), 21, 43, 65);
    INVALID("tensorShape", aclnnCalculateMatmulWeightSizeV2(INTS(3, -2), ACL_FLOAT, &size));
    INVALID("mmWeightRef has 1 dimensions", PLAN(TransMatmulWeight, ANY(3)));
}

enum {
    ROWS = 3,
    DEPTH = 64,
    COLUMNS = 6
};

/* Random integers of 4 or 8 bits, with a stride of 1 along either dimension. */
static aclTensor *quantized_weight(aclDataType type, bool along_depth, int *out_values)
{
    const int64_t shape[] = {DEPTH, COLUMNS};
    const int64_t strides[] = {along_depth ? 1 : COLUMNS, along_depth ? DEPTH : 1}, offset = 2;
    uint8_t bytes[DEPTH * COLUMNS + 2] = {0};
    void *memory = device_memory(sizeof(bytes));
    int limit = type == ACL_INT4 ? 8 : 128;

    for (int i = 0; i < DEPTH * COLUMNS; i++) {
        int64_t at = offset + i / COLUMNS * strides[0] + i % COLUMNS * strides[1];

        out_values[i] = (int)ref_between(-limit, limit - 1);
        if (type == ACL_INT4)
            bytes[at / 2] |= (out_values[i] & 15) << at % 2 * 4;
        else
            bytes[at] = out_values[i];
    }
    OK(aclrtMemcpy(memory, sizeof(bytes), bytes, sizeof(bytes), ACL_MEMCPY_HOST_TO_DEVICE));
    return aclCreateTensor(shape, 2, type, strides, offset, ACL_FORMAT_ND, NULL, 0, memory);
}

TEST(quantized_products)
{
    int integers[DEPTH * COLUMNS];
    aclTensor *x = random_tensor(ACL_FLOAT16, SHAPE(ROWS, DEPTH)), *y = ANY(ROWS, COLUMNS);
    aclTensor *bias = ANY(COLUMNS), *weight = NULL;
    const double *inputs = values_of(x), *biases = values_of(bias);

    for (int form = 0; form < 8; form++) {
        int group = form & 4 ? 32 : DEPTH;
        aclTensor *scale = random_tensor(ACL_FLOAT16, SHAPE(DEPTH / group, COLUMNS));
        aclTensor *offset = random_tensor(ACL_FLOAT16, SHAPE(DEPTH / group, COLUMNS));
        const double *scales = values_of(scale), *offsets = values_of(offset);
        double expected[ROWS * COLUMNS];

        weight = quantized_weight(form & 1 ? ACL_INT4 : ACL_INT8, form & 2, integers);
        for (int i = 0; i < ROWS * COLUMNS; i++) {
            int column = i % COLUMNS;

            expected[i] = biases[column];
            for (int k = 0; k < DEPTH; k++)
                expected[i] +=
                    inputs[i / COLUMNS * DEPTH + k] *
                    (integers[k * COLUMNS + column] + offsets[k / group * COLUMNS + column]) *
                    scales[k / group * COLUMNS + column];
        }
        RUN(WeightQuantBatchMatmulV2, x, weight, scale, offset, NULL, NULL, bias, group % DEPTH, y);
        HOLDS_ARRAY(y, expected, COUNT_OF(expected), 1e-3);
    }

    INVALID("antiquantScale has the shape [3, 6]",
            PLAN(WeightQuantBatchMatmulV2, x, weight, y, NULL, NULL, NULL, NULL, 32, y));
    INVALID("weight is ACL_FLOAT", PLAN(WeightQuantBatchMatmulV2, x, ANY(DEPTH, COLUMNS), bias,
                                        NULL, NULL, NULL, NULL, 0, y));
    FAILS(ACL_ERROR_FEATURE_UNSUPPORTED, "quantScale is not implemented",
          PLAN(WeightQuantBatchMatmulV2, x, weight, bias, NULL, bias, NULL, NULL, 0, y));
}

TEST(windows)
{
    aclTensor *line = FLOATS(SHAPE(1, 1, 3), 1, 2, 3), *taps = FLOATS(SHAPE(1, 1, 2), 1, 10);
    aclTensor *image = FLOATS(SHAPE(1, 2, 3), 1, 5, 3, 4, 2, 6);
    aclIntArray *zero = INTS(0), *one = INTS(1), *two = INTS(2);

    GIVES(
        ANY(1, 1, 3),
        RUN(Convolution, line, taps, FLOATS(SHAPE(1), 0.5), one, one, two, false, NULL, 1, out, 0),
        20.5, 31.5, 2.5);
    GIVES(ANY(1, 1, 7), RUN(Convolution, line, taps, NULL, two, zero, one, true, one, 1, out, 0), 1,
          10, 2, 20, 3, 30, 0);
    GIVES(ANY(1, 1, 2),
          RUN(AvgPool2d, image, two, aclCreateIntArray(NULL, 0), zero, true, true, 0, 0, out), 3,
          4.5);
    GIVES(ANY(1, 2, 2), RUN(AvgPool2d, image, two, two, one, false, false, 0, 0, out), 1, 4, 4, 4);
    GIVES(ANY(1, 1, 1), RUN(AvgPool2d, image, two, two, zero, false, true, 3, 0, out), 4);
    GIVES(ANY(1, 2, 2),
          RUN(MaxPool, image, INTS(1, 2), INTS(1, 2), 0, INTS(0, 0, 1, 1), one, 0, out), 1, 5, 4,
          6);
    GIVES(ANY(4, 2), RUN(Im2col, image, two, one, zero, one, out), 1, 5, 5, 3, 4, 2, 2, 6);
    GIVES(ANY(1, 1, 7), RUN(UpsampleNearest2d, image, INTS(1, 7), out), 1, 1, 1, 5, 5, 3, 3);

    INVALID("output has the shape [1, 1, 3], not [1, 1, 2]",
            PLAN(Convolution, line, taps, NULL, one, zero, one, false, NULL, 1, line, 0));
    INVALID("weight has the shape",
            PLAN(Convolution, line, taps, NULL, one, zero, one, false, NULL, 2, line, 0));
    INVALID("stride has the value 0",
            PLAN(Convolution, line, taps, NULL, zero, zero, one, false, NULL, 1, line, 0));
    INVALID("smaller than the kernel", PLAN(Im2col, image, INTS(3), one, zero, one, image));
    INVALID("paddings has the value 2",
            PLAN(AvgPool2d, image, two, two, two, false, true, 0, 0, image));
    FAILS(ACL_ERROR_FEATURE_UNSUPPORTED, "pads differs",
          PLAN(MaxPool, image, two, two, 0, INTS(0, 1, 0, 1), one, 0, image));
    FAILS(ACL_ERROR_FEATURE_UNSUPPORTED, "autoPad",
          PLAN(MaxPool, image, two, two, 1, zero, one, 0, image));
}

TEST(output_padding_is_less_than_a_step)
{
    aclTensor *line = ANY(1, 1, 4), *tap = ANY(1, 1, 1);
    aclIntArray *zero = INTS(0), *one = INTS(1), *two = INTS(2);

    INVALID("outputPadding has the value 1",
            PLAN(Convolution, line, tap, NULL, two, zero, one, false, one, 1, ANY(1, 1, 2), 0));
    INVALID("outputPadding has the value 2",
            PLAN(Convolution, line, tap, NULL, two, zero, one, true, two, 1, ANY(1, 1, 9), 0));
    RUN(Convolution, line, tap, NULL, one, zero, two, true, one, 1, ANY(1, 1, 5), 0);
    RUN(Convolution, line, tap, NULL, one, zero, one, false, zero, 1, ANY(1, 1, 4), 0);
}
