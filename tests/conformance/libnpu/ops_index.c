/* SPDX-License-Identifier: MIT */
#include "sample.h"

/* An input of indices from low to high, both included. */
static struct sample *sample_indices(int ndim, const int64_t *shape, int64_t low, int64_t high)
{
    struct sample *indices = sample_distinct(ref_between(NPU_I32, NPU_I64), ndim, shape, 0, 0);

    for (int64_t i = 0; i < indices->count; i++)
        indices->values[i] = (double)ref_between(low, high);
    sample_upload(indices);
    return indices;
}

/* The position in whole that has the coordinates of one in indices, or along dim, its value. */
static int64_t follow(const struct sample *indices, int64_t position, const struct sample *whole,
                      int dim)
{
    int64_t result = 0, scale = 1, rest = position;

    for (int d = indices->tensor.ndim - 1; d >= 0; d--) {
        result += scale *
                  (d == dim ? (int64_t)indices->values[position] : rest % indices->tensor.shape[d]);
        scale *= whole->tensor.shape[d];
        rest /= indices->tensor.shape[d];
    }
    return result;
}

TEST(gather_and_scatter_equal_the_reference)
{
    for (int seed = 0; seed < 100; seed++) {
        sample_case(seed);
        npu_dtype dtype = random_dtype();
        npu_scatter_op op = seed % 5;
        int64_t shape[NPU_MAX_DIMS], larger[NPU_MAX_DIMS], table_shape[NPU_MAX_DIMS] = {1};
        int ndim = ref_random_shape(shape, 4, 100), dim = ndim ? (int)ref_between(0, ndim - 1) : 0;

        for (int d = 0; d < ndim; d++) {
            larger[d] = shape[d] + ref_between(0, 1);
            table_shape[d] = d == dim ? ref_between(1, 4) : larger[d];
        }

        struct sample *indices = sample_indices(ndim, shape, 0, table_shape[dim] - 1);
        struct sample *table = sample_distinct(dtype, ndim, table_shape, 0, 3);
        struct sample *source = sample_input(dtype, ndim, larger, 0, 2),
                      *output = sample_like(dtype, indices);

        OK(npu_gather(sample_stream(), &output->tensor, &table->tensor, dim, &indices->tensor));
        OK(npu_scatter(sample_stream(), op, &table->tensor, &source->tensor,
                       dim - (ndim ? ndim : 1), &indices->tensor));
        for (int64_t i = 0; i < indices->count; i++)
            output->values[i] = table->values[follow(indices, i, table, dim)];
        for (int64_t i = 0; i < indices->count; i++) {
            double *a = &table->values[follow(indices, i, table, dim)],
                   b = source->values[follow(indices, i, source, -1)];

            *a = ref_round(dtype == NPU_F16 || dtype == NPU_BF16 ? NPU_F32 : dtype,
                           (double[]){b, *a + b, *a * b, fmin(*a, b), fmax(*a, b)}[op]);
        }
        for (int64_t i = 0; i < table->count; i++)
            table->values[i] = ref_round(dtype, table->values[i]);
        SAMPLE_CHECK(output, 0);
        SAMPLE_CHECK(table, 0);
    }
}

/* As table[rows[:, None], :, columns] in NumPy. */
TEST(take_and_put_follow_several_broadcast_indices)
{
    for (int seed = 0; seed < 20; seed++) {
        sample_case(seed);
        const int64_t shape[] = {3, 4, 5};
        struct sample *table = sample_distinct(NPU_I32, 3, (int64_t[]){2, 5, 6}, -99, 99);
        struct sample *rows = sample_indices(3, (int64_t[]){3, 1, 1}, -2, 1);
        struct sample *columns = sample_indices(2, (int64_t[]){4, 1}, 0, 5);
        struct sample *output = sample_output(NPU_I32, 3, shape);
        const int64_t *strides = table->tensor.strides;
        npu_index indices[] = {{&rows->tensor, 2, strides[0], true},
                               {&columns->tensor, 6, strides[2], false}};
        npu_tensor view = {table->tensor.data, NPU_I32, 3, {3, 4, 5}, {0, 0, strides[1]}, 0};

        OK(npu_take(sample_stream(), &output->tensor, &view, indices, 2));
        OK(npu_put(sample_stream(), NPU_SCATTER_ADD, &view, &output->tensor, indices, 2));
        for (int64_t i = 0; i < 120; i++) {
            int64_t at = i % 60, row = ((int64_t)rows->values[at / 20] + 2) % 2;
            double *element =
                &table->values[(row * 5 + at % 5) * 6 + (int64_t)columns->values[at / 5 % 4]];

            if (i < 60)
                output->values[at] = *element;
            else
                *element += output->values[at];
        }
        SAMPLE_CHECK(output, 0);
        SAMPLE_CHECK(table, 0);
    }
}

TEST(embedding_and_its_gradient_equal_the_reference)
{
    for (int seed = 0; seed < 40; seed++) {
        sample_case(seed);
        npu_dtype dtype = random_float_dtype();
        int64_t shape[NPU_MAX_DIMS], padding = ref_between(-1, 4), counts[5] = {0};
        int ndim = ref_random_shape(shape, 3, 30);
        int64_t width = shape[ndim] = ref_between(1, 20);
        struct sample *indices = sample_indices(ndim, shape, 0, 4);
        struct sample *weight = sample_input(dtype, 2, (int64_t[]){5, width}, -1, 1);
        struct sample *grad = sample_input(dtype, ndim + 1, shape, -1, 1);
        struct sample *output = sample_like(dtype, grad), *grad_weight = sample_like(dtype, weight);

        OK(npu_embedding(sample_stream(), &output->tensor, &weight->tensor, &indices->tensor));
        OK(npu_embedding_backward(sample_stream(), &grad_weight->tensor, &grad->tensor,
                                  &indices->tensor, padding, seed % 2));
        for (int64_t i = 0; i < indices->count; i++)
            counts[(int)indices->values[i]]++;
        for (int64_t i = 0; i < output->count; i++) {
            int64_t row = (int64_t)indices->values[i / width];

            output->values[i] = weight->values[row * width + i % width];
            if (row != padding)
                grad_weight->values[row * width + i % width] +=
                    grad->values[i] / (seed % 2 ? (double)counts[row] : 1);
        }
        SAMPLE_CHECK(output, 0);
        SAMPLE_CHECK(grad_weight, tolerance_for(dtype));
    }
}

TEST(compaction_equals_the_reference)
{
    for (int seed = 0; seed < 60; seed++) {
        sample_case(seed);
        int64_t shape[NPU_MAX_DIMS], capacity = ref_between(0, 60), found = 0;
        int ndim = ref_random_shape(shape, 4, 100);
        struct sample *mask = sample_input(ref_between(NPU_BOOL, NPU_I64), ndim, shape, 0, 2);
        struct sample *input = sample_input(random_dtype(), ndim, shape, 0, 99);
        struct sample *places = sample_distinct(NPU_I64, 2, (int64_t[]){capacity, ndim}, -9, -1);
        struct sample *chosen = sample_distinct(input->tensor.dtype, 1, &capacity, 0, 9);
        struct sample *count = sample_output(NPU_I64, 0, NULL);

        OK(npu_nonzero(sample_stream(), &places->tensor, seed % 2 ? &count->tensor : NULL,
                       &mask->tensor));
        OK(npu_masked_select(sample_stream(), &chosen->tensor, seed % 2 ? NULL : &count->tensor,
                             &input->tensor, &mask->tensor));
        for (int64_t i = 0; i < mask->count; i++) {
            if (mask->values[i] == 0 || found++ >= capacity)
                continue;
            chosen->values[found - 1] = input->values[i];
            for (int64_t d = ndim - 1, rest = i; d >= 0; rest /= shape[d--])
                places->values[(found - 1) * ndim + d] = (double)(rest % shape[d]);
        }
        count->values[0] = (double)found;
        SAMPLE_CHECK(count, 0);
        SAMPLE_CHECK(places, 0);
        SAMPLE_CHECK(chosen, 0);
    }
}

TEST_LOOP(an_index_out_of_range_faults_and_touches_nothing_else, 3)
{
    static const char *const names[] = {"npu_scatter", "npu_gather", "npu_embedding"};

    sample_case(0);
    npu_stream *stream = sample_stream();
    struct sample *around = SAMPLE_OF(NPU_F32, 1, 2, 3, 4, 5, 6), *value = SAMPLE_OF(NPU_F32, 7);
    struct sample *index = SAMPLE_OF(NPU_I64, _i == 1 ? -1 : 2);
    npu_tensor middle =
        npu_tensor_dense((float *)around->tensor.data + 2, NPU_F32, 1 + _i / 2, (int64_t[]){2, 1});
    npu_tensor row = npu_tensor_dense(value->tensor.data, NPU_F32, 2, (int64_t[]){1, 1});

    OK(_i == 0   ? npu_scatter(stream, NPU_SCATTER_SET, &middle, &value->tensor, 0, &index->tensor)
       : _i == 1 ? npu_gather(stream, &value->tensor, &middle, 0, &index->tensor)
                 : npu_embedding(stream, &row, &middle, &index->tensor));
    FAILS(NPU_ERROR_DEVICE_FAULT, names[_i], npu_stream_synchronize(stream));
    OK(npu_device_reset(0));
    SAMPLE_CHECK(around, 0);
    SAMPLE_CHECK(value, 0);
}

TEST(bad_arguments_are_named)
{
    sample_case(0);
    npu_stream *stream = sample_stream();
    const npu_tensor *reals = &SAMPLE_OF(NPU_F32, 1, 2)->tensor,
                     *out = &SAMPLE_OF(NPU_F32, 0, 0)->tensor;
    const npu_tensor *pair = &SAMPLE_OF(NPU_I64, 0, 1)->tensor,
                     *three = &SAMPLE_OF(NPU_I64, 0, 0, 0)->tensor;
    const npu_tensor *matrix = &sample_output(NPU_F32, 2, (int64_t[]){2, 2})->tensor;
    npu_index far = {pair, 1 << 20, 1 << 19, false}, vast = {pair, INT64_MAX, 2, false};

    INVALID("indices is NULL", npu_gather(stream, out, reals, 0, NULL));
    INVALID("indices is f32", npu_gather(stream, out, reals, 0, reals));
    INVALID("dim is 1", npu_gather(stream, out, reals, 1, pair));
    INVALID("output has the shape", npu_gather(stream, out, reals, 0, three));
    INVALID("op 9", npu_scatter(stream, 9, out, reals, 0, pair));
    INVALID("exceeds that of source", npu_scatter(stream, NPU_SCATTER_SET, out, reals, 0, three));
    INVALID("target is f32", npu_scatter(stream, NPU_SCATTER_SET, out, pair, 0, pair));
    INVALID("index_count is 9", npu_take(stream, out, reals, &far, 9));
    INVALID("indices is NULL", npu_take(stream, out, reals, NULL, 1));
    INVALID("table", npu_take(stream, out, reals, &far, 1));
    INVALID("indices[0]", npu_put(stream, NPU_SCATTER_SET, out, reals, &vast, 1));
    INVALID("weight has 1 dimensions", npu_embedding(stream, matrix, reals, pair));
    INVALID("padding_index is 2", npu_embedding_backward(stream, matrix, matrix, pair, 2, false));
    INVALID("count", npu_nonzero(stream, NULL, pair, reals));
    INVALID("output", npu_nonzero(stream, pair, NULL, reals));
    INVALID("mask", npu_masked_select(stream, out, NULL, reals, three));
    OK(npu_stream_synchronize(stream));
}
