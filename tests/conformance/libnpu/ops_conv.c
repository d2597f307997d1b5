/* SPDX-License-Identifier: MIT */
#include "sample.h"

/* Named as in a convolution that is not transposed. */
struct shapes {
    npu_conv_options options;
    int ndim;
    int64_t image[5], filters[5], response[5];
};

static struct shapes random_shapes(void)
{
    struct shapes s = {.options = NPU_CONV_OPTIONS_INIT, .ndim = (int)ref_between(3, 5)};
    int64_t groups = s.options.groups = ref_between(1, 2);

    s.options.transposed = ref_between(0, 1);
    s.image[0] = s.response[0] = ref_between(ref_between(0, 20) > 0, 2);
    s.filters[1] = ref_between(1, 8 - s.ndim);
    s.image[1] = groups * s.filters[1];
    s.filters[0] = s.response[1] = groups * ref_between(1, 10 - s.ndim);
    for (int d = 0; d < s.ndim - 2; d++) {
        int64_t stride = s.options.stride[d] = ref_between(1, 3);
        int64_t dilation = s.options.dilation[d] = ref_between(1, 3);
        int64_t kernel = s.filters[2 + d] = ref_between(1, s.ndim == 5 ? 2 : 3);
        int64_t positions = s.response[2 + d] = ref_between(1, s.ndim == 3 ? 20 : 8 - s.ndim);
        int64_t spare = s.options.transposed && dilation > stride ? dilation : stride;
        int64_t padded = (positions - 1) * stride + (kernel - 1) * dilation + ref_between(1, spare);

        s.options.padding[d] = ref_between(0, padded > 4 ? 2 : (padded - 1) / 2);
        s.image[2 + d] = padded - 2 * s.options.padding[d];
    }
    return s;
}

/* The image's element that joins a response's and a filter's, or -1 if it is padding. */
static int64_t joining(const struct shapes *s, int64_t response, int64_t weight)
{
    int64_t position = 0, scale = 1;

    for (int d = s->ndim - 1; d >= 2; d--) {
        int64_t at = response % s->response[d] * s->options.stride[d - 2] +
                     weight % s->filters[d] * s->options.dilation[d - 2] -
                     s->options.padding[d - 2];

        if (at < 0 || at >= s->image[d])
            return -1;
        position += at * scale;
        scale *= s->image[d];
        response /= s->response[d];
        weight /= s->filters[d];
    }

    int64_t group = response % s->response[1] / (s->response[1] / s->options.groups);
    int64_t channel = group * s->filters[1] + weight % s->filters[1];

    return (response / s->response[1] * s->image[1] + channel) * scale + position;
}

static int64_t channel_of(const struct sample *sample, int64_t position)
{
    const int64_t *shape = sample->tensor.shape;

    return position / (sample->count / shape[0] / shape[1]) % shape[1];
}

TEST(convolutions_and_gradients_equal_the_reference)
{
    for (int seed = 0; seed < 100; seed++) {
        sample_case(seed);
        npu_dtype dtype = random_float_dtype();
        struct shapes s = random_shapes();
        bool transposed = s.options.transposed;
        struct sample *input =
            sample_input(dtype, s.ndim, transposed ? s.response : s.image, -1, 1);
        struct sample *grad = sample_input(dtype, s.ndim, transposed ? s.image : s.response, -1, 1);
        struct sample *weight = sample_input(dtype, s.ndim, s.filters, -1, 1);
        struct sample *bias =
            seed % 3 ? sample_input(dtype, 1, &grad->tensor.shape[1], -1, 1) : NULL;
        struct sample *output = sample_like(dtype, grad), *grad_input = sample_like(dtype, input);
        struct sample *grad_weight = sample_like(dtype, weight),
                      *grad_bias = bias ? sample_like(dtype, bias) : NULL;
        struct sample *response = transposed ? input : output;
        int64_t filter_size = weight->count / s.filters[0];

        s.options.activation = seed % 4 ? NPU_ACTIVATION_NONE : NPU_ACTIVATION_RELU;
        OK(npu_conv(sample_stream(), &output->tensor, &input->tensor, &weight->tensor,
                    tensor_of(bias), &s.options));
        OK(npu_conv_backward(sample_stream(), &grad_input->tensor, &grad_weight->tensor,
                             tensor_of(grad_bias), &grad->tensor, &input->tensor, &weight->tensor,
                             &s.options));

        for (int64_t r = 0; r < response->count; r++) {
            for (int64_t w = channel_of(response, r) * filter_size, end = w + filter_size; w < end;
                 w++) {
                int64_t x = joining(&s, r, w), in = transposed ? r : x, out = transposed ? x : r;

                if (x < 0)
                    continue;
                output->values[out] += input->values[in] * weight->values[w];
                grad_input->values[in] += grad->values[out] * weight->values[w];
                grad_weight->values[w] += grad->values[out] * input->values[in];
            }
        }
        for (int64_t i = 0; i < output->count; i++) {
            if (bias) {
                output->values[i] += bias->values[channel_of(output, i)];
                grad_bias->values[channel_of(output, i)] += grad->values[i];
            }
            if (s.options.activation && output->values[i] < 0)
                output->values[i] = 0;
        }
        SAMPLE_CHECK(output, tolerance_for(dtype));
        SAMPLE_CHECK(grad_input, tolerance_for(dtype));
        SAMPLE_CHECK(grad_weight, tolerance_for(dtype));
        SAMPLE_CHECK(grad_bias, tolerance_for(dtype));
    }
}

TEST(an_infinite_weight_spoils_only_the_results_that_it_reaches)
{
    sample_case(0);
    struct sample *input = SAMPLE_OF(NPU_F32, 1, 2), *weight = SAMPLE_OF(NPU_F32, INFINITY, 1, 3);
    struct sample *output = SAMPLE_OF(NPU_F32, 0, 0, 0, 0);
    npu_tensor in = npu_tensor_dense(input->tensor.data, NPU_F32, 3, (int64_t[]){1, 1, 2});
    npu_tensor taps = npu_tensor_dense(weight->tensor.data, NPU_F32, 3, (int64_t[]){1, 1, 3});
    npu_tensor out = npu_tensor_dense(output->tensor.data, NPU_F32, 3, (int64_t[]){1, 1, 4});
    npu_conv_options options = NPU_CONV_OPTIONS_INIT;

    options.transposed = true;
    OK(npu_conv(sample_stream(), &out, &in, &taps, NULL, &options));
    memcpy(output->values, (double[]){INFINITY, INFINITY, 5, 6}, 4 * sizeof(double));
    SAMPLE_CHECK(output, 0);
}

TEST(hf32_rounds_the_factors_but_not_the_bias)
{
    sample_case(0);
    struct sample *factor = SAMPLE_OF(NPU_F32, 1 + 0x1p-12), *output = SAMPLE_OF(NPU_F32, 0);
    npu_tensor in = npu_tensor_dense(factor->tensor.data, NPU_F32, 3, (int64_t[]){1, 1, 1});
    npu_tensor out = npu_tensor_dense(output->tensor.data, NPU_F32, 3, in.shape);
    npu_conv_options options = NPU_CONV_OPTIONS_INIT;

    options.hf32 = true;
    OK(npu_conv(sample_stream(), &out, &in, &in, &factor->tensor, &options));
    output->values[0] = 2 + 0x1p-12;
    SAMPLE_CHECK(output, 0);
}

TEST(bad_arguments_are_named)
{
    sample_case(0);
    npu_stream *stream = sample_stream();
    const npu_tensor *input = &sample_output(NPU_F32, 3, (int64_t[]){1, 2, 5})->tensor;
    const npu_tensor *weight = &sample_output(NPU_F32, 3, (int64_t[]){4, 2, 3})->tensor;
    const npu_tensor *output = &sample_output(NPU_F32, 3, (int64_t[]){1, 4, 3})->tensor;
    const npu_tensor *pair = &SAMPLE_OF(NPU_F32, 1, 2)->tensor;
    const npu_conv_options good = NPU_CONV_OPTIONS_INIT;
    npu_conv_options options[] = {good, good, good, good, good, good, good};
    const char *texts[] = {"stride[0] is 0",
                           "padding[0] is -1",
                           "dilation[0]",
                           "weight spans 7",
                           "groups is 3",
                           "input has 2 channels, but weight takes 4",
                           "output has the shape [1, 4, 3], not [1, 4, 5]"};

    options[0].stride[0] = 0;
    options[1].padding[0] = -1;
    options[2].dilation[0] = INT64_MAX;
    options[3].dilation[0] = 3;
    options[4].groups = 3;
    options[5].groups = 2;
    options[6].padding[0] = 1;
    for (size_t i = 0; i < COUNT_OF(options); i++)
        INVALID(texts[i], npu_conv(stream, output, input, weight, NULL, &options[i]));
    INVALID("weight is NULL", npu_conv(stream, output, input, NULL, NULL, NULL));
    INVALID("input has 1 dimensions", npu_conv(stream, output, pair, weight, NULL, NULL));
    INVALID("bias has the shape [2]", npu_conv(stream, output, input, weight, pair, NULL));
    INVALID("grad_input",
            npu_conv_backward(stream, weight, NULL, NULL, output, input, weight, NULL));
    INVALID("grad_bias", npu_conv_backward(stream, NULL, NULL, pair, output, input, weight, NULL));
    OK(npu_conv(stream, output, input, weight, NULL, NULL));
    OK(npu_stream_synchronize(stream));
}
