/* SPDX-License-Identifier: MIT */
/*
 * Orthogonal polynomials, by their recurrences. A launch takes a few steps, and leaves the last two
 * values for the next. An element that has reached its degree keeps its value.
 */
#include <inttypes.h>
#include <math.h>
#include <npu/ops/special.h>

#include "ops/formula_text.h"
#include "ops/kernel.h"
#include "ops/program_ops.h"

#define MAX_STEPS 24 /* of a launch */
#define STEP_GRAIN                                                                                 \
    4 /* a program's steps are a multiple of this, so that there are few programs                  \
       */

enum input {
    X,
    DEGREE,
    EARLIER, /* these two are absent in the first launch */
    LATEST,
};

enum output {
    RESULT, /* the last launch has this one alone, and the others lack it */
    NEW_EARLIER,
    NEW_LATEST,
};

enum scalar {
    REACHED, /* the degree of LATEST */
    MAX_DEGREE,
};

/* A variant is the family, the number of steps, and whether higher degrees take a closed form. */
#define STEPS_SHIFT 4
#define CLOSED      (1U << 15)

static bool is_chebyshev(npu_polynomial_family family)
{
    return family <= NPU_SHIFTED_CHEBYSHEV_W;
}

/* The polynomial of degree 1. That of degree 0 is always 1. */
static npu_value first_value(npu_program *p, npu_polynomial_family family, npu_value x)
{
    switch (family) {
    case NPU_CHEBYSHEV_U:
    case NPU_HERMITE_H:
        return ADD(x, x);
    case NPU_CHEBYSHEV_V:
        return SUB(ADD(x, x), INT(1));
    case NPU_CHEBYSHEV_W:
        return ADD(ADD(x, x), INT(1));
    case NPU_LAGUERRE_L:
        return SUB(INT(1), x);
    default:
        return x;
    }
}

/* The polynomial of degree k + 1. */
static npu_value next_value(npu_program *p, npu_polynomial_family family, npu_value x, npu_value k,
                            npu_value earlier, npu_value latest)
{
    npu_value after = ADD(k, INT(1)), odd = ADD(k, after);

    switch (family) {
    case NPU_HERMITE_H:
        return SUB(MUL(ADD(x, x), latest), MUL(ADD(k, k), earlier));
    case NPU_HERMITE_HE:
        return SUB(MUL(x, latest), MUL(k, earlier));
    case NPU_LAGUERRE_L:
        return DIV(SUB(MUL(SUB(odd, x), latest), MUL(k, earlier)), after);
    case NPU_LEGENDRE_P:
        return DIV(SUB(MUL(MUL(odd, x), latest), MUL(k, earlier)), after);
    default:
        return SUB(MUL(ADD(x, x), latest), earlier);
    }
}

static void build(npu_program *p, const struct npu_recipe *recipe)
{
    static const char *const closed_forms[] = {"chebyshev_t", "chebyshev_u", "chebyshev_v",
                                               "chebyshev_w"};
    npu_polynomial_family family = recipe->variant % (1U << STEPS_SHIFT);
    npu_value x = npu_recipe_input(p, recipe, X), k = npu_program_scalar(p, REACHED, NPU_F64);
    npu_value n = UNARY(TRUNC, npu_recipe_input(p, recipe, DEGREE)), earlier, latest;
    bool resumes = npu_recipe_has(recipe, LATEST);

    if (is_chebyshev(family) && family >= NPU_SHIFTED_CHEBYSHEV_T) {
        family -= NPU_SHIFTED_CHEBYSHEV_T;
        x = SUB(ADD(x, x), INT(1));
    }
    n = SELECT(BINARY(LT, n, REAL(0x1p63)), n, INT(-1));
    earlier = resumes ? npu_recipe_input(p, recipe, EARLIER) : INT(1);
    latest = resumes ? npu_recipe_input(p, recipe, LATEST) : first_value(p, family, x);

    for (unsigned int steps = (recipe->variant & ~CLOSED) >> STEPS_SHIFT; steps; steps--) {
        npu_value next = next_value(p, family, x, k, earlier, latest);

        earlier = latest;
        latest = SELECT(BINARY(LT, k, n), next, latest);
        k = ADD(k, INT(1));
    }
    npu_recipe_output(p, recipe, NEW_EARLIER, earlier);
    npu_recipe_output(p, recipe, NEW_LATEST, latest);

    if (recipe->variant & CLOSED) {
        npu_value beyond = BINARY(LT, k, n);

        latest = SELECT(
            beyond, FORMULA(closed_forms[family], NPU_F64, x, SELECT(beyond, n, INT(0))), latest);
    }
    latest = SELECT(BINARY(LE, n, INT(0)), BINARY(EQ, n, INT(0)), latest);
    npu_recipe_output(
        p, recipe, RESULT,
        SELECT(BINARY(GT, n, npu_program_scalar(p, MAX_DEGREE, NPU_F64)), REAL(NAN), latest));
}

static npu_status check_input(const npu_tensor *input, const npu_tensor *output, const char *name,
                              const char *argument)
{
    npu_tensor view;

    NPU_TRY(npu_check_layout(input, name, argument));
    return npu_broadcast(input, output->ndim, output->shape, name, argument, &view);
}

npu_status npu_polynomial(npu_stream *stream, npu_polynomial_family family,
                          const npu_tensor *output, const npu_tensor *x, const npu_tensor *degree,
                          int64_t max_degree)
{
    static const struct npu_kernel kernel = {
        .build = build, {"x", "degree", "scratch", "scratch"}, {"output", "scratch", "scratch"}};
    npu_scalar scalars[] = {npu_scalar_int(1), npu_scalar_int(max_degree)};
    struct npu_kernel_call call = {
        .name = __func__, .type = NPU_F64, .inputs = {x, degree}, .scalars = scalars};
    int64_t steps = max_degree > 1 ? max_degree - 1 : 0;
    NPU_SCRATCH(earlier);
    NPU_SCRATCH(latest);

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_REQUIRE((unsigned int)family <= NPU_LEGENDRE_P, "family %d is unknown", (int)family);
    NPU_REQUIRE(max_degree >= 0, "max_degree is %" PRId64 ", which is negative", max_degree);
    NPU_TRY(npu_check_float_like(output, NULL, __func__, "output"));
    NPU_TRY(check_input(x, output, __func__, "x"));
    NPU_TRY(check_input(degree, output, __func__, "degree"));
    if (!is_chebyshev(family) && max_degree > NPU_POLYNOMIAL_MAX_DEGREE)
        return npu_fail(NPU_ERROR_LIMIT, "%s: max_degree is %" PRId64 ", and the limit is %d",
                        __func__, max_degree, NPU_POLYNOMIAL_MAX_DEGREE);

    if (!is_chebyshev(family) && steps > MAX_STEPS) {
        NPU_TRY(npu_tensor_scratch(stream, NPU_F64, output->ndim, output->shape, &earlier));
        NPU_TRY(npu_tensor_scratch(stream, NPU_F64, output->ndim, output->shape, &latest));
        call.variant = family | MAX_STEPS << STEPS_SHIFT;
        call.outputs[NEW_EARLIER] = &earlier;
        call.outputs[NEW_LATEST] = &latest;
        for (; steps > MAX_STEPS; steps -= MAX_STEPS) {
            NPU_TRY(npu_kernel_launch(stream, &kernel, &call));
            call.inputs[EARLIER] = &earlier;
            call.inputs[LATEST] = &latest;
            scalars[REACHED].value.i64 += MAX_STEPS;
        }
    }

    call.variant = family | (steps > MAX_STEPS ? CLOSED : 0);
    steps = steps > MAX_STEPS ? MAX_STEPS : (steps + STEP_GRAIN - 1) / STEP_GRAIN * STEP_GRAIN;
    call.variant |= steps << STEPS_SHIFT;
    call.outputs[RESULT] = output;
    call.outputs[NEW_EARLIER] = call.outputs[NEW_LATEST] = NULL;
    return npu_kernel_launch(stream, &kernel, &call);
}
