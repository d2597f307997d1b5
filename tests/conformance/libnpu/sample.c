/* SPDX-License-Identifier: MIT */
#include "sample.h"

#include <stdlib.h>

#define ARENA_SIZE  (8 * MIB)
#define MAX_SAMPLES 64

static struct {
    npu_stream *stream;
    uint8_t *pinned, *device;
    size_t used;
    uint64_t seed;
    struct sample samples[MAX_SAMPLES];
    int count;
} arena;

npu_stream *sample_stream(void)
{
    if (!arena.stream) {
        arena.stream = new_stream(0);
        arena.pinned = new_pinned_memory(ARENA_SIZE);
        arena.device = new_device_memory(0, ARENA_SIZE);
    }
    return arena.stream;
}

void sample_case(uint64_t seed)
{
    OK(npu_stream_synchronize(sample_stream()));
    while (arena.count) {
        free(arena.samples[--arena.count].values);
        free(arena.samples[arena.count].before);
    }
    arena.used = 0;
    arena.seed = seed;
    ref_seed(seed);
}

static size_t bytes_of(const struct sample *sample)
{
    return sample->layout.length * npu_dtype_size(sample->tensor.dtype);
}

static void send(struct sample *sample)
{
    memcpy(sample->before, sample->image, bytes_of(sample));
    if (sample->buffer != sample->image)
        OK(npu_copy_async(arena.stream, sample->buffer, sample->image, bytes_of(sample)));
}

static void fetch(struct sample *sample)
{
    if (sample->buffer != sample->image)
        OK(npu_copy_async(arena.stream, sample->image, sample->buffer, bytes_of(sample)));
    OK(npu_stream_synchronize(arena.stream));
}

static void read_values(struct sample *sample)
{
    for (int64_t i = 0; i < sample->count; i++)
        sample->values[i] =
            ref_load(sample->image, sample->tensor.dtype, ref_offset(&sample->layout, i));
}

static struct sample *make(npu_dtype dtype, struct ref_layout layout)
{
    size_t size = npu_dtype_size(dtype), bytes = layout.length * size;
    size_t start = arena.used + size * ref_between(0, 9);
    struct sample *sample = &arena.samples[arena.count];

    sample_stream();
    if (arena.count++ == MAX_SAMPLES || start + bytes > ARENA_SIZE)
        ck_abort_msg("the samples of one case are too many or too large");
    arena.used = (start + bytes + 7) / 8 * 8;

    *sample = (struct sample){
        .layout = layout,
        .count = layout.count,
        .values = calloc(layout.count + 1, sizeof(double)),
        .image = memset(arena.pinned + start, 1, bytes),
        .before = malloc(bytes),
        .buffer = (ref_between(0, 1) ? arena.pinned : arena.device) + start,
    };
    sample->tensor =
        npu_tensor_dense(sample->buffer + layout.origin * size, dtype, layout.ndim, layout.shape);
    memcpy(sample->tensor.strides, layout.strides, sizeof(layout.strides));
    return sample;
}

static void store_values(struct sample *sample)
{
    for (int64_t i = 0; i < sample->count; i++)
        ref_store(sample->image, sample->tensor.dtype, ref_offset(&sample->layout, i),
                  sample->values[i]);
    read_values(sample);
    send(sample);
}

void sample_upload(struct sample *sample)
{
    OK(npu_stream_synchronize(arena.stream));
    store_values(sample);
}

void sample_download(struct sample *sample)
{
    fetch(sample);
    read_values(sample);
}

static struct sample *make_random(npu_dtype dtype, struct ref_layout layout, double low,
                                  double high)
{
    struct sample *sample = make(dtype, layout);

    for (int64_t i = 0; i < sample->count; i++)
        sample->values[i] = dtype == NPU_BOOL ? (double)ref_between(0, 1) : ref_uniform(low, high);
    store_values(sample);
    return sample;
}

struct sample *sample_input(npu_dtype dtype, int ndim, const int64_t *shape, double low,
                            double high)
{
    return make_random(dtype, ref_random_layout(ndim, shape, true), low, high);
}

struct sample *sample_distinct(npu_dtype dtype, int ndim, const int64_t *shape, double low,
                               double high)
{
    return make_random(dtype, ref_random_layout(ndim, shape, false), low, high);
}

struct sample *sample_of(npu_dtype dtype, int64_t count, const double *values)
{
    struct sample *sample = make(dtype, ref_dense_layout(1, &count));

    memcpy(sample->values, values, count * sizeof(*values));
    store_values(sample);
    return sample;
}

struct sample *sample_output(npu_dtype dtype, int ndim, const int64_t *shape)
{
    struct sample *sample = make(dtype, ref_random_layout(ndim, shape, false));

    send(sample);
    return sample;
}

int64_t sample_position(const struct sample *sample, int ndim, const int64_t *shape,
                        int64_t position)
{
    int64_t result = 0, weight = 1;

    for (int own = sample->tensor.ndim; own--;) {
        int64_t size = shape[--ndim];

        result += sample->tensor.shape[own] == 1 ? 0 : position % size * weight;
        weight *= sample->tensor.shape[own];
        position /= size;
    }
    return result;
}

void sample_check(struct sample *sample, double tolerance, const char *what, const char *file,
                  int line)
{
    npu_dtype dtype;
    size_t size;

    if (!sample)
        return;
    dtype = sample->tensor.dtype;
    size = npu_dtype_size(dtype);
    fetch(sample);
    for (int64_t i = 0; i < sample->count; i++) {
        int64_t offset = ref_offset(&sample->layout, i);
        double actual = ref_load(sample->image, dtype, offset);
        double expected = ref_round(dtype, sample->values[i]);

        if (!ref_close(actual, expected, tolerance ? tolerance + ref_epsilon(dtype) : 0))
            ck_abort_msg("%s:%d: case %llu: element %lld of %s (%s) is %.17g, not %.17g", file,
                         line, (unsigned long long)arena.seed, (long long)i, what,
                         npu_dtype_name(dtype), actual, expected);
        memcpy(sample->before + offset * size, sample->image + offset * size, size);
    }
    if (memcmp(sample->before, sample->image, bytes_of(sample)) != 0)
        ck_abort_msg("%s:%d: case %llu: a gap in %s was written", file, line,
                     (unsigned long long)arena.seed, what);
}

npu_dtype random_dtype(void)
{
    return (npu_dtype)ref_between(NPU_BOOL, NPU_F64);
}

npu_dtype random_float_dtype(void)
{
    return (npu_dtype)ref_between(NPU_F16, NPU_F64);
}

unsigned int take_overflow_flags(void)
{
    unsigned int flags;

    OK(npu_stream_read_overflow(sample_stream(), true, &flags));
    return flags;
}
