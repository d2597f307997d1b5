/* SPDX-License-Identifier: MIT */
/* Graphs: a stream's work, captured once and replayed. acl.h has the rules for every function. */
#ifndef ACL_ACL_MDL_H
#define ACL_ACL_MDL_H

#include "acl_base.h"

typedef void *aclmdlRI;

/* All three refuse only what cannot be captured: a wait for the stream, or a pageable copy. */
typedef enum aclmdlRICaptureMode {
    ACL_MODEL_RI_CAPTURE_MODE_GLOBAL,
    ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL,
    ACL_MODEL_RI_CAPTURE_MODE_RELAXED,
} aclmdlRICaptureMode;

typedef enum aclmdlRICaptureStatus {
    ACL_MODEL_RI_CAPTURE_STATUS_NONE,
    ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE,
} aclmdlRICaptureStatus;

/* From now on the stream's work is stored and not run. Other streams join through events. */
ACL_API aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode);

/* The caller destroys the graph. If the capture was spoilt this fails, and ends it all the same. */
ACL_API aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI *modelRI);

/* modelRI may be NULL. It receives NULL, since a graph exists only once its capture has ended. */
ACL_API aclError aclmdlRICaptureGetInfo(aclrtStream stream, aclmdlRICaptureStatus *status,
                                        aclmdlRI *modelRI);

/* Queues a replay. The memory that the graph uses, workspaces included, must still be there. */
ACL_API aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream stream);

/* Replays that are queued still run. */
ACL_API aclError aclmdlRIDestroy(aclmdlRI modelRI);

#endif
