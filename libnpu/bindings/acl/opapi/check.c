// SPDX-License-Identifier: MIT
#include <math.h>
#include <stdio.h>

#include "operator.h"

struct shape_text shape_text(const npu_tensor *tensor)
{
    struct shape_text result = {"["};
    size_t length = 1;

    for (int d = 0; d < tensor->ndim; d++)
        length += snprintf(result.text + length, sizeof(result.text) - length, "%s%" PRId64,
                           d ? ", " : "", tensor->shape[d]);
    snprintf(result.text + length, sizeof(result.text) - length, "]");
    return result;
}

static const char *type_name(const struct operand *tensor)
{
    return npu_acl_type(tensor->type)->name;
}

aclError expect_rank(const struct call *call, const struct operand *tensor, int low, int high)
{
    if (!tensor || (tensor->view.ndim >= low && tensor->view.ndim <= high))
        return ACL_SUCCESS;
    REQUIRE(low != high, "%s has %d dimensions, not %d", tensor->name, tensor->view.ndim, low);
    return npu_acl_fail(ACL_ERROR_INVALID_PARAM, "%s: %s has %d dimensions, not %d to %d",
                        call->name, tensor->name, tensor->view.ndim, low, high);
}

aclError expect_shape(const struct call *call, const struct operand *tensor, int ndim,
                      const int64_t *shape)
{
    bool same = !tensor || tensor->view.ndim == ndim;

    for (int d = 0; tensor && same && d < ndim; d++)
        same = tensor->view.shape[d] == shape[d];
    if (same)
        return ACL_SUCCESS;

    npu_tensor expected = npu_tensor_dense(NULL, NPU_F32, ndim, shape);

    return npu_acl_fail(ACL_ERROR_INVALID_PARAM, "%s: %s has the shape %s, not %s", call->name,
                        tensor->name, shape_text(&tensor->view).text, shape_text(&expected).text);
}

aclError expect_shape_of(const struct call *call, const struct operand *tensor,
                         const npu_tensor *like)
{
    return expect_shape(call, tensor, like->ndim, like->shape);
}

aclError expect_broadcast(const struct call *call, const struct operand *tensor,
                          const npu_tensor *to)
{
    for (int d = 0; tensor && d < tensor->view.ndim; d++) {
        int64_t size = tensor->view.shape[d];
        int missing = to->ndim - tensor->view.ndim;

        REQUIRE(missing >= 0 && (size == 1 || size == to->shape[missing + d]),
                "%s has the shape %s, which does not broadcast to %s", tensor->name,
                shape_text(&tensor->view).text, shape_text(to).text);
    }
    return ACL_SUCCESS;
}

aclError expect_type(const struct call *call, const struct operand *tensor, aclDataType type)
{
    REQUIRE(npu_acl_type(type), "dtype %d is unknown", type);
    REQUIRE(!tensor || tensor->type == type, "%s is %s, not %s", tensor->name, type_name(tensor),
            npu_acl_type(type)->name);
    return ACL_SUCCESS;
}

aclError expect_float(const struct call *call, const struct operand *tensor)
{
    REQUIRE(!tensor || is_float(tensor->view.dtype), "%s is %s, not a floating-point type",
            tensor->name, type_name(tensor));
    return ACL_SUCCESS;
}

aclError expect_indices(const struct call *call, const struct operand *tensor)
{
    REQUIRE(tensor->type == ACL_INT32 || tensor->type == ACL_INT64,
            "%s is %s, not ACL_INT32 or ACL_INT64", tensor->name, type_name(tensor));
    return ACL_SUCCESS;
}

aclError expect_to_hold(const struct call *call, const struct operand *out, npu_dtype result)
{
    REQUIRE(is_float(result) ? is_float(out->view.dtype)
                             : result == NPU_BOOL || out->type != ACL_BOOL,
            "%s is %s, which cannot hold a result of %s", out->name, type_name(out),
            is_float(result) ? "floats" : "integers");
    return ACL_SUCCESS;
}

long double value_of(const struct operand *scalar)
{
    const npu_scalar *number = &scalar->number;

    if (number->dtype == NPU_U64)
        return (long double)(uint64_t)number->value.i64;
    return number->dtype == NPU_F64 ? number->value.f64 : (long double)number->value.i64;
}

bool holds(npu_dtype integers, long double value)
{
    double count = integers == NPU_BOOL ? 2 : ldexp(1, 8 * (int)npu_dtype_size(integers));

    return is_unsigned(integers) ? value >= 0 && value < count
                                 : value >= -count / 2 && value < count / 2;
}

aclError expect_to_store(const struct call *call, const struct operand *out,
                         const struct operand *scalar)
{
    npu_dtype type = out->view.dtype;

    if (is_float(type) || type == NPU_BOOL)
        return ACL_SUCCESS;

    long double value = truncl(value_of(scalar));
    bool wraps = is_unsigned(type) && scalar->number.dtype == NPU_I64;

    REQUIRE(holds(type, wraps ? fabsl(value) : value), "%s is %.20Lg, which %s cannot hold",
            scalar->name, value_of(scalar), type_name(out));
    return ACL_SUCCESS;
}

aclError expect_count(const struct call *call, const struct ints *ints, size_t low, size_t high)
{
    if (ints->count >= low && ints->count <= high)
        return ACL_SUCCESS;
    REQUIRE(low != high, "%s has %zu entries, not %zu", ints->name, ints->count, low);
    return npu_acl_fail(ACL_ERROR_INVALID_PARAM, "%s: %s has %zu entries, not %zu to %zu",
                        call->name, ints->name, ints->count, low, high);
}

aclError expect_range(const struct call *call, const char *name, int64_t value, int64_t low,
                      int64_t high)
{
    REQUIRE(value >= low && value <= high,
            "%s has the value %" PRId64 ", which is not from %" PRId64 " to %" PRId64, name, value,
            low, high);
    return ACL_SUCCESS;
}

aclError find_dim(const struct call *call, const char *name, int64_t dim, const npu_tensor *tensor,
                  int *out_dim)
{
    *out_dim = (int)(dim < 0 ? dim + tensor->ndim : dim);
    REQUIRE(tensor->ndim, "%s is %" PRId64 ", but the tensor has no dimensions", name, dim);
    return expect_range(call, name, dim, -tensor->ndim, tensor->ndim - 1);
}
