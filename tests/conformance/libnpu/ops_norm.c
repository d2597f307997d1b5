/* SPDX-License-Identifier: MIT */
#include <stdlib.h>

#include "sample.h"

#define EPS      1e-2
#define MOMENTUM 0.25

static int64_t product(const int64_t *shape, int first, int end)
{
    int64_t count = 1;

    while (first < end)
        count *= shape[first++];
    return count;
}

static int shape_of_at_least(int64_t *shape, int lowest, int64_t max_count)
{
    int ndim = 0;

    while (ndim < lowest)
        ndim = ref_random_shape(shape, 4, max_count);
    return ndim;
}

TEST(softmax_and_its_gradient_match_a_reference)
{
    for (int i = 0; i < 60; i++) {
        struct sample *x, *y, *grad, *grad_x;
        int64_t shape[NPU_MAX_DIMS], inner, length;
        bool logarithm = i % 2;
        int ndim, dim;

        sample_case(i);
        ndim = shape_of_at_least(shape, 1, i % 10 > 1 ? 500 : 8000);
        dim = (int)ref_between(0, ndim - 1);
        x = sample_input(random_float_dtype(), ndim, shape, 95, 105);
        y = sample_like(x->tensor.dtype == NPU_F64 ? NPU_F64 : NPU_F32, x);
        grad = sample_input(y->tensor.dtype, ndim, shape, -1, 1);
        grad_x = sample_like(x->tensor.dtype, x);
        inner = product(shape, dim + 1, ndim);
        length = shape[dim];

        for (int64_t row = 0; length && row < x->count / length; row++) {
            int64_t first = row / inner * inner * length + row % inner,
                    end = first + length * inner;
            double sum = 0, dot = 0;

            for (int64_t at = first; at < end; at += inner)
                sum += exp(x->values[at] - 100);
            for (int64_t at = first; at < end; at += inner) {
                y->values[at] = exp(x->values[at] - 100) / sum;
                dot += grad->values[at] * (logarithm ? 1 : y->values[at]);
            }
            for (int64_t at = first; at < end; at += inner) {
                double p = y->values[at];

                grad_x->values[at] = grad->values[at] * (logarithm ? 1 : p) - p * dot;
                y->values[at] = logarithm ? log(p) : p;
            }
        }
        OK((logarithm ? npu_log_softmax : npu_softmax)(sample_stream(), &y->tensor, &x->tensor,
                                                       dim));
        OK((logarithm ? npu_log_softmax_backward : npu_softmax_backward)(
            sample_stream(), &grad_x->tensor, &grad->tensor, &y->tensor, dim - ndim));
        SAMPLE_CHECK(y, tolerance_for(x->tensor.dtype) / 10);
        SAMPLE_CHECK(grad_x, tolerance_for(x->tensor.dtype));
    }
}

enum kind {
    LAYER,
    RMS,
    GROUP,
    BATCH,
    FROZEN,
    KINDS,
};

struct norm {
    enum kind kind;
    int norm_ndim;
    int64_t groups;
    int64_t inner; /* elements after the first normalised dimension, or after the channels */
    struct sample *x, *weight, *bias, *running_mean, *running_var, *grad;
    struct sample *y, *mean, *rstd, *grad_x, *grad_weight, *grad_bias;
};

static int64_t parameter_at(const struct norm *norm, int64_t at)
{
    return norm->kind <= RMS ? at % norm->inner : at / norm->inner % norm->x->tensor.shape[1];
}

static int64_t row_at(const struct norm *norm, int64_t at)
{
    if (norm->kind == GROUP)
        return at / (norm->inner * norm->x->tensor.shape[1] / norm->groups);
    return norm->kind <= RMS ? at / norm->inner : parameter_at(norm, at);
}

static struct norm random_norm(enum kind kind, int64_t max_count)
{
    struct norm norm = {.kind = kind, .groups = ref_between(1, 3)};
    npu_dtype dtype = random_float_dtype(), wide = dtype == NPU_F64 ? NPU_F64 : NPU_F32;
    int64_t shape[NPU_MAX_DIMS], grouped[2];
    int ndim = shape_of_at_least(shape, kind <= RMS ? 1 : 2, max_count);
    const int64_t *parameters = shape + 1, *statistics = shape + 1;
    int parameter_ndim = 1, statistic_ndim = 1;

    norm.norm_ndim = (int)ref_between(1, ndim);
    norm.inner = product(shape, kind <= RMS ? ndim - norm.norm_ndim : 2, ndim);
    if (kind <= RMS) {
        parameter_ndim = norm.norm_ndim;
        statistic_ndim = ndim - norm.norm_ndim;
        parameters = shape + statistic_ndim;
        statistics = shape;
    } else if (kind == GROUP) {
        shape[1] *= norm.groups;
        grouped[0] = shape[0];
        grouped[1] = norm.groups;
        statistics = grouped;
        statistic_ndim = 2;
    }

    norm.x = sample_input(dtype, ndim, shape, -1, 3);
    norm.grad = sample_input(dtype, ndim, shape, -1, 1);
    norm.y = sample_like(dtype, norm.x);
    norm.grad_x = sample_like(dtype, norm.x);
    norm.mean = sample_output(wide, statistic_ndim, statistics);
    norm.rstd = sample_like(wide, norm.mean);
    norm.running_mean = sample_distinct(wide, statistic_ndim, statistics, -1, 1);
    norm.running_var = sample_distinct(wide, statistic_ndim, statistics, 0.5, 2);
    norm.grad_weight = sample_output(wide, parameter_ndim, parameters);
    norm.grad_bias = sample_like(wide, norm.grad_weight);
    if (ref_between(0, 3))
        norm.weight = sample_input(random_float_dtype(), parameter_ndim, parameters, -2, 2);
    if (ref_between(0, 3) && kind != RMS)
        norm.bias = sample_input(random_float_dtype(), parameter_ndim, parameters, -2, 2);
    return norm;
}

static void reference_statistics(struct norm *norm, double length)
{
    double *mean = norm->mean->values, *rstd = norm->rstd->values;

    for (int64_t at = 0; norm->kind != RMS && at < norm->x->count; at++)
        mean[row_at(norm, at)] += norm->x->values[at];
    for (int64_t row = 0; norm->kind != RMS && row < norm->mean->count; row++)
        mean[row] /= length;
    for (int64_t at = 0; at < norm->x->count; at++)
        rstd[row_at(norm, at)] += pow(norm->x->values[at] - mean[row_at(norm, at)], 2);

    for (int64_t row = 0; row < norm->mean->count; row++) {
        double *old_mean = &norm->running_mean->values[row],
               *old_var = &norm->running_var->values[row];

        if (norm->kind == BATCH && length > 0) {
            *old_mean += MOMENTUM * (mean[row] - *old_mean);
            *old_var += MOMENTUM * (rstd[row] / fmax(length - 1, 1) - *old_var);
        }
        mean[row] = norm->kind == FROZEN ? *old_mean : mean[row];
        rstd[row] = 1 / sqrt((norm->kind == FROZEN ? *old_var : rstd[row] / length) + EPS);
    }
}

static void reference_norm(struct norm *norm)
{
    double length = (double)norm->x->count / (double)norm->mean->count;
    double(*sums)[2] = calloc(norm->mean->count + 1, sizeof(*sums));

    reference_statistics(norm, length);
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t at = 0; at < norm->x->count; at++) {
            int64_t row = row_at(norm, at), place = parameter_at(norm, at);
            double rstd = norm->rstd->values[row], grad = norm->grad->values[at];
            double normal = (norm->x->values[at] - norm->mean->values[row]) * rstd;
            double weight = norm->weight ? norm->weight->values[place] : 1;

            if (pass) {
                norm->grad_x->values[at] =
                    rstd * (grad * weight - (sums[row][0] + normal * sums[row][1]) / length);
                continue;
            }
            norm->y->values[at] = normal * weight + (norm->bias ? norm->bias->values[place] : 0);
            norm->grad_weight->values[place] += grad * normal;
            norm->grad_bias->values[place] += grad;
            sums[row][0] += norm->kind == RMS || norm->kind == FROZEN ? 0 : grad * weight;
            sums[row][1] += norm->kind == FROZEN ? 0 : grad * weight * normal;
        }
    }
    free(sums);
}

static void run_norm(const struct norm *norm)
{
    npu_stream *stream = sample_stream();
    const npu_tensor *x = &norm->x->tensor, *y = &norm->y->tensor, *grad = &norm->grad->tensor;
    const npu_tensor *mean = &norm->mean->tensor, *rstd = &norm->rstd->tensor;
    const npu_tensor *weight = tensor_of(norm->weight), *bias = tensor_of(norm->bias);
    const npu_tensor *dx = tensor_of(norm->grad_x), *dw = tensor_of(norm->grad_weight);
    const npu_tensor *db = tensor_of(norm->grad_bias);

    if (norm->kind == LAYER) {
        OK(npu_layer_norm(stream, y, mean, rstd, x, weight, bias, norm->norm_ndim, EPS));
        OK(npu_layer_norm_backward(stream, dx, dw, db, grad, x, mean, rstd, weight,
                                   norm->norm_ndim));
    } else if (norm->kind == RMS) {
        OK(npu_rms_norm(stream, y, rstd, x, weight, norm->norm_ndim, EPS));
        OK(npu_rms_norm_backward(stream, dx, dw, grad, x, rstd, weight, norm->norm_ndim));
    } else if (norm->kind == GROUP) {
        OK(npu_group_norm(stream, y, mean, rstd, x, weight, bias, norm->groups, EPS));
        OK(npu_group_norm_backward(stream, dx, dw, db, grad, x, mean, rstd, weight, norm->groups));
    } else {
        OK(npu_batch_norm(stream, y, mean, rstd, x, weight, bias, &norm->running_mean->tensor,
                          &norm->running_var->tensor, norm->kind == BATCH, MOMENTUM, EPS));
        OK(npu_batch_norm_backward(stream, dx, dw, db, grad, x, mean, rstd, weight,
                                   norm->kind == BATCH));
    }
}

TEST(norms_and_their_gradients_match_a_reference)
{
    for (int i = 0; i < 24 * KINDS; i++) {
        struct norm norm;
        double tolerance;

        sample_case(i);
        norm = random_norm(i % KINDS, i < 2 * KINDS ? 4000 : 300);
        tolerance = 10 * tolerance_for(norm.x->tensor.dtype);
        reference_norm(&norm);
        norm.grad_x = ref_between(0, 5) ? norm.grad_x : NULL;
        norm.grad_weight = ref_between(0, 5) ? norm.grad_weight : NULL;
        norm.grad_bias = ref_between(0, 5) && norm.kind != RMS ? norm.grad_bias : NULL;
        run_norm(&norm);

        SAMPLE_CHECK(norm.y, tolerance);
        SAMPLE_CHECK(norm.kind == RMS ? NULL : norm.mean, tolerance);
        SAMPLE_CHECK(norm.rstd, tolerance);
        SAMPLE_CHECK(norm.running_mean, tolerance);
        SAMPLE_CHECK(norm.running_var, tolerance);
        SAMPLE_CHECK(norm.grad_x, tolerance);
        SAMPLE_CHECK(norm.grad_weight, tolerance);
        SAMPLE_CHECK(norm.grad_bias, tolerance);
    }
}

TEST(bad_norms_are_refused)
{
    npu_stream *stream = sample_stream();
    const npu_tensor *x = &sample_output(NPU_F32, 2, (int64_t[]){3, 4})->tensor;
    const npu_tensor *whole = &sample_output(NPU_I32, 2, (int64_t[]){3, 4})->tensor;
    const npu_tensor *three = &sample_output(NPU_F32, 1, (int64_t[]){3})->tensor;

    INVALID("dim is 2", npu_softmax(stream, x, x, 2));
    INVALID("input is i32", npu_log_softmax(stream, x, whole, 0));
    INVALID("output has the shape [3]", npu_softmax(stream, three, x, 0));
    INVALID("output is NULL", npu_softmax_backward(stream, x, x, NULL, 0));
    INVALID("norm_ndim is 3", npu_layer_norm(stream, x, NULL, NULL, x, NULL, NULL, 3, EPS));
    INVALID("weight has the shape [3], not [4]",
            npu_layer_norm(stream, x, NULL, NULL, x, three, NULL, 1, EPS));
    INVALID("eps", npu_rms_norm(stream, x, NULL, x, NULL, 1, NAN));
    INVALID("output is NULL", npu_rms_norm(stream, NULL, three, x, NULL, 1, EPS));
    INVALID("mean is NULL",
            npu_layer_norm_backward(stream, x, NULL, NULL, x, x, NULL, three, NULL, 1));
    INVALID("groups is 3", npu_group_norm(stream, x, NULL, NULL, x, NULL, NULL, 3, EPS));
    INVALID("groups is 0", npu_group_norm(stream, x, NULL, NULL, x, NULL, NULL, 0, EPS));
    INVALID("running_mean is NULL",
            npu_batch_norm(stream, x, NULL, NULL, x, NULL, NULL, NULL, NULL, false, 0, EPS));
    INVALID("input has 1 dimensions",
            npu_batch_norm(stream, three, NULL, NULL, three, NULL, NULL, NULL, NULL, true, 0, EPS));
}
