/* SPDX-License-Identifier: MIT */
/*
 * The rules of every operator in aclnnop/. One that has no comment does what PyTorch's operator of
 * that name does.
 *
 * aclnnXGetWorkspaceSize() checks the arguments, and copies their descriptions into an executor.
 * The caller may then destroy them. It opens no device, and does not block.
 *
 * aclnnX() queues the work on a stream, and uses the executor up. The workspace is device memory of
 * at least the size that was asked for, and may be NULL if that is 0. It and the tensors' memory
 * must stay until the stream has passed the work. A call that is refused for its workspace, or for
 * another operator's executor, leaves the executor as it was.
 *
 * Tensors may have any strides, and an output may overlap the inputs in any way. A bad argument
 * gives ACLNN_ERR_PARAM_INVALID, one that is not implemented ACL_ERROR_FEATURE_UNSUPPORTED, and
 * aclGetRecentErrMsg() names it. An index out of range fails the device, which the next wait
 * reports.
 */
#ifndef ACLNN_ACLNN_BASE_H
#define ACLNN_ACLNN_BASE_H

#include "acl_meta.h"

/* The bytes that aclnnTransMatmulWeight() needs for a weight of this shape. Does not block. */
ACL_API aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray *tensorShape,
                                                     aclDataType dataType,
                                                     uint64_t *weightTensorSize);

#endif
