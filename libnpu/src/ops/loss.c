/* SPDX-License-Identifier: MIT */
#include <npu/ops/loss.h>

#include "ops/formula_text.h"
#include "ops/kernel.h"
#include "ops/program_ops.h"

/* A variant is a reduction, and a loss's kind or a target's number of dimensions. */
#define VARIANT(reduction, rest) ((rest) << 2 | (reduction))
#define REDUCTION_OF(recipe)     ((recipe)->variant & 3)
#define REST_OF(recipe)          ((recipe)->variant >> 2)

enum {
    IN_X,
    IN_TARGET,
    IN_WEIGHT,
    IN_GRAD,
    IN_TOTAL,
};

static const struct {
    const char *loss, *slope;
    bool has_parameter;
} formulas[] = {
    [NPU_LOSS_MSE] = {"mse", "mse_slope", false},
    [NPU_LOSS_L1] = {"l1", "l1_slope", false},
    [NPU_LOSS_SMOOTH_L1] = {"smooth_l1", "smooth_l1_slope", true},
    [NPU_LOSS_HUBER] = {"huber", "huber_slope", true},
    [NPU_LOSS_BCE] = {"bce", "bce_slope", false},
    [NPU_LOSS_BCE_WITH_LOGITS] = {"bce_with_logits", "bce_with_logits_slope", false},
    [NPU_LOSS_KL_DIV] = {"kl_div", "kl_div_slope", false},
};

/* With a gradient among the inputs, this is the backward. */
static void build_loss(npu_program *p, const struct npu_recipe *recipe)
{
    bool backward = npu_recipe_has(recipe, IN_GRAD);
    npu_loss_kind kind = REST_OF(recipe);
    const npu_value arguments[] = {npu_recipe_input(p, recipe, IN_X),
                                   npu_recipe_input(p, recipe, IN_TARGET),
                                   npu_program_scalar(p, 0, recipe->type)};
    npu_value value = npu_formula_call(p, backward ? formulas[kind].slope : formulas[kind].loss,
                                       recipe->type, arguments, 2 + formulas[kind].has_parameter);

    value = npu_recipe_scale(p, recipe, value, IN_WEIGHT);
    if (backward) {
        npu_value grad = npu_recipe_input(p, recipe, IN_GRAD);

        if (REDUCTION_OF(recipe) == NPU_LOSS_MEAN)
            grad = DIV(grad, npu_program_row_length(p));
        value = MUL(value, grad);
    } else if (REDUCTION_OF(recipe) != NPU_LOSS_NONE) {
        value = REDUCTION_OF(recipe) == NPU_LOSS_MEAN ? REDUCE(MEAN, value) : REDUCE(SUM, value);
    }
    npu_program_output(p, 0, value);
}

/* Checks a loss, or its gradient: of the shape of like, or 0-d once reduced. */
static npu_status check_result(const npu_tensor *tensor, const npu_tensor *like,
                               npu_loss_reduction reduction, const char *name, const char *argument)
{
    static const npu_tensor single;

    if ((unsigned int)reduction > NPU_LOSS_SUM)
        return npu_invalid("%s: reduction %d is unknown", name, (int)reduction);
    return npu_check_float_like(tensor, reduction == NPU_LOSS_NONE ? like : &single, name,
                                argument);
}

static npu_status launch_loss(npu_stream *stream, const struct npu_kernel *kernel,
                              npu_loss_kind kind, const npu_tensor *result, const npu_tensor *grad,
                              const npu_tensor *input, const npu_tensor *target,
                              const npu_tensor *weight, npu_loss_reduction reduction,
                              double parameter, const char *name)
{
    npu_scalar scalar = npu_scalar_float(parameter);
    npu_tensor weights;

    if ((unsigned int)kind > NPU_LOSS_KL_DIV)
        return npu_invalid("%s: kind %d is unknown", name, (int)kind);
    if (formulas[kind].has_parameter && !(parameter >= 0))
        return npu_invalid("%s: parameter is %g, not 0 or more", name, parameter);
    NPU_TRY(npu_check_layout(target, name, "target"));
    NPU_TRY(npu_check_shape(target, input->ndim, input->shape, name, "target"));
    if (weight) {
        NPU_TRY(npu_check_layout(weight, name, "weight"));
        NPU_TRY(npu_broadcast(weight, input->ndim, input->shape, name, "weight", &weights));
    }

    return NPU_KERNEL(stream, kernel, .name = name, .type = npu_float_type_for(input),
                      .variant = VARIANT(reduction, kind), .row_dims = npu_all_dims(input->ndim),
                      .inputs = {input, target, weight ? &weights : NULL, grad},
                      .outputs = {result}, .scalars = &scalar);
}

npu_status npu_loss(npu_stream *stream, npu_loss_kind kind, const npu_tensor *output,
                    const npu_tensor *input, const npu_tensor *target, const npu_tensor *weight,
                    npu_loss_reduction reduction, double parameter)
{
    static const struct npu_kernel kernel = {
        .build = build_loss, {"input", "target", "weight"}, {"output"}};

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_float_like(input, NULL, __func__, "input"));
    NPU_TRY(check_result(output, input, reduction, __func__, "output"));
    return launch_loss(stream, &kernel, kind, output, NULL, input, target, weight, reduction,
                       parameter, __func__);
}

npu_status npu_loss_backward(npu_stream *stream, npu_loss_kind kind, const npu_tensor *grad_input,
                             const npu_tensor *grad_output, const npu_tensor *input,
                             const npu_tensor *target, const npu_tensor *weight,
                             npu_loss_reduction reduction, double parameter)
{
    static const struct npu_kernel kernel = {
        .build = build_loss, {"input", "target", "weight", "grad_output"}, {"grad_input"}};

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_float_like(input, NULL, __func__, "input"));
    NPU_TRY(npu_check_float_like(grad_input, input, __func__, "grad_input"));
    NPU_TRY(check_result(grad_output, input, reduction, __func__, "grad_output"));
    return launch_loss(stream, &kernel, kind, grad_input, grad_output, input, target, weight,
                       reduction, parameter, __func__);
}

/* The scalars of negative log-likelihood. A table's first element lies at its ORIGIN. */
enum {
    NLL_IGNORE,
    NLL_CLASSES,
    NLL_WEIGHT_ORIGIN,
    NLL_WEIGHT_STRIDE,
    NLL_ORIGIN,
    NLL_CLASS_STRIDE,
    NLL_STRIDES, /* one for each of the target's dimensions */
    NLL_SCALARS = NLL_STRIDES + NPU_MAX_DIMS - 1,
};

#define NLL(scalar) npu_program_scalar(p, scalar, NPU_I64)

struct sample {
    npu_value ignored;
    npu_value class; /* 0 if ignored, like the weight */
    npu_value weight;
};

static struct sample read_sample(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value target = npu_program_input(p, IN_TARGET, NPU_I64), weight = INT(1);
    struct sample sample = {.ignored = BINARY(EQ, target, NLL(NLL_IGNORE))};

    sample.class =
        npu_program_check_index(p, SELECT(sample.ignored, INT(0), target), NLL(NLL_CLASSES));
    if (npu_recipe_has(recipe, IN_WEIGHT))
        weight = npu_program_lookup(
            p, IN_WEIGHT, MULADD(sample.class, NLL(NLL_WEIGHT_STRIDE), NLL(NLL_WEIGHT_ORIGIN)),
            recipe->type);
    sample.weight = SELECT(sample.ignored, INT(0), CAST(weight, recipe->type));
    return sample;
}

static void build_nll(npu_program *p, const struct npu_recipe *recipe)
{
    struct sample sample = read_sample(p, recipe);
    npu_value offset = MULADD(sample.class, NLL(NLL_CLASS_STRIDE), NLL(NLL_ORIGIN));
    npu_value total = REDUCE(SUM, sample.weight), loss;

    for (int d = 0; d < REST_OF(recipe); d++)
        offset = MULADD(npu_program_coordinate(p, d), NLL(NLL_STRIDES + d), offset);
    loss = UNARY(NEG, npu_program_lookup(p, IN_X, offset, recipe->type));
    loss = MUL(SELECT(sample.ignored, INT(0), loss), sample.weight);
    if (REDUCTION_OF(recipe) != NPU_LOSS_NONE)
        loss = REDUCE(SUM, loss);
    npu_program_output(p, 0, REDUCTION_OF(recipe) == NPU_LOSS_MEAN ? DIV(loss, total) : loss);
    npu_recipe_output(p, recipe, 1, total);
}

static void build_nll_backward(npu_program *p, const struct npu_recipe *recipe)
{
    struct sample sample = read_sample(p, recipe);
    npu_value grad = SELECT(sample.ignored, INT(0), npu_recipe_input(p, recipe, IN_GRAD));
    npu_value class = npu_program_coordinate(p, REST_OF(recipe) ? 1 : 0);

    grad = SUB(INT(0), MUL(grad, sample.weight));
    if (REDUCTION_OF(recipe) == NPU_LOSS_MEAN)
        grad = DIV(grad, SELECT(sample.ignored, INT(1), npu_recipe_input(p, recipe, IN_TOTAL)));
    npu_program_output(p, 0, SELECT(BINARY(EQ, class, sample.class), grad, INT(0)));
}

/* A view with no negative stride, and the offset in it of the tensor's first element. */
static npu_tensor as_table(const npu_tensor *tensor, npu_scalar *out_origin)
{
    npu_tensor table = *tensor;
    int64_t origin = 0;

    for (int d = 0; d < table.ndim; d++) {
        if (table.strides[d] < 0 && table.shape[d]) {
            table.strides[d] = -table.strides[d];
            origin += table.strides[d] * (table.shape[d] - 1);
        }
    }
    table.data = (void *)((uintptr_t)table.data - origin * npu_dtype_size(table.dtype));
    *out_origin = npu_scalar_int(origin);
    return table;
}

struct nll {
    int class_dim;
    npu_tensor target; /* with a 1 in the place of the classes */
    npu_tensor weight;
    npu_scalar scalars[NLL_SCALARS];
};

/* scores is the input, or its gradient. */
static npu_status check_nll(const npu_tensor *scores, const char *argument,
                            const npu_tensor *target, const npu_tensor *weight,
                            int64_t ignore_index, const char *name, struct nll *nll)
{
    NPU_TRY(npu_check_float_like(scores, NULL, name, argument));
    NPU_TRY(npu_check_ndim(scores, 1, NPU_MAX_DIMS, name, argument));
    nll->class_dim = scores->ndim > 1;
    NPU_TRY(npu_view_reduced(target, scores, 1U << nll->class_dim, name, "target", &nll->target));
    NPU_TRY(npu_check_ndim(target, scores->ndim - 1, scores->ndim - 1, name, "target"));
    if (npu_dtype_is_float(target->dtype))
        return npu_invalid("%s: target is %s, not an integer type", name,
                           npu_dtype_name(target->dtype));
    if (!scores->shape[nll->class_dim] && npu_count(target))
        return npu_invalid("%s: %s has no classes", name, argument);

    nll->scalars[NLL_IGNORE] = npu_scalar_int(ignore_index);
    nll->scalars[NLL_CLASSES] = npu_scalar_int(scores->shape[nll->class_dim]);
    nll->scalars[NLL_WEIGHT_ORIGIN] = nll->scalars[NLL_WEIGHT_STRIDE] = npu_scalar_int(0);
    if (weight) {
        NPU_TRY(npu_check_float_like(weight, NULL, name, "weight"));
        NPU_TRY(npu_check_shape(weight, 1, &scores->shape[nll->class_dim], name, "weight"));
        nll->weight = as_table(weight, &nll->scalars[NLL_WEIGHT_ORIGIN]);
        nll->scalars[NLL_WEIGHT_STRIDE] = npu_scalar_int(weight->strides[0]);
    }
    return NPU_OK;
}

npu_status npu_nll_loss(npu_stream *stream, const npu_tensor *output,
                        const npu_tensor *total_weight, const npu_tensor *input,
                        const npu_tensor *target, const npu_tensor *weight,
                        npu_loss_reduction reduction, int64_t ignore_index)
{
    static const struct npu_kernel kernel = {
        .build = build_nll, {"input", "target", "weight"}, {"output", "total_weight"}};
    struct nll nll;
    npu_tensor table;

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(check_nll(input, "input", target, weight, ignore_index, __func__, &nll));
    NPU_TRY(check_result(output, target, reduction, __func__, "output"));
    if (reduction == NPU_LOSS_NONE)
        total_weight = NULL;
    if (total_weight)
        NPU_TRY(check_result(total_weight, NULL, reduction, __func__, "total_weight"));

    table = as_table(input, &nll.scalars[NLL_ORIGIN]);
    nll.scalars[NLL_CLASS_STRIDE] = npu_scalar_int(input->strides[nll.class_dim]);
    for (int d = 0; d < target->ndim; d++)
        nll.scalars[NLL_STRIDES + d] = npu_scalar_int(input->strides[d ? d + 1 : 0]);
    return NPU_KERNEL(stream, &kernel, .name = __func__, .type = npu_float_type_for(input),
                      .variant = VARIANT(reduction, target->ndim),
                      .row_dims = npu_all_dims(target->ndim),
                      .inputs = {&table, target, weight ? &nll.weight : NULL},
                      .outputs = {output, total_weight}, .scalars = nll.scalars);
}

npu_status npu_nll_loss_backward(npu_stream *stream, const npu_tensor *grad_input,
                                 const npu_tensor *grad_output, const npu_tensor *total_weight,
                                 const npu_tensor *target, const npu_tensor *weight,
                                 npu_loss_reduction reduction, int64_t ignore_index)
{
    static const struct npu_kernel kernel = {
        .build = build_nll_backward,
        {NULL, "target", "weight", "grad_output", "total_weight"},
        {"grad_input"}};
    struct nll nll;
    npu_tensor grad;

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(check_nll(grad_input, "grad_input", target, weight, ignore_index, __func__, &nll));
    NPU_TRY(check_result(grad_output, target, reduction, __func__, "grad_output"));
    if (reduction == NPU_LOSS_MEAN)
        NPU_TRY(check_result(total_weight, NULL, reduction, __func__, "total_weight"));
    grad = *grad_output;
    if (reduction == NPU_LOSS_NONE)
        NPU_TRY(npu_view_reduced(grad_output, grad_input, 1U << nll.class_dim, __func__,
                                 "grad_output", &grad));

    return NPU_KERNEL(
        stream, &kernel, .name = __func__, .type = npu_float_type_for(grad_input),
        .variant = VARIANT(reduction, nll.class_dim),
        .inputs = {NULL, &nll.target, weight ? &nll.weight : NULL, &grad, total_weight},
        .outputs = {grad_input}, .scalars = nll.scalars);
}
