/* SPDX-License-Identifier: MIT */
#include "sample.h"

static npu_pooling random_pooling(bool maximum, int ndim, int64_t *in, int64_t *out)
{
    npu_pooling pooling = NPU_POOLING_INIT;

    pooling.adaptive = !ref_between(0, 2);
    pooling.ceil_mode = ref_between(0, 1);
    pooling.count_padding = ref_between(0, 1);
    in[0] = out[0] = ref_between(1, 2);
    in[1] = out[1] = ref_between(1, 3);
    for (int d = 0; d < ndim - 2; d++) {
        int64_t kernel = pooling.kernel[d] = ref_between(1, 3),
                stride = pooling.stride[d] = ref_between(1, 3);
        int64_t padding = pooling.padding[d] = ref_between(0, kernel / 2);
        int64_t span = (kernel - 1) * (pooling.dilation[d] = ref_between(1, 1 + maximum)) + 1;
        int64_t size = in[2 + d] = span + ref_between(0, 6 - ndim), count = 1;

        while (pooling.ceil_mode ? (count - 1) * stride + span < size + 2 * padding &&
                                       count * stride < size + padding
                                 : count * stride + span <= size + 2 * padding)
            count++;
        out[2 + d] = pooling.adaptive ? ref_between(1, 3) : count;
    }
    return pooling;
}

/* 0 unless the output's element covers the input's; or else the share that an average gives it. */
static double share(const npu_pooling *pooling, const npu_tensor *input, const npu_tensor *output,
                    int64_t from, int64_t to)
{
    double result = 1;

    for (int d = input->ndim - 1; d >= 2 && result > 0; d--) {
        int64_t in = input->shape[d], out = output->shape[d], x = from % in, i = to % out;
        int64_t first = i * in / out, end = ((i + 1) * in + out - 1) / out, step = 1, margin = 0;

        if (!pooling->adaptive) {
            step = pooling->dilation[d - 2];
            first = i * pooling->stride[d - 2] - pooling->padding[d - 2];
            end = first + (pooling->kernel[d - 2] - 1) * step + 1;
            margin = pooling->count_padding ? pooling->padding[d - 2] : 0;
        }
        if (x < first || x >= end || (x - first) % step)
            return 0;
        result /=
            (double)((end < in + margin ? end : in + margin) - (first > -margin ? first : -margin));
        from /= in;
        to /= out;
    }
    return result;
}

TEST_LOOP(pooling_and_gradients_equal_the_reference, 2)
{
    for (int seed = 0; seed < 50; seed++) {
        sample_case(seed);
        npu_stream *stream = sample_stream();
        bool maximum = _i;
        int ndim = (int)ref_between(3, 5);
        int64_t in[5], out[5];
        npu_pooling pooling = random_pooling(maximum, ndim, in, out);
        npu_dtype dtype = ref_between(NPU_F32, NPU_F64);
        struct sample *input = sample_input(dtype, ndim, in, -9, 9),
                      *grad = sample_input(dtype, ndim, out, -1, 1);
        struct sample *output = sample_like(dtype, grad), *grad_input = sample_like(dtype, input);
        struct sample *indices = maximum ? sample_like(NPU_I64, grad) : NULL;
        int64_t area = input->count / in[0] / in[1], pooled_area = grad->count / in[0] / in[1];

        if (maximum) {
            OK(npu_max_pool(stream, &output->tensor, &indices->tensor, &input->tensor, &pooling));
            OK(npu_max_pool_backward(stream, &grad_input->tensor, &grad->tensor, &indices->tensor));
        } else {
            OK(npu_avg_pool(stream, &output->tensor, &input->tensor, &pooling));
            OK(npu_avg_pool_backward(stream, &grad_input->tensor, &grad->tensor, &pooling));
        }

        for (int64_t to = 0; to < output->count; to++) {
            int64_t first = to / pooled_area * area, best = -1;

            for (int64_t from = first; from < first + area; from++) {
                double part = share(&pooling, &input->tensor, &output->tensor, from, to);

                if (part > 0 && (best < 0 || input->values[from] > input->values[best]))
                    best = from;
                output->values[to] += part * input->values[from];
                grad_input->values[from] += maximum ? 0 : part * grad->values[to];
            }
            if (maximum) {
                output->values[to] = input->values[best];
                indices->values[to] = (double)(best - first);
                grad_input->values[best] += grad->values[to];
            }
        }
        SAMPLE_CHECK(output, maximum ? 0 : tolerance_for(dtype));
        SAMPLE_CHECK(indices, 0);
        SAMPLE_CHECK(grad_input, tolerance_for(dtype));
    }
}

TEST(bad_arguments_are_named)
{
    sample_case(0);
    npu_stream *stream = sample_stream();
    const npu_tensor *input = &sample_output(NPU_F32, 3, (int64_t[]){1, 2, 5})->tensor;
    const npu_tensor *output = &sample_output(NPU_F32, 3, (int64_t[]){1, 2, 1})->tensor;
    const npu_pooling good = NPU_POOLING_INIT;
    npu_pooling pooling[] = {good, good, good, good, good, good};
    const char *texts[] = {"kernel[0] is 0",    "stride[0]",
                           "more than half",    "dilation[0] is 2",
                           "kernel[0] spans 6", "output has the shape [1, 2, 1], not [1, 2, 5]"};
    npu_tensor vast = {input->data, NPU_F32, 3, {1, 2, (1 << 22) + 1}, {0}, 0};

    pooling[0].kernel[0] = 0;
    pooling[1].stride[0] = INT64_MAX;
    pooling[2].padding[0] = 1;
    pooling[3].dilation[0] = 2;
    pooling[4].kernel[0] = 6;
    for (size_t i = 0; i < COUNT_OF(pooling); i++)
        INVALID(texts[i], npu_avg_pool(stream, output, input, &pooling[i]));
    pooling[5].adaptive = true;
    INVALID("pooling is NULL", npu_max_pool(stream, output, NULL, input, NULL));
    INVALID("indices is f32", npu_max_pool(stream, output, output, input, &pooling[5]));
    INVALID("indices is f32", npu_max_pool_backward(stream, input, output, output));
    INVALID("grad_output is NULL", npu_avg_pool_backward(stream, input, NULL, &good));
    FAILS(NPU_ERROR_LIMIT, "2^22", npu_max_pool(stream, output, NULL, &vast, &pooling[5]));
}
