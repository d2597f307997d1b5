/* SPDX-License-Identifier: MIT */
#include "ops/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

_Static_assert((int)NPU_DTYPE_COUNT == (int)NPU_HW_TYPE_COUNT && (int)NPU_F16 == (int)NPU_HW_F16 &&
                   NPU_MAX_DIMS == NPU_HW_MAX_DIMS,
               "descriptions go into packets as they are");

/* Where a tensor's elements lie, in elements from its data. */
struct extent {
    int64_t below, above;
    bool empty;
};

static npu_status reaches_too_far(const npu_tensor *tensor, const char *name, const char *argument)
{
    return npu_invalid("%s: %s has the strides %s, which reach past the limit of 2^40 elements",
                       name, argument, npu_shape_text(tensor->ndim, tensor->strides).text);
}

/* Checks a description, and finds its extent. Inlined, since every launch runs it on each tensor.
 */
__attribute__((always_inline)) static inline npu_status
measure(const npu_tensor *tensor, const char *name, const char *argument, struct extent *out_extent)
{
    struct extent extent = {0};
    int64_t count = 1;

    if (!tensor)
        return npu_invalid("%s: %s is NULL", name, argument);
    if ((unsigned int)tensor->dtype >= NPU_DTYPE_COUNT)
        return npu_invalid("%s: %s has the unknown dtype %d", name, argument, (int)tensor->dtype);
    if ((unsigned int)tensor->ndim > NPU_MAX_DIMS)
        return npu_invalid("%s: %s has %d dimensions, not 0 to %d", name, argument, tensor->ndim,
                           NPU_MAX_DIMS);
    if (tensor->flags & ~(uint64_t)NPU_TENSOR_IMMEDIATE)
        return npu_invalid("%s: %s has the unknown flags %#" PRIx64, name, argument, tensor->flags);

    for (int d = 0; d < tensor->ndim; d++) {
        int64_t size = tensor->shape[d], stride = tensor->strides[d], reach;

        if (size < 0)
            return npu_invalid("%s: %s has a negative size in its shape %s", name, argument,
                               npu_shape_text(tensor->ndim, tensor->shape).text);
        if (npu_unlikely(stride > NPU_MAX_ELEMENTS || stride < -NPU_MAX_ELEMENTS))
            return reaches_too_far(tensor, name, argument);
        if (npu_unlikely(!size)) {
            extent.empty = true;
            continue;
        }
        if (__builtin_mul_overflow(count, size, &count) || count > NPU_MAX_ELEMENTS)
            return npu_invalid("%s: %s has the shape %s, past the limit of 2^40 elements", name,
                               argument, npu_shape_text(tensor->ndim, tensor->shape).text);
        if (npu_unlikely(__builtin_mul_overflow(size - 1, stride, &reach) ||
                         reach > NPU_MAX_ELEMENTS || reach < -NPU_MAX_ELEMENTS))
            return reaches_too_far(tensor, name, argument);
        if (reach < 0)
            extent.below -= reach;
        else
            extent.above += reach;
    }
    if (npu_unlikely(extent.below + extent.above > NPU_MAX_ELEMENTS))
        return reaches_too_far(tensor, name, argument);
    *out_extent = extent;
    return NPU_OK;
}

npu_status npu_check_layout(const npu_tensor *tensor, const char *name, const char *argument)
{
    struct extent extent;

    return measure(tensor, name, argument, &extent);
}

int64_t npu_tensor_count(const npu_tensor *tensor)
{
    return npu_check_layout(tensor, __func__, "tensor") ? -1 : npu_count(tensor);
}

npu_status npu_check_input(const npu_stream *stream, const npu_tensor *tensor, const char *name,
                           const char *argument)
{
    struct extent extent;
    uintptr_t address, size;

    NPU_TRY(measure(tensor, name, argument, &extent));
    if (npu_unlikely(tensor->flags))
        return npu_invalid("%s: %s cannot be an immediate", name, argument);

    address = (uintptr_t)tensor->data;
    size = npu_hw_type_size(tensor->dtype);
    if (npu_unlikely(address & (size - 1) || address >> 48))
        return npu_invalid("%s: %s has the data %p, which is not an aligned address for %s", name,
                           argument, tensor->data, npu_dtype_name(tensor->dtype));
    if (npu_unlikely(extent.empty))
        return NPU_OK;
    if (npu_unlikely(!address))
        return npu_invalid("%s: %s has NULL data", name, argument);
    return npu_check_range(stream, (const void *)(address - extent.below * size),
                           (extent.below + extent.above + 1) * size, name, argument);
}

npu_status npu_check_output(const npu_stream *stream, const npu_tensor *tensor, const char *name,
                            const char *argument)
{
    NPU_TRY(npu_check_input(stream, tensor, name, argument));
    for (int d = 0; d < tensor->ndim; d++) {
        if (npu_unlikely(!tensor->strides[d] && tensor->shape[d] > 1 && npu_count(tensor)))
            return npu_invalid("%s: %s repeats its elements: dimension %d has a stride of 0", name,
                               argument, d);
    }
    return NPU_OK;
}

npu_status npu_check_ndim(const npu_tensor *tensor, int lowest, int highest, const char *name,
                          const char *argument)
{
    if (tensor->ndim >= lowest && tensor->ndim <= highest)
        return NPU_OK;
    if (lowest == highest)
        return npu_invalid("%s: %s has %d dimensions, not %d", name, argument, tensor->ndim,
                           lowest);
    return npu_invalid("%s: %s has %d dimensions, not %d to %d", name, argument, tensor->ndim,
                       lowest, highest);
}

npu_status npu_check_shape(const npu_tensor *tensor, int ndim, const int64_t *shape,
                           const char *name, const char *argument)
{
    bool same = tensor->ndim == ndim;

    for (int d = 0; same && d < ndim; d++)
        same = tensor->shape[d] == shape[d];
    if (same)
        return NPU_OK;
    return npu_invalid("%s: %s has the shape %s, not %s", name, argument,
                       npu_shape_text(tensor->ndim, tensor->shape).text,
                       npu_shape_text(ndim, shape).text);
}

npu_status npu_check_dtype(const npu_tensor *tensor, npu_dtype dtype, const char *name,
                           const char *argument)
{
    if (tensor->dtype == dtype)
        return NPU_OK;
    return npu_invalid("%s: %s is %s, not %s", name, argument, npu_dtype_name(tensor->dtype),
                       npu_dtype_name(dtype));
}

npu_status npu_check_float(const npu_tensor *tensor, const char *name, const char *argument)
{
    if (npu_dtype_is_float(tensor->dtype))
        return NPU_OK;
    return npu_invalid("%s: %s is %s, not a float type", name, argument,
                       npu_dtype_name(tensor->dtype));
}

npu_status npu_check_setting(int64_t value, int64_t lowest, int64_t highest, const char *name,
                             const char *argument, int index)
{
    if (value >= lowest && value <= highest)
        return NPU_OK;
    return npu_invalid("%s: %s[%d] is %" PRId64 ", not %" PRId64 " to %" PRId64, name, argument,
                       index, value, lowest, highest);
}

npu_status npu_check_dim(const npu_tensor *tensor, int *dim, const char *name)
{
    int ndim = tensor->ndim ? tensor->ndim : 1;

    if (*dim < -ndim || *dim >= ndim)
        return npu_invalid("%s: dim is %d, not %d to %d", name, *dim, -ndim, ndim - 1);
    if (*dim < 0)
        *dim += ndim;
    return NPU_OK;
}

npu_status npu_broadcast(const npu_tensor *tensor, int ndim, const int64_t *shape, const char *name,
                         const char *argument, npu_tensor *out_view)
{
    npu_tensor view = {
        .data = tensor->data, .dtype = tensor->dtype, .ndim = ndim, .flags = tensor->flags};
    int missing = ndim - tensor->ndim;
    bool fits = missing >= 0;

    for (int d = 0; fits && d < ndim; d++) {
        view.shape[d] = shape[d];
        if (d < missing)
            continue;
        if (tensor->shape[d - missing] == shape[d])
            view.strides[d] = tensor->strides[d - missing];
        else
            fits = tensor->shape[d - missing] == 1;
    }
    if (!fits)
        return npu_invalid("%s: %s has the shape %s, which does not broadcast to %s", name,
                           argument, npu_shape_text(tensor->ndim, tensor->shape).text,
                           npu_shape_text(ndim, shape).text);
    *out_view = view;
    return NPU_OK;
}

npu_status npu_check_scalar(const npu_scalar *scalar, const char *name, const char *argument)
{
    if (npu_dtype_size(scalar->dtype) == sizeof(scalar->value))
        return NPU_OK;
    return npu_invalid("%s: %s is %s, not f64, i64 or u64", name, argument,
                       npu_dtype_name(scalar->dtype));
}

struct npu_shape_text npu_shape_text(int ndim, const int64_t *shape)
{
    struct npu_shape_text result = {"["};
    size_t used = 1;

    for (int d = 0; d < ndim && d < NPU_MAX_DIMS; d++)
        used += snprintf(result.text + used, sizeof(result.text) - used, "%s%" PRId64,
                         d ? ", " : "", shape[d]);
    memcpy(result.text + used, "]", 2);
    return result;
}
