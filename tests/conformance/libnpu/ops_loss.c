/* SPDX-License-Identifier: MIT */
#include "sample.h"

#define PARAMETER 0.3
#define IGNORED   (-100)

static double reference(npu_loss_kind kind, double x, double t)
{
    double size = fabs(x - t), p = kind == NPU_LOSS_BCE ? x : 1 / (1 + exp(-x));
    double huber = size < PARAMETER ? size * size / 2 : PARAMETER * (size - PARAMETER / 2);

    /* clang-format off */
    switch (kind) {
    case NPU_LOSS_MSE:       return size * size;
    case NPU_LOSS_L1:        return size;
    case NPU_LOSS_SMOOTH_L1: return huber / PARAMETER;
    case NPU_LOSS_HUBER:     return huber;
    case NPU_LOSS_KL_DIV:    return t * (log(t) - x);
    default:                 return -t * log(p) - (1 - t) * log(1 - p);
    }
    /* clang-format on */
}

/* A loss, or its gradient. */
static struct sample *result_for(npu_loss_reduction reduction, npu_dtype dtype,
                                 const struct sample *like, bool gradient)
{
    int ndim = reduction == NPU_LOSS_NONE ? like->tensor.ndim : 0;

    return gradient ? sample_input(dtype, ndim, like->tensor.shape, 1, 2)
                    : sample_output(dtype, ndim, like->tensor.shape);
}

TEST(losses_match_a_reference_and_gradients_its_slope)
{
    const double h = 1e-7;

    for (int i = 0; i < 12 * (NPU_LOSS_KL_DIV + 1); i++) {
        struct sample *x, *t, *weight = NULL, *loss, *grad, *grad_x;
        npu_loss_reduction reduction = i % 3;
        npu_loss_kind kind = i / 12;
        int64_t shape[NPU_MAX_DIMS];
        int ndim;

        sample_case(i);
        ndim = ref_random_shape(shape, 4, 300);
        x = sample_input(random_float_dtype(), ndim, shape, kind == NPU_LOSS_BCE ? 0.05 : -1, 0.95);
        t = sample_input(random_float_dtype(), ndim, shape, 0.01, 1);
        if (i % 2)
            weight = sample_input(NPU_F32, ndim ? 1 : 0, ndim ? &shape[ndim - 1] : NULL, 0, 2);
        loss = result_for(reduction, NPU_F32, x, false);
        grad = result_for(reduction, NPU_F32, x, true);
        grad_x = sample_like(x->tensor.dtype, x);

        for (int64_t at = 0; at < x->count; at++) {
            double scale = weight ? sample_at(weight, x, at) : 1;
            double rise = reference(kind, x->values[at] + h, t->values[at]) -
                          reference(kind, x->values[at] - h, t->values[at]);

            loss->values[reduction == NPU_LOSS_NONE ? at : 0] +=
                scale * reference(kind, x->values[at], t->values[at]);
            grad_x->values[at] = rise / (2 * h) * scale * sample_at(grad, x, at) /
                                 (reduction == NPU_LOSS_MEAN ? (double)x->count : 1);
        }
        if (reduction == NPU_LOSS_MEAN)
            loss->values[0] /= (double)x->count;

        OK(npu_loss(sample_stream(), kind, &loss->tensor, &x->tensor, &t->tensor, tensor_of(weight),
                    reduction, PARAMETER));
        OK(npu_loss_backward(sample_stream(), kind, &grad_x->tensor, &grad->tensor, &x->tensor,
                             &t->tensor, tensor_of(weight), reduction, PARAMETER));
        SAMPLE_CHECK(loss, 2e-5);
        SAMPLE_CHECK(grad_x, 2e-5);
    }
}

TEST(certain_predictions_give_finite_losses_and_no_flag)
{
    struct sample *x = SAMPLE_OF(NPU_F32, 0, 1, 0, 1), *t = SAMPLE_OF(NPU_F32, 0, 1, 1, 0);
    struct sample *loss = sample_like(NPU_F32, x);

    loss->values[2] = loss->values[3] = 100;
    OK(npu_loss(sample_stream(), NPU_LOSS_BCE, &loss->tensor, &x->tensor, &t->tensor, NULL,
                NPU_LOSS_NONE, 0));
    SAMPLE_CHECK(loss, 0);
    loss->values[2] = loss->values[3] = 1;
    OK(npu_loss(sample_stream(), NPU_LOSS_SMOOTH_L1, &loss->tensor, &x->tensor, &t->tensor, NULL,
                NPU_LOSS_NONE, 0));
    SAMPLE_CHECK(loss, 0);
    OK(npu_loss(sample_stream(), NPU_LOSS_KL_DIV, &loss->tensor, &x->tensor, &t->tensor, NULL,
                NPU_LOSS_NONE, 0));
    ck_assert_uint_eq(take_overflow_flags(), 0);
}

static void check_nll(npu_loss_reduction reduction, bool weighted)
{
    struct sample *x, *target, *weight, *loss, *total, *grad, *grad_x;
    int64_t shape[NPU_MAX_DIMS], rest[NPU_MAX_DIMS], classes = 0, inner = 1;
    int ndim = 0;

    while (!ndim || !classes) {
        ndim = ref_random_shape(shape, 4, 600);
        classes = ndim ? shape[ndim > 1] : 0;
    }
    for (int d = 0; d + 1 < ndim; d++) {
        rest[d] = shape[d ? d + 1 : 0];
        inner *= d ? rest[d] : 1;
    }
    x = sample_input(random_float_dtype(), ndim, shape, -3, 0);
    target =
        sample_distinct(ref_between(0, 1) ? NPU_I64 : NPU_I16, ndim - 1, rest, 0, (double)classes);
    for (int64_t at = 0; at < target->count; at++)
        target->values[at] = ref_between(0, 5) ? target->values[at] : IGNORED;
    sample_upload(target);
    weight = weighted ? sample_input(NPU_F32, 1, &classes, 0.5, 2) : NULL;
    loss = result_for(reduction, NPU_F32, target, false);
    grad = result_for(reduction, NPU_F32, target, true);
    total = sample_output(NPU_F32, 0, NULL);
    grad_x = sample_like(x->tensor.dtype, x);

    for (int64_t at = 0; at < target->count; at++) {
        int64_t class = (int64_t)target->values[at];
        int64_t place = (at / inner * classes + class) * inner + at % inner;
        double scale = class != IGNORED && weight ? weight->values[class] : 1;

        if (class == IGNORED)
            continue;
        loss->values[reduction == NPU_LOSS_NONE ? at : 0] -= scale * x->values[place];
        total->values[0] += scale;
        grad_x->values[place] = -scale * sample_at(grad, target, at);
    }
    if (reduction == NPU_LOSS_MEAN) {
        loss->values[0] /= total->values[0];
        for (int64_t at = 0; total->values[0] > 0 && at < x->count; at++)
            grad_x->values[at] /= total->values[0];
    }

    OK(npu_nll_loss(sample_stream(), &loss->tensor, &total->tensor, &x->tensor, &target->tensor,
                    tensor_of(weight), reduction, IGNORED));
    OK(npu_nll_loss_backward(sample_stream(), &grad_x->tensor, &grad->tensor, &total->tensor,
                             &target->tensor, tensor_of(weight), reduction, IGNORED));
    SAMPLE_CHECK(loss, 2e-5);
    SAMPLE_CHECK(reduction == NPU_LOSS_NONE ? NULL : total, 2e-5);
    SAMPLE_CHECK(grad_x, 2e-5);
}

TEST(negative_log_likelihood_weighs_and_ignores_targets)
{
    for (int i = 0; i < 72; i++) {
        sample_case(i);
        check_nll(i % 3, i % 2);
    }
}

TEST(a_target_that_is_no_class_faults_with_the_name)
{
    struct sample *x = sample_distinct(NPU_F32, 2, (int64_t[]){2, 3}, -3, 0);
    struct sample *target = SAMPLE_OF(NPU_I64, 3, 0), *loss = sample_output(NPU_F32, 0, NULL);

    OK(npu_nll_loss(sample_stream(), &loss->tensor, NULL, &x->tensor, &target->tensor, NULL,
                    NPU_LOSS_SUM, IGNORED));
    FAILS(NPU_ERROR_DEVICE_FAULT, "npu_nll_loss", npu_stream_synchronize(sample_stream()));
}

TEST(bad_losses_are_refused)
{
    npu_stream *stream = sample_stream();
    const npu_tensor *x = &sample_output(NPU_F32, 2, (int64_t[]){3, 4})->tensor;
    const npu_tensor *three = &sample_output(NPU_F32, 1, (int64_t[]){3})->tensor;
    const npu_tensor *target = &sample_output(NPU_I64, 1, (int64_t[]){3})->tensor;
    const npu_tensor *one = &sample_output(NPU_F32, 0, NULL)->tensor;

    INVALID("kind 9", npu_loss(stream, 9, one, x, x, NULL, NPU_LOSS_SUM, 0));
    INVALID("reduction 3", npu_loss(stream, NPU_LOSS_L1, one, x, x, NULL, 3, 0));
    INVALID("output has the shape []",
            npu_loss(stream, NPU_LOSS_L1, one, x, x, NULL, NPU_LOSS_NONE, 0));
    INVALID("target", npu_loss(stream, NPU_LOSS_L1, one, x, three, NULL, NPU_LOSS_SUM, 0));
    INVALID("weight", npu_loss(stream, NPU_LOSS_L1, one, x, x, three, NPU_LOSS_SUM, 0));
    INVALID("parameter", npu_loss(stream, NPU_LOSS_HUBER, one, x, x, NULL, NPU_LOSS_SUM, -1));
    INVALID("grad_output",
            npu_loss_backward(stream, NPU_LOSS_L1, x, NULL, x, x, NULL, NPU_LOSS_SUM, 0));
    INVALID("target is f32", npu_nll_loss(stream, one, NULL, x, three, NULL, NPU_LOSS_SUM, 0));
    INVALID("weight", npu_nll_loss(stream, one, NULL, x, target, three, NPU_LOSS_SUM, 0));
    INVALID("total_weight is NULL",
            npu_nll_loss_backward(stream, x, one, NULL, target, NULL, NPU_LOSS_MEAN, 0));
}
