/* SPDX-License-Identifier: MIT */
/*
 * Special functions that are integrals. A vector program has no loop, so the launch gets a last
 * dimension that runs over the nodes of the quadrature, and a formula sums along it.
 */
#include <npu/ops/special.h>

#include "ops/formula_text.h"
#include "ops/kernel.h"
#include "ops/program_ops.h"

enum integral {
    AIRY_AI,
    LOWER_GAMMA,
    UPPER_GAMMA,
};

/* Nodes and depths leave an error below that of rounding: to f32 or less, and then to f64. */
static const double depths[2] = {20, 38};
static const struct {
    const char *formula;
    int64_t nodes[2];
} integrals[] = {
    [AIRY_AI] = {"airy_integral", {24, 48}},
    [LOWER_GAMMA] = {"lower_gamma_integral", {30, 64}},
    [UPPER_GAMMA] = {"upper_gamma_integral", {30, 64}},
};

static void build(npu_program *p, const struct npu_recipe *recipe)
{
    const char *formula = integrals[recipe->variant].formula;
    npu_value node = CAST(npu_program_row_index(p), NPU_F64), x = npu_recipe_input(p, recipe, 0);
    npu_value depth = npu_program_scalar(p, 0, NPU_F64);

    npu_program_output(
        p, 0,
        npu_recipe_has(recipe, 1)
            ? FORMULA(formula, NPU_F64, npu_recipe_input(p, recipe, 1), x, node, depth)
            : FORMULA(formula, NPU_F64, x, node, depth));
}

/* The tensor in the output's shape, with each element repeated along a further dimension. */
static npu_status repeat(const npu_tensor *tensor, const npu_tensor *output, int64_t count,
                         const char *name, const char *argument, npu_tensor *out_view)
{
    NPU_TRY(npu_check_layout(tensor, name, argument));
    NPU_TRY(npu_broadcast(tensor, output->ndim, output->shape, name, argument, out_view));
    out_view->shape[out_view->ndim] = count;
    out_view->strides[out_view->ndim++] = 0;
    return NPU_OK;
}

static npu_status integrate(npu_stream *stream, enum integral integral, const npu_tensor *output,
                            const npu_tensor *a, const npu_tensor *x, const char *name)
{
    static const struct npu_kernel kernel = {.build = build, {"x", "a"}, {"output"}};
    bool is_f64 = output && output->dtype == NPU_F64;
    int64_t nodes = integrals[integral].nodes[is_f64];
    npu_scalar depth = npu_scalar_float(depths[is_f64]);
    npu_tensor result, views[2];

    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_float_like(output, NULL, name, "output"));
    if (output->ndim == NPU_MAX_DIMS)
        return npu_fail(NPU_ERROR_LIMIT, "%s: output has %d dimensions, and the limit is %d", name,
                        NPU_MAX_DIMS, NPU_MAX_DIMS - 1);
    NPU_TRY(repeat(output, output, 1, name, "output", &result));
    NPU_TRY(repeat(x, output, nodes, name, "x", &views[0]));
    if (integral != AIRY_AI)
        NPU_TRY(repeat(a, output, nodes, name, "a", &views[1]));

    return NPU_KERNEL(stream, &kernel, .name = name, .type = NPU_F64, .variant = integral,
                      .row_dims = 1U << output->ndim, .inputs = {&views[0], a ? &views[1] : NULL},
                      .outputs = {&result}, .scalars = &depth);
}

npu_status npu_airy_ai(npu_stream *stream, const npu_tensor *output, const npu_tensor *x)
{
    return integrate(stream, AIRY_AI, output, NULL, x, __func__);
}

npu_status npu_lower_gamma(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                           const npu_tensor *x)
{
    return integrate(stream, LOWER_GAMMA, output, a, x, __func__);
}

npu_status npu_upper_gamma(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                           const npu_tensor *x)
{
    return integrate(stream, UPPER_GAMMA, output, a, x, __func__);
}
