/* SPDX-License-Identifier: MIT */
#include "sample.h"

static void coordinates_of(const struct sample *sample, int64_t position, int64_t *out_at)
{
    for (int d = sample->tensor.ndim; d--;) {
        out_at[d] = position % sample->tensor.shape[d];
        position /= sample->tensor.shape[d];
    }
}

static double value_at(const struct sample *sample, const int64_t *at, double outside)
{
    int64_t position = 0;

    for (int d = 0; d < sample->tensor.ndim; d++) {
        if (at[d] < 0 || at[d] >= sample->tensor.shape[d])
            return outside;
        position = position * sample->tensor.shape[d] + at[d];
    }
    return sample->values[position];
}

TEST(copies_convert_between_all_types_and_broadcast)
{
    for (int i = 0; i < 150; i++) {
        int64_t shape[NPU_MAX_DIMS];
        struct sample *out, *in;
        int ndim, dropped;

        sample_case(i);
        ndim = ref_random_shape(shape, i % 4 ? 3 : NPU_MAX_DIMS, i % 25 ? 300 : 10000);
        dropped = i % 7 ? 0 : (int)ref_between(0, ndim);
        out = sample_output(i % 10, ndim, shape);
        in = sample_input(i < 100 ? i / 10 : i % 10, ndim - dropped, shape + dropped, -200, 200);
        for (int64_t at = 0; at < out->count; at++)
            out->values[at] = sample_at(in, out, at);
        OK(npu_copy_tensor(sample_stream(), &out->tensor, &in->tensor));
        SAMPLE_CHECK(out, 0);
    }
}

TEST(fills_and_ranges_reach_every_element)
{
    for (int i = 0; i < 60; i++) {
        int64_t shape[NPU_MAX_DIMS];
        struct sample *out;
        int ndim;

        sample_case(i);
        ndim = ref_random_shape(shape, 4, 500);
        out = sample_output(i % 10, ndim, shape);
        for (int64_t at = 0; at < out->count; at++)
            out->values[at] = i % 3 * -2.5;
        OK(npu_fill(sample_stream(), &out->tensor,
                    i % 3 == 1 ? npu_scalar_float(-2.5) : npu_scalar_int(i % 3 ? -5 : 0)));
        SAMPLE_CHECK(out, 0);

        for (int64_t at = 0; at < out->count; at++)
            out->values[at] = 7 + (double)at * (i % 3 ? -3 : 0.25);
        OK(npu_arange(sample_stream(), &out->tensor, npu_scalar_int(7),
                      i % 3 ? npu_scalar_int(-3) : npu_scalar_float(0.25)));
        SAMPLE_CHECK(out, 0);
    }
}

static int64_t padded_source(int64_t at, int64_t size, npu_pad_mode mode)
{
    if (mode == NPU_PAD_CONSTANT || (at >= 0 && at < size))
        return at;
    if (mode == NPU_PAD_REFLECT)
        return at < 0 ? -at : 2 * (size - 1) - at;
    if (mode == NPU_PAD_REPLICATE)
        return at < 0 ? 0 : size - 1;
    return (at + size) % size;
}

TEST(padding_and_cropping_work_in_every_mode)
{
    for (int i = 0; i < 48; i++) {
        int64_t shape[3], padded[3], before[3], at[3];
        npu_pad_mode mode = i % 4;
        int ndim = 1 + i % 3;
        struct sample *out, *in;

        sample_case(i);
        for (int d = 0; d < ndim; d++) {
            shape[d] = ref_between(3, 6);
            before[d] = ref_between(-1, 2);
            padded[d] = before[d] + shape[d] + ref_between(-1, 2);
        }
        in = sample_input(random_dtype(), ndim, shape, 0, 50);
        out = sample_output(in->tensor.dtype, ndim, padded);
        for (int64_t position = 0; position < out->count; position++) {
            coordinates_of(out, position, at);
            for (int d = 0; d < ndim; d++)
                at[d] = padded_source(at[d] - before[d], shape[d], mode);
            out->values[position] = value_at(in, at, 99.5);
        }
        OK(npu_pad(sample_stream(), &out->tensor, &in->tensor, before, mode,
                   npu_scalar_float(99.5)));
        SAMPLE_CHECK(out, 0);
    }
}

TEST(unfolding_copies_each_window)
{
    for (int i = 0; i < 18; i++) {
        int64_t shape[5] = {2, 1 + i % 2}, unfolded[8] = {2, 1 + i % 2}, at[8];
        int64_t stride[3], padding[3], dilation[3];
        int spatial = 1 + i % 3;
        struct sample *out, *in;

        sample_case(i);
        for (int d = 0; d < spatial; d++) {
            stride[d] = ref_between(1, 3);
            padding[d] = ref_between(0, 1);
            dilation[d] = ref_between(1, 2);
            shape[2 + d] = ref_between(3, 5);
            unfolded[2 + d] = ref_between(1, 2);
            unfolded[2 + spatial + d] =
                (shape[2 + d] + 2 * padding[d] - dilation[d] * (unfolded[2 + d] - 1) - 1) /
                    stride[d] +
                1;
        }
        in = sample_input(random_dtype(), 2 + spatial, shape, 1, 50);
        out = sample_output(in->tensor.dtype, 2 + 2 * spatial, unfolded);
        for (int64_t position = 0; position < out->count; position++) {
            coordinates_of(out, position, at);
            for (int d = 0; d < spatial; d++)
                at[2 + d] = at[2 + d] * dilation[d] + at[2 + spatial + d] * stride[d] - padding[d];
            out->values[position] = value_at(in, at, 0);
        }
        OK(npu_unfold(sample_stream(), &out->tensor, &in->tensor, stride, padding, dilation));
        SAMPLE_CHECK(out, 0);
    }
}

/* What a place in blocked storage holds. Every plain tensor here has four dimensions. */
static double blocked_value(npu_format format, const struct sample *plain, const int64_t *at)
{
    int64_t height = plain->tensor.shape[2], width = plain->tensor.shape[3];
    int64_t columns = npu_dtype_size(plain->tensor.dtype) == 1 ? 32 : 16;

    if (format == NPU_FORMAT_NC1HWC0)
        return value_at(plain, (int64_t[]){at[0], at[1] * 16 + at[4], at[2], at[3]}, 0);
    if (format == NPU_FORMAT_FRACTAL_Z)
        return value_at(plain,
                        (int64_t[]){at[1] * 16 + at[2], at[0] / (height * width) * 16 + at[3],
                                    at[0] / width % height, at[0] % width},
                        0);
    if (format == NPU_FORMAT_FRACTAL_NZ)
        return value_at(plain,
                        (int64_t[]){at[0], at[1], at[3] * 16 + at[4], at[2] * columns + at[5]}, 0);
    return value_at(plain, at, 0);
}

TEST(blocked_formats_have_their_layout_and_come_back)
{
    static const npu_format formats[] = {NPU_FORMAT_NC1HWC0, NPU_FORMAT_FRACTAL_Z,
                                         NPU_FORMAT_FRACTAL_NZ, NPU_FORMAT_NHWC};
    static const int64_t sizes[] = {3, 16, 35};

    for (int i = 0; i < 24; i++) {
        npu_format format = formats[i % 4];
        int64_t shape[4] = {2, 1, 1, 2}, at[NPU_MAX_DIMS] = {0};
        int first = format == NPU_FORMAT_FRACTAL_NZ ? 2 : 0;
        struct sample *plain, *blocked, *back;
        npu_tensor storage;

        sample_case(i);
        shape[2] = 2;
        shape[first] = sizes[i % 3];
        shape[first + 1] = sizes[ref_between(0, 2)];
        plain = sample_input(i % 5 ? random_dtype() : NPU_I8, 4, shape, 1, 99);
        OK(npu_format_describe(format, &plain->tensor, &storage));
        blocked = sample_output(storage.dtype, storage.ndim, storage.shape);
        back = sample_like(storage.dtype, plain);
        for (int64_t position = 0; position < blocked->count; position++) {
            coordinates_of(blocked, position, at);
            blocked->values[position] = blocked_value(format, plain, at);
        }
        memcpy(back->values, plain->values, plain->count * sizeof(double));
        OK(npu_format_pack(sample_stream(), format, &blocked->tensor, &plain->tensor));
        OK(npu_format_unpack(sample_stream(), format, &back->tensor, &blocked->tensor));
        SAMPLE_CHECK(blocked, 0);
        SAMPLE_CHECK(back, 0);
    }
}

TEST(bad_moves_are_refused)
{
    npu_stream *stream = sample_stream();
    const npu_tensor *cube = &sample_output(NPU_F32, 3, (int64_t[]){1, 2, 5})->tensor;
    const npu_tensor *four = &sample_output(NPU_F32, 4, (int64_t[]){1, 2, 2, 3})->tensor;
    const npu_tensor *bytes = &sample_output(NPU_U8, 3, (int64_t[]){1, 2, 5})->tensor;
    const npu_tensor *empty = &sample_output(NPU_F32, 3, (int64_t[]){1, 2, 0})->tensor;
    const int64_t zeros[3] = {0}, one[] = {1}, huge[3] = {INT64_MIN};
    npu_scalar zero = npu_scalar_int(0);
    npu_tensor storage;

    INVALID("value", npu_fill(stream, cube, (npu_scalar){0}));
    INVALID("output is NULL", npu_arange(stream, NULL, zero, zero));
    INVALID("before is NULL", npu_pad(stream, cube, cube, NULL, NPU_PAD_CONSTANT, zero));
    INVALID("before[0]", npu_pad(stream, cube, cube, huge, NPU_PAD_CONSTANT, zero));
    INVALID("mode 4", npu_pad(stream, cube, cube, zeros, 4, zero));
    INVALID("output is u8", npu_pad(stream, bytes, cube, zeros, NPU_PAD_CONSTANT, zero));
    INVALID("input is empty", npu_pad(stream, cube, empty, zeros, NPU_PAD_REFLECT, zero));
    INVALID("not [1, 2, 2, 4]", npu_unfold(stream, four, cube, one, zeros, one));
    INVALID("stride[0] is 0", npu_unfold(stream, four, cube, zeros, zeros, one));
    INVALID("does not fit", npu_unfold(stream, four, cube, one, zeros, (int64_t[]){9}));
    INVALID("format 5", npu_format_describe(5, four, &storage));
    INVALID("plain has 3 dimensions", npu_format_describe(NPU_FORMAT_FRACTAL_Z, cube, &storage));
    INVALID("not [1, 1, 2, 3, 16]", npu_format_pack(stream, NPU_FORMAT_NC1HWC0, four, four));
}
