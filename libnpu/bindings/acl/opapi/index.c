// SPDX-License-Identifier: MIT
/* Operators that read or write at indices. */
#include "expressions.h"

/* In libnpu's terms, the slices along one dimension that an index of any shape names. */
struct slices {
    npu_tensor table; /* with the index's dimensions in place of that one */
    npu_tensor indices;
    npu_index index;
};

static aclError find_slices(const struct call *call, operand self, int64_t dim, operand index,
                            struct slices *out)
{
    const npu_tensor *view = &self->view;
    int along, added = index->view.ndim;

    ACL_TRY(find_dim(call, "dim", dim, view, &along));
    ACL_TRY(expect_indices(call, index));
    ACL_TRY(expect_rank(call, index, 0, NPU_MAX_DIMS + 1 - view->ndim));
    out->table = *view;
    out->table.ndim += added - 1;
    for (int d = along; d < out->table.ndim; d++) {
        bool is_index = d < along + added;

        out->table.shape[d] = is_index ? index->view.shape[d - along] : view->shape[d - added + 1];
        out->table.strides[d] = is_index ? 0 : view->strides[d - added + 1];
    }
    out->indices = index->view;
    while (out->indices.ndim < out->table.ndim - along)
        out->indices = unsqueezed(&out->indices, out->indices.ndim);
    out->index = (npu_index){&out->indices, view->shape[along], view->strides[along], false};
    return ACL_SUCCESS;
}

aclError select_slices(struct call *call, operand out, operand self, int64_t dim, operand index)
{
    struct slices slices;

    ACL_TRY(find_slices(call, self, dim, index, &slices));
    ACL_TRY(expect_type(call, out, self->type));
    ACL_TRY(expect_shape_of(call, out, &slices.table));
    return LAUNCH(npu_take, &out->view, &slices.table, &slices.index, 1);
}

static struct operand as_vector(operand index)
{
    return with_view(index, with_a_dim(&index->view));
}

aclError index_select(struct call *call, operand out, operand self, int64_t dim, operand index)
{
    const struct operand vector = as_vector(index);

    ACL_TRY(expect_rank(call, index, 0, 1));
    return select_slices(call, out, self, dim, &vector);
}

/* An operator that changes some elements starts from a copy, unless it works in place. */
static aclError start_from(struct call *call, operand out, operand self)
{
    return cast(call, out, self, self->type);
}

aclError index_copy(struct call *call, operand out, operand self, int64_t dim, operand index,
                    operand source)
{
    const struct operand vector = as_vector(index);
    struct slices slices;

    ACL_TRY(expect_rank(call, index, 0, 1));
    ACL_TRY(start_from(call, out, self));
    ACL_TRY(find_slices(call, out, dim, &vector, &slices));
    ACL_TRY(expect_type(call, source, self->type));
    ACL_TRY(expect_shape_of(call, source, &slices.table));
    return LAUNCH(npu_put, NPU_SCATTER_SET, &slices.table, &source->view, &slices.index, 1);
}

aclError index_fill(struct call *call, operand out, operand self, int64_t dim, ints index,
                    operand value)
{
    int along;

    ACL_TRY(find_dim(call, "dim", dim, &self->view, &along));
    ACL_TRY(expect_to_store(call, out, value));
    ACL_TRY(start_from(call, out, self));
    for (size_t i = 0; i < index->count; i++) {
        int64_t size = out->view.shape[along], at = index->values[i];

        ACL_TRY(expect_range(call, index->name, at, -size, size - 1));

        const npu_tensor part = narrowed(&out->view, along, at < 0 ? at + size : at, 1, 1);

        ACL_TRY(LAUNCH(npu_fill, &part, value->number));
    }
    return ACL_SUCCESS;
}

/* index must be no larger than tensor, but along the dimension free. */
static aclError expect_within(const struct call *call, operand index, operand tensor, int free)
{
    ACL_TRY(expect_indices(call, index));
    ACL_TRY(expect_rank(call, index, tensor->view.ndim, tensor->view.ndim));
    for (int d = 0; d < index->view.ndim; d++)
        REQUIRE(d == free || index->view.shape[d] <= tensor->view.shape[d],
                "%s has the shape %s, which is larger than %s along dimension %d", index->name,
                shape_text(&index->view).text, tensor->name, d);
    return ACL_SUCCESS;
}

aclError gather(struct call *call, operand out, operand self, int64_t dim, operand index)
{
    int along;

    ACL_TRY(find_dim(call, "dim", dim, &self->view, &along));
    ACL_TRY(expect_within(call, index, self, along));
    ACL_TRY(expect_type(call, out, self->type));
    ACL_TRY(expect_shape_of(call, out, &index->view));
    return LAUNCH(npu_gather, &out->view, &self->view, along, &index->view);
}

aclError scatter(struct call *call, operand out, operand self, int64_t dim, operand index,
                 operand src, int64_t reduce)
{
    static const npu_scatter_op ops[] = {NPU_SCATTER_SET, NPU_SCATTER_ADD, NPU_SCATTER_MUL};
    int along;

    ACL_TRY(find_dim(call, "dim", dim, &self->view, &along));
    EXPECT_RANGE(reduce, 0, COUNT_OF(ops) - 1);
    ACL_TRY(expect_within(call, index, self, along));
    ACL_TRY(expect_within(call, index, src, -1));
    ACL_TRY(expect_type(call, src, self->type));
    ACL_TRY(start_from(call, out, self));
    return LAUNCH(npu_scatter, ops[reduce], &out->view, &src->view, along, &index->view);
}
