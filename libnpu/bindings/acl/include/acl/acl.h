/* SPDX-License-Identifier: MIT */
/*
 * AscendCL's runtime, over libnpu. It is independent of Huawei, and compatible in source only: the
 * values of constants and the layouts of structs are our own.
 *
 * These rules hold for every function, and its own comment gives the rest:
 *
 * - It is thread-safe, and keeps no pointer that it is given.
 * - It does not block, unless its comment says that it waits.
 * - A failure gives a code other than ACL_SUCCESS, and leaves a message in aclGetRecentErrMsg(). A
 *   bad argument or a destroyed handle gives ACL_ERROR_INVALID_PARAM.
 * - Whatever works on "the current device" gives ACL_ERROR_RT_CONTEXT_NULL in a thread that has
 *   none. A NULL stream is the current context's default stream.
 * - Whatever queues work or waits also gives the failure that has stopped the device, if one has.
 */
#ifndef ACL_ACL_H
#define ACL_ACL_H

#include "acl_base.h"
#include "acl_mdl.h"
#include "acl_rt.h"

/*
 * Checks the environment, and opens no device. configPath is NULL, "", or a file that holds {}: any
 * setting gives ACL_ERROR_FEATURE_UNSUPPORTED. A second call gives ACL_ERROR_REPEAT_INITIALIZE.
 */
ACL_API aclError aclInit(const char *configPath);

/*
 * Waits for the devices that are open, and undoes aclInit(). Handles and memory stay valid. Gives
 * ACL_ERROR_REPEAT_FINALIZE if there is no aclInit() to undo.
 */
ACL_API aclError aclFinalize(void);

/* libnpu's version. */
ACL_API aclError aclrtGetVersion(int32_t *majorVersion, int32_t *minorVersion,
                                 int32_t *patchVersion);

#endif
