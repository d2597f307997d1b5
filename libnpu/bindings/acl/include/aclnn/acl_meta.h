/* SPDX-License-Identifier: MIT */
/*
 * What operators take. Each object copies what it is made from, and the caller destroys it. None of
 * these calls opens a device or blocks. One that creates gives NULL on failure, with a message in
 * aclGetRecentErrMsg(). One that destroys accepts NULL.
 */
#ifndef ACLNN_ACL_META_H
#define ACLNN_ACL_META_H

#include "../acl/acl_base.h"

/* An operator can also give any aclError. */
typedef int32_t aclnnStatus;

#define ACLNN_SUCCESS           ACL_SUCCESS
#define ACLNN_ERR_PARAM_INVALID ACL_ERROR_INVALID_PARAM
#define ACLNN_ERR_PARAM_NULLPTR ACL_ERROR_INVALID_PARAM

typedef struct aclTensor aclTensor;
typedef struct aclTensorList aclTensorList;
typedef struct aclScalar aclScalar;
typedef struct aclIntArray aclIntArray;
typedef struct aclOpExecutor aclOpExecutor;

/*
 * A view, of up to 8 dimensions, of memory that stays the caller's. stride and offset count
 * elements, and a NULL stride means row-major order. The view alone says where the elements are:
 * storageDims, which may be NULL, only describes the memory round them.
 */
ACL_API aclTensor *aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum,
                                   aclDataType dataType, const int64_t *stride, int64_t offset,
                                   aclFormat format, const int64_t *storageDims,
                                   uint64_t storageDimsNum, void *tensorData);
ACL_API aclnnStatus aclDestroyTensor(const aclTensor *tensor);

/* What it was created with. */
ACL_API aclnnStatus aclGetDataType(const aclTensor *tensor, aclDataType *dataType);
ACL_API aclnnStatus aclGetFormat(const aclTensor *tensor, aclFormat *format);

/* A list of up to 4096 tensors. It takes them over: destroying it destroys them. */
ACL_API aclTensorList *aclCreateTensorList(const aclTensor *const *value, uint64_t size);
ACL_API aclnnStatus aclDestroyTensorList(const aclTensorList *array);
ACL_API aclnnStatus aclGetTensorListSize(const aclTensorList *tensorList, uint64_t *size);

/* value points to one element of the type, in host memory. */
ACL_API aclScalar *aclCreateScalar(const void *value, aclDataType dataType);
ACL_API aclnnStatus aclDestroyScalar(const aclScalar *scalar);

/* Up to 2^24 integers. */
ACL_API aclIntArray *aclCreateIntArray(const int64_t *value, uint64_t size);
ACL_API aclnnStatus aclDestroyIntArray(const aclIntArray *array);
ACL_API aclnnStatus aclGetIntArraySize(const aclIntArray *array, uint64_t *size);

/* From now on a launch does not use the executor up. One thread at a time may launch it. */
ACL_API aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor *executor);

/* For one that is repeatable, or was never launched. Work that is queued still runs. */
ACL_API aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor);

#endif
