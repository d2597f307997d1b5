// SPDX-License-Identifier: MIT
/* Operators that pass over each row several times. tests/bench/torch_rows.py has the same sizes. */
#include <math.h>

#include "bench.h"

#define ROWS    2048
#define COLUMNS 1024
#define EPS     1e-5

struct operands {
    npu_stream *stream;
    npu_tensor input, weight, bias, output;
};

static struct operands random_operands(void)
{
    const int64_t shape[] = {ROWS, COLUMNS};
    npu_generator generator = {.seed = 1};
    struct operands o = {
        .stream = bench_stream(),
        .input = bench_tensor(NPU_F32, 2, shape),
        .weight = bench_tensor(NPU_F32, 1, shape + 1),
        .bias = bench_tensor(NPU_F32, 1, shape + 1),
        .output = bench_tensor(NPU_F32, 2, shape),
    };

    MUST(npu_random_normal(o.stream, &o.input, &generator, 0, 1));
    MUST(npu_random_normal(o.stream, &o.weight, &generator, 0, 1));
    MUST(npu_random_normal(o.stream, &o.bias, &generator, 0, 1));
    return o;
}

static const float *last_row(const npu_tensor *tensor)
{
    return bench_download(tensor) + npu_tensor_count(tensor) - COLUMNS;
}

static void expect(int column, double actual, double expected, double tolerance)
{
    if (!(fabs(actual - expected) <= tolerance))
        bench_fail("column %d is %g, not %g", column, actual, expected);
}

static void softmax_step(void *context)
{
    struct operands *o = context;

    MUST(npu_softmax(o->stream, &o->output, &o->input, -1));
    MUST(npu_stream_synchronize(o->stream));
}

BENCH(softmax, "us", "softmax of 2048 rows of 1024 floats")
{
    struct operands o = random_operands();
    double seconds = bench_time(softmax_step, &o), sum = 0;
    const float *x = last_row(&o.input), *y = last_row(&o.output);

    for (int i = 0; i < COLUMNS; i++)
        sum += exp((double)x[i]);
    for (int i = 0; i < COLUMNS; i++)
        expect(i, y[i], exp((double)x[i]) / sum, 1e-7);
    return seconds * 1e6;
}

static void layernorm_step(void *context)
{
    struct operands *o = context;

    MUST(
        npu_layer_norm(o->stream, &o->output, NULL, NULL, &o->input, &o->weight, &o->bias, 1, EPS));
    MUST(npu_stream_synchronize(o->stream));
}

BENCH(layernorm, "us", "layer norm, with weight and bias, of 2048 rows of 1024 floats")
{
    struct operands o = random_operands();
    double seconds = bench_time(layernorm_step, &o), mean = 0, variance = 0;
    const float *x = last_row(&o.input), *y = last_row(&o.output);
    const float *weight = last_row(&o.weight), *bias = last_row(&o.bias);

    for (int i = 0; i < COLUMNS; i++)
        mean += (double)x[i] / COLUMNS;
    for (int i = 0; i < COLUMNS; i++)
        variance += (x[i] - mean) * (x[i] - mean) / COLUMNS;
    for (int i = 0; i < COLUMNS; i++)
        expect(i, y[i], (x[i] - mean) / sqrt(variance + EPS) * weight[i] + bias[i], 1e-5);
    return seconds * 1e6;
}
