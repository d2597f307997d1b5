/* SPDX-License-Identifier: MIT */
/*
 * A convolution relates three tensors: an image, filters, and the response of one to the other.
 * Each is a contraction of the other two. A transposed convolution is the same relation with the
 * image as its result, so three functions serve both kinds, forward and backward.
 */
#include <inttypes.h>
#include <npu/ops/conv.h>
#include <npu/ops/reduce.h>

#include "ops/check.h"
#include "ops/contraction.h"
#include "ops/tuning.h"

/* Keeps every window coordinate within the engine's range. */
#define MAX_SPAN (INT64_C(1) << 27)

static const npu_conv_options defaults = NPU_CONV_OPTIONS_INIT;

struct conv {
    npu_stream *stream;
    const char *name;
    const npu_conv_options *options;
    int spatial;
    const npu_tensor *image;    /* [N, C, size...] */
    const npu_tensor *filters;  /* [O, C / groups, kernel...] */
    const npu_tensor *response; /* [N, O, positions...] */
    const npu_tensor *bias;     /* for the result's channels, or NULL */
    npu_activation activation;
    npu_tiling tiling;
};

/* The two axes that move through one spatial dimension of b: coordinate = origin + their steps. */
struct slide {
    struct npu_cube_axis column, depth;
    int64_t origin;
};

static void start(const struct conv *conv, struct contraction *product, const npu_tensor *result,
                  const npu_tensor *a, const npu_tensor *b)
{
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;

    options.addend = conv->bias;
    options.activation = conv->activation;
    options.tiling = conv->tiling;
    contraction_init(product, result, a, b);
    contraction_configure(product, &options);
    if (conv->options->hf32 && a->dtype == NPU_F32 && b->dtype == NPU_F32 &&
        result->dtype != NPU_F64 && !(conv->bias && conv->bias->dtype == NPU_F64))
        product->packet.flags |= NPU_CUBE_HF32;
}

/* Gives a slide a window if it can leave b, or else plain strides. */
static void bound(struct contraction *product, struct slide *slide, const npu_tensor *b, int dim)
{
    struct npu_packet_cube *packet = &product->packet;
    struct npu_cube_axis *axes[] = {&slide->column, &slide->depth};
    int64_t low = slide->origin, high = slide->origin;

    slide->column.role = NPU_CUBE_COLUMN;
    slide->depth.role = NPU_CUBE_DEPTH;
    if (!b->shape[dim])
        slide->depth.size = 0;
    if (!slide->column.size || !slide->depth.size) {
        slide->column.step = slide->depth.step = 0;
        return;
    }
    for (int i = 0; i < 2; i++)
        *(axes[i]->step < 0 ? &low : &high) += ((int64_t)axes[i]->size - 1) * axes[i]->step;

    if (low < 0 || high >= b->shape[dim]) {
        packet->windows[packet->window_count++] = (struct npu_cube_window){
            b->shape[dim] > 1 ? b->strides[dim] : 0, (int32_t)slide->origin, b->shape[dim]};
        slide->column.window = slide->depth.window = packet->window_count;
        return;
    }
    packet->address[NPU_CUBE_B] += slide->origin * b->strides[dim] * npu_hw_type_size(b->dtype);
    for (int i = 0; i < 2; i++) {
        axes[i]->stride[NPU_CUBE_B] = axes[i]->size > 1 ? axes[i]->step * b->strides[dim] : 0;
        axes[i]->step = 0;
    }
}

/* Adds the slides, and a channel axis: inside those of its role if b is channels-last. */
static npu_status finish(const struct conv *conv, struct contraction *product, struct slide *slides,
                         const npu_tensor *b, struct npu_cube_axis channel)
{
    bool channels_last = llabs(b->strides[1]) < llabs(b->strides[b->ndim - 1]);

    if (!channels_last)
        contraction_add_axis(product, channel);
    for (int d = 0; d < conv->spatial; d++) {
        bound(product, &slides[d], b, 2 + d);
        contraction_add_axis(product, slides[d].column);
        contraction_add_axis(product, slides[d].depth);
    }
    if (channels_last)
        contraction_add_axis(product, channel);
    return contraction_launch(conv->stream, conv->name, product);
}

static npu_status compute_response(const struct conv *conv)
{
    const npu_conv_options *options = conv->options;
    const int64_t *x = conv->image->strides, *w = conv->filters->strides;
    const int64_t *y = conv->response->strides;
    int64_t outs = conv->filters->shape[0] / options->groups, ins = conv->filters->shape[1];
    int64_t bias = conv->bias ? conv->bias->strides[0] : 0;
    struct contraction product;
    struct slide slides[3];

    start(conv, &product, conv->response, conv->filters, conv->image);
    contraction_add(&product, NPU_CUBE_BATCH, options->groups, outs * w[0], ins * x[1], outs * bias,
                    outs * y[1]);
    contraction_add(&product, NPU_CUBE_ROW, outs, w[0], 0, bias, y[1]);
    contraction_add(&product, NPU_CUBE_COLUMN, conv->image->shape[0], 0, x[0], 0, y[0]);
    for (int d = 0; d < conv->spatial; d++) {
        slides[d] = (struct slide){
            .column = {conv->response->shape[2 + d],
                       {0, 0, 0, y[2 + d]},
                       (int32_t)options->stride[d]},
            .depth = {conv->filters->shape[2 + d], {w[2 + d]}, (int32_t)options->dilation[d]},
            .origin = -options->padding[d],
        };
    }
    return finish(conv, &product, slides, conv->image,
                  (struct npu_cube_axis){ins, {w[1], x[1]}, .role = NPU_CUBE_DEPTH});
}

static npu_status compute_filters(const struct conv *conv)
{
    const npu_conv_options *options = conv->options;
    const int64_t *x = conv->image->strides, *w = conv->filters->strides;
    const int64_t *y = conv->response->strides;
    int64_t outs = conv->filters->shape[0] / options->groups, ins = conv->filters->shape[1];
    struct contraction product;
    struct slide slides[3];

    start(conv, &product, conv->filters, conv->response, conv->image);
    contraction_add(&product, NPU_CUBE_BATCH, options->groups, outs * y[1], ins * x[1], 0,
                    outs * w[0]);
    contraction_add(&product, NPU_CUBE_ROW, outs, y[1], 0, 0, w[0]);
    contraction_add(&product, NPU_CUBE_DEPTH, conv->image->shape[0], y[0], x[0], 0, 0);
    for (int d = 0; d < conv->spatial; d++) {
        slides[d] = (struct slide){
            .column = {conv->filters->shape[2 + d],
                       {0, 0, 0, w[2 + d]},
                       (int32_t)options->dilation[d]},
            .depth = {conv->response->shape[2 + d], {y[2 + d]}, (int32_t)options->stride[d]},
            .origin = -options->padding[d],
        };
    }
    return finish(conv, &product, slides, conv->image,
                  (struct npu_cube_axis){ins, {0, x[1], 0, w[1]}, .role = NPU_CUBE_COLUMN});
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

/* The image's elements at phase, phase + stride and so on all meet the same few filter taps. */
static npu_status compute_image_phase(const struct conv *conv, const int64_t *phase)
{
    const npu_conv_options *options = conv->options;
    const int64_t *x = conv->image->strides, *w = conv->filters->strides;
    const int64_t *y = conv->response->strides;
    int64_t outs = conv->filters->shape[0] / options->groups, ins = conv->filters->shape[1];
    int64_t bias = conv->bias ? conv->bias->strides[0] : 0;
    struct contraction product;
    uint64_t *address = product.packet.address;
    struct slide slides[3];

    start(conv, &product, conv->image, conv->filters, conv->response);
    /* Unlike an image's padding, what lies around the response is not there to be multiplied. */
    if (npu_dtype_is_float(conv->image->dtype))
        product.packet.flags |= NPU_CUBE_OMIT_OUTSIDE;
    contraction_add(&product, NPU_CUBE_BATCH, options->groups, outs * w[0], outs * y[1], ins * bias,
                    ins * x[1]);
    contraction_add(&product, NPU_CUBE_ROW, ins, w[1], 0, bias, x[1]);
    contraction_add(&product, NPU_CUBE_COLUMN, conv->image->shape[0], 0, y[0], 0, x[0]);
    for (int d = 0; d < conv->spatial; d++) {
        int64_t stride = options->stride[d], dilation = options->dilation[d];
        int64_t kernel = conv->filters->shape[2 + d], padded = phase[d] + options->padding[d];
        int64_t period = stride / common_divisor(stride, dilation), tap = 0;

        while (tap < kernel && tap < period && (padded - tap * dilation) % stride)
            tap++;

        int64_t taps = tap < kernel && tap < period ? (kernel - tap + period - 1) / period : 0;
        int64_t count = (conv->image->shape[2 + d] - phase[d] + stride - 1) / stride;

        slides[d] = (struct slide){
            .column = {count, {0, 0, 0, count > 1 ? stride * x[2 + d] : 0}, 1},
            .depth = {taps,
                      {taps > 1 ? period * w[2 + d] : 0},
                      (int32_t)(-period * dilation / stride)},
            .origin = (padded - tap * dilation) / stride,
        };
        address[NPU_CUBE_A] += (taps ? tap : 0) * w[2 + d] * npu_hw_type_size(conv->filters->dtype);
        address[NPU_CUBE_OUT] += phase[d] * x[2 + d] * npu_hw_type_size(conv->image->dtype);
    }
    return finish(conv, &product, slides, conv->response,
                  (struct npu_cube_axis){outs, {w[0], y[1]}, .role = NPU_CUBE_DEPTH});
}

/* One launch for each phase of the strides, so that nothing is multiplied by inserted zeros. */
static npu_status compute_image(const struct conv *conv)
{
    int64_t phase[3] = {0};

    for (int d = npu_count(conv->image) ? 0 : -1; d >= 0;) {
        NPU_TRY(compute_image_phase(conv, phase));
        for (d = conv->spatial - 1; d >= 0; d--) {
            if (++phase[d] < conv->options->stride[d] && phase[d] < conv->image->shape[2 + d])
                break;
            phase[d] = 0;
        }
    }
    return NPU_OK;
}

/* Works out the size that the output must have along a spatial dimension. */
static npu_status output_size(const struct conv *conv, int d, int64_t input, int64_t kernel,
                              int64_t *size)
{
    const npu_conv_options *options = conv->options;
    int64_t stride = options->stride[d], padding = options->padding[d];
    int64_t dilation = options->dilation[d];

    NPU_TRY(npu_check_setting(stride, 1, MAX_SPAN, conv->name, "stride", d));
    NPU_TRY(npu_check_setting(padding, 0, MAX_SPAN, conv->name, "padding", d));
    NPU_TRY(npu_check_setting(dilation, 1, MAX_SPAN, conv->name, "dilation", d));
    NPU_TRY(npu_check_setting(input, 0, MAX_SPAN, conv->name, "the shape of input", 2 + d));
    NPU_TRY(npu_check_setting(kernel, 1, MAX_SPAN, conv->name, "the shape of weight", 2 + d));

    int64_t span = (kernel - 1) * dilation + 1;
    int64_t grown = (input - 1) * stride + span - 2 * padding;

    if (span > MAX_SPAN || (options->transposed && grown > MAX_SPAN))
        return npu_invalid("%s: weight or output spans more than 2^27 along dimension %d",
                           conv->name, 2 + d);
    if (options->transposed) {
        if (*size < grown || *size - grown >= (stride > dilation ? stride : dilation))
            *size = grown;
    } else if (input + 2 * padding >= span) {
        *size = (input + 2 * padding - span) / stride + 1;
    } else {
        return npu_invalid("%s: weight spans %" PRId64 " along dimension %d, but the padded input "
                           "has only %" PRId64,
                           conv->name, span, 2 + d, input + 2 * padding);
    }
    return NPU_OK;
}

/* output, which is called argument, has passed npu_check_input(). */
static npu_status check_conv(struct conv *conv, const npu_tensor *input, const npu_tensor *weight,
                             const npu_tensor *output, const char *argument)
{
    const npu_conv_options *options = conv->options;
    const char *name = conv->name;
    npu_tensor expected = *output;

    NPU_TRY(npu_check_options(options, sizeof(*options), name, "options"));
    NPU_TRY(npu_check_input(conv->stream, input, name, "input"));
    NPU_TRY(npu_check_input(conv->stream, weight, name, "weight"));
    NPU_TRY(npu_check_ndim(input, 3, 5, name, "input"));
    NPU_TRY(npu_check_ndim(weight, input->ndim, input->ndim, name, "weight"));
    NPU_TRY(npu_check_ndim(output, input->ndim, input->ndim, name, argument));
    NPU_TRY(contraction_check_type(name, "input", input, output));
    NPU_TRY(contraction_check_type(name, "weight", weight, output));
    NPU_TRY(contraction_check_epilogue(name, options->activation, options->tiling, output));

    int64_t groups = options->groups, channels;

    if (groups < 1 || weight->shape[0] % groups ||
        __builtin_mul_overflow(weight->shape[1], groups, &channels))
        return npu_invalid("%s: groups is %" PRId64 ", which does not divide weight's %" PRId64
                           " filters",
                           name, groups, weight->shape[0]);
    if (input->shape[1] != (options->transposed ? weight->shape[0] : channels))
        return npu_invalid("%s: input has %" PRId64 " channels, but weight takes %" PRId64, name,
                           input->shape[1], options->transposed ? weight->shape[0] : channels);

    conv->spatial = input->ndim - 2;
    expected.shape[0] = input->shape[0];
    expected.shape[1] = options->transposed ? channels : weight->shape[0];
    for (int d = 0; d < conv->spatial; d++) {
        NPU_TRY(output_size(conv, d, input->shape[2 + d], weight->shape[2 + d],
                            &expected.shape[2 + d]));
    }
    return npu_check_shape(output, expected.ndim, expected.shape, name, argument);
}

static void assign(struct conv *conv, enum problem_kind kind, const npu_tensor *input,
                   const npu_tensor *weight, const npu_tensor *output)
{
    conv->image = conv->options->transposed ? output : input;
    conv->filters = weight;
    conv->response = conv->options->transposed ? input : output;
    conv->tiling = tuning_choose(conv->options->tiling, kind, output, input, weight, conv->options);
}

npu_status npu_conv(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                    const npu_tensor *weight, const npu_tensor *bias,
                    const npu_conv_options *options)
{
    const char *name = __func__;
    struct conv conv = {stream, name, options ? options : &defaults, .bias = bias};

    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_output(stream, output, name, "output"));
    NPU_TRY(check_conv(&conv, input, weight, output, "output"));
    NPU_TRY(npu_check_apart(output, input, name, "input"));
    if (bias) {
        NPU_TRY(npu_check_input(stream, bias, name, "bias"));
        NPU_TRY(npu_check_shape(bias, 1, &output->shape[1], name, "bias"));
        NPU_TRY(contraction_check_type(name, "bias", bias, output));
    }

    conv.activation = conv.options->activation;
    assign(&conv, PROBLEM_CONV, input, weight, output);
    return conv.options->transposed ? compute_image(&conv) : compute_response(&conv);
}

npu_status npu_conv_backward(npu_stream *stream, const npu_tensor *grad_input,
                             const npu_tensor *grad_weight, const npu_tensor *grad_bias,
                             const npu_tensor *grad_output, const npu_tensor *input,
                             const npu_tensor *weight, const npu_conv_options *options)
{
    const char *name = __func__;
    struct conv conv = {.stream = stream, .name = name, .options = options ? options : &defaults};

    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_input(stream, grad_output, name, "grad_output"));
    NPU_TRY(check_conv(&conv, input, weight, grad_output, "grad_output"));
    NPU_TRY(contraction_check_gradient(stream, name, "grad_input", grad_input, input));
    NPU_TRY(contraction_check_gradient(stream, name, "grad_weight", grad_weight, weight));

    if (grad_bias) {
        NPU_TRY(npu_check_output(stream, grad_bias, name, "grad_bias"));
        NPU_TRY(npu_check_shape(grad_bias, 1, &grad_output->shape[1], name, "grad_bias"));
        NPU_TRY(npu_reduce(stream, NPU_REDUCE_SUM, grad_bias, grad_output,
                           ((1U << grad_output->ndim) - 1) & ~(1U << 1)));
    }
    if (grad_input) {
        assign(&conv, PROBLEM_CONV_GRAD_INPUT, grad_input, weight, grad_output);
        NPU_TRY(conv.options->transposed ? compute_response(&conv) : compute_image(&conv));
    }
    if (grad_weight) {
        assign(&conv, PROBLEM_CONV_GRAD_WEIGHT, input, grad_weight, grad_output);
        NPU_TRY(compute_filters(&conv));
    }
    return NPU_OK;
}
