// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "objects.h"

#define CREATE(condition, ...) ACL_REQUIRE_IN("aclCreateTensor", condition, __VA_ARGS__)

static aclError set_view(npu_tensor *view, const int64_t *viewDims, uint64_t viewDimsNum,
                         const int64_t *stride, npu_dtype dtype)
{
    CREATE(viewDimsNum <= NPU_MAX_DIMS, "viewDimsNum is %" PRIu64 ", past the limit of %d",
           viewDimsNum, NPU_MAX_DIMS);
    CREATE(viewDims || !viewDimsNum, "viewDims is NULL");
    *view = npu_tensor_dense(NULL, dtype, (int)viewDimsNum, viewDims);
    for (int d = 0; d < view->ndim; d++) {
        CREATE(viewDims[d] >= 0, "viewDims[%d] is %" PRId64, d, viewDims[d]);
        /* A stride that is never stepped by may be anything. */
        if (stride && viewDims[d] > 1)
            view->strides[d] = stride[d];
    }
    CREATE(npu_tensor_count(view) >= 0, "viewDims or stride goes past the limit of 2^40 elements");
    return ACL_SUCCESS;
}

static aclError place(struct operand *tensor, void *tensorData, int64_t offset)
{
    npu_tensor *view = &tensor->view;
    int64_t halves = tensor->type == ACL_INT4 ? 1 : 2 * (int64_t)npu_dtype_size(view->dtype);
    int64_t below = 0, above = 1;

    CREATE(offset >= 0 && offset <= NPU_MAX_ELEMENTS, "offset is %" PRId64, offset);
    CREATE(offset * halves % 2 == 0, "offset is %" PRId64 ", which is inside a byte", offset);
    view->data = tensorData ? (char *)tensorData + offset * halves / 2 : NULL;
    for (int d = 0; d < view->ndim; d++) {
        if (!view->shape[d])
            return ACL_SUCCESS;

        int64_t reach = (view->shape[d] - 1) * view->strides[d];

        *(reach < 0 ? &below : &above) += llabs(reach);
    }
    tensor->start = (uintptr_t)view->data - (below * halves + 1) / 2;
    tensor->end = (uintptr_t)view->data + (above * halves + 1) / 2;
    return ACL_SUCCESS;
}

static aclError check_format(aclFormat format, const int64_t *storageDims, uint64_t storageDimsNum,
                             uint64_t viewDimsNum)
{
    CREATE(storageDims || !storageDimsNum, "storageDims is NULL");
    switch (format) {
    case ACL_FORMAT_ND:
    case ACL_FORMAT_NCL:
    case ACL_FORMAT_NCHW:
    case ACL_FORMAT_NHWC:
    case ACL_FORMAT_NCDHW:
        return ACL_SUCCESS;
    case ACL_FORMAT_FRACTAL_NZ:
        /* Such a program has laid the blocks out itself, and we would read them as rows. */
        CREATE(storageDimsNum <= viewDimsNum,
               "storageDims describes blocks, but ACL_FORMAT_FRACTAL_NZ is implemented only for "
               "what aclnnTransMatmulWeight has prepared");
        return ACL_SUCCESS;
    default:
        return npu_acl_fail(ACL_ERROR_INVALID_PARAM, "aclCreateTensor: format %d is unknown",
                            format);
    }
}

aclTensor *aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum, aclDataType dataType,
                           const int64_t *stride, int64_t offset, aclFormat format,
                           const int64_t *storageDims, uint64_t storageDimsNum, void *tensorData)
{
    const struct acl_type *type = npu_acl_type(dataType);
    struct operand tensor = {.type = dataType, .format = format};

    if (!type) {
        npu_acl_fail(ACL_ERROR_INVALID_PARAM, "%s: dataType %d is unknown", __func__, dataType);
        return NULL;
    }
    if (set_view(&tensor.view, viewDims, viewDimsNum, stride, type->dtype) ||
        place(&tensor, tensorData, offset) ||
        check_format(format, storageDims, storageDimsNum, viewDimsNum))
        return NULL;
    return npu_acl_handle_copy(__func__, ACL_KIND_TENSOR, &tensor, sizeof(tensor));
}

aclnnStatus aclGetDataType(const aclTensor *tensor, aclDataType *dataType)
{
    ACL_OBJECT(const struct operand, self, ACL_KIND_TENSOR, tensor);
    ACL_REQUIRE_POINTER(dataType);
    *dataType = self->type;
    return ACL_SUCCESS;
}

aclnnStatus aclGetFormat(const aclTensor *tensor, aclFormat *format)
{
    ACL_OBJECT(const struct operand, self, ACL_KIND_TENSOR, tensor);
    ACL_REQUIRE_POINTER(format);
    *format = self->format;
    return ACL_SUCCESS;
}

static npu_scalar read_number(const void *value, aclDataType type)
{
    union {
        uint8_t u8;
        int8_t i8;
        uint16_t u16;
        int16_t i16;
        uint32_t u32;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } as;

    memcpy(&as, value, aclDataTypeSize(type));
    switch (type) {
    case ACL_BF16:
        as.u32 = (uint32_t)as.u16 << 16;
        return npu_scalar_float(as.f32);
    case ACL_FLOAT16:
        return npu_scalar_float(aclFloat16ToFloat(as.u16));
    case ACL_FLOAT:
        return npu_scalar_float(as.f32);
    case ACL_DOUBLE:
        return npu_scalar_float(as.f64);
    case ACL_BOOL:
        return npu_scalar_int(as.u8 != 0);
    case ACL_UINT8:
        return npu_scalar_int(as.u8);
    case ACL_INT8:
        return npu_scalar_int(as.i8);
    case ACL_INT16:
        return npu_scalar_int(as.i16);
    case ACL_INT32:
        return npu_scalar_int(as.i32);
    case ACL_UINT16:
        return npu_scalar_int(as.u16);
    case ACL_UINT32:
        return npu_scalar_int(as.u32);
    case ACL_UINT64:
        return (npu_scalar){as.i64 < 0 ? NPU_U64 : NPU_I64, {.i64 = as.i64}};
    default:
        return npu_scalar_int(as.i64);
    }
}

aclScalar *aclCreateScalar(const void *value, aclDataType dataType)
{
    if (!value || !aclDataTypeSize(dataType)) {
        npu_acl_fail(ACL_ERROR_INVALID_PARAM, "%s: %s", __func__,
                     value ? "dataType is not a type of scalars" : "value is NULL");
        return NULL;
    }

    const struct operand scalar = {
        .number = read_number(value, dataType), .is_number = true, .type = dataType};

    return npu_acl_handle_copy(__func__, ACL_KIND_SCALAR, &scalar, sizeof(scalar));
}
