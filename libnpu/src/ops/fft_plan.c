/* SPDX-License-Identifier: MIT */
#include "ops/fft_plan.h"

#include <math.h>

#include "ops/contraction.h"
#include "ops/formula_text.h"
#include "ops/kernel.h"
#include "ops/program_ops.h"

/* A stage costs a pass over memory, and 4 multiply-adds for each element and unit of its radix. */
#define MAX_RADIX 32

bool fft_is_smooth(int64_t length, int largest)
{
    for (int factor = 2; factor <= largest; factor++) {
        while (length % factor == 0)
            length /= factor;
    }
    return length == 1;
}

/* Deals the prime factors out to the stages, the largest first. False if a radix grows too large.
 */
static bool deal_factors(struct fft_plan *plan)
{
    int64_t rest = plan->length;

    for (int s = 0; s < plan->stages; s++)
        plan->radices[s] = 1;
    for (int factor = FFT_MAX_PRIME; factor >= 2; factor--) {
        while (rest % factor == 0 && !fft_is_smooth(factor, factor - 1)) {
            int *least = plan->radices;

            for (int s = 1; s < plan->stages; s++)
                least = plan->radices[s] < *least ? &plan->radices[s] : least;
            if (*least > 1 && *least * factor > MAX_RADIX)
                return false;
            *least *= factor;
            rest /= factor;
        }
    }
    return true;
}

/* exp(2 pi i * row * column / scalar). A matrix also wants the parts of i times that. */
static void build_roots(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value row = CAST(npu_program_coordinate(p, 0), NPU_F64), parts[NPU_FORMULA_MAX_RESULTS];
    npu_value power = MUL(row, npu_program_coordinate(p, 1));

    npu_formula_expand(p, npu_formula_lookup(npu_word_of("root_of_unity")), NPU_F64,
                       (npu_value[]){power, npu_program_scalar(p, 0, NPU_F64)}, NAN, parts);
    npu_program_output(p, 0, parts[0]);
    npu_program_output(p, 1, parts[1]);
    npu_recipe_output(p, recipe, 2, UNARY(NEG, parts[1]));
    npu_recipe_output(p, recipe, 3, parts[0]);
}

static npu_status queue_roots(const struct fft_plan *plan, const npu_tensor *table,
                              const npu_tensor *turned, int64_t order)
{
    static const struct npu_kernel kernel = {
        .build = build_roots, {NULL}, {"table", "table", "table", "table"}};
    const npu_scalar scalar = npu_scalar_int(order);
    npu_tensor parts[4];
    struct npu_kernel_call call = {.name = plan->name, .type = NPU_F64, .scalars = &scalar};

    for (int i = 0; i < (turned ? 4 : 2); i++) {
        parts[i] = npu_part(i < 2 ? table : turned, i % 2);
        call.outputs[i] = &parts[i];
    }
    return npu_kernel_launch(plan->stream, &kernel, &call);
}

static void *advanced(const struct fft_plan *plan, void *data, int64_t elements)
{
    return (char *)data + elements * npu_hw_type_size(plan->dtype);
}

/* The real matrix [result's part][frequency][operand's part][position] of a radix. */
static npu_status queue_matrix(const struct fft_plan *plan, void *data, int64_t radix, int sign)
{
    const npu_tensor table = {
        data, plan->dtype, 3, {radix, radix, 2}, {2 * radix, 1, 2 * radix * radix}, 0};
    npu_tensor turned = table;

    turned.data = advanced(plan, data, radix);
    return queue_roots(plan, &table, &turned, sign * radix);
}

static npu_tensor twiddles_of(const struct fft_plan *plan, int stage, int64_t rest)
{
    const npu_tensor like = {.ndim = 3, .shape = {plan->radices[stage], rest}};

    return npu_planar(plan->twiddles[stage], plan->dtype, &like);
}

npu_status fft_plan_prepare(struct fft_plan *plan, int sign)
{
    int64_t rest = plan->length, size = 0;
    void *next;

    for (plan->stages = 1; !deal_factors(plan); plan->stages++)
        continue;
    for (int s = 0; s < plan->stages; rest /= plan->radices[s++])
        size += 4LL * plan->radices[s] * plan->radices[s] + 2 * rest;
    NPU_TRY(npu_tensor_scratch(plan->stream, plan->dtype, 1, &size, &plan->tables));

    next = plan->tables.data;
    rest = plan->length;
    for (int s = 0; s < plan->stages; s++) {
        const int64_t radix = plan->radices[s];
        npu_tensor twiddles;

        if (s && radix == plan->radices[s - 1]) {
            plan->matrices[s] = plan->matrices[s - 1];
        } else {
            plan->matrices[s] = next;
            next = advanced(plan, next, 4 * radix * radix);
            NPU_TRY(queue_matrix(plan, plan->matrices[s], radix, sign));
        }
        plan->twiddles[s] = next;
        next = advanced(plan, next, 2 * rest);
        rest /= radix;
        twiddles = twiddles_of(plan, s, rest);
        if (rest > 1)
            NPU_TRY(queue_roots(plan, &twiddles, NULL, sign * radix * rest));
    }
    return NPU_OK;
}

/* Part of a stage's product: these frequencies, for the first columns of those that are done. */
struct block {
    int stage;
    int64_t done, rest;
    int64_t first, frequencies, columns;
    double scale;
};

static npu_status multiply(const struct fft_plan *plan, const struct fft_work *work,
                           const npu_tensor *to, const npu_tensor *from, struct block block)
{
    const int64_t radix = plan->radices[block.stage], rest = block.rest;
    const int64_t in = from->strides[plan->dim], out = to->strides[plan->dim];
    const int last = to->ndim - 1;
    const npu_tensor matrix = {
        .data = advanced(plan, plan->matrices[block.stage], block.first * 2 * radix),
        .dtype = plan->dtype};
    const npu_tensor start = npu_slice(to, plan->dim, block.first * block.done * rest, 1, 1);
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;
    struct contraction product;

    options.alpha = block.scale;
    contraction_init(&product, &start, &matrix, from);
    contraction_configure(&product, &options);
    contraction_add(&product, NPU_CUBE_ROW, to->shape[last], 2 * radix * radix, 0, 0,
                    to->strides[last]);
    contraction_add(&product, NPU_CUBE_ROW, block.frequencies, 2 * radix, 0, 0,
                    block.done * rest * out);
    contraction_add(&product, NPU_CUBE_DEPTH, from->shape[last], radix, from->strides[last], 0, 0);
    contraction_add(&product, NPU_CUBE_DEPTH, radix, 1, rest * in, 0, 0);
    /* The columns follow the buffers' memory. */
    for (int d = 0; d < last; d++) {
        if (d == (work->outer == 1 ? 0 : plan->dim)) {
            contraction_add(&product, NPU_CUBE_COLUMN, block.columns, 0, radix * rest * in, 0,
                            rest * out);
            contraction_add(&product, NPU_CUBE_COLUMN, rest, 0, in, 0, out);
        }
        if (d != plan->dim)
            contraction_add(&product, NPU_CUBE_COLUMN, to->shape[d], 0, from->strides[d], 0,
                            to->strides[d]);
    }
    return contraction_launch(plan->stream, plan->name, &product);
}

static npu_status twiddle(const struct fft_plan *plan, const struct fft_work *work,
                          const npu_tensor *buffer, struct block block)
{
    const int64_t radix = plan->radices[block.stage], step = buffer->strides[plan->dim];
    const npu_tensor lines = {
        .data = buffer->data,
        .dtype = plan->dtype,
        .ndim = 6,
        .shape = {work->outer, radix, block.done, block.rest, work->inner, 2},
        .strides = {plan->length * step, block.done * block.rest * step, block.rest * step, step, 1,
                    buffer->strides[buffer->ndim - 1]},
    };
    const npu_tensor each = {.ndim = 5, .shape = {radix, 1, block.rest, 1}};
    const npu_tensor factors = npu_planar(plan->twiddles[block.stage], plan->dtype, &each);

    return npu_queue_complex_mul(plan->stream, &lines, &lines, &factors, plan->name);
}

npu_status fft_plan_run(const struct fft_plan *plan, struct fft_work *work, npu_tensor *lines,
                        const npu_tensor *output, double scale)
{
    struct block block = {.done = 1, .rest = plan->length, .scale = 1};
    const npu_tensor *to;

    if (output && output->data == lines->data && plan->stages == 1) {
        to = fft_work_take(work);
        NPU_TRY(npu_queue_copy(plan->stream, to, lines, plan->name));
        *lines = *to;
    }
    for (; block.stage < plan->stages - 1; block.done *= plan->radices[block.stage++]) {
        block.frequencies = plan->radices[block.stage];
        block.columns = block.done;
        block.rest /= block.frequencies;
        to = fft_work_take(work);
        NPU_TRY(multiply(plan, work, to, lines, block));
        NPU_TRY(twiddle(plan, work, to, block));
        *lines = *to;
    }

    /* A short output ends part of the way through one of the last stage's frequencies. */
    to = output ? output : fft_work_take(work);
    block.scale = scale;
    block.rest = 1;
    block.frequencies = to->shape[plan->dim] / block.done;
    block.columns = block.done;
    NPU_TRY(multiply(plan, work, to, lines, block));
    block.first = block.frequencies;
    block.frequencies = 1;
    block.columns = to->shape[plan->dim] % block.done;
    NPU_TRY(multiply(plan, work, to, lines, block));
    *lines = *to;
    return NPU_OK;
}
