/* SPDX-License-Identifier: MIT */
#include "sample.h"

static npu_dtype random_real(void)
{
    static const npu_dtype types[] = {NPU_F16, NPU_BF16, NPU_F32};

    return types[ref_between(0, 2)];
}

static int integer_at(const struct sample *values, npu_weight_format format, int64_t k, int64_t n)
{
    int64_t row = format == NPU_WEIGHT_I4_ALONG_K ? k / 2 : k;
    int64_t column = format == NPU_WEIGHT_I4_ALONG_N ? n / 2 : n;
    int byte = (int)values->values[row * values->tensor.shape[1] + column];

    if (format == NPU_WEIGHT_I8)
        return byte;
    return ((byte >> (format == NPU_WEIGHT_I4_ALONG_K ? k : n) % 2 * 4 & 15) ^ 8) - 8;
}

TEST(products_equal_the_reference)
{
    for (int seed = 0; seed < 60; seed++) {
        sample_case(seed);
        npu_quantized_weight weight = NPU_QUANTIZED_WEIGHT_INIT;
        npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;
        int64_t batch = ref_between(seed != 5, 2), rows = ref_between(1, 4);
        int64_t depth = seed % 2 ? 32 : ref_between(0, 20) * (seed > 4);
        int64_t columns = ref_between(1, 9), size = seed % 4 ? ref_between(1, 4) * 4 : 0;
        const int64_t terms[] = {size ? (depth + size - 1) / size : 1, columns};

        weight.format = seed % 3;
        weight.group_size = size;

        struct sample *a = sample_input(random_real(), 3, (int64_t[]){batch, rows, depth}, -1, 1);
        struct sample *values = sample_input(
            NPU_I8, 2,
            (int64_t[]){weight.format == NPU_WEIGHT_I4_ALONG_K ? (depth + 1) / 2 : depth,
                        weight.format == NPU_WEIGHT_I4_ALONG_N ? (columns + 1) / 2 : columns},
            -128, 127);
        struct sample *scale = sample_input(random_real(), 2, terms, -0.02, 0.02);
        int offset_ndim = (int)ref_between(0, 2);
        struct sample *offset =
            sample_input(random_real(), offset_ndim, terms + 2 - offset_ndim, -4, 4);
        struct sample *bias = sample_input(random_real(), 1, &columns, -1, 1);
        struct sample *out = sample_output(random_real(), 3, (int64_t[]){batch, rows, columns});

        weight.values = &values->tensor;
        weight.scale = &scale->tensor;
        weight.offset = ref_between(0, 1) ? &offset->tensor : NULL;
        options.addend = &bias->tensor;
        options.alpha = 0.5;
        OK(npu_quantized_matmul(sample_stream(), &out->tensor, &a->tensor, &weight,
                                seed % 5 ? &options : NULL));

        for (int64_t i = 0; i < out->count; i++) {
            int64_t n = i % columns;
            double sum = 0;

            for (int64_t k = 0; k < depth; k++) {
                int64_t term = (size ? k / size : 0) * columns + n;

                sum += a->values[i / columns * depth + k] * scale->values[term] *
                       (integer_at(values, weight.format, k, n) +
                        (weight.offset ? sample_at(offset, scale, term) : 0));
            }
            out->values[i] = seed % 5 ? sum / 2 + bias->values[n] : sum;
        }
        SAMPLE_CHECK(out, 2e-5);
    }
}

/* A language model's layout, large enough for the worker pool. Column n holds n % 100 throughout.
 */
TEST_LOOP(large_products_are_exact, 2)
{
    sample_case(0);
    npu_stream *stream = sample_stream();
    const int64_t rows = _i ? 7 : 1, depth = 576, columns = 400, groups = depth / 32;
    int8_t *bytes = new_pinned_memory(columns * depth);
    npu_tensor values = {bytes, NPU_I8, 2, {depth, columns}, {1, depth}, 0};
    npu_tensor scale = {
        new_device_memory(0, columns * groups * 2), NPU_F16, 2, {groups, columns}, {1, groups}, 0};
    npu_tensor a = npu_tensor_dense(new_device_memory(0, rows * depth * 2), NPU_F16, 2,
                                    (int64_t[]){rows, depth});
    struct sample *out = sample_output(NPU_F32, 2, (int64_t[]){rows, columns});
    const npu_quantized_weight weight = {sizeof(weight), &values, &scale, .group_size = 32};

    for (int64_t n = 0; n < columns; n++)
        memset(bytes + n * depth, (int)(n % 100), depth);
    OK(npu_fill(stream, &scale, npu_scalar_float(0.25)));
    OK(npu_fill(stream, &a, npu_scalar_float(2)));
    OK(npu_quantized_matmul(stream, &out->tensor, &a, &weight, NULL));
    for (int64_t i = 0; i < out->count; i++)
        out->values[i] = (double)(i % 100 * depth) / 2;
    SAMPLE_CHECK(out, 0);
}

TEST(bad_arguments_are_named)
{
    sample_case(0);
    npu_stream *stream = sample_stream();
    const npu_tensor *a = &sample_output(NPU_F32, 2, (int64_t[]){2, 4})->tensor;
    const npu_tensor *out = &sample_output(NPU_F32, 2, (int64_t[]){2, 3})->tensor;
    const npu_tensor *values = &sample_output(NPU_I8, 2, (int64_t[]){4, 3})->tensor;
    const npu_tensor *scale = &sample_output(NPU_F16, 2, (int64_t[]){2, 3})->tensor;
    const npu_tensor *wide = &sample_output(NPU_F64, 2, (int64_t[]){2, 3})->tensor;
    const npu_tensor *tall = &sample_output(NPU_F32, 2, (int64_t[]){3, 4})->tensor;
    const npu_quantized_weight good = {sizeof(good), values, scale, .group_size = 2};
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;
    npu_quantized_weight weight;

#define REFUSED(change, text)                                                                      \
    weight = good;                                                                                 \
    weight.change;                                                                                 \
    INVALID(text, npu_quantized_matmul(stream, out, a, &weight, NULL))

    REFUSED(struct_size = 8, "weight has the struct_size");
    REFUSED(values = NULL, "weight->values is NULL");
    REFUSED(values = scale, "weight->values is f16");
    REFUSED(format = NPU_WEIGHT_I4_ALONG_K, "weight->values has the shape [4, 3], not [2, 3]");
    REFUSED(format = 3, "weight->format");
    REFUSED(group_size = -1, "weight->group_size");
    REFUSED(group_size = 1, "weight->scale has the shape [2, 3], which does not broadcast");
    REFUSED(scale = NULL, "weight->scale is NULL");
    REFUSED(scale = out, "weight->scale overlaps");
    REFUSED(offset = wide, "weight->offset is f64");
    INVALID("stream", npu_quantized_matmul(NULL, out, a, &good, NULL));
    INVALID("weight is NULL", npu_quantized_matmul(stream, out, a, NULL, NULL));
    INVALID("output is f64", npu_quantized_matmul(stream, wide, a, &good, NULL));
    INVALID("a is i8", npu_quantized_matmul(stream, out, values, &good, NULL));
    INVALID("output has the shape", npu_quantized_matmul(stream, out, tall, &good, NULL));
    options.addend = a;
    INVALID("addend", npu_quantized_matmul(stream, out, a, &good, &options));
    OK(npu_quantized_matmul(stream, out, a, &good, NULL));
    OK(npu_stream_synchronize(stream));
}
