// SPDX-License-Identifier: MIT
/* Reductions, scans and sorting. */
#include "expressions.h"

/* Gives a bit for each reduced dimension, and a view of out that has 1 in their places. */
static aclError find_rows(const struct call *call, operand out, operand self, ints dims, bool keep,
                          uint32_t *out_mask, npu_tensor *out_view)
{
    const npu_tensor *input = &self->view;
    const npu_tensor named = with_a_dim(input);
    uint32_t mask = dims && dims->count ? 0 : (1U << input->ndim) - 1;
    npu_tensor result = {0};

    for (size_t i = 0; dims && i < dims->count; i++) {
        int d;

        ACL_TRY(find_dim(call, dims->name, dims->values[i], &named, &d));
        REQUIRE(!(mask >> d & 1), "%s names dimension %d twice", dims->name, d);
        mask |= 1U << d;
    }
    for (int d = 0; d < input->ndim; d++) {
        if (keep || !(mask >> d & 1))
            result.shape[result.ndim++] = mask >> d & 1 ? 1 : input->shape[d];
    }

    *out_mask = input->ndim ? mask : 0;
    *out_view = out->view;
    /* Programs describe a single result as a vector. */
    if (!result.ndim && npu_tensor_count(&out->view) == 1)
        out_view->ndim = 0;
    else
        ACL_TRY(expect_shape_of(call, out, &result));
    for (int d = 0; !keep && d < input->ndim; d++) {
        if (mask >> d & 1)
            *out_view = unsqueezed(out_view, d);
    }
    return ACL_SUCCESS;
}

aclError reduce(struct call *call, npu_reduction reduction, operand out, operand self, ints dims,
                bool keep, aclDataType dtype)
{
    bool finds_index = reduction == NPU_REDUCE_ARGMAX || reduction == NPU_REDUCE_ARGMIN;
    bool needs_element = reduction != NPU_REDUCE_SUM && reduction != NPU_REDUCE_MEAN;
    npu_tensor view;
    uint32_t mask;

    ACL_TRY(find_rows(call, out, self, dims, keep, &mask, &view));
    ACL_TRY(expect_type(call, out, dtype));
    if (finds_index)
        ACL_TRY(expect_indices(call, out));
    else
        ACL_TRY(
            expect_to_hold(call, out, reduction == NPU_REDUCE_MEAN ? NPU_F32 : self->view.dtype));
    for (int d = 0; needs_element && d < self->view.ndim; d++)
        REQUIRE(self->view.shape[d] || !(mask >> d & 1), "%s is empty along dimension %d",
                self->name, d);
    return LAUNCH(npu_reduce, reduction, &view, &self->view, mask);
}

aclError norm(struct call *call, operand out, operand self, operand p, ints dims, bool keep)
{
    npu_tensor view;
    uint32_t mask;

    ACL_TRY(find_rows(call, out, self, dims, keep, &mask, &view));
    ACL_TRY(expect_float(call, self));
    ACL_TRY(expect_float(call, out));
    return LAUNCH(
        npu_formula_launch, FIND_FORMULA("norm"), self->type == ACL_DOUBLE ? NPU_F64 : NPU_F32,
        &(npu_program_args){sizeof(npu_program_args), mask, &self->view, &view, &p->number,
                            .input_count = 1, .output_count = 1, .scalar_count = 1});
}

aclError cumsum(struct call *call, operand out, operand self, int64_t dim, aclDataType dtype)
{
    const npu_tensor to = with_a_dim(&out->view), from = with_a_dim(&self->view);
    int along;

    ACL_TRY(find_dim(call, "dim", dim, &from, &along));
    ACL_TRY(expect_type(call, out, dtype));
    ACL_TRY(expect_to_hold(call, out, self->view.dtype));
    ACL_TRY(expect_shape_of(call, out, &self->view));
    return LAUNCH(npu_scan, NPU_SCAN_SUM, &to, NULL, &from, along);
}

aclError argsort(struct call *call, operand out, operand self, int64_t dim, bool descending)
{
    const npu_tensor to = with_a_dim(&out->view), from = with_a_dim(&self->view);
    int along;

    ACL_TRY(find_dim(call, "dim", dim, &from, &along));
    ACL_TRY(expect_type(call, out, ACL_INT64));
    ACL_TRY(expect_shape_of(call, out, &self->view));
    return LAUNCH(npu_sort, NULL, &to, &from, along, descending);
}
