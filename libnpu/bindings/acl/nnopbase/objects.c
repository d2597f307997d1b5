// SPDX-License-Identifier: MIT
/* Lists, arrays and executors, and the end of every object. */
#include <inttypes.h>
#include <stdlib.h>

#include "objects.h"

#define MAX_TENSORS  4096
#define MAX_INTEGERS (1 << 24)

static aclError destroy(const char *call, enum acl_kind kind, const char *argument,
                        const void *handle)
{
    void *object = npu_acl_handle_take(kind, handle);

    if (handle && !object)
        return npu_acl_bad_handle(call, argument, handle);
    free(object);
    return ACL_SUCCESS;
}

aclnnStatus aclDestroyTensor(const aclTensor *tensor)
{
    return destroy(__func__, ACL_KIND_TENSOR, "tensor", tensor);
}

aclnnStatus aclDestroyScalar(const aclScalar *scalar)
{
    return destroy(__func__, ACL_KIND_SCALAR, "scalar", scalar);
}

aclnnStatus aclDestroyIntArray(const aclIntArray *array)
{
    return destroy(__func__, ACL_KIND_INT_ARRAY, "array", array);
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor)
{
    return destroy(__func__, ACL_KIND_EXECUTOR, "executor", executor);
}

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor *executor)
{
    ACL_OBJECT(struct executor_head, self, ACL_KIND_EXECUTOR, executor);
    self->repeatable = true;
    return ACL_SUCCESS;
}

static aclError check_array(const char *call, const void *value, uint64_t size, int limit)
{
    ACL_REQUIRE_IN(call, value || !size, "value is NULL");
    ACL_REQUIRE_IN(call, size <= (uint64_t)limit, "size is %" PRIu64 ", past the limit of %d", size,
                   limit);
    return ACL_SUCCESS;
}

aclIntArray *aclCreateIntArray(const int64_t *value, uint64_t size)
{
    if (check_array(__func__, value, size, MAX_INTEGERS))
        return NULL;

    struct int_array *array = malloc(sizeof(*array) + size * sizeof(*value));

    if (array) {
        array->count = size;
        for (size_t i = 0; i < size; i++)
            array->values[i] = value[i];
    }
    return npu_acl_handle_create(__func__, ACL_KIND_INT_ARRAY, array);
}

aclnnStatus aclGetIntArraySize(const aclIntArray *array, uint64_t *size)
{
    ACL_OBJECT(const struct int_array, self, ACL_KIND_INT_ARRAY, array);
    ACL_REQUIRE_POINTER(size);
    *size = self->count;
    return ACL_SUCCESS;
}

aclTensorList *aclCreateTensorList(const aclTensor *const *value, uint64_t size)
{
    if (check_array(__func__, value, size, MAX_TENSORS))
        return NULL;
    for (size_t i = 0; i < size; i++) {
        if (!npu_acl_handle_find(ACL_KIND_TENSOR, value[i])) {
            npu_acl_bad_handle(__func__, "a tensor in value", value[i]);
            return NULL;
        }
    }

    struct tensor_list *list = malloc(sizeof(*list) + size * sizeof(*value));

    if (list) {
        list->count = size;
        for (size_t i = 0; i < size; i++)
            list->tensors[i] = value[i];
    }
    return npu_acl_handle_create(__func__, ACL_KIND_TENSOR_LIST, list);
}

aclnnStatus aclDestroyTensorList(const aclTensorList *array)
{
    const struct tensor_list *list = npu_acl_handle_find(ACL_KIND_TENSOR_LIST, array);

    /* One that is listed twice, or that the program has destroyed itself, is not found. */
    for (size_t i = 0; list && i < list->count; i++)
        free(npu_acl_handle_take(ACL_KIND_TENSOR, list->tensors[i]));
    return destroy(__func__, ACL_KIND_TENSOR_LIST, "array", array);
}

aclnnStatus aclGetTensorListSize(const aclTensorList *tensorList, uint64_t *size)
{
    ACL_OBJECT(const struct tensor_list, self, ACL_KIND_TENSOR_LIST, tensorList);
    ACL_REQUIRE_POINTER(size);
    *size = self->count;
    return ACL_SUCCESS;
}
