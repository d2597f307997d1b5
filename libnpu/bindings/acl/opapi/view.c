// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "operator.h"

bool is_float(npu_dtype dtype)
{
    return dtype == NPU_F32 || dtype == NPU_F16 || dtype == NPU_BF16 || dtype == NPU_F64;
}

bool is_unsigned(npu_dtype dtype)
{
    return dtype == NPU_BOOL || dtype == NPU_U8 || dtype == NPU_U16 || dtype == NPU_U32 ||
           dtype == NPU_U64;
}

bool is_same_view(const npu_tensor *a, const npu_tensor *b)
{
    bool same = a->data == b->data && a->dtype == b->dtype && a->ndim == b->ndim;

    for (int d = 0; same && d < a->ndim; d++)
        same = a->shape[d] == b->shape[d] && (a->shape[d] == 1 || a->strides[d] == b->strides[d]);
    return same;
}

bool overlaps_itself(const npu_tensor *tensor)
{
    /* The dimensions up to each stride must span as many places as they have elements. */
    for (int widest = 0; widest < tensor->ndim; widest++) {
        int64_t elements = 1, places = 1;

        for (int d = 0; d < tensor->ndim; d++) {
            if (llabs(tensor->strides[d]) > llabs(tensor->strides[widest]))
                continue;
            elements *= tensor->shape[d];
            places += (tensor->shape[d] - 1) * llabs(tensor->strides[d]);
        }
        if (elements > places)
            return true;
    }
    return false;
}

const npu_tensor *view_of(const struct operand *tensor)
{
    return tensor ? &tensor->view : NULL;
}

npu_tensor narrowed(const npu_tensor *tensor, int dim, int64_t start, int64_t length, int64_t step)
{
    npu_tensor view = *tensor;

    if (length)
        view.data = (void *)((uintptr_t)view.data +
                             start * view.strides[dim] * (int64_t)npu_dtype_size(view.dtype));
    view.shape[dim] = length;
    if (length > 1)
        view.strides[dim] *= step;
    return view;
}

npu_tensor unsqueezed(const npu_tensor *tensor, int dim)
{
    npu_tensor view = *tensor;

    for (int d = view.ndim++; d > dim; d--) {
        view.shape[d] = view.shape[d - 1];
        view.strides[d] = view.strides[d - 1];
    }
    view.shape[dim] = 1;
    view.strides[dim] = 0;
    return view;
}

npu_tensor with_a_dim(const npu_tensor *tensor)
{
    return tensor->ndim ? *tensor : unsqueezed(tensor, 0);
}

npu_tensor split_dim(const npu_tensor *tensor, int dim, int64_t outer, int64_t inner)
{
    npu_tensor view = unsqueezed(tensor, dim);

    view.shape[dim] = outer;
    view.strides[dim] = outer > 1 ? inner * tensor->strides[dim] : 0;
    view.shape[dim + 1] = inner;
    return view;
}

npu_tensor transposed(const npu_tensor *tensor, int first, int second)
{
    npu_tensor view = *tensor;

    view.shape[first] = tensor->shape[second];
    view.strides[first] = tensor->strides[second];
    view.shape[second] = tensor->shape[first];
    view.strides[second] = tensor->strides[first];
    return view;
}

struct operand with_view(const struct operand *tensor, npu_tensor view)
{
    struct operand result = *tensor;

    result.view = view;
    return result;
}
