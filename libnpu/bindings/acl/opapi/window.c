// SPDX-License-Identifier: MIT
/* Operators that slide a window over the spatial dimensions of an [N, C, ...] tensor. */
#include <string.h>

#include "expressions.h"

#define MAX_SPATIAL 3

/* Reads one value for each dimension, or one for all. With none, values stays as it is. */
static aclError read_setting(const struct call *call, ints given, int spatial, int64_t lowest,
                             int64_t *values)
{
    if (!given || !given->count)
        return ACL_SUCCESS;
    if (given->count != 1)
        ACL_TRY(expect_count(call, given, spatial, spatial));
    for (int d = 0; d < spatial; d++) {
        values[d] = given->values[given->count == 1 ? 0 : d];
        ACL_TRY(expect_range(call, given->name, values[d], lowest, INT32_MAX));
    }
    return ACL_SUCCESS;
}

/* Padding may also be given for both ends of each dimension in turn. */
static aclError read_padding(const struct call *call, ints given, int spatial, int64_t *values)
{
    int64_t firsts[MAX_SPATIAL];

    if (given->count != 2 * (size_t)spatial)
        return read_setting(call, given, spatial, 0, values);
    for (int d = 0; d < spatial; d++) {
        firsts[d] = given->values[2 * d];
        if (firsts[d] != given->values[2 * d + 1])
            return npu_acl_fail(ACL_ERROR_FEATURE_UNSUPPORTED,
                                "%s: %s differs at the two ends of a dimension, which is not "
                                "implemented",
                                call->name, given->name);
    }
    return read_setting(call, &(struct ints){given->name, spatial, firsts}, spatial, 0, values);
}

/* npu_pooling has room for every kind of window. A pool's stride is by default its kernel. */
static aclError read_window(const struct call *call, const struct window *window, int spatial,
                            npu_pooling *out)
{
    *out = (npu_pooling)NPU_POOLING_INIT;
    if (window->kernel)
        ACL_TRY(expect_count(call, window->kernel, 1, spatial));
    ACL_TRY(read_setting(call, window->kernel, spatial, 1, out->kernel));
    memcpy(out->stride, out->kernel, sizeof(out->stride));
    ACL_TRY(read_setting(call, window->stride, spatial, 1, out->stride));
    ACL_TRY(read_padding(call, window->padding, spatial, out->padding));
    return read_setting(call, window->dilation, spatial, 1, out->dilation);
}

static aclError expect_channels_first(const struct call *call, operand tensor)
{
    if (tensor->format == ACL_FORMAT_NHWC)
        return npu_acl_fail(ACL_ERROR_FEATURE_UNSUPPORTED,
                            "%s: %s is in ACL_FORMAT_NHWC; describe it as NCHW, with its strides",
                            call->name, tensor->name);
    return ACL_SUCCESS;
}

/* Replaces the last sizes of a shape by the numbers of the window's places along them. */
static aclError count_places(const struct call *call, operand input, const npu_pooling *window,
                             int spatial, npu_tensor *shape)
{
    for (int d = 0; d < spatial; d++) {
        int64_t *size = &shape->shape[shape->ndim - spatial + d], stride = window->stride[d];
        int64_t start = *size + window->padding[d];
        int64_t room =
            start + window->padding[d] - window->dilation[d] * (window->kernel[d] - 1) - 1;

        room += window->ceil_mode ? stride - 1 : 0;
        REQUIRE(room >= 0, "%s has the shape %s, which is smaller than the kernel", input->name,
                shape_text(&input->view).text);
        /* A window that overhangs must still start inside the input. */
        *size = room / stride + 1 - (window->ceil_mode && room / stride * stride >= start);
    }
    return ACL_SUCCESS;
}

aclError convolution(struct call *call, operand output, operand input, operand weight, operand bias,
                     const struct window *window, bool is_transposed, ints outputPadding,
                     int64_t groups, int8_t cubeMathType)
{
    const operand tensors[] = {input, weight, output};
    const int64_t *sizes = weight->view.shape;
    npu_conv_options options = NPU_CONV_OPTIONS_INIT;
    npu_tensor result = input->view;
    int64_t extra[MAX_SPATIAL] = {0};
    int spatial = result.ndim - 2;
    npu_pooling settings;

    EXPECT_RANGE(cubeMathType, 0, MAX_CUBE_MATH_TYPE);
    EXPECT_RANGE(groups, 1, 1 << 22);
    ACL_TRY(expect_rank(call, input, 3, 2 + MAX_SPATIAL));
    ACL_TRY(expect_rank(call, weight, result.ndim, result.ndim));
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        ACL_TRY(expect_float(call, tensors[i]));
        ACL_TRY(expect_channels_first(call, tensors[i]));
    }
    ACL_TRY(read_window(call, window, spatial, &settings));
    ACL_TRY(read_setting(call, outputPadding, spatial, 0, extra));
    REQUIRE(
        sizes[0] % groups == 0 && result.shape[1] == (is_transposed ? sizes[0] : sizes[1] * groups),
        "weight has the shape %s, which does not suit %" PRId64 " channels in %" PRId64 " groups",
        shape_text(&weight->view).text, result.shape[1], groups);
    result.shape[1] = is_transposed ? sizes[1] * groups : sizes[0];

    for (int d = 0; d < spatial; d++) {
        ACL_TRY(expect_range(call, "a size of weight", sizes[2 + d], 1, INT32_MAX));
        settings.kernel[d] = sizes[2 + d];
        options.stride[d] = settings.stride[d];
        options.padding[d] = settings.padding[d];
        options.dilation[d] = settings.dilation[d];

        int64_t step =
            settings.stride[d] > settings.dilation[d] ? settings.stride[d] : settings.dilation[d];

        ACL_TRY(expect_range(call, "outputPadding", extra[d], 0, is_transposed ? step - 1 : 0));
        if (!is_transposed)
            continue;
        ACL_TRY(expect_range(call, "a size of input", result.shape[2 + d], 1, INT32_MAX));
        result.shape[2 + d] = (result.shape[2 + d] - 1) * settings.stride[d] -
                              2 * settings.padding[d] + settings.dilation[d] * (sizes[2 + d] - 1) +
                              extra[d] + 1;
    }
    if (!is_transposed)
        ACL_TRY(count_places(call, input, &settings, spatial, &result));
    ACL_TRY(expect_shape_of(call, output, &result));
    ACL_TRY(expect_float(call, bias));
    ACL_TRY(expect_shape(call, bias, 1, &result.shape[1]));
    options.groups = groups;
    options.transposed = is_transposed;
    return LAUNCH(npu_conv, &output->view, &input->view, &weight->view, view_of(bias), &options);
}

/* An image is [N, C, H, W] or [C, H, W]. */
static aclError expect_images(const struct call *call, operand out, operand self)
{
    ACL_TRY(expect_rank(call, self, 3, 4));
    ACL_TRY(expect_channels_first(call, self));
    ACL_TRY(expect_channels_first(call, out));
    return expect_type(call, out, self->type);
}

static npu_tensor batched(operand tensor, int ndim)
{
    return tensor->view.ndim == ndim ? tensor->view : unsqueezed(&tensor->view, 0);
}

static aclError pool(struct call *call, operand out, operand self, const struct window *window,
                     const npu_pooling *settings, bool is_average)
{
    npu_tensor result = self->view;

    ACL_TRY(expect_images(call, out, self));
    ACL_TRY(expect_float(call, self));
    for (int d = 0; d < 2; d++)
        ACL_TRY(expect_range(call, window->padding->name, settings->padding[d], 0,
                             settings->kernel[d] / 2));
    ACL_TRY(count_places(call, self, settings, 2, &result));
    ACL_TRY(expect_shape_of(call, out, &result));

    const npu_tensor to = batched(out, 4), from = batched(self, 4);

    return is_average ? LAUNCH(npu_avg_pool, &to, &from, settings)
                      : LAUNCH(npu_max_pool, &to, NULL, &from, settings);
}

aclError average_pool(struct call *call, operand out, operand self, const struct window *window,
                      bool ceilMode, bool countIncludePad, int64_t divisorOverride,
                      int8_t cubeMathType)
{
    npu_pooling settings;

    EXPECT_RANGE(cubeMathType, 0, MAX_CUBE_MATH_TYPE);
    ACL_TRY(read_window(call, window, 2, &settings));
    settings.ceil_mode = ceilMode;
    settings.count_padding = countIncludePad;
    settings.divisor = divisorOverride;
    return pool(call, out, self, window, &settings, true);
}

aclError max_pool(struct call *call, operand out, operand self, const struct window *window,
                  int64_t ceilMode)
{
    npu_pooling settings;

    EXPECT_RANGE(ceilMode, 0, 1);
    ACL_TRY(read_window(call, window, 2, &settings));
    settings.ceil_mode = ceilMode;
    return pool(call, out, self, window, &settings, false);
}

aclError im2col(struct call *call, operand out, operand self, const struct window *window)
{
    npu_pooling settings;

    ACL_TRY(expect_images(call, out, self));
    ACL_TRY(expect_count(call, window->stride, 1, 2));
    ACL_TRY(read_window(call, window, 2, &settings));

    const npu_tensor from = batched(self, 4);
    npu_tensor places = from;
    int64_t shape[3] = {from.shape[0]}, taps = settings.kernel[0] * settings.kernel[1];
    int unbatched = self->view.ndim == 3;

    ACL_TRY(count_places(call, self, &settings, 2, &places));
    REQUIRE(!__builtin_mul_overflow(from.shape[1], taps, &shape[1]) &&
                !__builtin_mul_overflow(places.shape[2], places.shape[3], &shape[2]),
            "kernelSize or padding is too large");
    ACL_TRY(expect_shape(call, out, 3 - unbatched, shape + unbatched));

    npu_tensor to = batched(out, 3);

    to = split_dim(&to, 2, places.shape[2], places.shape[3]);
    to = split_dim(&to, 1, from.shape[1], taps);
    to = split_dim(&to, 2, settings.kernel[0], settings.kernel[1]);
    return LAUNCH(npu_unfold, &to, &from, settings.stride, settings.padding, settings.dilation);
}

aclError upsample_nearest(struct call *call, operand out, operand self, ints outputSize)
{
    npu_tensor table = self->view, sources[2];
    npu_index indices[2];

    ACL_TRY(expect_images(call, out, self));
    ACL_TRY(expect_count(call, outputSize, 2, 2));
    for (int i = 0; i < 2; i++) {
        int d = table.ndim - 2 + i;
        int64_t from = table.shape[d], to = outputSize->values[i];

        REQUIRE(from, "self is empty along dimension %d", d);
        ACL_TRY(expect_range(call, outputSize->name, to, 1, INT32_MAX));
        /* Place p comes from p * from / to, rounded down. The half keeps that clear of a tie. */
        sources[i] = temporary(call, NPU_I64, 2 - i, (const int64_t[]){to, 1});
        ACL_TRY(LAUNCH(npu_arange, &sources[i], npu_scalar_float(0.5 / (double)to),
                       npu_scalar_float((double)from / (double)to)));
        indices[i] = (npu_index){&sources[i], from, table.strides[d], false};
        table.shape[d] = to;
        table.strides[d] = 0;
    }
    ACL_TRY(expect_shape_of(call, out, &table));
    return LAUNCH(npu_take, &out->view, &table, indices, 2);
}
