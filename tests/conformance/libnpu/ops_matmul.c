/* SPDX-License-Identifier: MIT */
#include "sample.h"

static npu_dtype random_integer_dtype(void)
{
    return ref_between(NPU_U8, NPU_I64);
}

/* A product whose factors each lack some of the batch. */
struct product {
    int ndim;
    int64_t shape[4], a_shape[4], b_shape[4], depth;
    struct sample *a, *b;
};

static struct product random_product(npu_dtype dtype)
{
    struct product p = {.ndim = (int)ref_between(2, 4), .depth = ref_between(0, 12)};
    int last = p.ndim - 1;

    for (int d = 0; d < p.ndim; d++) {
        p.shape[d] = ref_between(ref_between(0, 30) > 0, d < last - 1 ? 3 : d == last ? 20 : 9);
        p.a_shape[d] = d >= last - 1 || ref_between(0, 2) ? p.shape[d] : 1;
        p.b_shape[d] = d >= last - 1 || ref_between(0, 2) ? p.shape[d] : 1;
    }
    p.a_shape[last] = p.b_shape[last - 1] = p.depth;

    int skipped = (int)ref_between(0, p.ndim - 2);
    double low = dtype == NPU_U8 ? 0 : -2;

    p.a = sample_input(dtype, p.ndim, p.a_shape, low, 3);
    p.b = sample_input(dtype, p.ndim - skipped, p.b_shape + skipped, low, 3);
    return p;
}

/* The positions in a and b of term k of the product's element i. */
static void find_term(const struct product *p, int64_t i, int64_t k, int64_t *in_a, int64_t *in_b)
{
    int64_t rows = p->shape[p->ndim - 2], columns = p->shape[p->ndim - 1], shape[4];

    memcpy(shape, p->shape, sizeof(shape));
    shape[p->ndim - 1] = p->depth;
    *in_a = sample_position(p->a, p->ndim, shape, i / columns * p->depth + k);
    shape[p->ndim - 2] = p->depth;
    shape[p->ndim - 1] = columns;
    *in_b = sample_position(p->b, p->ndim, shape,
                            (i / columns / rows * p->depth + k) * columns + i % columns);
}

TEST(products_equal_the_reference)
{
    for (int seed = 0; seed < 80; seed++) {
        sample_case(seed);
        bool real = seed % 3;
        npu_dtype dtype = real ? random_float_dtype() : random_integer_dtype();
        struct product p = random_product(dtype);
        struct sample *out = sample_output(seed % 2 || dtype == NPU_F64 ? dtype
                                           : real                       ? NPU_F32
                                                                        : NPU_I32,
                                           p.ndim, p.shape);
        int addend_ndim = (int)ref_between(0, p.ndim);
        struct sample *addend =
            sample_input(dtype, addend_ndim, p.shape + p.ndim - addend_ndim, 0, 5);
        npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;

        options.alpha = real ? ref_uniform(-1, 1) : 2;
        options.beta = real ? ref_uniform(-1, 1) : -1;
        options.addend = seed % 4 ? &addend->tensor : NULL;
        options.activation = real && seed % 5 == 0 ? NPU_ACTIVATION_RELU : NPU_ACTIVATION_NONE;
        OK(npu_matmul(sample_stream(), &out->tensor, &p.a->tensor, &p.b->tensor, &options));

        for (int64_t i = 0, in_a, in_b; i < out->count; i++) {
            double sum = 0;

            for (int64_t k = 0; k < p.depth; k++) {
                find_term(&p, i, k, &in_a, &in_b);
                sum += p.a->values[in_a] * p.b->values[in_b];
            }
            sum = options.alpha * sum +
                  (options.addend ? options.beta * sample_at(addend, out, i) : 0);
            out->values[i] = options.activation && sum < 0 ? 0 : sum;
        }
        SAMPLE_CHECK(out, real ? tolerance_for(dtype) : 0);
    }
}

TEST(gradients_are_summed_over_broadcast_dimensions)
{
    for (int seed = 0; seed < 40; seed++) {
        sample_case(seed);
        npu_dtype dtype = random_float_dtype();
        struct product p = random_product(dtype);
        struct sample *grad = sample_input(dtype, p.ndim, p.shape, -1, 1);
        struct sample *grad_a = sample_like(dtype, p.a), *grad_b = sample_like(dtype, p.b);
        struct sample *grad_bias =
            sample_output(dtype, 1 + seed % 2, p.shape + p.ndim - 1 - seed % 2);

        OK(npu_matmul_backward(sample_stream(), &grad_a->tensor, &grad_b->tensor,
                               &grad_bias->tensor, &grad->tensor, &p.a->tensor, &p.b->tensor));
        for (int64_t i = 0, in_a, in_b; i < grad->count; i++) {
            grad_bias->values[i % grad_bias->count] += grad->values[i];
            for (int64_t k = 0; k < p.depth; k++) {
                find_term(&p, i, k, &in_a, &in_b);
                grad_a->values[in_a] += grad->values[i] * p.b->values[in_b];
                grad_b->values[in_b] += grad->values[i] * p.a->values[in_a];
            }
        }
        SAMPLE_CHECK(grad_a, tolerance_for(dtype));
        SAMPLE_CHECK(grad_b, tolerance_for(dtype));
        SAMPLE_CHECK(grad_bias, tolerance_for(dtype));
    }
}

TEST(the_output_can_be_the_addend_and_is_not_read_when_beta_is_zero)
{
    sample_case(0);
    struct sample *a = SAMPLE_OF(NPU_F32, 2, 3), *out = SAMPLE_OF(NPU_F32, NAN, 1, INFINITY, 1);
    npu_tensor column = npu_tensor_dense(a->tensor.data, NPU_F32, 2, (int64_t[]){2, 1});
    npu_tensor row = npu_tensor_dense(a->tensor.data, NPU_F32, 2, (int64_t[]){1, 2});
    npu_tensor square = npu_tensor_dense(out->tensor.data, NPU_F32, 2, (int64_t[]){2, 2});
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;

    options.addend = &square;
    for (int beta = 0; beta < 2; beta++) {
        options.beta = beta;
        OK(npu_matmul(sample_stream(), &square, &column, &row, &options));
    }
    memcpy(out->values, (double[]){8, 12, 12, 18}, 4 * sizeof(double));
    SAMPLE_CHECK(out, 0);
}

/* Element (i, j) is depth * i * j. It takes the worker pool, several blocks, and lanes. */
TEST_LOOP(large_products_are_exact, 2)
{
    sample_case(_i);
    npu_stream *stream = sample_stream();
    int64_t size = _i ? 12 : 150, depth = _i ? 20000 : 700;
    npu_tensor steps = npu_tensor_dense(new_device_memory(0, size * 4), NPU_F32, 1, &size);
    npu_tensor a =
        npu_tensor_dense(new_pinned_memory(size * depth * 4), NPU_F32, 2, (int64_t[]){size, depth});
    npu_tensor b = {a.data, NPU_F32, 2, {depth, size}, {1, depth}, 0};
    struct sample *out = sample_output(NPU_F32, 2, (int64_t[]){size, size});

    OK(npu_arange(stream, &steps, npu_scalar_int(0), npu_scalar_int(1)));
    steps = npu_tensor_dense(steps.data, NPU_F32, 2, (int64_t[]){size, 1});
    OK(npu_copy_tensor(stream, &a, &steps));
    OK(npu_matmul(stream, &out->tensor, &a, &b, NULL));
    for (int64_t i = 0; i < size; i++) {
        for (int64_t j = 0; j < size; j++)
            out->values[i * size + j] = (double)(depth * i * j);
    }
    SAMPLE_CHECK(out, 0);
}

TEST(bad_arguments_are_named)
{
    sample_case(0);
    npu_stream *stream = sample_stream();
    const npu_tensor *a = &sample_output(NPU_F32, 2, (int64_t[]){2, 3})->tensor;
    const npu_tensor *b = &sample_output(NPU_F32, 2, (int64_t[]){3, 3})->tensor;
    const npu_tensor *out = &sample_output(NPU_F32, 2, (int64_t[]){2, 3})->tensor;
    const npu_tensor *batch = &sample_output(NPU_F32, 3, (int64_t[]){2, 3, 3})->tensor;
    const npu_tensor *whole = &sample_output(NPU_I32, 2, (int64_t[]){3, 3})->tensor;
    const npu_tensor *whole_out = &sample_output(NPU_I32, 2, (int64_t[]){3, 3})->tensor;
    const npu_matmul_options good = NPU_MATMUL_OPTIONS_INIT;
    npu_matmul_options options[] = {good, good, good, good, good};
    npu_tensor foreign = npu_tensor_dense(options, NPU_F32, 2, b->shape);

    options[0].struct_size = 8;
    options[1].activation = 99;
    options[2].tiling.rows = NPU_TILING_MAX + 1;
    options[3].addend = b;
    options[4].alpha = 0.5;
    INVALID("stream", npu_matmul(NULL, out, a, b, NULL));
    INVALID("output is NULL", npu_matmul(stream, NULL, a, b, NULL));
    INVALID("b is NULL", npu_matmul(stream, out, a, NULL, NULL));
    INVALID("b", npu_matmul(stream, out, a, &foreign, NULL));
    INVALID("a has 3 columns, but b has 2 rows", npu_matmul(stream, out, a, a, NULL));
    INVALID("output has the shape [2, 3]", npu_matmul(stream, out, b, b, NULL));
    INVALID("b has 3 dimensions", npu_matmul(stream, out, a, batch, NULL));
    INVALID("b is i32", npu_matmul(stream, out, a, whole, NULL));
    INVALID("a overlaps", npu_matmul(stream, a, a, b, NULL));
    INVALID("struct_size", npu_matmul(stream, out, a, b, &options[0]));
    INVALID("activation", npu_matmul(stream, out, a, b, &options[1]));
    INVALID("tiling", npu_matmul(stream, out, a, b, &options[2]));
    INVALID("addend", npu_matmul(stream, out, a, b, &options[3]));
    INVALID("whole numbers", npu_matmul(stream, whole_out, whole, whole, &options[4]));
    INVALID("grad_a", npu_matmul_backward(stream, b, NULL, NULL, out, a, b));
    INVALID("grad_addend", npu_matmul_backward(stream, NULL, NULL, b, out, a, b));
    OK(npu_stream_synchronize(stream));
}
