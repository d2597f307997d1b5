/* SPDX-License-Identifier: MIT */
/* Fourier transforms against the sum that defines them. */
#include <complex.h>
#include <stdlib.h>

#include "sample.h"

/* A dense array on the host. */
struct array {
    int ndim;
    int64_t shape[NPU_MAX_DIMS], count;
    double complex *values;
};

static struct array array_of(const struct sample *sample, bool is_complex)
{
    struct array array = {sample->tensor.ndim - is_complex, {0}, sample->count >> is_complex, NULL};

    memcpy(array.shape, sample->tensor.shape, sizeof(array.shape));
    array.values = calloc(array.count + 1, sizeof(*array.values));
    for (int64_t i = 0; i < array.count; i++)
        array.values[i] = is_complex ? CMPLX(sample->values[2 * i], sample->values[2 * i + 1])
                                     : sample->values[i];
    return array;
}

/* Gives kept frequencies of a transform of this length. A shorter line is half a real spectrum. */
static void transform(struct array *array, int dim, int sign, int64_t length, int64_t kept)
{
    const int64_t given = array->shape[dim], count = array->count / given * kept;
    double complex *result = calloc(count + 1, sizeof(*result));
    double complex *roots = calloc(length, sizeof(*roots));
    int64_t inner = 1;

    for (int d = dim + 1; d < array->ndim; d++)
        inner *= array->shape[d];
    for (int64_t j = 0; j < length; j++)
        roots[j] = cexp(CMPLX(0, sign * 2 * M_PI * (double)j / (double)length));
    for (int64_t i = 0; i < count; i++) {
        const double complex *line = array->values + i / inner / kept * given * inner + i % inner;

        for (int64_t j = 0, k = i / inner % kept; j < length; j++)
            result[i] += roots[j * k % length] *
                         (j < given ? line[j * inner] : conj(line[(length - j) * inner]));
    }
    free(roots);
    free(array->values);
    array->values = result;
    array->shape[dim] = kept;
    array->count = count;
}

static void transform_all(struct array *array, uint32_t dims, int sign)
{
    for (int d = 0; d < array->ndim; d++) {
        if (dims >> d & 1)
            transform(array, d, sign, array->shape[d], array->shape[d]);
    }
}

/* The scale has brought the results to a size of about 1. Frees the array. */
static void check(struct sample *output, struct array *expected, double scale)
{
    const bool is_complex = output->tensor.ndim > expected->ndim;

    for (int64_t i = 0; i < output->count; i++) {
        double complex value = expected->values[i >> is_complex] * scale;

        output->values[i] = is_complex && i % 2 ? cimag(value) : creal(value);
    }
    free(expected->values);
    SAMPLE_CHECK(output, output->tensor.dtype == NPU_F64 ? 2e-14 : 2e-6);
}

/* All three kinds on a signal of this shape. */
static void check_kinds(npu_dtype dtype, int ndim, const int64_t *shape, uint32_t dims, int halved)
{
    const npu_fft_direction direction = ref_between(0, 1) ? NPU_FFT_FORWARD : NPU_FFT_INVERSE;
    const int64_t length = shape[halved];
    const uint32_t others = dims & ~(1U << halved);
    int64_t whole[NPU_MAX_DIMS], half[NPU_MAX_DIMS];
    struct sample *in, *out;
    struct array expected;
    double scale = 1;

    for (int d = 0; d <= ndim; d++) {
        whole[d] = d < ndim ? shape[d] : 2;
        half[d] = d == halved ? length / 2 + 1 : whole[d];
        scale /= dims >> d & 1 ? sqrt((double)shape[d]) : 1;
    }

    in = sample_distinct(dtype, ndim + 1, whole, -1, 1);
    out = ref_between(0, 2) ? sample_like(dtype, in) : in;
    expected = array_of(in, true);
    transform_all(&expected, dims, direction);
    OK(npu_fft(sample_stream(), &out->tensor, &in->tensor, dims, direction, scale));
    check(out, &expected, scale);

    in = sample_input(dtype, ndim, shape, -1, 1);
    out = sample_output(dtype, ndim + 1, ref_between(0, 2) ? half : whole);
    expected = array_of(in, false);
    transform(&expected, halved, -1, length, out->tensor.shape[halved]);
    transform_all(&expected, others, -1);
    OK(npu_fft_from_real(sample_stream(), &out->tensor, &in->tensor, dims, halved, scale));
    check(out, &expected, scale);

    in = sample_input(dtype, ndim + 1, half, -1, 1);
    out = sample_output(dtype, ndim, shape);
    expected = array_of(in, true);
    transform_all(&expected, others, 1);
    transform(&expected, halved, 1, length, length);
    OK(npu_fft_to_real(sample_stream(), &out->tensor, &in->tensor, dims, halved - ndim, scale));
    check(out, &expected, scale);
}

TEST(every_short_length_and_some_long_ones)
{
    static const int64_t long_ones[] = {122, 127, 134, 256, 400, 509, 1155};

    for (int64_t i = 0; i < 70 + (int64_t)COUNT_OF(long_ones); i++) {
        sample_case(i);
        check_kinds(ref_between(0, 1) ? NPU_F32 : NPU_F64, 1,
                    (int64_t[]){i < 70 ? i + 1 : long_ones[i - 70]}, 1, 0);
    }
}

TEST(any_dimensions_of_any_layout)
{
    static const int64_t sizes[] = {1, 2, 3, 4, 5, 6, 36, 67};

    for (int seed = 0; seed < 40; seed++) {
        sample_case(seed);
        const int ndim = (int)ref_between(2, seed % 4 ? 3 : NPU_MAX_DIMS - 1);
        const int halved = (int)ref_between(0, ndim - 1);
        int64_t shape[NPU_MAX_DIMS], count = 1;

        for (int d = 0; d < ndim; d++) {
            shape[d] = sizes[ref_between(0, COUNT_OF(sizes) - 1)];
            shape[d] = count * shape[d] > 500 ? 1 : shape[d];
            count *= shape[d];
        }
        check_kinds(seed % 2 ? NPU_F32 : NPU_F64, ndim, shape,
                    (uint32_t)ref_between(0, (1 << ndim) - 1) | 1U << halved, halved);
    }
}

TEST(many_lines_side_by_side)
{
    static const int64_t lengths[] = {1, 7, 40, 67, 122};

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        sample_case(i);
        check_kinds(NPU_F32, 3, (int64_t[]){9, lengths[i], 2}, 2, 1);
    }
}

TEST(the_ends_of_a_real_spectrum_are_exactly_real)
{
    static const int64_t lengths[] = {2, 66, 70, 134};

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        sample_case(i);
        struct sample *x = sample_distinct(NPU_F32, 1, &lengths[i], -1, 1);
        struct sample *spectrum = sample_output(NPU_F32, 2, (int64_t[]){lengths[i] / 2 + 1, 2});
        double *first = &spectrum->values[1], *last = &spectrum->values[spectrum->count - 1];

        OK(npu_fft_from_real(sample_stream(), &spectrum->tensor, &x->tensor, 1, 0, 1));
        sample_download(spectrum);
        ck_assert(*first == 0 && *last == 0);

        *first = *last = NAN;
        sample_upload(spectrum);
        OK(npu_fft_to_real(sample_stream(), &x->tensor, &spectrum->tensor, 1, 0,
                           1 / (double)lengths[i]));
        SAMPLE_CHECK(x, 2e-6);
    }
}

TEST(bad_calls_name_their_cause)
{
    npu_stream *stream = sample_stream();

    sample_case(0);
    const npu_tensor *z = &sample_output(NPU_F32, 3, (int64_t[]){3, 4, 2})->tensor;
    const npu_tensor *half = &sample_output(NPU_F32, 3, (int64_t[]){3, 3, 2})->tensor;
    const npu_tensor *x = &sample_output(NPU_F32, 2, (int64_t[]){3, 4})->tensor;
    const npu_tensor *narrow = &sample_output(NPU_F16, 3, (int64_t[]){3, 4, 2})->tensor;
    const npu_tensor *empty = &sample_output(NPU_F32, 3, (int64_t[]){0, 4, 2})->tensor;
    npu_tensor endless = *x;

    endless.shape[1] = NPU_FFT_MAX_LENGTH + 1;
    endless.strides[1] = 0;
    OK(npu_fft(stream, empty, empty, 2, NPU_FFT_FORWARD, 1));
    INVALID("has the length 0", npu_fft(stream, empty, empty, 1, NPU_FFT_FORWARD, 1));
    INVALID("input is NULL", npu_fft(stream, z, NULL, 1, NPU_FFT_FORWARD, 1));
    INVALID("not f32 or f64", npu_fft(stream, narrow, narrow, 1, NPU_FFT_FORWARD, 1));
    INVALID("output is f16", npu_fft(stream, narrow, z, 1, NPU_FFT_FORWARD, 1));
    INVALID("ends in 2", npu_fft(stream, x, x, 1, NPU_FFT_FORWARD, 1));
    INVALID("output has the shape", npu_fft(stream, half, z, 1, NPU_FFT_FORWARD, 1));
    INVALID("dims is 0", npu_fft(stream, z, z, 0, NPU_FFT_FORWARD, 1));
    INVALID("dims is 0x4", npu_fft(stream, z, z, 4, NPU_FFT_FORWARD, 1));
    INVALID("direction 0", npu_fft(stream, z, z, 1, 0, 1));
    INVALID("not among dims", npu_fft_from_real(stream, half, x, 1, 1, 1));
    INVALID("halved is -3", npu_fft_from_real(stream, half, x, 3, -3, 1));
    INVALID("not [3, 4, 2]", npu_fft_from_real(stream, half, x, 1, 0, 1));
    INVALID("not [3, 3, 2]", npu_fft_to_real(stream, x, z, 2, 1, 1));
    FAILS(NPU_ERROR_LIMIT, "not 1 to 2^30", npu_fft_from_real(stream, half, &endless, 2, 1, 1));
}
