/* SPDX-License-Identifier: MIT */
/*
 * The four norms are one computation. They differ in the dimensions that the statistics are taken
 * over, and in those that the weight is shared over.
 */
#include <npu/ops/norm.h>

#include <inttypes.h>

#include "ops/formula_text.h"
#include "ops/kernel.h"
#include "ops/program_ops.h"

/* Variants. */
#define CENTRED    (1U << 0) /* the mean is taken off: all but RMS norm */
#define ROW_WEIGHT (1U << 1) /* a row has one weight: batch norm */
#define FROZEN     (1U << 2) /* the statistics are the running ones, and have no gradient */

/* The kernels' inputs, outputs and scalars. */
/* clang-format off */
enum { IN_X, IN_WEIGHT, IN_BIAS, IN_RUNNING_MEAN, IN_RUNNING_VAR };
enum { OUT_Y, OUT_MEAN, OUT_RSTD, OUT_RUNNING_MEAN, OUT_RUNNING_VAR };
enum { IN_GRAD = IN_WEIGHT + 1, IN_MEAN, IN_RSTD };
enum { OUT_GRAD_X, OUT_GRAD_WEIGHT, OUT_GRAD_BIAS };
enum { SCALAR_EPS, SCALAR_MOMENTUM };
/* clang-format on */

static void update_running(npu_program *p, const struct npu_recipe *recipe, int input, int output,
                           npu_value batch)
{
    npu_value momentum = npu_program_scalar(p, SCALAR_MOMENTUM, recipe->type);
    npu_value kept = MUL(npu_recipe_input(p, recipe, input), SUB(INT(1), momentum));

    npu_recipe_output(p, recipe, output, MULADD(batch, momentum, kept));
}

static void build_forward(npu_program *p, const struct npu_recipe *recipe)
{
    bool frozen = recipe->variant & FROZEN;
    npu_value x = npu_recipe_input(p, recipe, IN_X), count = npu_program_row_length(p);
    npu_value mean = frozen ? npu_recipe_input(p, recipe, IN_RUNNING_MEAN) : REDUCE(MEAN, x);
    npu_value centred = recipe->variant & CENTRED ? SUB(x, mean) : x;
    npu_value squares = REDUCE(SUM, MUL(centred, centred));
    npu_value eps = npu_program_scalar(p, SCALAR_EPS, recipe->type);
    npu_value rstd = frozen ? UNARY(RSQRT, ADD(npu_recipe_input(p, recipe, IN_RUNNING_VAR), eps))
                            : FORMULA("rstd", recipe->type, centred, eps);
    npu_value bias = npu_recipe_input(p, recipe, IN_BIAS), y;

    if (recipe->variant & ROW_WEIGHT || !npu_recipe_has(recipe, IN_WEIGHT)) {
        npu_value scale = npu_recipe_scale(p, recipe, rstd, IN_WEIGHT);

        y = npu_recipe_has(recipe, IN_BIAS) ? MULADD(centred, scale, bias) : MUL(centred, scale);
    } else {
        npu_value weight = npu_recipe_input(p, recipe, IN_WEIGHT);

        y = MUL(centred, rstd);
        y = npu_recipe_has(recipe, IN_BIAS) ? MULADD(y, weight, bias) : MUL(y, weight);
    }

    npu_recipe_output(p, recipe, OUT_Y, y);
    npu_recipe_output(p, recipe, OUT_MEAN, mean);
    npu_recipe_output(p, recipe, OUT_RSTD, rstd);
    update_running(p, recipe, IN_RUNNING_MEAN, OUT_RUNNING_MEAN, mean);
    update_running(p, recipe, IN_RUNNING_VAR, OUT_RUNNING_VAR,
                   DIV(squares, BINARY(MAX, SUB(count, INT(1)), INT(1))));
}

static void build_backward(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value c = npu_recipe_input(p, recipe, IN_X), grad = npu_recipe_input(p, recipe, IN_GRAD);
    npu_value rstd = npu_recipe_input(p, recipe, IN_RSTD), g = grad, scale = rstd;

    if (recipe->variant & CENTRED)
        c = SUB(c, npu_recipe_input(p, recipe, IN_MEAN));
    npu_recipe_output(p, recipe, OUT_GRAD_BIAS, REDUCE(SUM, grad));

    /* A row's own weight comes out of the sums, which then serve all three gradients. */
    if (recipe->variant & ROW_WEIGHT) {
        npu_recipe_output(p, recipe, OUT_GRAD_WEIGHT, MUL(REDUCE(SUM, MUL(grad, c)), rstd));
        scale = npu_recipe_scale(p, recipe, rstd, IN_WEIGHT);
    } else {
        npu_recipe_output(p, recipe, OUT_GRAD_WEIGHT, REDUCE(SUM, MUL(grad, MUL(c, rstd))));
        g = npu_recipe_scale(p, recipe, grad, IN_WEIGHT);
    }
    if (recipe->variant & FROZEN)
        g = MUL(g, scale);
    else if (recipe->variant & CENTRED)
        g = FORMULA("norm_backward", recipe->type, g, c, rstd, scale);
    else
        g = MUL(FORMULA("rms_norm_slope", recipe->type, g, c, rstd), scale);
    npu_recipe_output(p, recipe, OUT_GRAD_X, g);
}

static const struct npu_kernel forward = {
    .build = build_forward,
    {"input", "weight", "bias", "running_mean", "running_var"},
    {"output", "mean", "rstd", "running_mean", "running_var"},
};

static const struct npu_kernel backward = {
    .build = build_backward,
    {"input", "weight", "grad_output", "mean", "rstd"},
    {"grad_input", "grad_weight", "grad_bias"},
};

/* A call being put together. Group norm works on views with the channels split in two. */
struct norm {
    const char *name;
    const npu_tensor *input;
    int64_t groups;       /* or 0 */
    npu_tensor like;      /* the input's view */
    uint32_t row_dims;    /* of the statistics, in that view */
    uint32_t shared_dims; /* of the weight, in the input itself */
    struct npu_kernel_call call;
    npu_tensor views[NPU_KERNEL_MAX_INPUTS + NPU_KERNEL_MAX_OUTPUTS];
    unsigned int view_count;
};

enum role {
    FULL,
    PARAMETER,
    STATISTIC,
};

static void split_channels(npu_tensor *view, int64_t groups)
{
    for (int d = view->ndim++; d > 1; d--) {
        view->shape[d] = view->shape[d - 1];
        view->strides[d] = view->strides[d - 1];
    }
    view->shape[1] = groups;
    view->shape[2] /= groups;
    view->strides[1] *= view->shape[2];
}

/* Checks a tensor, unless it is NULL, and sets *out_slot to a view that lines up with the input. */
static npu_status attach(struct norm *norm, const npu_tensor **out_slot, const npu_tensor *tensor,
                         enum role role, const char *argument)
{
    npu_tensor *view = &norm->views[norm->view_count];

    if (!tensor)
        return NPU_OK;
    NPU_TRY(npu_check_float_like(tensor, role == FULL ? norm->input : NULL, norm->name, argument));
    if (role == STATISTIC)
        NPU_TRY(npu_view_reduced(tensor, &norm->like, norm->row_dims, norm->name, argument, view));
    else if (role == PARAMETER)
        NPU_TRY(
            npu_view_reduced(tensor, norm->input, norm->shared_dims, norm->name, argument, view));
    else
        *view = *tensor;
    if (norm->groups && role != STATISTIC)
        split_channels(view, norm->groups);
    norm->view_count++;
    *out_slot = view;
    return NPU_OK;
}

static npu_status require(const struct norm *norm, const npu_tensor *tensor, const char *argument)
{
    return tensor ? NPU_OK : npu_invalid("%s: %s is NULL", norm->name, argument);
}

static npu_status begin(struct norm *norm, npu_stream *stream, const npu_tensor *input,
                        unsigned int variant, const char *name)
{
    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_float_like(input, NULL, name, "input"));
    norm->name = name;
    norm->input = input;
    norm->like = *input;
    norm->groups = 0;
    norm->view_count = 0;
    norm->call = (struct npu_kernel_call){.name = name,
                                          .type = npu_float_type_for(input),
                                          .variant = variant,
                                          .inputs = {[IN_X] = &norm->like}};
    return NPU_OK;
}

static npu_status over_last_dims(struct norm *norm, int norm_ndim)
{
    int ndim = norm->input->ndim;

    if (norm_ndim < 1 || norm_ndim > ndim)
        return npu_invalid("%s: norm_ndim is %d, but input has %d dimensions", norm->name,
                           norm_ndim, ndim);
    norm->shared_dims = npu_all_dims(ndim - norm_ndim);
    norm->row_dims = npu_all_dims(ndim) & ~norm->shared_dims;
    return NPU_OK;
}

static npu_status over_batch(struct norm *norm)
{
    NPU_TRY(npu_check_ndim(norm->input, 2, NPU_MAX_DIMS, norm->name, "input"));
    norm->row_dims = norm->shared_dims = npu_all_dims(norm->input->ndim) & ~2U;
    return NPU_OK;
}

static npu_status over_groups(struct norm *norm, int64_t groups)
{
    NPU_TRY(npu_check_ndim(norm->input, 2, NPU_MAX_DIMS - 1, norm->name, "input"));
    if (groups < 1 || groups > NPU_MAX_ELEMENTS || norm->input->shape[1] % groups)
        return npu_invalid("%s: groups is %" PRId64 ", which does not divide %" PRId64 " channels",
                           norm->name, groups, norm->input->shape[1]);
    norm->groups = groups;
    split_channels(&norm->like, groups);
    norm->shared_dims = npu_all_dims(norm->input->ndim) & ~2U;
    norm->row_dims = npu_all_dims(norm->like.ndim) & ~3U;
    return NPU_OK;
}

static npu_status run_forward(struct norm *norm, npu_stream *stream, const npu_tensor *output,
                              const npu_tensor *mean, const npu_tensor *rstd,
                              const npu_tensor *weight, const npu_tensor *bias, double eps,
                              double momentum)
{
    npu_scalar scalars[] = {npu_scalar_float(eps), npu_scalar_float(momentum)};
    struct npu_kernel_call *call = &norm->call, launch;

    NPU_TRY(require(norm, output, "output"));
    NPU_TRY(attach(norm, &call->outputs[OUT_Y], output, FULL, "output"));
    NPU_TRY(attach(norm, &call->outputs[OUT_MEAN], mean, STATISTIC, "mean"));
    NPU_TRY(attach(norm, &call->outputs[OUT_RSTD], rstd, STATISTIC, "rstd"));
    NPU_TRY(attach(norm, &call->inputs[IN_WEIGHT], weight, PARAMETER, "weight"));
    NPU_TRY(attach(norm, &call->inputs[IN_BIAS], bias, PARAMETER, "bias"));
    if (__builtin_isnan(eps))
        return npu_invalid("%s: eps is NaN", norm->name);

    launch = *call;
    launch.scalars = scalars;
    launch.row_dims = norm->row_dims;
    if (!(call->variant & FROZEN))
        return npu_kernel_launch(stream, &forward, &launch);

    /* With nothing reduced, a launch has outputs of only one shape. */
    launch.outputs[OUT_Y] = NULL;
    NPU_TRY(npu_kernel_launch(stream, &forward, &launch));
    launch.outputs[OUT_Y] = call->outputs[OUT_Y];
    launch.outputs[OUT_MEAN] = launch.outputs[OUT_RSTD] = NULL;
    return npu_kernel_launch(stream, &forward, &launch);
}

static npu_status run_backward(struct norm *norm, npu_stream *stream, const npu_tensor *grad_input,
                               const npu_tensor *grad_weight, const npu_tensor *grad_bias,
                               const npu_tensor *grad_output, const npu_tensor *mean,
                               const npu_tensor *rstd, const npu_tensor *weight)
{
    struct npu_kernel_call *call = &norm->call, parameters;

    NPU_TRY(require(norm, grad_output, "grad_output"));
    NPU_TRY(require(norm, rstd, "rstd"));
    if (call->variant & CENTRED)
        NPU_TRY(require(norm, mean, "mean"));
    NPU_TRY(attach(norm, &call->inputs[IN_GRAD], grad_output, FULL, "grad_output"));
    NPU_TRY(attach(norm, &call->inputs[IN_MEAN], mean, STATISTIC, "mean"));
    NPU_TRY(attach(norm, &call->inputs[IN_RSTD], rstd, STATISTIC, "rstd"));
    NPU_TRY(attach(norm, &call->inputs[IN_WEIGHT], weight, PARAMETER, "weight"));
    NPU_TRY(attach(norm, &call->outputs[OUT_GRAD_X], grad_input, FULL, "grad_input"));
    NPU_TRY(attach(norm, &call->outputs[OUT_GRAD_WEIGHT], grad_weight, PARAMETER, "grad_weight"));
    NPU_TRY(attach(norm, &call->outputs[OUT_GRAD_BIAS], grad_bias, PARAMETER, "grad_bias"));
    call->row_dims = norm->row_dims;

    /* An empty batch's rstd is NaN, and must stay inside the empty sums. */
    if (!npu_count(norm->input))
        call->variant &= ~ROW_WEIGHT;
    if (call->variant & ROW_WEIGHT)
        return npu_kernel_launch(stream, &backward, call);

    /* These sums run the other way. They come first, as grad_input may replace grad_output. */
    parameters = *call;
    parameters.outputs[OUT_GRAD_X] = NULL;
    parameters.row_dims = norm->groups ? npu_all_dims(norm->like.ndim) & ~6U : norm->shared_dims;
    NPU_TRY(npu_kernel_launch(stream, &backward, &parameters));
    call->outputs[OUT_GRAD_WEIGHT] = call->outputs[OUT_GRAD_BIAS] = NULL;
    return npu_kernel_launch(stream, &backward, call);
}

npu_status npu_layer_norm(npu_stream *stream, const npu_tensor *output, const npu_tensor *mean,
                          const npu_tensor *rstd, const npu_tensor *input, const npu_tensor *weight,
                          const npu_tensor *bias, int norm_ndim, double eps)
{
    struct norm norm;

    NPU_TRY(begin(&norm, stream, input, CENTRED, __func__));
    NPU_TRY(over_last_dims(&norm, norm_ndim));
    return run_forward(&norm, stream, output, mean, rstd, weight, bias, eps, 0);
}

npu_status npu_layer_norm_backward(npu_stream *stream, const npu_tensor *grad_input,
                                   const npu_tensor *grad_weight, const npu_tensor *grad_bias,
                                   const npu_tensor *grad_output, const npu_tensor *input,
                                   const npu_tensor *mean, const npu_tensor *rstd,
                                   const npu_tensor *weight, int norm_ndim)
{
    struct norm norm;

    NPU_TRY(begin(&norm, stream, input, CENTRED, __func__));
    NPU_TRY(over_last_dims(&norm, norm_ndim));
    return run_backward(&norm, stream, grad_input, grad_weight, grad_bias, grad_output, mean, rstd,
                        weight);
}

npu_status npu_rms_norm(npu_stream *stream, const npu_tensor *output, const npu_tensor *rstd,
                        const npu_tensor *input, const npu_tensor *weight, int norm_ndim,
                        double eps)
{
    struct norm norm;

    NPU_TRY(begin(&norm, stream, input, 0, __func__));
    NPU_TRY(over_last_dims(&norm, norm_ndim));
    return run_forward(&norm, stream, output, NULL, rstd, weight, NULL, eps, 0);
}

npu_status npu_rms_norm_backward(npu_stream *stream, const npu_tensor *grad_input,
                                 const npu_tensor *grad_weight, const npu_tensor *grad_output,
                                 const npu_tensor *input, const npu_tensor *rstd,
                                 const npu_tensor *weight, int norm_ndim)
{
    struct norm norm;

    NPU_TRY(begin(&norm, stream, input, 0, __func__));
    NPU_TRY(over_last_dims(&norm, norm_ndim));
    return run_backward(&norm, stream, grad_input, grad_weight, NULL, grad_output, NULL, rstd,
                        weight);
}

npu_status npu_group_norm(npu_stream *stream, const npu_tensor *output, const npu_tensor *mean,
                          const npu_tensor *rstd, const npu_tensor *input, const npu_tensor *weight,
                          const npu_tensor *bias, int64_t groups, double eps)
{
    struct norm norm;

    NPU_TRY(begin(&norm, stream, input, CENTRED, __func__));
    NPU_TRY(over_groups(&norm, groups));
    return run_forward(&norm, stream, output, mean, rstd, weight, bias, eps, 0);
}

npu_status npu_group_norm_backward(npu_stream *stream, const npu_tensor *grad_input,
                                   const npu_tensor *grad_weight, const npu_tensor *grad_bias,
                                   const npu_tensor *grad_output, const npu_tensor *input,
                                   const npu_tensor *mean, const npu_tensor *rstd,
                                   const npu_tensor *weight, int64_t groups)
{
    struct norm norm;

    NPU_TRY(begin(&norm, stream, input, CENTRED, __func__));
    NPU_TRY(over_groups(&norm, groups));
    return run_backward(&norm, stream, grad_input, grad_weight, grad_bias, grad_output, mean, rstd,
                        weight);
}

npu_status npu_batch_norm(npu_stream *stream, const npu_tensor *output, const npu_tensor *mean,
                          const npu_tensor *rstd, const npu_tensor *input, const npu_tensor *weight,
                          const npu_tensor *bias, const npu_tensor *running_mean,
                          const npu_tensor *running_var, bool training, double momentum, double eps)
{
    struct norm norm;
    const npu_tensor **inputs = norm.call.inputs;

    NPU_TRY(begin(&norm, stream, input, CENTRED | ROW_WEIGHT | (training ? 0 : FROZEN), __func__));
    NPU_TRY(over_batch(&norm));
    if (!training) {
        NPU_TRY(require(&norm, running_mean, "running_mean"));
        NPU_TRY(require(&norm, running_var, "running_var"));
    }
    NPU_TRY(attach(&norm, &inputs[IN_RUNNING_MEAN], running_mean, STATISTIC, "running_mean"));
    NPU_TRY(attach(&norm, &inputs[IN_RUNNING_VAR], running_var, STATISTIC, "running_var"));

    /* An empty batch has no statistics to move towards. */
    if (training && npu_count(input)) {
        norm.call.outputs[OUT_RUNNING_MEAN] = inputs[IN_RUNNING_MEAN];
        norm.call.outputs[OUT_RUNNING_VAR] = inputs[IN_RUNNING_VAR];
    }
    return run_forward(&norm, stream, output, mean, rstd, weight, bias, eps, momentum);
}

npu_status npu_batch_norm_backward(npu_stream *stream, const npu_tensor *grad_input,
                                   const npu_tensor *grad_weight, const npu_tensor *grad_bias,
                                   const npu_tensor *grad_output, const npu_tensor *input,
                                   const npu_tensor *mean, const npu_tensor *rstd,
                                   const npu_tensor *weight, bool training)
{
    struct norm norm;

    NPU_TRY(begin(&norm, stream, input, CENTRED | ROW_WEIGHT | (training ? 0 : FROZEN), __func__));
    NPU_TRY(over_batch(&norm));
    return run_backward(&norm, stream, grad_input, grad_weight, grad_bias, grad_output, mean, rstd,
                        weight);
}
