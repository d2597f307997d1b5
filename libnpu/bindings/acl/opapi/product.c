// SPDX-License-Identifier: MIT
/* Matrix products. */
#include "expressions.h"

/* The size at a dimension that is counted back from the last, which is 1, as in broadcasting. */
static int64_t size_at(const npu_tensor *tensor, int back)
{
    return back <= tensor->ndim ? tensor->shape[tensor->ndim - back] : 1;
}

/* Gives the shape that the batches of two matrices broadcast to, with the last two sizes unset. */
static aclError broadcast_batches(const struct call *call, operand a, operand b,
                                  npu_tensor *out_result)
{
    out_result->ndim = a->view.ndim > b->view.ndim ? a->view.ndim : b->view.ndim;
    for (int back = 3; back <= out_result->ndim; back++) {
        int64_t first = size_at(&a->view, back), second = size_at(&b->view, back);

        REQUIRE(first == second || first == 1 || second == 1,
                "%s has the shape %s, whose batch does not broadcast with that of %s, %s", b->name,
                shape_text(&b->view).text, a->name, shape_text(&a->view).text);
        out_result->shape[out_result->ndim - back] = first == 1 ? second : first;
    }
    return ACL_SUCCESS;
}

aclError matmul(struct call *call, operand out, operand self, operand mat2, int rank,
                int8_t cubeMathType)
{
    const operand tensors[] = {self, mat2, out};
    npu_tensor result, view = out->view;

    EXPECT_RANGE(cubeMathType, 0, MAX_CUBE_MATH_TYPE);
    ACL_TRY(expect_rank(call, self, rank ? rank : 1, rank ? rank : NPU_MAX_DIMS));
    ACL_TRY(expect_rank(call, mat2, rank ? rank : 1, rank ? rank : NPU_MAX_DIMS));
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        ACL_TRY(expect_float(call, tensors[i]));

    /* A vector is a matrix of one row in front, or of one column behind, which the result lacks. */
    bool has_rows = self->view.ndim > 1, has_columns = mat2->view.ndim > 1;
    const struct operand a = has_rows ? *self : with_view(self, unsqueezed(&self->view, 0));
    const struct operand b = has_columns ? *mat2 : with_view(mat2, unsqueezed(&mat2->view, 1));

    REQUIRE(size_at(&a.view, 1) == size_at(&b.view, 2),
            "%s has %" PRId64 " columns, but %s has %" PRId64 " rows", a.name, size_at(&a.view, 1),
            b.name, size_at(&b.view, 2));
    ACL_TRY(broadcast_batches(call, &a, &b, &result));

    int batch = result.ndim -= 2;

    if (has_rows)
        result.shape[result.ndim++] = size_at(&a.view, 2);
    if (has_columns)
        result.shape[result.ndim++] = size_at(&b.view, 1);
    ACL_TRY(expect_shape_of(call, out, &result));
    if (!has_rows)
        view = unsqueezed(&view, batch);
    if (!has_columns)
        view = unsqueezed(&view, batch + 1);
    return LAUNCH(npu_matmul, &view, &a.view, &b.view, NULL);
}

aclError mv(struct call *call, operand out, operand self, operand vec, int8_t cubeMathType)
{
    ACL_TRY(expect_rank(call, self, 2, 2));
    ACL_TRY(expect_rank(call, vec, 1, 1));
    return matmul(call, out, self, vec, 0, cubeMathType);
}

aclError outer(struct call *call, operand out, operand self, operand vec2)
{
    ACL_TRY(expect_rank(call, self, 1, 1));
    ACL_TRY(expect_rank(call, vec2, 1, 1));

    const struct operand column = with_view(self, unsqueezed(&self->view, 1));

    return FORMULA("mul", out, &column, vec2);
}

/* Describes an ACL_INT4 matrix by its bytes. One of its strides must be 1, and the other even. */
static aclError pack_pairs(const struct call *call, operand weight, npu_tensor *out_values,
                           npu_weight_format *out_format)
{
    npu_tensor view = weight->view;
    int along = view.shape[0] > 1 && view.strides[0] == 1 ? 0 : 1, across = 1 - along;

    view.shape[along] = (view.shape[along] + 1) / 2;
    view.strides[across] /= 2;
    *out_values = view;
    *out_format = along ? NPU_WEIGHT_I4_ALONG_N : NPU_WEIGHT_I4_ALONG_K;
    REQUIRE(view.strides[along] == 1 &&
                (view.shape[across] <= 1 || weight->view.strides[across] % 2 == 0),
            "%s is ACL_INT4, so it needs one stride of 1 and one that is even", weight->name);
    return ACL_SUCCESS;
}

static aclError expect_narrow_float(const struct call *call, operand tensor)
{
    REQUIRE(!tensor || tensor->type != ACL_DOUBLE, "%s is ACL_DOUBLE, which is too wide",
            tensor->name);
    return expect_float(call, tensor);
}

aclError quantized_matmul(struct call *call, operand y, operand x, operand weight, operand scale,
                          operand offset, operand bias, int64_t antiquantGroupSize)
{
    const operand floats[] = {x, scale, offset, bias, y};
    npu_tensor values = weight->view, result = x->view;
    npu_quantized_weight packed = {sizeof(packed),     &values,      &scale->view, view_of(offset),
                                   antiquantGroupSize, NPU_WEIGHT_I8};
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;

    for (size_t i = 0; i < COUNT_OF(floats); i++)
        ACL_TRY(expect_narrow_float(call, floats[i]));
    EXPECT_RANGE(antiquantGroupSize, 0, NPU_MAX_ELEMENTS);
    ACL_TRY(expect_rank(call, x, 2, NPU_MAX_DIMS));
    ACL_TRY(expect_rank(call, weight, 2, 2));
    if (weight->type == ACL_INT4)
        ACL_TRY(pack_pairs(call, weight, &values, &packed.format));
    else
        ACL_TRY(expect_type(call, weight, ACL_INT8));

    int64_t depth = weight->view.shape[0], columns = weight->view.shape[1];
    int64_t group = antiquantGroupSize;
    const npu_tensor groups = {.ndim = 2, {group ? (depth + group - 1) / group : 1, columns}};

    REQUIRE(size_at(&x->view, 1) == depth,
            "x has %" PRId64 " columns, but weight has %" PRId64 " rows", size_at(&x->view, 1),
            depth);
    ACL_TRY(expect_broadcast(call, scale, &groups));
    ACL_TRY(expect_broadcast(call, offset, &groups));
    result.shape[result.ndim - 1] = columns;
    ACL_TRY(expect_shape_of(call, y, &result));
    ACL_TRY(expect_broadcast(call, bias, &result));
    options.addend = view_of(bias);
    return LAUNCH(npu_quantized_matmul, &y->view, &x->view, &packed, &options);
}

aclError solve_triangular(struct call *call, operand x, operand copy_of_a, operand b, operand a,
                          uint32_t flags)
{
    aclDataType type = b->type == ACL_DOUBLE ? ACL_DOUBLE : ACL_FLOAT;
    int64_t order = size_at(&b->view, 2);
    npu_tensor result;

    ACL_TRY(expect_rank(call, b, 2, NPU_MAX_DIMS));
    ACL_TRY(expect_rank(call, a, 2, NPU_MAX_DIMS));
    ACL_TRY(expect_type(call, b, type));
    ACL_TRY(expect_type(call, a, type));
    ACL_TRY(expect_type(call, x, type));
    REQUIRE(size_at(&a->view, 1) == order && size_at(&a->view, 2) == order,
            "%s has the shape %s, but %s has %" PRId64 " rows", a->name, shape_text(&a->view).text,
            b->name, order);
    ACL_TRY(broadcast_batches(call, b, a, &result));
    result.shape[result.ndim - 2] = result.shape[result.ndim - 1] = order;
    ACL_TRY(expect_shape_of(call, copy_of_a, &result));
    result.shape[result.ndim - 1] = size_at(&b->view, 1);
    ACL_TRY(expect_shape_of(call, x, &result));
    ACL_TRY(copy(call, copy_of_a, a));
    return LAUNCH(npu_solve_triangular, &x->view, &a->view, &b->view, flags);
}

aclError prepare_weight(struct call *call, operand weight)
{
    return expect_rank(call, weight, 2, NPU_MAX_DIMS);
}

aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray *tensorShape, aclDataType dataType,
                                             uint64_t *weightTensorSize)
{
    ACL_OBJECT(const struct int_array, shape, ACL_KIND_INT_ARRAY, tensorShape);
    ACL_REQUIRE(aclDataTypeSize(dataType), "dataType %d is not a type of such weights", dataType);
    ACL_REQUIRE_POINTER(weightTensorSize);

    const npu_tensor weight = npu_tensor_dense(NULL, NPU_I8, (int)shape->count, shape->values);
    int64_t count = npu_tensor_count(&weight);

    ACL_REQUIRE(shape->count >= 2 && count >= 0, "tensorShape is not the shape of a matrix");
    *weightTensorSize = count * aclDataTypeSize(dataType);
    return ACL_SUCCESS;
}
