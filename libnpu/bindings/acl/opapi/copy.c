// SPDX-License-Identifier: MIT
/* Operators that move elements. Most are a copy between two views. */
#include <math.h>

#include "expressions.h"

aclError copy(struct call *call, operand out, operand self)
{
    ACL_TRY(expect_broadcast(call, self, &out->view));
    if (is_same_view(&out->view, &self->view))
        return ACL_SUCCESS;
    return LAUNCH(npu_copy_tensor, &out->view, &self->view);
}

aclError cast(struct call *call, operand out, operand self, aclDataType dtype)
{
    ACL_TRY(expect_type(call, out, dtype));
    ACL_TRY(expect_shape_of(call, out, &self->view));
    return copy(call, out, self);
}

aclError fill(struct call *call, operand out, npu_scalar value)
{
    return LAUNCH(npu_fill, &out->view, value);
}

aclError fill_with(struct call *call, operand out, operand value)
{
    ACL_TRY(expect_to_store(call, out, value));
    return fill(call, out, value->number);
}

static bool is_whole(long double value)
{
    return value == truncl(value);
}

/* The caller may have worked the count out in floats, or before it rounded fractions to floats. */
static bool is_count_of_steps(int64_t count, long double steps, operand start, operand end,
                              operand step)
{
    long double from = value_of(start), to = value_of(end), by = value_of(step);
    bool is_exact = is_whole(steps) || (is_whole(from) && is_whole(to) && is_whole(by));
    long double slack = is_exact ? 0 : 1e-6L;

    if (step->type == ACL_FLOAT &&
        (long double)count == ceilf(((float)to - (float)from) / (float)by))
        return true;
    return count >= ceill(steps * (1 - slack)) && count <= ceill(steps * (1 + slack));
}

aclError arange(struct call *call, operand out, operand start, operand end, operand step)
{
    long double steps = (value_of(end) - value_of(start)) / value_of(step);
    int64_t count = npu_tensor_count(&out->view);
    npu_scalar first = start->number, stride = step->number;

    REQUIRE(value_of(step) != 0, "step is 0");
    REQUIRE(steps >= 0, "step does not lead from start to end");
    REQUIRE(is_count_of_steps(count, steps, start, end, step),
            "out has %" PRId64 " elements, but there are %.0Lf steps from start to end", count,
            ceill(steps));
    /* libnpu would count in doubles if only one of them were signed. */
    if (!is_float(out->view.dtype) && !is_float(first.dtype) && !is_float(stride.dtype))
        first.dtype = stride.dtype = NPU_I64;
    return LAUNCH(npu_arange, &out->view, first, stride);
}

/* out must have the shape of result, and the type of the tensor that it comes from. */
static aclError expect_result(const struct call *call, operand out, operand self,
                              const npu_tensor *result)
{
    ACL_TRY(expect_type(call, out, self->type));
    return expect_shape_of(call, out, result);
}

aclError concatenate(struct call *call, operand out, const struct list *tensors, int64_t dim)
{
    npu_tensor total = out->view;
    int d;

    REQUIRE(tensors->count, "%s is empty", tensors->name);
    ACL_TRY(find_dim(call, "dim", dim, &out->view, &d));
    total.shape[d] = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        operand each = &tensors->tensors[i];

        ACL_TRY(expect_rank(call, each, total.ndim, total.ndim));

        npu_tensor part = narrowed(&out->view, d, total.shape[d], each->view.shape[d], 1);

        ACL_TRY(expect_shape_of(call, each, &part));
        ACL_TRY(expect_to_hold(call, out, each->view.dtype));
        ACL_TRY(LAUNCH(npu_copy_tensor, &part, &each->view));
        total.shape[d] += part.shape[d];
    }
    return expect_shape_of(call, out, &total);
}

aclError permute(struct call *call, operand out, operand self, ints dims)
{
    npu_tensor view = self->view;
    unsigned int seen = 0;

    ACL_TRY(expect_count(call, dims, view.ndim, view.ndim));
    for (int d = 0, from; d < view.ndim; d++) {
        ACL_TRY(find_dim(call, dims->name, dims->values[d], &view, &from));
        REQUIRE(!(seen >> from & 1), "%s names dimension %d twice", dims->name, from);
        seen |= 1U << from;
        view.shape[d] = self->view.shape[from];
        view.strides[d] = self->view.strides[from];
    }
    ACL_TRY(expect_result(call, out, self, &view));
    return LAUNCH(npu_copy_tensor, &out->view, &view);
}

static int64_t clamped(int64_t value, int64_t low, int64_t high)
{
    return value < low ? low : value > high ? high : value;
}

aclError slice(struct call *call, operand out, operand self, int64_t dim, int64_t start,
               int64_t end, int64_t step)
{
    int d;

    ACL_TRY(find_dim(call, "dim", dim, &self->view, &d));
    EXPECT_RANGE(step, 1, INT64_MAX);

    int64_t size = self->view.shape[d];
    int64_t first = clamped(start < 0 ? start + size : start, 0, size);
    int64_t span = clamped(end < 0 ? end + size : end, first, size) - first;
    npu_tensor view = narrowed(&self->view, d, first, span ? (span - 1) / step + 1 : 0, step);

    ACL_TRY(expect_result(call, out, self, &view));
    return LAUNCH(npu_copy_tensor, &out->view, &view);
}

/*
 * Fills out, each of whose dimensions is counts[d] times that of self. The repeats lie side by side
 * if adjacent, or else a whole self apart.
 */
static aclError spread(struct call *call, operand out, operand self, const int64_t *counts,
                       bool adjacent)
{
    npu_tensor result = self->view, to = out->view, from = self->view;

    for (int d = 0; d < result.ndim; d++)
        REQUIRE(!__builtin_mul_overflow(result.shape[d], counts[d], &result.shape[d]),
                "repeats is too large");
    ACL_TRY(expect_result(call, out, self, &result));
    if (out->start == out->end)
        return ACL_SUCCESS;

    to.ndim = from.ndim = 0;
    for (int i = 0; i < 2 * result.ndim; i++) {
        int d = i / 2;
        bool is_inner = i % 2, repeats = is_inner == adjacent;
        int64_t size = repeats ? counts[d] : self->view.shape[d];

        if (size == 1)
            continue;
        REQUIRE(to.ndim < NPU_MAX_DIMS, "self and repeats have more than %d sizes above 1 together",
                NPU_MAX_DIMS);
        to.shape[to.ndim] = from.shape[from.ndim] = size;
        to.strides[to.ndim++] = out->view.strides[d] * (is_inner ? 1 : result.shape[d] / size);
        from.strides[from.ndim++] = repeats ? 0 : self->view.strides[d];
    }
    return LAUNCH(npu_copy_tensor, &to, &from);
}

aclError repeat(struct call *call, operand out, operand self, ints repeats)
{
    struct operand source = *self;

    ACL_TRY(expect_count(call, repeats, self->view.ndim, NPU_MAX_DIMS));
    for (size_t d = 0; d < repeats->count; d++)
        ACL_TRY(expect_range(call, repeats->name, repeats->values[d], 0, NPU_MAX_ELEMENTS));
    while ((size_t)source.view.ndim < repeats->count)
        source.view = unsqueezed(&source.view, 0);
    return spread(call, out, &source, repeats->values, false);
}

aclError repeat_interleave(struct call *call, operand out, operand self, int64_t repeats,
                           int64_t dim, int64_t outputSize)
{
    int64_t counts[NPU_MAX_DIMS];
    int along;

    EXPECT_RANGE(repeats, 0, NPU_MAX_ELEMENTS);
    ACL_TRY(find_dim(call, "dim", dim, &self->view, &along));
    for (int d = 0; d < NPU_MAX_DIMS; d++)
        counts[d] = d == along ? repeats : 1;
    ACL_TRY(spread(call, out, self, counts, true));
    return expect_range(call, "outputSize", outputSize, out->view.shape[along],
                        out->view.shape[along]);
}

aclError roll(struct call *call, operand out, operand self, ints shifts, ints dims)
{
    int64_t before[NPU_MAX_DIMS] = {0};

    ACL_TRY(expect_count(call, shifts, 1, NPU_MAX_DIMS));
    ACL_TRY(expect_count(call, dims, shifts->count, shifts->count));
    ACL_TRY(expect_result(call, out, self, &self->view));
    for (size_t i = 0; i < dims->count; i++) {
        int d;

        ACL_TRY(find_dim(call, dims->name, dims->values[i], &self->view, &d));

        int64_t size = self->view.shape[d];

        if (size)
            before[d] = (before[d] + shifts->values[i] % size + size) % size;
    }
    return LAUNCH(npu_pad, &out->view, &self->view, before, NPU_PAD_CIRCULAR, npu_scalar_int(0));
}

static aclError pad_with(struct call *call, operand out, operand self, ints pad, npu_pad_mode mode,
                         npu_scalar value)
{
    npu_tensor result = self->view;
    int64_t before[NPU_MAX_DIMS] = {0};

    ACL_TRY(expect_rank(call, self, 1, NPU_MAX_DIMS));
    ACL_TRY(expect_count(call, pad, 0, 2 * result.ndim));
    REQUIRE(pad->count % 2 == 0, "%s has %zu entries, which is odd", pad->name, pad->count);
    /* It starts at the last dimension. */
    for (size_t i = 0; i < pad->count; i++) {
        int d = result.ndim - 1 - (int)i / 2;
        int64_t size = self->view.shape[d];

        ACL_TRY(expect_range(call, pad->name, pad->values[i], -size,
                             mode == NPU_PAD_REFLECT ? size - 1 : NPU_MAX_ELEMENTS));
        before[d] = pad->values[i / 2 * 2];
        result.shape[d] += pad->values[i];
    }
    ACL_TRY(expect_result(call, out, self, &result));
    return LAUNCH(npu_pad, &out->view, &self->view, before, mode, value);
}

aclError pad_constant(struct call *call, operand out, operand self, ints pad, operand value)
{
    ACL_TRY(expect_to_store(call, out, value));
    return pad_with(call, out, self, pad, NPU_PAD_CONSTANT, value->number);
}

aclError reflect_1d(struct call *call, operand out, operand self, ints padding)
{
    ACL_TRY(expect_count(call, padding, 2, 2));
    return pad_with(call, out, self, padding, NPU_PAD_REFLECT, npu_scalar_int(0));
}

aclError triangle(struct call *call, operand out, operand self, int64_t diagonal, bool upper)
{
    ACL_TRY(expect_rank(call, self, 2, NPU_MAX_DIMS));
    ACL_TRY(expect_result(call, out, self, &self->view));
    if (out->start == out->end)
        return ACL_SUCCESS;

    /* A truth for each diagonal, from the lowest on, read as a matrix. */
    int64_t rows = self->view.shape[self->view.ndim - 2];
    int64_t columns = self->view.shape[self->view.ndim - 1], count = rows + columns - 1;
    int64_t lower = clamped(clamped(diagonal, -count, count) + rows - upper, 0, count);
    const npu_tensor kept = temporary(call, NPU_BOOL, 1, &count);
    const npu_tensor below = narrowed(&kept, 0, 0, lower, 1);
    const npu_tensor above = narrowed(&kept, 0, lower, count - lower, 1);
    const struct operand mask = {
        .view = {narrowed(&kept, 0, rows - 1, 1, 1).data, NPU_BOOL, 2, {rows, columns}, {-1, 1}},
        .type = ACL_BOOL};
    const struct operand zero = {.number = npu_scalar_int(0), .is_number = true};

    ACL_TRY(LAUNCH(npu_fill, &below, npu_scalar_int(!upper)));
    ACL_TRY(LAUNCH(npu_fill, &above, npu_scalar_int(upper)));
    return where(call, out, &mask, self, &zero);
}
